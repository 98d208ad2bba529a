"""The list of runs and the bars of a chart agree with a report, however the ledger is read."""

from itertools import combinations

from ledger.queries.breakdowns import Part, cost_by_span
from ledger.queries.reports import report
from ledger.queries.run_costs import run_costs
from ledger.rules.windows import DAY_MS, FOREVER, Span
from tests.sample_ledger import DOLLAR, SampleLedger


def test_runs_and_bars_add_up_to_the_report_of_any_part(migrated_address):
    with SampleLedger(migrated_address) as ledger:
        began_ms, lasting = ledger.now_ms, ledger.start(team='x,"person":')
        twins = [ledger.start(), ledger.start()]
        for day in range(12):
            run = ledger.start(person=f"p{day % 3}")
            hold = ledger.call(run, nanos=(day + 1) * DOLLAR, model=f"m{day % 2}")
            ledger.line(run, (5_000, 100))
            for each in (lasting, *(twins if day < 8 else ())):
                ledger.call(each, nanos=day)
            ledger.now_ms += DAY_MS
            ledger.adjust(hold, (10, 10), day * DOLLAR + 1)
            ledger.end(run)
            for each in twins if day == 7 else ():
                ledger.end(each)
        times = [0, *(began_ms + day * DAY_MS - 1 for day in (1, 3, 9)), FOREVER.end_ms]
        choices = [{}, {"lacks": "label:person"}, {"model": "m1", "labels": (("person", "p1"),)}]
        with ledger.database.read() as connection:
            for part in (
                Part(span=Span(*ends), **each) for ends in combinations(times, 2) for each in choices
            ):
                rows = report(connection, part, ["run"]).rows
                expected = {run: (each.billed.calls, each.billed.cost_nanos) for (run,), each in rows}
                for order in ("cost",) if part.of_labels() else ("cost", "time"):
                    found = run_costs(connection, part, order, 5) + run_costs(connection, part, order, 50, 5)
                    assert {each.run: each.own[:2] for each in found if any(each.own)} == expected, part
                bars = cost_by_span(connection, part, "agent", [part.span])
                assert sum(each.total() for each in bars.values()) == sum(n for _, n in expected.values())
            assert report(connection, Part(lacks="label:person")).total.billed.calls == 28
