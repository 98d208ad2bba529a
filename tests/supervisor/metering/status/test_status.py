"""`tallygate status`, and the programs that agents run for their status line and their notices."""

import json
import shlex
import subprocess
import sys
from decimal import Decimal

import pytest

from ledger.rules.totals import Totals
from ledger.rules.usable import Usable
from ledger.rules.usage import Sums
from supervisor.metering.status import client
from supervisor.metering.status.notices import NOTICES, Level
from supervisor.output.status import Status, status_json
from supervisor.process import processes
from tests.supervisor.conftest import TALLYGATE

CENT = 10**7
STATUS = shlex.join([*TALLYGATE, "status"])
MODULE = f"{shlex.quote(sys.executable)} -E -P -m supervisor.metering.status"
CALL = shlex.join(
    [
        *(sys.executable, "-IS", "-c"),
        """import os, urllib.request as u
body = b'{"model": "gpt-5", "max_tokens": 20, "messages": [{"role": "user", "content": "Hi"}]}'
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
u.urlopen(u.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)).read()""",
    ]
)


def documents(text):
    while text := text.strip():
        document, end = json.JSONDecoder().raw_decode(text)
        yield document
        text = text[end:]


@pytest.mark.parametrize(
    ("run", "budget", "line", "figures"),
    [
        ("r", None, "$0.42 in this run", ["0.42", None, None]),
        (
            "r",
            Usable("run:r", "dollars", "per_run", 50 * CENT, 42 * CENT, CENT, 7 * CENT, 0),
            "$0.42 of $0.50 · $0.01 usable · too little for another call",
            ["0.42", "0.5", "0.01"],
        ),
        (None, None, "$0.42 today", ["0.42", None, None]),
        (
            "r",
            Usable("run:r", "dollars", "per_run", 200 * CENT, 42 * CENT, 131 * CENT, 27 * CENT, 3),
            "$0.42 of $2.00 · $1.31 usable · about 3 calls",
            ["0.42", "2", "1.31"],
        ),
        (
            "r",
            Usable("all", "dollars", "daily", 900 * CENT, 300 * CENT, 600 * CENT, 0, 11),
            "$0.42 in this run · $3.00 of $9.00 daily · $6.00 usable",
            ["3", "9", "6"],
        ),
        (
            "r",
            Usable("run:r", "tokens", "per_run", 5_000, 1_100, 3_900),
            "$0.42 in this run · 1,100 of 5,000 tokens · 3,900 tokens usable",
            ["0.42", None, None],
        ),
    ],
)
def test_the_line_and_its_figures(run, budget, line, figures):
    totals = Totals(Sums(1, 1_000, 100, cost_nanos=42 * CENT))
    status = status_json(Status(run, totals, budget))
    assert [status[name] for name in ("line", "spent_usd", "limit_usd", "usable_usd")] == [line, *figures]


def test_an_unknown_cost_is_not_shown_as_zero():
    status = status_json(Status("r", Totals(Sums(1, 9, 9), unpriced=Sums(1, 9, 9)), None))
    assert (status["line"], status["spent_usd"]) == ("$— in this run · 1 call of unknown cost", None)


def test_each_run_has_its_own_status_and_the_day_has_their_sum(tallygate, upstream):
    assert tallygate("status", code=0).stdout == "$0.00 today\n"
    tallygate("budget", "set", "$5", "--window", "daily", "--all", code=0)
    nested = shlex.join([*TALLYGATE, "exec", "--budget", "$1", "--", "sh", "-c", f"{CALL}; {STATUS} --json"])
    script = f"{STATUS} --json; {CALL}; {nested}; env -u TALLYGATE_PARENT {STATUS} --json"
    done = tallygate("exec", "--upstream", upstream.url, "--budget", "$2", "--", "sh", "-c", script, code=0)
    statuses = [*documents(done.stdout), tallygate.json("status", "--json")]
    one = Decimal(statuses[1]["spent_usd"])
    assert one > 0
    figures = [(Decimal(each["spent_usd"]), Decimal(each["limit_usd"])) for each in statuses]
    assert figures == [(0, 2), (one, 1), (2 * one, 2), (2 * one, 5)]
    for (spent, limit), each in zip(figures, statuses, strict=True):
        assert limit - Decimal("0.1") < Decimal(each["usable_usd"]) <= limit - spent


def test_inside_a_run_it_imports_no_library(tallygate):
    done = tallygate(
        "exec", "--budget", "$2", "--", sys.executable, "-X", "importtime", *TALLYGATE[1:], "status", code=0
    )
    imported = {
        line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines() if "|" in line
    }
    assert done.stdout == "$0.00 of $2.00 · $2.00 usable\n"
    assert "json" in imported
    assert imported.isdisjoint({"click", "aiohttp", "sqlalchemy", "psutil", "asyncio", "ledger", "meter"})
    assert client.PARENT_MARKER == processes.PARENT_MARKER


def test_the_hook_gives_a_notice_once_and_the_footer_has_the_status(tallygate, upstream):
    event = shlex.quote(json.dumps({"hook_event_name": "PostToolUse", "session_id": "s"}))
    state = {"com.openai/codex-statusline-state": {"thread": {"model": {"display_name": "GPT"}}}}
    read = shlex.quote(json.dumps({"id": 1, "method": "resources/read", "params": {"_meta": state}}))
    hook = f"echo {event} | {MODULE}.hook"
    line = """echo 'KTESIO_USAGE {"sequence": 0, "input_tokens": 8500, "output_tokens": 0}' >&2"""
    seen = f"until {STATUS} | grep -q 8,500; do :; done"
    script = f"{hook}; {line}; {seen}; {hook}; {hook}; echo {read} | {MODULE}.codex_footer"
    done = tallygate("exec", "--budget", "10k tokens", "--", "sh", "-c", script, code=0)
    notice, footer = documents(done.stdout)
    assert notice["hookSpecificOutput"] == {
        "hookEventName": "PostToolUse",
        "additionalContext": NOTICES[Level.LOW],
    }
    assert all(each in footer["result"]["contents"][0]["text"] for each in ("GPT", "1,500 tokens usable"))


@pytest.mark.parametrize("given", ['{"hook_event_name": "PostToolUse"}', "[]", "", "\xff"])
def test_a_hook_that_gets_no_answer_says_nothing(given):
    done = subprocess.run(
        shlex.split(f"{MODULE}.hook"), input=given.encode("latin-1"), env={}, capture_output=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_a_run_that_has_ended_is_an_error_and_not_today(tallygate):
    marker = tallygate("exec", "--", "printenv", "TALLYGATE_PARENT", code=0).stdout
    done = tallygate("status", env={"TALLYGATE_PARENT": marker})
    assert (done.returncode > 0, done.stdout, "does not answer" in done.stderr) == (True, "", True)


def test_a_short_session_that_goes_around_the_meter_is_known_from_its_hook(tallygate, upstream, tmp_path):
    transcript = tmp_path / "rollout.jsonl"
    transcript.write_text('{"type": "token_usage_record", "timestamp": "2999-01-01T00:00:00Z"}\n')
    event = json.dumps({"hook_event_name": "UserPromptSubmit", "transcript_path": str(transcript)})
    (codex := tmp_path / "codex").write_text(f"#!/bin/sh\necho {shlex.quote(event)} | {MODULE}.hook\n")
    codex.chmod(0o700)
    assert (
        "bypassing"
        in tallygate("exec", "--upstream", upstream.url, "--budget", "$1", "--", codex, code=8).stderr
    )


@pytest.mark.parametrize("notices", ["on", "off"])
def test_the_setting_decides_whether_the_agent_is_given_the_hook(tallygate, upstream, tmp_path, notices):
    # It prints its arguments, and any file that they name.
    (claude := tmp_path / "claude").write_text(
        '#!/bin/sh\nfor each; do cat -- "$each" || echo "$each"; done\n'
    )
    claude.chmod(0o700)
    options = ("--upstream", upstream.url, "--set", f"budget.notices={notices}")
    done = tallygate("exec", *options, "--", claude, "-p", "hi")
    assert ("hi" in done.stdout.split(), "status.hook" in done.stdout) == (True, notices == "on")


@pytest.mark.parametrize(
    ("plan", "imported", "limit", "line"),
    [
        (42, 0, 200, "$0.42 of $2.00 on the plan · $1.31 usable"),
        (0, 12, None, "$0.30 billed and $0.12 imported today"),
        (20, 12, None, "$0.10 billed, $0.20 on the plan and $0.12 imported today"),
    ],
)
def test_money_that_is_not_billed_is_named_once(plan, imported, limit, line):
    def sums(cents):
        return Sums(cents, cost_nanos=cents * CENT)

    totals = Totals(billed=sums(42), plan=sums(plan), imported=sums(imported))
    budget = limit and Usable("run:r", "dollars", "per_run", limit * CENT, 42 * CENT, 131 * CENT)
    assert status_json(Status(limit and "r", totals, budget))["line"] == line
