"""`tallygate runs` finds a run again, and a report can group calls by the agent's session."""

import json
import os
import sys

import pytest

from ledger.queries import run_reports
from ledger.queries.reports import report
from ledger.queries.selection import Selection
from ledger.rules.commands import Charge, EndRun, Settle
from ledger.rules.details import Details
from ledger.rules.usage import Tokens
from tests.sample_ledger import SampleLedger
from tests.supervisor.config.planning.test_shims import CLAUDE, program
from tests.supervisor.operating import cli, state_folder
from tests.supervisor.scripted_agent import command


def listed(*options):
    return [json.loads(line) for line in cli("runs", "--json", *options).stdout.splitlines()]


def test_runs_are_listed_newest_first_across_pages(monkeypatch):
    monkeypatch.setattr(run_reports, "RUNS_AT_ONCE", 2)
    with SampleLedger(state_folder() / "ledger.db") as ledger:
        first = ledger.start("claude", repo="shop", branch="fix/\u202elogin")
        ledger.call(first, basis="estimate")
        ledger.now_ms += 3_725_000
        ledger.commit(EndRun(first.run, ending="budget"))
        others = [ledger.start().run for _ in range(4)]
    assert [each["run"] for each in listed()] == [*reversed(others), first.run]
    assert [each["run"] for each in listed("-n", 3)] == others[:0:-1]
    assert (listed()[0]["cost_usd"], listed()[0]["ending"], listed()[0]["duration_ms"]) == (
        None,
        "lost",
        None,
    )
    [found] = listed("--label", "repo=shop")
    assert (float(found["cost_usd"]), found["duration_ms"], found["ending"]) == (0.01, 3_725_000, "budget")
    table = cli("runs", "--agent", "claude")
    assert " ".join(table.stdout.split()).endswith(
        "shop fix/\\u202elogin 1:02:05 1 $0.01 (e) budget (e) Estimated."
    )
    assert ["older runs" in cli("runs", "-n", most).stderr for most in (4, 5, 0)] == [True, False, False]
    assert "No runs" in cli("runs", "--until", "2020-01-01").stderr


@pytest.mark.parametrize(
    ("options", "words", "endings"),
    [
        ([], ["claude", "-p", "hi"], ["completed"]),
        (["--budget=1 tokens"], ["claude", "-p", "hi"], ["budget"]),
        (["--timeout=0.1"], [sys.executable, "-c", "import signal; signal.pause()"], ["timeout"]),
        ([], ["sh", "-c", "claude -p hi; exit 3"], ["completed", "failed"]),
    ],
)
def test_a_run_keeps_its_ending(tallygate, upstream, tmp_path, options, words, endings):
    path = f"{program(tmp_path / 'bin' / 'claude', CLAUDE).parent}:{os.environ['PATH']}"
    given = ("--upstream", upstream.url, "--set=provider.api_key=made-up", *options)
    tallygate("exec", *given, "--", *words, env={"PATH": path, "HOME": tmp_path})
    assert [each["ending"] for each in listed()] == endings


def test_a_task_keeps_its_ending(tallygate):
    tallygate("run", "-p", "Hi", "--", *command(prompt=[["say", "Done."]]), code=0)
    assert [each["ending"] for each in listed()] == ["completed"]


def test_a_session_is_one_row_across_runs_and_corrections(migrated_address):
    with SampleLedger(migrated_address) as ledger:
        for session, team in (("a", "x"), ("a", "y"), ("b", "x"), ("", "x")):
            hold = ledger.hold(ledger.start(team=team))
            charge = Charge("large", 200, "provider", "ok", Tokens(10, 1), 100, "setting")
            ledger.commit(Settle(hold, charge._replace(details=Details(session=session))))
            if session == "b":
                ledger.adjust(hold, (10, 1), 7)
        with ledger.database.read() as connection:

            def costs(selection):
                rows = report(connection, selection, ["session"]).rows
                return {key[0]: (totals.billed.calls, totals.cost_nanos) for key, totals in rows}

            assert costs(Selection()) == {"a": (2, 200), "b": (1, 7), None: (1, 100)}
            assert costs(Selection(labels=(("team", "y"),))) == {"a": (1, 100)}
