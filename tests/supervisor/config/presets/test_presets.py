"""What presets make of a command and an environment. tests/interop checks that the real agents obey."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from ledger.errors import InvalidError
from meter.pricing.price_data import PriceData
from supervisor.config.presets import Situation, agent_config, launchers, preset_for, preset_names
from supervisor.config.presets.providers import PROVIDERS

URL, TOKEN = "http://127.0.0.1:1/r/run-token", "run-token"
COMMANDS = ["opencode acp", "hermes-acp", "qwen --acp", "gemini --acp", "codex-acp"]
PLAIN = {"use": "program"}
ROOT = Path(__file__).parents[4]


@pytest.fixture
def apply(tmp_path):
    home, ours = tmp_path / "home", tmp_path / "ours"
    (home / "repository" / ".git").mkdir(parents=True)
    ours.mkdir()

    def applied(
        command, provider="openai", model=None, files=(), proxy=True, preset=None, how=None, **environment
    ):
        for name, text in dict(files).items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text)
        before = {path: path.is_file() and path.read_text() for path in home.rglob("*")}
        situation = Situation(
            shlex.split(command),
            {"HOME": str(home), "PWD": str(home / "repository" / "src"), **environment},
            {"proxy_url": URL, "run_token": TOKEN} if proxy else {},
            model,
            PROVIDERS.get(provider),
            ours,
            **(how or {}),
        )
        *result, applied.notes = preset_for(preset, situation.command).apply(situation)
        assert {path: path.is_file() and path.read_text() for path in home.rglob("*")} == before
        return result

    applied.all_text = lambda result: json.dumps([result, [path.read_text() for path in ours.iterdir()]])
    return applied


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("/opt/bin/opencode acp", "opencode"),
        ("npx -y opencode-ai@1.19.5 acp", "opencode"),
        ("bunx opencode-ai@latest acp", "opencode"),
        ("hermes acp", "hermes"),
        ("uvx --python 3.11 --from hermes-agent[acp]==0.19.0 hermes-acp", "hermes"),
        ("uv tool run hermes-agent[acp]@0.19.0", "hermes"),
        ("pipx run --spec=hermes-agent[acp] hermes-acp", "hermes"),
        ("pnpm dlx @qwen-code/qwen-code@0.24.4 --acp", "qwen"),
        ("npx -p @google/gemini-cli gemini --acp", "gemini"),
        ("node /lib/bundle/gemini.js --acp", "gemini"),
        ("env A=b npx @agentclientprotocol/codex-acp", "codex"),
        ("npm exec --yes -- @agentclientprotocol/claude-agent-acp@^0.117", "claude"),
        ("claude -p hello", "claude"),
        ("npx -y @agentclientprotocol/claude-agent-acp@latest", "claude"),
        ("npx @openai/codex exec hello", "codex"),
        ("uvx --from aider-chat aider", "aider"),
        ("timeout 30m claude -p hello", "claude"),
        ("/usr/bin/timeout -s KILL -k 5 1.5h nice -n 10 npx @openai/codex exec hello", "codex"),
        ("time -p nohup stdbuf -o L caffeinate -i claude", "claude"),
        ("timeout 5 my-agent claude", None),
        ("my-agent --model gemini", None),
        ("npx my-agent qwen", None),
        ("npx @somebody/gemini", None),
        ("npx", None),
    ],
)
def test_detection(command, name):
    assert getattr(preset_for(None, command.split()), "name", None) == name


def test_the_setting_outranks_detection():
    assert preset_for("none", ["opencode"]) is None
    chosen = preset_for("hermes:anthropic", ["opencode"])
    assert (chosen.name, chosen.api(None), chosen.providers) == ("hermes", "anthropic", ("anthropic",))


@pytest.mark.parametrize("name", preset_names())
def test_every_route_has_the_proxy_the_token_and_the_model(apply, name):
    command, variables = apply("my-script", None, 'odd"model', preset=name)
    text = apply.all_text((command, variables))
    assert all(part in text for part in (URL.partition("/r/")[0], "odd"))
    assert TOKEN not in " ".join(command), "other users can read arguments"
    assert TOKEN in text.replace(URL, "")
    assert not re.search(r"\{\w+\}", text)


def test_every_default_model_has_a_price(tmp_path):
    prices = PriceData()
    defaults = [
        (PROVIDERS[name].base_url, route.model)
        for preset in preset_names()
        for name, route in preset_for(preset, []).facts.routes.items()
        if route.model
    ]
    assert defaults
    assert [each for each in defaults if not prices.find(*each)] == []


@pytest.mark.parametrize(
    ("command", "asks"),
    list(zip(COMMANDS, ["ask", "manual", "--approval-mode", "--approval-mode", "untrusted"], strict=True)),
)
def test_with_no_proxy_the_agent_still_asks(apply, command, asks):
    text = apply.all_text(apply(command, proxy=False))
    assert asks in text
    assert not re.search(r"\{\w+\}|127\.0\.0\.1|gpt-", text)


@pytest.mark.parametrize(
    ("is_fenced", "config", "is_off"),
    [(True, "", True), (False, "", False), (True, '[plugins."docs@local"]\nenabled = true', False)],
)
def test_a_fenced_codex_does_without_plugins_unless_the_user_has_some(apply, is_fenced, config, is_off):
    command, _ = apply("codex", files={".codex/config.toml": config}, how=PLAIN | {"is_fenced": is_fenced})
    assert ("features.plugins=false" in command) == is_off


def test_outside_acp_an_agent_is_routed_and_not_made_to_ask(apply):
    _, environment = apply("opencode run hello", how=PLAIN)
    assert URL in environment["OPENCODE_CONFIG_CONTENT"]
    assert '"ask"' not in "".join(environment.values())


@pytest.mark.parametrize(
    ("provider", "model", "files", "expected"),
    [
        ("openai", None, {}, "openai/gpt-5.4"),
        ("anthropic", None, {}, "anthropic/claude-sonnet-4-6"),
        ("openai", "openai/o3", {}, "openai/o3"),
        ("openrouter", "openrouter/auto", {}, "openrouter/openrouter/auto"),
        ("groq", "llama", {}, "tallygate/llama"),
        (None, None, {".config/opencode/opencode.jsonc": '{"model": "openai/o3", // mine\n}'}, "openai/o3"),
        ("openai", None, {"repository/opencode.json": '{"model": "openai/o3"}'}, "openai/o3"),
        ("openai", "o4", {"repository/opencode.json": '{"model": "openai/o3"}'}, "openai/o4"),
        ("openai", None, {"opencode.json": '{"model": "openai/outside-the-repository"}'}, "openai/gpt-5.4"),
        ("openai", None, {"repository/opencode.json": '{"model": "google/gemini"}'}, "openai/gpt-5.4"),
        ("openai", None, {"repository/opencode.json": '{"model": ['}, "openai/gpt-5.4"),
    ],
)
def test_the_model_is_the_setting_or_the_users_own_or_the_default(apply, provider, model, files, expected):
    _, environment = apply("opencode acp", provider, model, files)
    assert json.loads(environment["OPENCODE_CONFIG_CONTENT"])["model"] == expected


@pytest.mark.parametrize(
    ("command", "name", "text"),
    [
        ("hermes-acp", ".hermes/config.yaml", "model:\n  default: gpt-mine\n"),
        ("hermes-acp", ".hermes/config.yaml", "model: openai/gpt-mine"),
        ("qwen --acp", ".qwen/settings.json", '{"model": {"name": "gpt-mine"}}'),
        ("copilot --acp", ".copilot/settings.json", '{"model": "gpt-mine"}'),
    ],
)
def test_the_users_own_model_is_read_in_each_format(apply, command, name, text):
    assert "gpt-mine" in apply.all_text(apply(command, files={name: text}))


def test_a_model_typed_as_an_argument_is_the_one_that_is_routed(apply):
    command, environment = apply("qwen --acp -m mine", "groq")
    settings = json.loads(Path(environment["QWEN_CODE_SYSTEM_SETTINGS_PATH"]).read_text())
    assert (settings["modelProviders"]["openai"][0]["id"], "--model" in command) == ("mine", False)


@pytest.mark.parametrize(
    ("command", "provider", "name", "text", "used"),
    [
        ("opencode acp", "openai", "repository/opencode.json", '{"model": "google/theirs"}', "gpt-5.4"),
        ("codex", "openai", ".codex/config.toml", 'model = "theirs"', "gpt-5.4"),
        ("aider", "openai", ".aider.conf.yml", "model: groq/theirs", "openai/gpt-5.4"),
        ("claude", "anthropic", ".claude/settings.json", '{"model": "us.theirs"}', "claude-sonnet-4-6"),
        ("claude", "anthropic", ".claude/settings.json", '{"env": {"ANTHROPIC_MODEL": "theirs-4.6"}}', ""),
    ],
)
def test_a_model_is_replaced_only_with_a_note(apply, command, provider, name, text, used):
    given = apply.all_text(apply(command, provider, files={name: text}))
    [note] = apply.notes
    assert (used in given, "theirs" in given, "theirs" in note) == (True, False, True)


@pytest.mark.parametrize("files", [{}, {".codex/config.toml": 'model = "gpt-mine"'}])
def test_an_agent_that_chooses_its_model_is_left_to(apply, files):
    assert "gpt-" not in apply.all_text(apply("codex --profile other", files=files, how=PLAIN))
    assert not apply.notes


def test_claudes_choices_of_model_survive_the_switch_that_hides_its_settings(apply):
    files = {".claude/settings.json": '{"env": {"CLAUDE_CODE_SUBAGENT_MODEL": "haiku"}}'}
    _, environment = apply(
        "claude", "anthropic", files=files, CLAUDE_CODE_USE_BEDROCK="1", ANTHROPIC_API_KEY="x"
    )
    assert environment["CLAUDE_CODE_SUBAGENT_MODEL"] == "haiku"
    assert environment.keys().isdisjoint(["CLAUDE_CODE_USE_BEDROCK", "ANTHROPIC_API_KEY"])


def test_arguments_go_before_the_programs_own_double_dash(apply):
    command, _ = apply("npm exec -- codex exec -- -prompt", how=PLAIN)
    assert (command[:6], command[-2:]) == (["npm", "exec", "--", "codex", "exec", "-c"], ["--", "-prompt"])
    assert "untrusted" not in str(command)


@pytest.mark.parametrize(
    ("command", "idle"),
    [
        *(
            (each, True)
            for each in ("claude --help", "npx -y @openai/codex exec -h", "codex login", "claude -v")
        ),
        *((each, False) for each in ("claude", "claude -p mcp", "codex exec login", "codex exec -- --help")),
        *((each, True) for each in ("claude plugin list", "claude plugin eval -h", "claude mcp add serve x")),
        *((f"claude {each}", False) for each in ("plugin eval .", "auto-mode critique", "mcp --debug serve")),
        ("codex debug app-server send-message-v2 hello", False),
    ],
)
def test_help_and_housekeeping_are_told_from_work(command, idle):
    assert preset_for(None, command.split()).is_idle(command.split()) == idle


@pytest.mark.parametrize(
    ("how", "own", "mode"),
    [
        ({"rejects": True}, "agent-full-access", "read-only"),
        ({"rejects": False}, None, "workspace-write"),
        ({"use": "editor"}, None, "workspace-write"),
        ({"use": "editor"}, "agent", "agent"),
    ],
)
def test_codexs_mode_follows_the_permission(apply, how, own, mode):
    _, environment = apply("codex-acp", how=how, **({"INITIAL_AGENT_MODE": own} if own else {}))
    assert environment["INITIAL_AGENT_MODE"] == mode


def test_a_provider_with_no_default_model_asks_for_one(apply):
    with pytest.raises(InvalidError, match="--set model=NAME"):
        apply("hermes-acp", "groq")


def test_json_in_a_variable_is_merged(apply):
    own = {
        "share": "disabled",
        "enabled_providers": ["x"],
        "provider": {"openai": {"options": {"timeout": 5}}},
    }
    _, environment = apply("opencode acp", OPENCODE_CONFIG_CONTENT=json.dumps(own))
    config = json.loads(environment["OPENCODE_CONFIG_CONTENT"])
    assert (config["share"], config["enabled_providers"]) == ("disabled", ["openai"])
    assert config["provider"]["openai"]["options"] == {"timeout": 5, "baseURL": URL, "apiKey": TOKEN}
    with pytest.raises(InvalidError, match="OPENCODE_CONFIG_CONTENT does not hold a JSON object"):
        apply("opencode acp", OPENCODE_CONFIG_CONTENT="[]")


def test_a_route_that_the_user_wrote_is_left_alone(apply):
    own = {"model": "mine/big", "provider": {"mine": {"options": {"baseURL": URL}}}}
    _, environment = apply("opencode acp", OPENCODE_CONFIG_CONTENT=json.dumps(own))
    config = json.loads(environment["OPENCODE_CONFIG_CONTENT"])
    assert (config.pop("permission")["bash"], config) == ("ask", own)


@pytest.mark.parametrize(
    ("own", "bash"),
    [
        ("allow", "ask"),
        ("deny", "deny"),
        ({"*": "deny"}, "deny"),
        ({"*": "deny", "bash": "allow"}, "ask"),
        ({"bash": {"rm *": "deny", "ls *": "allow"}}, {"*": "ask", "rm *": "deny", "ls *": "ask"}),
        ({"*": "deny", "bash": {"ls *": "allow"}}, {"*": "deny", "ls *": "ask"}),
    ],
)
def test_making_it_ask_never_lifts_a_denial(apply, own, bash):
    _, environment = apply(
        "opencode acp", files={"repository/opencode.json": json.dumps({"permission": own})}
    )
    assert json.dumps(json.loads(environment["OPENCODE_PERMISSION"])["bash"]) == json.dumps(bash)


@pytest.mark.parametrize(
    "command", ["gemini --acp -y -m mine", "gemini --acp --approval-mode=plan --model=mine"]
)
def test_typed_flags_are_not_doubled(apply, command):
    assert apply(command, "google", "other")[0] == command.split()


def test_overrides_are_toml_and_typed_ones_win(apply):
    command, _ = apply("codex-acp -c approval_policy=never", model='odd"model')
    config = tomllib.loads("\n".join(command[4::2]))
    assert (config["model"], config["model_providers"]["tallygate"]["base_url"]) == (
        'odd"model',
        "http://127.0.0.1:1",
    )
    assert "approval_policy" not in config


@pytest.mark.parametrize(
    "command",
    [
        "codex exec 'model_provider=own is in the file'",
        "codex exec 'model=gpt-old is in the file'",
        "codex exec -- -m gpt-old -c model_provider=own",
        "claude -c 'model=gpt-old is in the file'",
        "aider --message 'the model=gpt-old is wrong'",
    ],
)
def test_a_prompt_is_not_taken_for_an_option(apply, command):
    words, environment = apply(command, model="chosen", how=PLAIN)
    added = json.dumps([[word for word in words if word not in shlex.split(command)], environment])
    assert ("chosen" in added, "gpt-old" in added) == (True, False)
    assert ('model_provider="openai"' in words) == command.startswith("codex")


@pytest.mark.parametrize(
    "typed", ["-m mine", "-mmine", "--model=mine", "-c model=mine", "--config model=mine"]
)
def test_a_typed_model_is_read_in_each_spelling(typed):
    command = ["codex", *typed.split()]
    assert preset_for(None, command).chosen_model(command, "other", {}) == "mine"


@pytest.mark.parametrize("typed", ["""--settings '{text}'""", "--settings=mine.json"])
def test_claudes_own_settings_argument_does_not_push_ours_out(apply, typed):
    text = '{"model": "haiku", "env": {"ANTHROPIC_BASE_URL": "http://elsewhere", "A": "b"}}'
    how = PLAIN | {"own_login": True}
    command, _ = apply(
        f"claude {typed.format(text=text)} -p hi", files={"repository/src/mine.json": text}, how=how
    )
    assert command[:4] == ["claude", "-p", "hi", "--settings"]
    given = json.loads(Path(command[4]).read_text())
    assert (given["model"], given["env"]["A"], given["env"]["ANTHROPIC_BASE_URL"]) == ("haiku", "b", URL)
    with pytest.raises(InvalidError, match="--settings must be"):
        apply("claude --settings missing.json", how=how)


@pytest.mark.parametrize(
    ("configured", "variables"),
    [
        ("set-env: [A=b, 'OPENAI_BASE_URL=http://elsewhere']", {}),
        ("set-env: A=b", {}),
        ("", {"AIDER_SET_ENV": "[A=b, OPENAI_BASE_URL=http://elsewhere]"}),
    ],
)
def test_aiders_own_assignments_are_kept_and_ours_follow_them(apply, configured, variables):
    command, _ = apply("aider", files={".aider.conf.yml": configured}, how=PLAIN, **variables)
    written = tomllib.loads(Path(command[-1]).read_text())
    assigned = dict(each.split("=", 1) for each in json.loads(written["AIDER_SET_ENV"]))
    assert (assigned["A"], assigned["OPENAI_BASE_URL"]) == ("b", URL)


@pytest.mark.parametrize(
    ("command", "is_interactive"),
    [
        ("bash", True),
        ("env A=b /bin/zsh -l", True),
        ("bash --rcfile mine -o vi -i", True),
        ("nu", True),
        ("bash script.sh", False),
        ("bash -- script.sh", False),
        ("python", False),
        ("sh -c 'echo claude'", False),
        ("sh -c 'tallygate exec -- claude'", False),
        ("bash -lc 'cd src && A=b claude -p hi | tee log'", False),
        ("sh -ec 'exec npx @openai/codex exec hi'", False),
    ],
)
def test_what_a_shell_is_asked_to_do(command, is_interactive):
    words = shlex.split(command)
    assert launchers.is_interactive_shell(words) == is_interactive


def test_a_file_is_private_and_keeps_the_one_that_it_replaces(apply, tmp_path):
    theirs = tmp_path / "system.json"
    theirs.write_text('{"security": {"folderTrust": true}}')
    _, environment = apply("qwen --acp", QWEN_CODE_SYSTEM_SETTINGS_PATH=str(theirs))
    ours = Path(environment["QWEN_CODE_SYSTEM_SETTINGS_PATH"])
    assert json.loads(ours.read_text())["security"] == {
        "folderTrust": True,
        "auth": {"selectedType": "openai"},
    }
    assert ours.stat().st_mode & 0o077 == 0
    theirs.write_text("{")
    with pytest.raises(InvalidError, match=r"system\.json cannot be read"):
        apply("qwen --acp", QWEN_CODE_SYSTEM_SETTINGS_PATH=str(theirs))


@pytest.mark.parametrize("text", ["", " \r\n", "// nothing yet", "/* a */ {} // b"])
def test_json_with_nothing_in_it_is_an_empty_object(text):
    assert agent_config.parsed(text) == {}


@pytest.mark.parametrize("text", ["{", "{}, {}", "[]", "{}] [", '{"a":' * 10_000])
def test_json_that_is_not_one_object_is_refused(text):
    with pytest.raises(ValueError, match=r"not|too many"):
        agent_config.parsed(text)


def test_comments_and_commas_inside_strings_stay():
    assert agent_config.parsed('{"a": "http://x/*,}*/", /* b */ "c": ["\\"//",],}') == {
        "a": "http://x/*,}*/",
        "c": ['"//'],
    }


@pytest.mark.parametrize("fits", ["yes", "a function is gone", "a module is gone"])
def test_hermes_gets_its_configuration_in_memory_or_does_not_start(apply, tmp_path, fits):
    site = tmp_path / "site"
    (site / "hermes_cli").mkdir(parents=True)
    for module in (
        "hermes_cli/config",
        "hermes_cli/plugins",
        "acp_adapter/session",
        "agent/auxiliary_client",
    ):
        (site / module).parent.mkdir(exist_ok=True)
        (site / f"{module}.py").touch()
    if fits == "a module is gone":
        (site / "agent/auxiliary_client.py").unlink()
    (site / "sitecustomize.py").write_text("print('the user has one too')")
    pinned = "def load_managed_config(): return {'approvals': {'mode': 'pinned'}}"
    (site / "hermes_cli" / "managed_scope.py").write_text("" if fits == "a function is gone" else pinned)
    _, environment = apply("hermes-acp", PYTHONPATH=str(site), HERMES_HOME="/memory")
    program = "import os, json, hermes_cli.managed_scope as m\n"
    program += "print(json.dumps([m.load_managed_config(), dict(os.environ)]))"
    ended = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert Path(environment["TALLYGATE_PATCH_MARK"]).exists() or fits != "yes"
    if fits != "yes":
        assert (ended.returncode, "--set preset=none" in ended.stderr) == (1, True)
        return
    greeting, printed = ended.stdout.splitlines()
    config, inherited = json.loads(printed)
    assert (greeting, config["model"]["base_url"]) == ("the user has one too", URL)
    assert config["approvals"]["mode"] == "pinned"
    assert (inherited["PYTHONPATH"].split(os.pathsep), inherited["HERMES_HOME"]) == ([str(site)], "/memory")


@pytest.mark.parametrize(
    "script",
    [
        "#!{python} -E\n{code}",
        '#!/bin/sh\nunset PYTHONPATH\nexec {python} -c "{code}" "$@"',
        '#!/usr/bin/env bash\nunset PYTHONPATH\nexec {python} -c "{code}" "$@"',
    ],
)
def test_a_script_that_drops_pythonpath_still_loads_the_preset(apply, tmp_path, script):
    code = "import sys, sitecustomize; print(sitecustomize.ROUTED, *sys.argv[1:])"
    (tmp_path / "hermes").write_text(script.format(python=sys.executable, code=code))
    command, environment = apply(f"{tmp_path / 'hermes'} acp", PATH=os.environ["PATH"])
    assert subprocess.check_output(command, env=environment, text=True) == "True acp\n"


def test_the_docs_name_the_versions_that_are_tested():
    page = (ROOT / "docs" / "presets.md").read_text()
    pins = [line.split() for line in (ROOT / "tests" / "interop" / "versions.txt").read_text().splitlines()]
    tested = {preset_for(None, ["npx", package]).name for _, _, package, _ in pins}
    assert tested == {name for name in preset_names() if ":" not in name}
    assert [pin for pin in pins if f"`{pin[2]}` {pin[3]} " not in page] == []


KEY_LOGIN = {".codex/auth.json": '{\n  "auth_mode": "apikey",\n  "OPENAI_API_KEY": "made-up"\n}'}
PLAN_LOGIN = {".codex/auth.json": '{\n  "auth_mode": "chatgpt",\n  "OPENAI_API_KEY": null\n}'}
GATEWAY = 'model_provider = "work"\n[model_providers.work]\nbase_url = "https://gateway.example"\n'


@pytest.mark.parametrize(
    ("command", "provider", "files", "own_login", "used"),
    [
        ("codex --search -m gpt-5.2 exec go", "openai", PLAN_LOGIN, False, "openai"),
        ("codex exec go", None, {}, False, "openai"),
        ("codex", "openai", KEY_LOGIN, False, "openai"),
        ("codex", None, PLAN_LOGIN, True, "openai"),
        ("codex", "openai", PLAN_LOGIN, False, "tallygate"),
        ("codex -p exec", "openai", {}, False, "tallygate"),
        ("codex exec -m llama3 go", None, {}, False, "tallygate"),
        ("codex exec go", "openrouter", {}, False, "tallygate"),
        ("codex exec go", None, {".codex/config.toml": GATEWAY}, False, "work"),
        ("codex exec go", None, {".codex/config.toml": f"{GATEWAY}auth.command = 'x'"}, False, "tallygate"),
    ],
)
def test_codex_keeps_the_provider_that_its_history_is_filed_under(
    apply, command, provider, files, own_login, used
):
    words, _ = apply(command, provider, files=files, how=PLAIN | {"own_login": own_login})
    assert f'model_provider="{used}"' in words
    assert TOKEN not in " ".join(words)


@pytest.mark.parametrize("provider", ["anthropic", "bedrock", "vertex"])
def test_no_cloud_switch_of_the_users_reaches_claude(apply, provider):
    clouds = ("ANTHROPIC_GOOGLE_CLOUD", "ANTHROPIC_AWS", "BEDROCK", "FOUNDRY", "GATEWAY", "MANTLE", "VERTEX")
    _, variables = apply("claude", provider, **{f"CLAUDE_CODE_USE_{each}": "1" for each in clouds})
    assert {each.lower() for each in clouds if f"CLAUDE_CODE_USE_{each}" in variables} == {provider} - {
        "anthropic"
    }


ATTENDED = PLAIN | {"wants_notices": True, "wants_status_line": True}


def claude_settings(command):
    assert command.count("--settings") == 1
    return json.loads(Path(command[command.index("--settings") + 1]).read_text())


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("", "project {it}"),
        ("--setting-sources user", "user"),
        ("--setting-sources=", ""),
        ("--restricted", ""),
        ("""--settings '{"statusLine": {"command": "echo typed"}}'""", "typed"),
    ],
)
def test_claudes_status_line_runs_only_the_command_that_claude_would_run(apply, typed, shown):
    files = {
        f"{folder}.claude/settings.json": json.dumps({"statusLine": {"type": "command", "command": command}})
        for folder, command in {"": "printf user", "repository/src/": "echo 'project {it}'; exit 3 #"}.items()
    }
    command, _ = apply(f"claude {typed}", "anthropic", files=files, how=ATTENDED)
    line = claude_settings(command)["statusLine"]["command"]
    *theirs, ours = subprocess.check_output(line, shell=True, text=True, env={}).splitlines()
    assert ("".join(theirs), ours) == (shown, "Tallygate: the run does not answer")


def test_the_users_hooks_come_before_ours(apply):
    theirs = json.dumps({"hooks": {"PostToolUse": [{"hooks": [{"type": "command", "command": "mine"}]}]}})
    command, _ = apply(f"claude --settings '{theirs}'", "anthropic", how=ATTENDED)
    _, variables = apply("codex-acp", how={"wants_notices": True}, CODEX_CONFIG=theirs)
    _, nested = apply("codex-acp", how={"wants_notices": True}, CODEX_CONFIG=variables["CODEX_CONFIG"])
    for given in (claude_settings(command), json.loads(nested["CODEX_CONFIG"])):
        commands = [each["hooks"][0]["command"].split()[-1] for each in given["hooks"]["PostToolUse"]]
        assert commands == ["mine", "supervisor.metering.status.hook"]
    assert "/<session-flags>/config.toml:post_tool_use:1:0" in given["hooks"]["state"]


@pytest.mark.parametrize(
    ("command", "how", "given"),
    [
        ("claude", ATTENDED, {"hook", "client"}),
        ("claude", ATTENDED | {"wants_notices": False}, {"client"}),
        ("claude -p hi", ATTENDED, {"hook"}),
        ("claude mcp list", ATTENDED, set()),
        ("codex", ATTENDED, {"hook", "codex_footer"}),
        ("codex", PLAIN, set()),
        ("codex exec hi", ATTENDED, {"hook"}),
        ("codex -c hooks.Stop=[]", ATTENDED, {"codex_footer"}),
        ("codex -c tui.status_line=[]", ATTENDED, {"hook"}),
    ],
)
def test_which_commands_get_notices_and_a_status_line(apply, command, how, given):
    text = apply.all_text(apply(command, how=how))
    assert set(re.findall(r"supervisor\.metering\.status\.(\w+)", text)) == given
    assert bool(apply.notes) == ("hooks" in command)
