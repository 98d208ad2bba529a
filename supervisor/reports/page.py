"""The report as one HTML page, which runs no script and loads nothing."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any

from sqlalchemy import Connection

from ledger.queries.breakdowns import scopes_within
from ledger.queries.reports import LABEL, report_rows
from ledger.queries.run_reports import RunReport, run_reports
from ledger.store.database import Database
from supervisor.reports.budget_table import budget_table, read_budgets
from supervisor.reports.figures import (
    count_cell,
    difference_cell,
    footnotes,
    missing_notes,
    percent_cell,
    tokens_cell,
    usage_table,
)
from supervisor.reports.periods import span_text
from supervisor.reports.query import Query
from supervisor.reports.rendering import Cell, Table, rendered
from supervisor.reports.spending import Spending, dimension_text, dimensions

MAX_SPENDERS = 15
MAX_DOUBTFUL_RUNS = 6
MAX_ROWS = 1_000
# Verdicts are given for only this many runs, so that the time to make a page does not grow with the ledger.
LATEST_RUNS = 1_000
_DOUBTFUL = ("bypassed", "unmetered", "under-reported")
_TIERS = ("observed", "self-reported", "counted")


def report_page(database: Database, query: Query, by: Sequence[str]) -> str:
    """Budgets stand as they do now, so the report of a period that has ended has none."""
    selection = query.selection
    rows = list(islice(report_rows(database, selection, by, query.timezone), MAX_ROWS + 1))
    with database.read() as connection:
        now_ms = database.now_ms(connection)
        labels = [each for each in by if each.startswith(LABEL)]
        usual = dimensions(scopes_within(connection, selection))
        fixed = {LABEL + key for key, _ in selection.labels}
        who = next(each for each in (*labels, *usual) if each not in fixed)
        spending = Spending(connection, query, now_ms, (who, "model"))
        total = spending.total
        table = usage_table(by, rows[:MAX_ROWS], total)
        notes = [*footnotes(total), *missing_notes(connection, selection, total)]
        notes += [f"The table has only the first {MAX_ROWS:,} rows. For all, use --csv."] * (
            len(rows) > MAX_ROWS
        )
        budgets = read_budgets(connection, selection, now_ms) if now_ms < selection.span.end_ms else None
        content = {
            "period": span_text(selection.span, query.timezone),
            "subject": query.text,
            "made": f"{query.time_text(now_ms)} {query.timezone}",
            "headlines": {
                **spending.headlines("Spent"),
                "Calls": count_cell(total.billed.calls),
                "Tokens": Cell(
                    tokens_cell(total), note=f"{percent_cell(total.cache_hit_rate)} of input was cached"
                ),
            },
            "notes": notes,
            "splits": [
                (dimension_text(each), spending.table(each, MAX_SPENDERS), spending.chart(each))
                for each in (who, "model")
            ],
            "usage": Table(table.headings, list(table.rows), table.figures, table.total),
            "budgets": budget_table(budgets, budgets.own[:MAX_ROWS], query)
            if budgets and budgets.own
            else None,
            **_reconciliation(connection, query),
        }
    return rendered(__package__, "report.html", content)


def _reconciliation(connection: Connection, query: Query) -> dict[str, Any]:
    tokens: dict[str, Counter[str]] = defaultdict(Counter)
    verdicts: Counter[str] = Counter()
    selection = query.selection
    for series, sums, _, _ in selection.slices(connection, by_labels=False):
        if sums.tokens:
            for tier in (
                *([] if series.kind == "excess" else [series.tier]),
                *(["counted"] * series.counted),
            ):
                tokens[series.agent][tier] += sums.tokens
    latest: dict[str, list[RunReport]] = {verdict: [] for verdict in _DOUBTFUL}
    for run in run_reports(connection, selection, latest=LATEST_RUNS):
        verdicts[run.verdict] += 1
        latest.get(run.verdict, []).append(run)
    shown = [run for runs in latest.values() for run in runs][:MAX_DOUBTFUL_RUNS]
    rows = [[run.account.run, run.account.agent, run.verdict, difference_cell(run)] for run in shown]
    tiers = [[agent, *(count_cell(tokens[agent].get(tier)) for tier in _TIERS)] for agent in sorted(tokens)]
    headings = [tier.upper() for tier in _TIERS]
    return {
        "tiers": Table(["AGENT", *headings], tiers[:MAX_ROWS], headings),
        "only_latest": LATEST_RUNS if verdicts.total() == LATEST_RUNS else None,
        "verdicts": verdicts.most_common(),
        "doubtful": Table(["RUN", "AGENT", "VERDICT", "DIFFERENCE"], rows, ["DIFFERENCE"]),
        "more_doubtful": sum(verdicts[verdict] for verdict in _DOUBTFUL) - len(shown),
    }
