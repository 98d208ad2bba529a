"""`tallygate run` and `tallygate demo`, as a user meets them."""

import json
import os
import re
import signal
import subprocess
import sys
from decimal import Decimal

import pytest

from tests.supervisor.conftest import TALLYGATE, alive
from tests.supervisor.delegating import failure
from tests.supervisor.scripted_agent import command, script
from tests.supervisor.terminal import Terminal


@pytest.mark.usefixtures("first_use")
def test_only_the_answer_goes_to_stdout(tallygate):
    task = script(["think", "Hmm"], ["permission"], ["tool"], ["stderr", "noise"], ["say", "é\x1b[1m"])
    done = tallygate("run", "-p", "-", "--", *command(), input=f"\ufeff{task}\r\n", code=0)
    assert done.stdout == "é\x1b[1m\n"
    assert "--allow" in done.stderr
    assert not re.search("noise|\x1b", done.stderr)


def test_json_and_the_report_show_what_the_upstream_billed(tallygate, upstream):
    task = script(["call", 2, None, True], ["context", 5, 10], ["permission"])
    options = ["--upstream", f"{upstream.url}/", "--budget", "$2", "--budget", "1M", "--allow", "--json"]
    result = tallygate.json("run", *options, "-p", task, *command())
    tokens = upstream.total
    # The list price of gpt-5.
    cost = (tokens.input_tokens * Decimal("1.25") + tokens.output_tokens * 10).normalize() / 10**6
    totals = {"calls": 2, "input_tokens": tokens.input_tokens, "output_tokens": tokens.output_tokens}
    totals |= {"cached_tokens": 0, "cache_write_tokens": 0, "cost_usd": str(cost)}
    assert (
        result.items()
        >= {
            "schema_version": 1,
            "stop_reason": "completed",
            "text": "yes",
            "partial_output": None,
            "diagnostic": None,
            "decisions": ["ACP unattended decision (policy: allow; request: execute; decision: allowed)"],
            "budget_exhausted": False,
            "context": {"used": 5, "size": 10},
        }.items()
    )
    assert result["usage"].items() >= totals.items()
    assert tallygate.json("report", "--json", "--run", result["run"])["total"].items() >= totals.items()


def test_a_budget_stop_ends_with_the_diagnostic_and_the_text_so_far(tallygate):
    task = script(["say", "So far"], ["usage", 9, 9], ["wait_cancel"])
    done = tallygate("run", "--budget", "10 tokens", "-p", task, "--", *command(), code=7)
    assert done.stdout == ""
    assert done.stderr.count("Budget exhausted") == 1
    assert done.stderr.splitlines()[-3:] == [
        failure("prompt", "remote-limit", "stop reason: max-tokens"),
        "Partial output before the run ended:",
        "So far",
    ]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_five_calls_then_a_signal(tallygate, upstream, until, tmp_path, number):
    task = script(["call", 5], ["say", "So far"], ["spawn", str(tmp_path / "pid")], ["hang"])
    options = ["--upstream", upstream.url, "--set", "acp.eof_grace_ms=200", "--json"]
    process = tallygate.start("run", *options, "-p", task, "--", *command())
    until((tmp_path / "pid").exists)
    os.killpg(process.pid, number)
    result = json.loads(process.communicate()[0])
    assert (process.returncode, result["stop_reason"], result["partial_output"]) == (130, "aborted", "So far")
    assert not alive((tmp_path / "pid").read_text())
    total = tallygate.json("report", "--json")["total"]
    assert (total["calls"], total["input_tokens"]) == (5, upstream.total.input_tokens)


def test_a_timeout(tallygate):
    done = tallygate("run", "--timeout", "300ms", "-p", script(["hang"]), "--", *command(), code=6)
    assert "stop reason: aborted)" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--budget", "5", "-p", "hi"], "--budget: '5' has no unit"),
        (["--budget", "-p", "hi"], "A shell reads $2 as a variable"),
        (["--timeout", "soon", "-p", "hi"], "--timeout: 'soon'"),
        (["--set", "model", "-p", "hi"], "KEY=VALUE"),
        (["--upstream", "localhost:1", "-p", "hi"], "metering.upstream_base_url"),
        (["-p", " "], "The prompt is empty"),
        (["-p", "\udcff"], "not UTF-8"),
    ],
)
def test_bad_usage_starts_nothing(tallygate, tmp_path, arguments, message):
    assert message in tallygate("run", *arguments, "--", "touch", tmp_path / "started", code=2).stderr
    assert not (tmp_path / "started").exists()


def test_a_terminal_shows_a_live_line_and_ctrl_c_interrupts():
    task = script(["say", "\x1b[2J"], ["usage", 1000, 200], ["wait_cancel"])
    rates = ["--set", "cost.rate.input=100", "--set", "cost.rate.output=500"]
    with Terminal("run", "--budget", "$1", *rates, "-p", task, "--", *command()) as terminal:
        terminal.expect(r"\d:\d\d · 1,200 tokens · \$0.20 · \$0.80 left")
        terminal.type("\x03")
        terminal.expect(r"\r\x1b\[KThe run was interrupted.\s+Run .*1 call(?s:.*)ended:\r\n\\x1b\[2J")
        assert terminal.wait() == 130


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_reader_that_has_gone_changes_nothing_else(tallygate, monkeypatch, stream):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        done = tallygate("run", "-p", "hi", "--", *command(), code=0, **{stream: pipe})
    assert done.stdout == "hi\n" if stream == "stderr" else done.stderr.endswith("cost —.\n")


def test_streams_that_are_closed_from_the_start():
    closing = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]
    assert subprocess.call([*closing, *TALLYGATE, "run", "-p", "hi", "--", *command()]) == 0


def test_the_command_starts_without_its_heavy_libraries():
    code = "import sys, supervisor.cli.run.run; print(*{'acp', 'aiohttp', 'sqlalchemy'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"\n"


@pytest.mark.usefixtures("first_use")
def test_the_demo_is_stopped_by_its_budget_and_leaves_nothing(tallygate, tmp_path):
    elsewhere = {"TMPDIR": tmp_path, "TALLYGATE_DATABASE_URL": "not a database"}
    out = tallygate("demo", env=elsewhere, code=0).stdout
    assert "both stand-ins" in out
    assert "budget add" not in out
    assert float(re.search(r"Budget exhausted: \$([\d.]+) spent", out)[1]) <= 0.25
    billed = re.search(r"own bill: \d+ calls, ([\d,]+) tokens", out)[1]
    assert re.search(rf"tallygate report(?s:.*)agrees +{billed} +{billed} ", out)
    assert os.listdir(tmp_path) == os.listdir(os.environ["TALLYGATE_HOME"]) == []


@pytest.mark.parametrize("command", [["run", "-p", "hello"], ["exec"], ["wrap"]])
def test_a_budget_after_the_command_is_refused_rather_than_lost(tallygate, command):
    assert "--budget is after the command" in tallygate(*command, "true", "--budget=$1", code=2).stderr


def test_after_the_dashes_every_option_is_the_command_s_own(tallygate):
    assert tallygate("exec", "--", "echo", "--budget", code=0).stdout == "--budget\n"
