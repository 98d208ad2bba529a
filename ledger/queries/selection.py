"""The part of the ledger that a query is about."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, and_, exists, func, or_, select

from ledger.errors import NotFoundError
from ledger.rules.scopes import EVERYTHING, Scope, agent_scope, label_scope
from ledger.rules.windows import FOREVER, Span
from ledger.store import schema
from ledger.store.rollups import ALL_TIME, Slice, family, slices
from ledger.store.scope_index import series_ids


@dataclass(frozen=True)
class Selection:
    """The calls of a `run` include those of the runs that were started inside it."""

    agent: str | None = None
    run: str | None = None
    span: Span = FOREVER
    labels: tuple[tuple[str, str], ...] = ()

    def runs(self, connection: Connection) -> list[str] | None:
        return None if self.run is None else family(connection, self.run)

    def slices(
        self, connection: Connection, by_labels: bool = True, grain_ms: int = ALL_TIME
    ) -> Iterator[Slice]:
        """Sums that together cover the selected calls. The options are those of `rollups.slices`."""
        return slices(
            connection,
            self.span,
            agent=self.agent,
            runs=self.runs(connection),
            where=self.of_labels(),
            by_labels=by_labels,
            grain_ms=grain_ms,
        )

    def has_labels(self, labels: str) -> bool:
        return not self.labels or set(self.labels) <= json.loads(labels).items()

    def of_labels(self) -> list[ColumnElement[bool]]:
        """Conditions on the series table."""
        return [self._in(schema.series.c.labels)] if self.labels else []

    def of_entries(self, connection: Connection) -> list[ColumnElement[bool]]:
        """Conditions on the entries table, but for the labels."""
        entries, series = schema.entries, schema.series
        conditions: list[ColumnElement[bool]] = []
        if self.agent is not None:
            conditions.append(entries.c.series.in_(select(series.c.id).where(series.c.agent == self.agent)))
        if runs := self.runs(connection):
            conditions.append(entries.c.run.in_(runs))
        if self.span != FOREVER:
            conditions += (entries.c.at_ms >= self.span.start_ms, entries.c.at_ms < self.span.end_ms)
        return conditions

    def of_runs(self) -> list[ColumnElement[bool]]:
        """Conditions on the runs table: the runs that were under way at some time in the span."""
        runs = schema.runs
        conditions: list[ColumnElement[bool]] = []
        if self.agent is not None:
            conditions.append(runs.c.agent == self.agent)
        if self.run is not None:
            conditions.append(runs.c.id == self.run)
        if self.span != FOREVER:
            conditions.append(runs.c.started_ms < self.span.end_ms)
            conditions.append(or_(runs.c.ended_ms.is_(None), runs.c.ended_ms >= self.span.start_ms))
        if self.labels:
            # A call may carry labels that its run does not have.
            rollups, series = schema.rollups.c, schema.series.c
            labelled = rollups.series.in_(select(series.id).where(self._in(series.labels)))
            has_call = exists().where(rollups.grain_ms == ALL_TIME, rollups.run == runs.c.id, labelled)
            conditions.append(self._in(runs.c.labels) | has_call)
        return conditions

    def covers(self, connection: Connection, scope: Scope) -> bool:
        """Whether all that a scope has spent is of this agent and these labels, so that it may be shown."""
        series, runs = schema.series.c, schema.runs.c
        named = {label_scope(*pair) for pair in self.labels} | (
            {agent_scope(self.agent)} if self.agent else set()
        )
        scope = scope.base
        if unlabelled := scope.unlabelled:
            if unlabelled.kind == "key":
                own = exists().where(runs.id == unlabelled.name, *self._whose(runs.agent, runs.labels))
                return bool(connection.scalar(select(own)))
            scope = agent_scope(unlabelled.name)
        if named <= {scope}:
            return True
        its = exists().where(*([] if scope == EVERYTHING else [series.id.in_(series_ids(scope))]))
        inside = and_(*self._whose(series.agent, series.labels))
        return bool(connection.scalar(select(its.where(inside) & ~its.where(~inside))))

    def _whose(self, agent: ColumnElement[str], labels: ColumnElement[str]) -> list[ColumnElement[bool]]:
        return [*([agent == self.agent] if self.agent else []), *([self._in(labels)] if self.labels else [])]

    def _in(self, labels: ColumnElement[str]) -> ColumnElement[bool]:
        # Unlike LIKE, this minds letter case in every database.
        pairs = (f"{json.dumps(key)}:{json.dumps(value)}" for key, value in self.labels)
        return and_(*(func.replace(labels, pair, "") != labels for pair in pairs))

    def check(self, connection: Connection) -> None:
        """A mistyped run is an error, not an empty answer."""
        runs = schema.runs
        if self.run is not None and not connection.scalar(select(runs.c.id).where(runs.c.id == self.run)):
            raise NotFoundError(f"There is no run {self.run!r}. List them with: tallygate runs")
