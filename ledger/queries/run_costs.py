"""Runs and keys with what each spent within a selection, sorted and paged by the database."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Select,
    Subquery,
    Table,
    and_,
    case,
    cast,
    exists,
    func,
    select,
    union_all,
)

from ledger.queries.breakdowns import COUNTED, Part, of_series
from ledger.rules.windows import DAY_MS, FOREVER, Span
from ledger.store import schema
from ledger.store.rollups import ALL_TIME, cover, family

Order = Literal["cost", "time", "calls"]
Kind = Literal["run", "key"]


class Spent(NamedTuple):
    """The four counts after the cost are parts of `calls`, except for the refused calls."""

    calls: int = 0
    cost_nanos: int = 0
    unpriced: int = 0
    estimated: int = 0
    self_reported: int = 0
    refused: int = 0


class RunCost(NamedTuple):
    """`inside` is what the runs that it started have spent. It is None if it has started none."""

    run: str
    own: Spent
    inside: Spent | None


def run_costs(
    connection: Connection, part: Part, order: Order, most: int, skip: int = 0, kind: Kind | None = None
) -> list[RunCost]:
    """The largest or the newest first. Those that made no call are listed too, unless a model is chosen."""
    runs = schema.runs.c
    keys = select(schema.keys.c.run)
    chosen = [] if kind is None else [runs.id.in_(keys) if kind == "key" else runs.engine.is_not(None)]
    newest = (runs.started_ms.desc(), runs.id.desc())
    needs_calls = part.model is not None or part.lacks is not None
    if order == "time" and not needs_calls:
        query = select(runs.id).where(*part.of_runs(), *chosen).order_by(*newest)
        page = list(connection.scalars(query.limit(most).offset(skip)))
        own = dict.fromkeys(page, Spent()) | _spent_by(connection, part, page)
    else:
        spent = _spent(connection, part, part.runs(connection) or (keys if kind == "key" else None))
        first = () if order == "time" else (spent.c["cost_nanos" if order == "cost" else order].desc(),)
        ranked = select(spent).join_from(spent, schema.runs, runs.id == spent.c.run).where(*chosen)
        rows = connection.execute(ranked.order_by(*first, *newest).limit(skip + most)).all()
        own = {run: Spent._make(figures) for run, *figures in rows}
        if len(rows) < skip + most and not needs_calls:
            query = select(runs.id).where(*part.of_runs(), *chosen).order_by(*newest).limit(skip + most)
            own |= {run: Spent() for run in connection.scalars(query) if run not in own}
        page = list(own)[skip : skip + most]
    parents = connection.scalars(select(runs.parent).where(runs.parent.in_(page)).distinct()).all()
    inside = {parent: _total(connection, part, family(connection, parent)[1:]) for parent in parents}
    return [RunCost(run, own[run], inside.get(run)) for run in page]


def _spent_by(connection: Connection, part: Part, runs: Sequence[str]) -> dict[str, Spent]:
    rows = connection.execute(select(_spent(connection, part, runs)))
    return {run: Spent._make(figures) for run, *figures in rows}


def _total(connection: Connection, part: Part, runs: Sequence[str]) -> Spent:
    return Spent._make(map(sum, zip(Spent(), *_spent_by(connection, part, runs).values(), strict=True)))


def _spent(connection: Connection, part: Part, only: Sequence[str] | Select[Any] | None) -> Subquery:
    """A row for each run that has calls in the part: its id, and the fields of `Spent`."""
    series, amounts = schema.series.c, union_all(*_amounts(connection, part.span, only)).subquery()
    is_billed = series.basis != "none"

    def calls(condition: ColumnElement[bool]) -> ColumnElement[int]:
        return case((condition, amounts.c.calls), else_=0)

    figures = (
        calls(is_billed),
        amounts.c.cost_nanos,
        calls(is_billed & (series.priced_by == "")),
        calls(series.basis.in_(("estimate", "hold")) & (series.outcome != "unmetered")),
        calls(series.tier == "self-reported"),
        calls(series.outcome == "refused"),
    )
    sums = [cast(func.sum(each), BigInteger).label(n) for n, each in zip(Spent._fields, figures, strict=True)]
    query = select(amounts.c.run, *sums).join_from(amounts, schema.series, amounts.c.series + 0 == series.id)
    query = query.where(COUNTED, *of_series(part)).group_by(amounts.c.run)
    return query.having((func.sum(amounts.c.calls) != 0) | (func.sum(amounts.c.cost_nanos) != 0)).subquery()


def _amounts(
    connection: Connection, span: Span, only: Sequence[str] | Select[Any] | None
) -> list[Select[Any]]:
    """Rows of run, series, calls and cost that add up to the span, read in the way that takes the fewest.

    A run has rollups only for its whole life, so one that crosses an end of the span needs more. If no
    other run uses its series, as with a person's key, their rollups are read. For the rest, entries
    are read: the crossing runs', or the span's, or those outside it. A `+ 0` rules out an index.
    """
    runs, rollups, entries = schema.runs.c, schema.rollups.c, schema.entries.c

    def count(*where: ColumnElement[bool]) -> int:
        return int(connection.scalar(select(func.sum(rollups.calls)).where(*where)) or 0)

    def among(run: ColumnElement[str]) -> list[ColumnElement[bool]]:
        return [] if only is None else [run.in_(only)]

    lifelong = (rollups.grain_ms == ALL_TIME, rollups.run > "")
    if span == FOREVER:
        return [_rows(schema.rollups, *lifelong, *among(rollups.run))]
    is_last = connection.scalar(select(entries.call).where(entries.at_ms >= span.end_ms).limit(1)) is None
    ended_ms = func.coalesce(runs.ended_ms, FOREVER.end_ms)
    within = and_(runs.started_ms >= span.start_ms, *([] if is_last else [ended_ms < span.end_ms]))
    overlapping = select(runs.id).where(*Part(span=span).of_runs(), *among(runs.id))
    other = schema.rollups.alias("other").c
    is_shared = exists().where(other.series == rollups.series, other.run > "", other.run != rollups.run)
    of_crossing = (*lifelong, rollups.run.in_(overlapping.where(~within)))
    sharing = select(rollups.run).where(*of_crossing, is_shared).correlate(None)
    alone = select(rollups.run, rollups.series).where(*of_crossing, rollups.run.not_in(sharing)).subquery()
    by_run, inside, outside = count(*lifelong, rollups.run.in_(sharing)), 0, 0
    if by_run:
        days = rollups.start_ms.between(span.start_ms - DAY_MS + 1, span.end_ms - 1)
        inside = count(rollups.grain_ms == DAY_MS, rollups.run == "", days)
        outside = count(rollups.grain_ms == ALL_TIME, rollups.run == "") - inside
    if by_run <= min(inside, outside):
        return [
            _rows(schema.rollups, *lifelong, rollups.run.in_(overlapping.where(within))),
            _rows(schema.entries, entries.run.in_(sharing), _during(entries.at_ms + 0, span)),
            *_of_series(alone, span),
        ]
    theirs = among(entries.run + "")
    if inside <= outside:
        return [_rows(schema.entries, _during(entries.at_ms, span), *theirs)]
    before, after = Span(0, span.start_ms), Span(span.end_ms, FOREVER.end_ms)
    return [
        _rows(schema.rollups, *lifelong, *among(rollups.run)),
        *(_rows(schema.entries, _during(entries.at_ms, each), *theirs, sign=-1) for each in (before, after)),
    ]


def _of_series(owners: Subquery, span: Span) -> Iterator[Select[Any]]:
    """`owners` has series, each with the only run that uses it."""
    for grain_ms, piece in cover(span, ALL_TIME, False):
        table = schema.entries.c if grain_ms is None else schema.rollups.c
        figures = [func.sum(table[name]).label(name) for name in ("calls", "cost_nanos")]
        query = select(table.series, *figures).group_by(table.series)
        if grain_ms is None:
            sums = query.where(_during(table.at_ms, piece)).subquery()
        else:
            sums = query.where(
                table.grain_ms == grain_ms, table.run == "", _during(table.start_ms, piece)
            ).subquery()
        yield select(owners.c.run, *sums.c).join_from(owners, sums, owners.c.series == sums.c.series)


def _rows(table: Table, *where: ColumnElement[bool], sign: int = 1) -> Select[Any]:
    """Entries are added up first, because there may be a million, and each row is joined to its series."""
    is_summed = table is schema.entries
    columns = (table.c.calls, table.c.cost_nanos)
    figures = [((func.sum(each) if is_summed else each) * sign).label(each.name) for each in columns]
    query = select(table.c.run, table.c.series, *figures).where(*where)
    return query.group_by(table.c.series, table.c.run) if is_summed else query


def _during(at_ms: ColumnElement[int], span: Span) -> ColumnElement[bool]:
    return at_ms.between(span.start_ms, span.end_ms - 1)
