"""The manual is true: its commands parse and run, its tables match the code, and its links lead somewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

from supervisor.cli import cli
from supervisor.config.presets.providers import PROVIDERS
from supervisor.config.settings.settings import SETTINGS
from tests.compatibility.surface import commands
from tests.requirements import lacking
from tests.sample_ledger import SampleLedger
from tests.supervisor import scripted_agent

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
KEYS = {"ANTHROPIC_API_KEY": "made-up", "OPENAI_API_KEY": "made-up"}


def text_of(name):
    return (ROOT / name).read_text()


def commands_in(text):
    """The arguments of each `tallygate` command that stands on a line of its own."""
    lines = re.findall(r"^ *(?:\$ )?tallygate (.*)", text.replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line.partition(" > ")[0], comments=True) for line in lines if "[--" not in line]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def broken_links(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    places = [(page.parent / (target or page.name), anchor) for target, anchor in links]
    return [
        (file, anchor)
        for file, anchor in places
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    text = page.read_text()
    for arguments in commands_in(text):
        command = cli
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), arguments.pop(0))
        command.make_context("tallygate", arguments)
    assert broken_links(page) == []
    assert page.name == "README.md" or f"(docs/{page.name})" in text_of("README.md")


def test_the_pages_that_the_source_names_exist():
    folders = ("supervisor", "meter", "ledger", "bench", "deploy", "grafana")
    kinds = {".py", ".toml", ".yaml", ".yml", ".json", ".html"}
    files = [file for folder in folders for file in (ROOT / folder).rglob("*") if file.suffix in kinds]
    named = {name for file in files for name in re.findall(r"(?<!/)docs/[\w-]+\.md", file.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_changelog_s_links_lead_somewhere():
    assert broken_links(ROOT / "CHANGELOG.md") == []


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        *(f"docs/{page}.md" for page in ("agents", "budgets", "deployment", "settings", "reports")),
    ],
)
def test_a_page_s_commands_run_in_their_order(name, tallygate, tmp_path):
    """The agent is a scripted one that calls no model, so nothing goes to the upstreams that are named."""
    turn = [["usage", 5, 5, {"model": "claude-haiku-4-5"}], ["say", "Done."]]
    on_openai = [["usage", 5, 5, {"model": "gpt-5"}]]
    for program in ("opencode", "claude", "claude-agent-acp", "codex"):
        moments = (
            {"start": [*(turn[:1] if program == "claude" else on_openai), ["exit"]]}
            if program in ("claude", "codex")
            else {"prompt": turn if "claude" in program else on_openai}
        )
        (tmp_path / program).write_text(f"#!/bin/sh\nexec {shlex.join(scripted_agent.command(**moments))}\n")
        (tmp_path / program).chmod(0o755)
    (tmp_path / "script.py").write_text("")
    (tmp_path / "team.toml").write_text("".join(re.findall(r"```toml\n(.*?)```", text_of(name), re.DOTALL)))
    with SampleLedger(Path(os.environ["TALLYGATE_HOME"], "ledger.db")) as sample:
        sample.call(sample.start(), model="gpt-5", nanos=None)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.defpath])
    shown, job = [each for each in commands_in(text_of(name)) if each[0] != "serve"], ""
    # `init` edits the start-up files that these variables lead to.
    variables = {"PATH": path, "HOME": tmp_path, "ZDOTDIR": None, "XDG_CONFIG_HOME": None, **KEYS}
    assert shown
    for arguments in shown:
        arguments = [job if word == "JOB" else word for word in arguments]
        arguments += ["--yes"] if arguments == ["init"] else []
        # The page has waited for its job by then.
        code = 4 if arguments[:2] == ["job", "cancel"] else 0
        done = tallygate(*arguments, code=code, env=variables, cwd=tmp_path, input="made-up")
        job = done.stdout.strip() if "--background" in arguments else job


def test_the_cli_page_has_every_command_and_option():
    words = set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`]+)`", text_of("docs/cli.md")))))
    for path, command in list(commands())[1:]:
        assert path.split()[-1] in words
        for option in command.params:
            if isinstance(option, click.Option) and not option.hidden:
                assert words & set(option.opts), f"{path} {option.opts}"


def test_the_settings_page_has_every_setting_and_key_variable():
    page = text_of("docs/settings.md")
    for key, setting in SETTINGS.items():
        assert (
            f"| `{key}` | {f'`{setting.default}`' if setting.default else ''} | {setting.meaning} |" in page
        )
    for provider in PROVIDERS.values():
        assert all(f"`{name}`" in page for name in (*provider.hosts, *provider.key_variables))


def test_the_systemd_unit_is_sound(tmp_path):
    if not shutil.which("systemd-analyze"):
        lacking("systemd-analyze is not installed")
    unit = re.search(r"```ini\n(.*?)```", text_of("docs/deployment.md"), re.DOTALL)[1]
    (tmp_path / "tallygate.service").write_text(
        unit.replace("%h/.local/bin", str(Path(sys.executable).parent))
    )
    done = subprocess.run(
        ["systemd-analyze", "verify", tmp_path / "tallygate.service"], capture_output=True, text=True
    )
    assert (done.returncode, [line for line in done.stderr.splitlines() if "tallygate" in line]) == (0, [])


def test_the_shell_can_complete_commands_and_options(tallygate):
    def completions(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": len(line.split()) - 1}
        return tallygate(env={"_TALLYGATE_COMPLETE": "bash_complete", **words}, code=0).stdout.split()

    assert completions("tallygate bud") == ["plain,budget"]
    assert completions("tallygate agent start --new") == ["plain,--new-session"]
    for shell in ("bash", "zsh", "fish"):
        assert (
            "_tallygate_completion"
            in tallygate(env={"_TALLYGATE_COMPLETE": f"{shell}_source"}, code=0).stdout
        )
