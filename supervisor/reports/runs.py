"""The list of runs, as a table and as JSON."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ledger.queries.run_reports import RunReport, newest_run_reports
from ledger.rules.money import decimal_text
from ledger.rules.windows import timestamp_text
from ledger.store.database import Database
from supervisor.config.state.home import engine_is_running
from supervisor.output.console import UNKNOWN, say_json_lines
from supervisor.output.tables import note_lines, say_lines, say_long_table
from supervisor.reports.figures import cost_cell, count_cell, doubts
from supervisor.reports.query import Query


def say_runs_json(database: Database, query: Query, most: int | None) -> None:
    now_ms = _now_ms(database)
    say_json_lines(
        _as_json(run, now_ms)
        for run in newest_run_reports(database, query.selection, most, engine_is_running)
    )


def show_runs(database: Database, query: Query, most: int | None) -> None:
    now_ms, marks = _now_ms(database), dict[str, str]()
    runs = newest_run_reports(database, query.selection, most and most + 1, engine_is_running)

    def rows() -> Iterator[list[str]]:
        for run in islice(runs, most):
            own = doubts(run.billed)
            if run.has_children:
                own["n"] = "Started other runs, whose cost is in their own rows:"
            marks.update(own)
            yield _row(run, query, now_ms, "".join(own))

    headings = ("RUN", f"STARTED ({query.timezone})", "AGENT", "REPOSITORY", "BRANCH")
    figures = ("LENGTH", "CALLS", "COST")
    if not say_long_table((*headings, *figures, "ENDING"), rows(), figures):
        note_lines([f"No runs were found for {query.text}."])
    if marks:
        say_lines("", *(f"({mark}) {text.partition(':')[0]}." for mark, text in marks.items()))
    if next(runs, None):
        note_lines(["There are older runs. To list more, add --limit N, or --limit 0 for all."])


def _row(run: RunReport, query: Query, now_ms: int, marks: str) -> list[str]:
    labels = json.loads(run.account.labels)
    length_ms = _length_ms(run, now_ms)
    minutes, seconds = divmod((length_ms or 0) // 1000, 60)
    return [
        run.account.run,
        query.time_text(run.started_ms),
        run.account.agent,
        labels.get("repo", UNKNOWN),
        labels.get("branch", UNKNOWN),
        UNKNOWN if length_ms is None else f"{minutes // 60}:{minutes % 60:02}:{seconds:02}",
        count_cell(run.billed.billed.calls),
        cost_cell(_cost_nanos(run)) + (f" ({marks})" if marks else ""),
        run.ending,
    ]


def _as_json(run: RunReport, now_ms: int) -> dict[str, Any]:
    labels, cost = json.loads(run.account.labels), _cost_nanos(run)
    return {
        "run": run.account.run,
        "agent": run.account.agent,
        "repo": labels.get("repo"),
        "branch": labels.get("branch"),
        "started_at": timestamp_text(run.started_ms),
        "ended_at": None if run.ended_ms is None else timestamp_text(run.ended_ms),
        "duration_ms": _length_ms(run, now_ms),
        "ending": run.ending,
        "parent": run.parent,
        "labels": labels,
        **run.billed.as_json(),
        "cost_usd": None if cost is None else decimal_text(cost),
    }


def _cost_nanos(run: RunReport) -> int | None:
    """It is zero for a run that is known to have been billed for no call."""
    is_free = not any(run.billed.billed) and (run.is_metered or not run.billed.empty)
    return 0 if is_free else run.billed.cost_nanos


def _length_ms(run: RunReport, now_ms: int) -> int | None:
    """It is unknown for a lost run until another engine has entered its end."""
    if run.ended_ms is None and run.ending == "lost":
        return None
    return max(0, (now_ms if run.ended_ms is None else run.ended_ms) - run.started_ms)


def _now_ms(database: Database) -> int:
    with database.read() as connection:
        return database.now_ms(connection)
