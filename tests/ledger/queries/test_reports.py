"""The ledger's read side: every grouping, span and view adds up to the same figures."""

import random
from collections import Counter
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from ledger.queries.burn_rate import burn
from ledger.queries.calls import calls, unmatched_calls
from ledger.queries.comparison import comparisons
from ledger.queries.overview import budgets_in_force, current_runs
from ledger.queries.reports import DIMENSIONS, report, report_rows
from ledger.queries.run_reports import run_reports
from ledger.queries.selection import Selection
from ledger.rules.budgets import Budget
from ledger.rules.scopes import Scope
from ledger.rules.totals import Totals
from ledger.rules.windows import DAY_MS, QUARTER_MS, Span
from ledger.store.stored_budgets import read_budgets, standing
from tests.sample_ledger import DOLLAR, HOUR_MS, SampleLedger, ms


@pytest.fixture
def ledger(migrated_address):
    with SampleLedger(migrated_address) as ledger:
        yield ledger


def test_every_grouping_has_the_same_total(ledger):
    runs = ledger.every_verdict()
    ledger.now_ms += 20 * DAY_MS
    ledger.adjust(ledger.call(ledger.start()), (500, 50), 3)
    with ledger.database.read() as connection:
        total = report(connection, Selection()).total
        assert (total.billed.calls, total.billed.tokens, total.cost_nanos) == (11, 10_450, 80_000_010)
        for by in (*([name] for name in DIMENSIONS), ["label:team"], DIMENSIONS):
            for zone in ("UTC", "Asia/Kathmandu"):
                found = report(connection, Selection(), by, zone)
                assert found.total == Totals.of(totals for _, totals in found.rows) == total
        compared = [run for run, _ in comparisons(ledger.database, Selection())]
    assert Totals.of(run.billed for run in compared) == total
    assert [run.verdict for run in compared] == [*runs, "observed-only"]
    assert [run.difference for run in compared[:4]] == [0, -1_100, 1_100, None]
    assert [run.account.agent for run in compared if run.bypasses] == ["bypassed", "unmetered"]


def test_spans_and_days_agree_with_the_single_calls(ledger):
    """The days include the one on which Berlin's clocks go forward."""
    chance, start_ms, made = random.Random(7), ms("2026-03-27T00:00Z"), []
    run = ledger.start()
    for at_ms in sorted(
        start_ms + chance.randrange(400) * QUARTER_MS + chance.randint(-1, 1) for _ in range(40)
    ):
        ledger.now_ms = at_ms
        made.append((at_ms, chance.randint(1, DOLLAR)))
        ledger.call(run, nanos=made[-1][1])
    with ledger.database.read() as connection:
        for zone in ("UTC", "Europe/Berlin", "Asia/Kathmandu") * 6:
            span = Span(*sorted(at_ms + chance.randint(0, 1) for at_ms, _ in chance.sample(made, 2)))
            days = Counter()
            for at_ms, nanos in made:
                if span.start_ms <= at_ms < span.end_ms:
                    days[f"{datetime.fromtimestamp(at_ms // 1000, ZoneInfo(zone)):%Y-%m-%d}"] += nanos
            for selection in (Selection(span=span), Selection("builder", run.run, span)):
                rows = report(connection, selection, ["day"], zone).rows
                assert {day: totals.cost_nanos for (day,), totals in rows} == days
                assert report(connection, selection).total.billed.cost_nanos == days.total()
                assert sum(call.cost_nanos for call in calls(connection, selection)) == days.total()


def test_calls_fold_corrections_in_and_pair_off(ledger):
    run = ledger.start()
    ledger.adjust(ledger.call(run), (700, 70), 5)
    ledger.call(run, (10, 1))
    ledger.line(run, (700, 70))
    ledger.line(run, (900, 90))
    with ledger.database.read() as connection:
        listed = [call.as_json() for call in calls(connection, Selection())]
        alone = [(call.series.tier, call.usage.tokens) for call in unmatched_calls(connection, run.run)]
    assert [call["input_tokens"] for call in listed] == [700, 10, 700, 900]
    assert (listed[0]["cost_usd"], listed[0]["corrected"]) == ("0.000000005", True)
    assert alone == [("observed", 11), ("self-reported", 990)]


def test_a_run_is_shown_under_the_budget_windows_of_its_time(ledger):
    ledger.budget("label:team=core", "dollars", "daily", 5 * DOLLAR)
    own = Budget(Scope("agent:builder"), "tokens", "per_run", 9_000, stored=False)
    for nanos in (DOLLAR, 2 * DOLLAR):
        run = ledger.start(budgets=[own], team="core")
        ledger.call(run, nanos=nanos)
        ledger.end(run)
        ledger.now_ms += DAY_MS
    ledger.start(team="other")
    found = list(comparisons(ledger.database, Selection()))
    assert [[each.spent for each in over] for _, over in found] == [[DOLLAR, 1_100], [2 * DOLLAR, 1_100], []]


def test_a_per_run_budget_stands_as_its_fullest_open_run(ledger):
    ledger.budget("all", "dollars", "per_run", 10 * DOLLAR)
    for dollars in (1, 3, 2, 9):
        ledger.call(run := ledger.start(), nanos=dollars * DOLLAR)
    ledger.end(run)
    with ledger.database.read() as connection:
        (found,) = budgets_in_force(connection, current_runs(connection, ledger.now_ms), ledger.now_ms)
    assert found.spent == 3 * DOLLAR


@pytest.mark.parametrize(
    ("window", "limit", "runs_out"),
    [
        ("monthly", 13, "2026-03-21T12:00Z"),
        ("monthly", 24, None),
        ("cumulative", 24, "2026-04-01T12:00Z"),
        ("cumulative", 10, "2026-03-18T12:00Z"),
        ("cumulative", 10**6, None),
    ],
)
def test_a_budget_runs_out_at_the_pace_of_its_last_week(tmp_path, window, limit, runs_out):
    with SampleLedger(tmp_path / "ledger.db", ms("2026-03-08T13:00Z")) as ledger:
        ours, other = ledger.start(), ledger.start("other")
        for _ in range(10):
            ledger.call(ours, nanos=DOLLAR)
            ledger.call(other, nanos=5 * DOLLAR)
            ledger.now_ms += DAY_MS
        ledger.now_ms -= HOUR_MS
        ledger.budget("agent:builder", "dollars", window, limit * DOLLAR)
        with ledger.database.read() as connection:
            (budget,) = read_budgets(connection)
            found = burn(connection, standing(connection, budget, ledger.now_ms), ledger.now_ms)
    assert found.runs_out_ms == (runs_out and ms(runs_out))


def test_old_runs_add_no_work_to_a_report_or_to_the_current_runs(tmp_path):
    def steps():
        """How many instructions SQLite carries out."""
        taken = []
        with ledger.database.read() as connection:
            sqlite = connection.connection.driver_connection
            sqlite.set_progress_handler(lambda: taken.append(None), 1)
            report(connection, Selection(span=Span(now_ms - 30 * DAY_MS, now_ms)), ["agent", "model"])
            assert len(current_runs(connection, now_ms)) == 40
            sqlite.set_progress_handler(None, 1)
        return len(taken)

    def add_runs(count, at_ms):
        ledger.now_ms = at_ms
        for _ in range(count):
            ledger.call(run := ledger.start())
            ledger.end(run)

    with SampleLedger(tmp_path / "ledger.db") as ledger:
        now_ms = ledger.now_ms
        add_runs(1, now_ms - 2 * DAY_MS)
        add_runs(40, now_ms - 1)
        steps()
        before = steps()
        add_runs(60, now_ms - 2 * DAY_MS)
        assert steps() <= before + 20


def test_a_run_whose_only_call_was_refused_is_observed_not_unmetered(ledger):
    account = ledger.start(budgets=[Budget(Scope("agent:builder"), "tokens", "per_run", 10, stored=False)])
    ledger.call(account)
    with ledger.database.read() as connection:
        [run] = run_reports(connection, Selection())
    assert (run.verdict, run.observed.refused_calls, run.billed.usage) == ("observed-only", 1, None)


def test_a_run_with_no_usage_adds_a_row_only_for_an_agent_that_has_none(ledger):
    ledger.call(ledger.start("busy"))
    ledger.start("busy")
    ledger.start("idle")
    with ledger.database.read() as connection:
        rows = report(connection, Selection(), ("agent", "model")).rows
    assert [key for key, _ in rows] == [("busy", "large"), ("idle", None)]


@pytest.mark.parametrize("by", [["run"], ["agent", "run"], ["label:team", "model", "run"]])
def test_a_report_of_many_pages_of_runs_is_sorted_as_a_whole(ledger, monkeypatch, by):
    monkeypatch.setattr("ledger.queries.reports.RUNS_A_PAGE", 2)
    for agent in "cZébaca":
        ledger.call(ledger.start(agent, **({} if agent == "a" else {"team": agent})))
    with ledger.database.read() as connection:
        whole = report(connection, Selection(), by).rows
    assert list(report_rows(ledger.database, Selection(), by, "UTC")) == whole


def test_a_label_chooses_the_same_runs_as_calls(ledger):
    ours, other = ledger.start(person="ana"), ledger.start(person="Ana")
    ledger.call(replace(ours, labels='{"person":"ana","repo":"shop"}'))

    def chosen(**labels):
        with ledger.database.read() as connection:
            return [
                each.account.run for each in run_reports(connection, Selection(labels=tuple(labels.items())))
            ]

    assert [
        chosen(person="ana"),
        chosen(person="Ana"),
        chosen(repo="shop", person="ana"),
        chosen(repo="sho"),
    ] == [[ours.run], [other.run], [ours.run], []]
