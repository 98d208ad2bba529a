"""A run that a budget ended prints the command that resumes its session."""

import re
import shlex
import subprocess
import sys

import pytest

from supervisor.config.presets import preset_for
from supervisor.config.presets.resuming import PROMPT, resuming
from supervisor.output.advice import without_advice
from tests.supervisor.conftest import TALLYGATE

# It calls until it is refused. Its last call is of a side conversation, which has no transcript.
CLAUDE = f"""#!{sys.executable} -IS
import json, os, pathlib, sys, urllib.error, urllib.request
folder = pathlib.Path(os.environ["CLAUDE_CONFIG_DIR"], "projects/here")
folder.mkdir(parents=True, exist_ok=True)
(folder / "main.jsonl").touch()
def call(session):
    body = dict(model="claude-haiku-4-5", max_tokens=20, messages=[dict(role="user", content="Hi " * 4000)])
    headers = {{"x-api-key": os.environ["ANTHROPIC_AUTH_TOKEN"], "x-claude-code-session-id": session}}
    url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
    try:
        return urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()
    except urllib.error.HTTPError:
        return None
if "--resume" in sys.argv:
    sys.exit(not all(call("main") for _ in range(8)))
while call("main"):
    pass
call("title")
sys.exit(1)
"""


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("claude", "claude --resume ID"),
        ("claude 'fix it' --model opus -c", "claude --model opus --resume ID"),
        (
            "claude --verbose -p 'fix it' --disallowedTools Bash Edit",
            f"claude --verbose -p --disallowedTools Bash Edit --resume ID '{PROMPT}'",
        ),
        (
            "timeout 9 claude -r old --fork-session --effort=low go",
            "timeout 9 claude --effort=low --resume ID",
        ),
        ("claude -p -- '-a prompt'", f"claude -p --resume ID '{PROMPT}'"),
        ("claude '- a list'", "claude --resume ID"),
        ("npx @openai/codex -s read-only resume --last go", "npx @openai/codex -s read-only resume ID"),
        (
            "codex --search exec -c a=b -mmine go -i a.png b.png",
            f"codex --search exec -c a=b -mmine resume ID '{PROMPT}'",
        ),
        ("codex exec --json resume old exec", f"codex exec --json resume ID '{PROMPT}'"),
    ],
)
def test_the_options_stay_and_the_prompt_goes(typed, expected):
    command = shlex.split(typed)
    assert shlex.join(resuming(preset_for(None, command).facts, command, "ID")) == expected


@pytest.fixture
def claude(tmp_path, monkeypatch):
    (program := tmp_path / "claude").write_text(CLAUDE)
    program.chmod(0o700)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "config"))
    return program


@pytest.mark.parametrize("limit", [["--budget", "$0.02"], ["--set", "budget.dollars.daily=$0.02"], []])
def test_the_printed_command_pays_for_more_calls(tallygate, upstream, claude, limit):
    if not limit:
        tallygate("budget", "set", "$0.02", "--window", "daily", "--all", code=0)
    options = ["--upstream", upstream.url, "--set", "labels.team=a b", *limit]
    done = tallygate("exec", *options, "--", claude, "-p", "a secret plan", code=7)
    printed = done.stderr.splitlines()[-1].removeprefix("tallygate:")
    assert ("--resume main" in printed, "'labels.team=a b'" in printed, "secret plan" in printed) == (
        True,
        True,
        False,
    )
    for command in printed.split(" && "):
        tallygate(*shlex.split(command)[1:], code=0)


def test_a_model_is_not_shown_the_command(tallygate, upstream, claude):
    nested = [*TALLYGATE, "exec", "--budget", "$0.02", "--", claude, "-p", "go"]
    done = tallygate("exec", "--upstream", upstream.url, "--", *nested, code=7)
    assert "resume" not in done.stderr


@pytest.mark.parametrize("typed", [[], ["--budget", "$0.01"]], ids=["alone", "with an equal --budget"])
def test_under_a_projects_limit_the_advice_is_to_edit_its_file(tallygate, upstream, claude, tmp_path, typed):
    (file := tmp_path / ".tallygate.toml").write_text('"budget.dollars.per_run" = "$0.01"\n')
    done = tallygate(
        "exec", "--upstream", upstream.url, *typed, "--", claude, "-p", "go", cwd=tmp_path, code=7
    )
    refusal = next(line for line in done.stderr.splitlines() if "To raise it" in line)
    *_, advice, printed = done.stderr.splitlines()
    assert (f" in {file}" in refusal, "--budget" in refusal, "--budget" in printed) == (
        True,
        *[bool(typed)] * 2,
    )
    assert ".tallygate.toml" not in without_advice(refusal)
    file.write_text(re.search(rf"write (.*) in {file}, and then run:", advice)[1])
    tallygate(*shlex.split(printed.removeprefix("tallygate:"))[1:], cwd=tmp_path, code=0)


def test_wrap_prints_the_command_too(tallygate, upstream, claude):
    adapter = claude.rename(claude.with_name("claude-agent-acp"))
    options = ["--upstream", upstream.url, "--budget", "$0.02"]
    with subprocess.Popen(
        [*TALLYGATE, "wrap", *options, "--", adapter],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as editor:
        assert editor.stderr.read().endswith("--resume main\n")
