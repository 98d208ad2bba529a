"""What the ledger knows of each run: both tiers, what was billed, and its context."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, exists, false, func, select, tuple_

from ledger.errors import NotFoundError
from ledger.queries.run_states import run_states
from ledger.queries.selection import Selection
from ledger.rules.budgets import Account, OwnLimits, Unit
from ledger.rules.commands import ContextFill
from ledger.rules.reconciliation import Verdict, verdict
from ledger.rules.totals import Totals
from ledger.store import schema
from ledger.store.database import Database
from ledger.store.live_engines import IsRunning
from ledger.store.rollups import slices
from ledger.store.stored_budgets import budget_from, limits_from

RUNS_AT_ONCE = 500


@dataclass
class RunReport:
    """`account` has the budgets that the run began with, beside the stored ones."""

    account: Account
    started_ms: int
    ended_ms: int | None
    proxied: bool
    bad_lines: int
    conflicting_lines: int
    parent: str | None = None
    own_limits: OwnLimits = field(default_factory=dict)
    is_key: bool = False
    # Some usage was seen, or it is known that there was none.
    is_metered: bool = False
    has_children: bool = False
    # A `RunEnding`; or `running`, `lost` if its engine fell silent, or `ended` if no more is known.
    ending: str = "running"
    key_name: str | None = None
    observed: Totals = field(default_factory=Totals)
    self_reported: Totals = field(default_factory=Totals)
    billed: Totals = field(default_factory=Totals)
    context: ContextFill | None = None

    @property
    def verdict(self) -> Verdict:
        if self.proxied and self.billed.imported.calls:
            return "bypassed"
        # A call that billed nothing still shows that the run's calls pass the proxy.
        observed = self.observed
        seen = observed.billed.calls + observed.refused_calls + observed.failed_calls
        return verdict(observed.billed._replace(calls=seen), self.self_reported.billed)

    @property
    def is_unaccounted(self) -> bool:
        """Whether it may have spent an unknown amount.

        An unused key has not, nor has a run that only starts others.
        """
        return self.verdict == "unmetered" and not (self.is_key or self.has_children or self.is_metered)

    @property
    def difference(self) -> int | None:
        """Self-reported tokens less observed ones; None unless both are known."""
        observed, reported = self.observed.usage, self.self_reported.usage
        return None if observed is None or reported is None else reported.tokens - observed.tokens

    @property
    def bypasses(self) -> bool:
        """Whether it was offered the proxy, and there are signs that calls went round it."""
        worked = self.ended_ms is not None and self.context is not None and self.context.used > 0
        return self.proxied and (self.billed.self_reported.tokens > 0 or (worked and self.observed.empty))

    def spent(self, unit: Unit) -> int:
        return self.billed.billed.amount.of(unit) - self.billed.imported.amount.of(unit)

    @property
    def tiers(self) -> dict[str, str]:
        """The state of each source of usage."""
        unseen = "no-calls-seen" if self.proxied else "not-configured"
        return {
            "observed": unseen if self.observed.empty else "seen",
            "self_reported": "no-lines-seen" if self.self_reported.empty else "seen",
            "context": "seen" if self.context else "none-seen",
        }


def run_reports(
    connection: Connection,
    selection: Selection,
    *,
    latest: int | None = None,
    only_unmetered: bool = False,
    is_open: bool | None = None,
) -> Iterator[RunReport]:
    """Oldest first; or the `latest` few, newest first. A run's figures are whole, whatever the span."""
    selection.check(connection)
    runs = schema.runs
    query = select(runs).where(*selection.of_runs())
    if only_unmetered:
        query = query.where(*unmetered())
    if is_open is not None:
        query = query.where(runs.c.ended_ms.is_(None) if is_open else runs.c.ended_ms.is_not(None))
    if latest is None:
        query = query.order_by(runs.c.started_ms, runs.c.id)
    else:
        query = query.order_by(runs.c.started_ms.desc(), runs.c.id).limit(latest)
    for rows in connection.execute(query.execution_options(yield_per=RUNS_AT_ONCE)).partitions():
        yield from _filled(connection, rows)


def paged_run_reports(database: Database, selection: Selection) -> Iterator[list[RunReport]]:
    """Oldest first, some at a time. No view stays open between pages, so a slow reader holds nothing up."""
    runs = schema.runs
    query = (
        select(runs).where(*selection.of_runs()).order_by(runs.c.started_ms, runs.c.id).limit(RUNS_AT_ONCE)
    )
    after: list[ColumnElement[bool]] = []
    while True:
        with database.read() as connection:
            if not (rows := connection.execute(query.where(*after)).all()):
                return
            page = _filled(connection, rows)
        yield page
        after = [tuple_(runs.c.started_ms, runs.c.id) > (rows[-1].started_ms, rows[-1].id)]


def newest_run_reports(
    database: Database, selection: Selection, most: int | None, is_running: IsRunning
) -> Iterator[RunReport]:
    """Newest first, and without issued keys. No view stays open between pages."""
    runs = schema.runs
    query = select(runs).where(runs.c.engine.is_not(None), *selection.of_runs())
    query = query.order_by(runs.c.started_ms.desc(), runs.c.id.desc())
    before: list[ColumnElement[bool]] = []
    while size := RUNS_AT_ONCE if most is None else min(most, RUNS_AT_ONCE):
        with database.read() as connection:
            rows = connection.execute(query.where(*before).limit(size)).all()
            page = _filled(connection, rows) if rows else []
            unended = {row.id for row in rows if row.ended_ms is None}
            states = run_states(connection, list(unended), database.now_ms(connection), is_running)
        yield from (
            replace(each, ending=states[run].state) if (run := each.account.run) in states else each
            for each in page
        )
        if len(rows) < size:
            return
        most = None if most is None else most - size
        before = [tuple_(runs.c.started_ms, runs.c.id) < (rows[-1].started_ms, rows[-1].id)]


def unmetered() -> list[ColumnElement[bool]]:
    """Conditions on the runs table: nothing is known of what the run spent, or of any run inside it.

    A key that has never been used is not such a run.
    """
    runs, inside = schema.runs, schema.runs.alias("inside")
    return [
        runs.c.metered == false(),
        runs.c.engine.is_not(None) | exists().where(schema.entries.c.run == runs.c.id),
        ~exists().where(inside.c.parent == runs.c.id),
    ]


def recent_runs(connection: Connection, since_ms: int, most: int) -> list[RunReport]:
    """The newest open runs, then the last to end since a time: `most` of each, at most."""
    runs = schema.runs
    still_open = select(runs).where(runs.c.ended_ms.is_(None)).order_by(runs.c.started_ms.desc())
    ended = select(runs).where(runs.c.ended_ms >= since_ms).order_by(runs.c.ended_ms.desc())
    rows = [row for query in (still_open, ended) for row in connection.execute(query.limit(most))]
    return _filled(connection, rows) if rows else []


def last_run(connection: Connection, agent: str | None = None) -> str:
    """The run that started last. An issued key, or a run inside another, is no run in this sense."""
    runs = schema.runs
    query = select(runs.c.id).where(runs.c.engine.is_not(None), *Selection(agent).of_runs())
    query = query if agent else query.where(runs.c.parent.is_(None))
    found: str | None = connection.scalar(query.order_by(runs.c.started_ms.desc(), runs.c.id).limit(1))
    if found is None and connection.scalar(select(schema.keys.c.run).limit(1)):
        raise NotFoundError(
            "There is no last run. For a key, give its name or its id from: tallygate key list"
        )
    if found is None:
        raise NotFoundError(
            f"There is no last run, because {agent or 'no agent'} has {'not ' if agent else ''}run yet."
        )
    return found


def run_named(connection: Connection, typed: str, agent: str | None = None) -> str:
    """`typed` is a run's id, `last`, or a key's name. Of keys that have had one name, the newest counts."""
    if typed.lower() == "last":
        return last_run(connection, agent)
    runs, keys = schema.runs, schema.keys
    if connection.scalar(select(runs.c.id).where(runs.c.id == typed)):
        return typed
    query = (
        select(keys.c.name, keys.c.run).join(runs, runs.c.id == keys.c.run).where(keys.c.name.is_not(None))
    )
    named: dict[str, str] = {
        row.name: row.run for row in connection.execute(query.order_by(runs.c.started_ms))
    }
    return named.get(typed) or {name.casefold(): run for name, run in named.items()}.get(
        typed.casefold(), typed
    )


def key_names(connection: Connection, runs: Sequence[str] | None = None) -> dict[str, str]:
    """By id, for the keys that have one."""
    keys = schema.keys.c
    query = select(keys.run, keys.name).where(
        keys.name.is_not(None), *([] if runs is None else [keys.run.in_(runs)])
    )
    return {row.run: row.name for row in connection.execute(query)}


def has_run(connection: Connection, agent: str) -> bool:
    runs = schema.runs
    return connection.scalar(select(runs.c.id).where(runs.c.agent == agent).limit(1)) is not None


def count_unmetered(connection: Connection, selection: Selection) -> int:
    runs = schema.runs
    query = select(func.count()).select_from(runs).where(*unmetered(), *selection.of_runs())
    return connection.execute(query).scalar_one()


def _filled(connection: Connection, rows: Sequence[Row[Any]]) -> list[RunReport]:
    reports = {}
    for row in rows:
        budgets = tuple(budget_from(budget, stored=False) for budget in json.loads(row.budgets))
        account = Account(row.id, row.agent, row.provider, row.labels, budgets)
        reports[row.id] = RunReport(
            account,
            row.started_ms,
            row.ended_ms,
            row.proxied,
            row.bad_lines,
            row.conflicting_lines,
            row.parent,
            limits_from(row.own_limits),
            row.engine is None,
            row.metered,
            ending="running" if row.ended_ms is None else "lost" if row.lost else row.ending or "ended",
        )
    with_lines = {row.id for row in rows if row.reported}
    for series, sums, run, _ in slices(connection, runs=list(reports), by_labels=False, by_run=True):
        report = reports[run]
        if series.counted:
            report.billed.add(series, sums)
        # Usage lines and a transcript tell of the same calls.
        if series.kind != "excess" and not (series.kind == "transcript" and run in with_lines):
            (report.observed if series.tier == "observed" else report.self_reported).add(series, sums)
    parent = schema.runs.c.parent
    for run in connection.scalars(select(parent).where(parent.in_(list(reports))).distinct()):
        reports[run].has_children = True
    if any(report.is_key for report in reports.values()):
        for run, name in key_names(connection, list(reports)).items():
            reports[run].key_name = name
    contexts = schema.contexts
    query = select(*(contexts.c[name] for name in ContextFill._fields)).where(
        contexts.c.run.in_(list(reports))
    )
    for row in connection.execute(query.order_by(contexts.c.at_ms)):
        reports[row.run].context = ContextFill._make(row)
    return list(reports.values())
