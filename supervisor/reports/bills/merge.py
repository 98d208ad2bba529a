"""Add up the lines of several sources by day and model, and count duplicates once.

Copies that agree count once. Those that differ may be of two accounts, or of one account at two times, and
only the user can say which. Sources that split a day in different ways cannot be matched line by line, so
there their totals are compared, project by project if all of them name one. The lines wait in a temporary
database, because there may be millions.
"""

import hashlib
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import reduce
from typing import Literal, NamedTuple

from ledger.errors import InvalidError
from meter.pricing.names import model_key, plain, release_key, undated
from supervisor.reports.bills.lines import BillLine, Figures, Measure, Origin

MAX_DAYS = 3_660
# So many request ids are kept for each model and day, to find the ledger's name for the model.
SAMPLED_IDS = 100

_PROJECT_FIELDS = ("project_id", "workspace")

Day = tuple[str, date]
# What to do where sources overlap: add them up, as two accounts, or count the larger, as the later export.
Overlap = Literal["add", "larger"]
_FIGURES = ", ".join(Figures._fields)
_SUMS = ", ".join(f"sum({name}) AS {name}" for name in Figures._fields)


@dataclass
class Bill:
    """By provider and day, and then by `model_key`. A day that is covered and was idle has no models."""

    figures: dict[Measure, dict[Day, dict[str, Figures]]] = field(
        default_factory=lambda: {"usage": {}, "cost": {}}
    )
    names: dict[str, str] = field(default_factory=dict)
    request_ids: dict[tuple[date, str], list[str]] = field(default_factory=lambda: defaultdict(list))
    # The days for which some lines were left out, as copies of others.
    overlaps: set[Day] = field(default_factory=set)
    # Of those, the days on which the copies differ, and the user has not said why.
    conflicts: set[Day] = field(default_factory=set)

    @property
    def days(self) -> list[Day]:
        return sorted({day for days in self.figures.values() for day in days})

    def between(self, first: date, last: date) -> "Bill":
        figures = {
            measure: {day: models for day, models in days.items() if first <= day[1] <= last}
            for measure, days in self.figures.items()
        }
        kept = ({day for day in days if first <= day[1] <= last} for days in (self.overlaps, self.conflicts))
        return Bill(figures, self.names, self.request_ids, *kept)

    def models_of(self, day: Day) -> set[str]:
        return {key for days in self.figures.values() for key in days.get(day, ())}

    def rename(self, day: Day, keys: Mapping[str, str]) -> None:
        for days in self.figures.values():
            for old in keys.keys() & days.get(day, {}).keys():
                days[day][keys[old]] = days[day].pop(old).plus(days[day].get(keys[old], Figures()))

    def check(self) -> None:
        if self.conflicts:
            provider, day = min(self.conflicts)
            raise InvalidError(
                f"The exports have different figures for the same use of {provider} on {day}. If they are of "
                "different accounts, give --overlap add. If one is a later export of the same account, give "
                "--overlap larger."
            )


def merged(
    sources: Iterable[tuple[Origin, Iterable[BillLine]]],
    keys: Collection[str],
    projects: Collection[str],
    overlap: Overlap | None,
) -> Bill:
    bill = Bill()
    with closing(sqlite3.connect("")) as scratch, _refusing_overflow():
        scratch.execute(f"CREATE TABLE lines (source, part, day, identity, project, model, {_FIGURES})")
        scratch.execute("CREATE TABLE shapes (source, day, provider, measure, shape)")
        narrowing = _Narrowing(keys, projects)
        for number, (origin, lines) in enumerate(sources):
            shapes: dict[date, set[str]] = defaultdict(set)
            rows = _rows(number, narrowing.applied(origin, lines), shapes, bill)
            scratch.executemany(
                f"INSERT INTO lines VALUES ({', '.join('?' * (6 + len(Figures._fields)))})", rows
            )
            for measure in origin.measures:
                for day in _days_between(origin, shapes):
                    bill.figures[measure].setdefault((origin.provider, day), {})
                    row = (
                        number,
                        day.toordinal(),
                        origin.provider,
                        measure,
                        " ".join(sorted(shapes.get(day, ()))),
                    )
                    scratch.execute("INSERT INTO shapes VALUES (?, ?, ?, ?, ?)", row)
        narrowing.check()
        for measure, days in bill.figures.items():
            days.update(_counted(scratch, measure, overlap, bill))
    return bill


@contextmanager
def _refusing_overflow() -> Iterator[None]:
    try:
        yield
    except (OverflowError, sqlite3.OperationalError) as error:
        if isinstance(error, sqlite3.OperationalError) and "overflow" not in str(error):
            raise
        raise InvalidError("The bill has figures that are too large to be true. Check its columns.") from None


def _rows(
    source: int, lines: Iterable[BillLine], shapes: dict[date, set[str]], bill: Bill
) -> Iterator[tuple[object, ...]]:
    """`shapes` gets the ways in which each day is split, and `bill` the models' names and some ids."""
    for day, model, figures, identity, _, _, part in lines:
        shape = shapes[day]
        if figures.tokens or figures.cost_nanos:
            key = model_key(model)
            bill.names.setdefault(key, undated(model))
            if "generation_id" in identity and len(ids := bill.request_ids[day, key]) < SAMPLED_IDS:
                ids.append(identity["generation_id"])
            shape.update(identity, ["model"] if key else [])
            whole = repr((release_key(model), sorted((name, plain(text)) for name, text in identity.items())))
            digest = hashlib.blake2b(whole.encode(), digest_size=12).digest()
            project = next((plain(identity[each]) for each in _PROJECT_FIELDS if each in identity), "")
            yield source, part, day.toordinal(), digest, project, key, *figures


def _days_between(origin: Origin, days: Collection[date]) -> list[date]:
    count = (max(days) - min(days)).days + 1 if days else 0
    if count > MAX_DAYS:
        raise InvalidError(f"{origin.name} runs from {min(days)} to {max(days)}. Check its dates.")
    return [min(days) + timedelta(days=offset) for offset in range(count)]


def _counted(
    scratch: sqlite3.Connection, measure: Measure, overlap: Overlap | None, bill: Bill
) -> dict[Day, dict[str, Figures]]:
    """`bill` gets the days for which something is left out, and those on which that is in doubt."""
    size = "cost_nanos" if measure == "cost" else "input_tokens + output_tokens"
    slack = "slack_nanos" if measure == "cost" else "0"
    # A call's id is unique across accounts.
    apart = "CASE WHEN shape LIKE '%generation_id%' THEN 0 ELSE source || ' ' || part END"
    query = f"""
        WITH copies AS (
            SELECT provider, day, shape, identity, project, model, {_SUMS},
                {apart if overlap == "add" else 0} AS account
            FROM lines JOIN shapes USING (source, day) WHERE measure = ?
            GROUP BY source, part, day, identity
        ), ranked AS (
            SELECT *, count(*) OVER alike AS copies,
                max({size} - {slack}) OVER alike > min({size} + {slack}) OVER alike AS differ,
                row_number() OVER (alike ORDER BY abs({size}) DESC) AS place
            FROM copies WINDOW alike AS (PARTITION BY provider, day, shape, identity, account)
        )
        SELECT provider, day, shape, project, model, max(copies), max(differ), {_SUMS}
        FROM ranked WHERE place = 1 GROUP BY provider, day, shape, project, model
    """
    found: dict[Day, list[_Sum]] = defaultdict(list)
    for provider, ordinal, shape, project, model, copies, differ, *sums in scratch.execute(query, [measure]):
        day = provider, date.fromordinal(ordinal)
        found[day].append(_Sum(shape, project, model, Figures(*sums)))
        bill.overlaps.update([day] if copies > 1 else [])
        bill.conflicts.update([day] if differ and overlap is None else [])
    counted: dict[Day, dict[str, Figures]] = {}
    for day, lines in found.items():
        models = counted.setdefault(day, {})
        for ways in [[lines]] if overlap == "add" else _ways(lines):
            bill.overlaps.update([day] if len(ways) > 1 else [])
            bill.conflicts.update([day] if overlap is None and _differ(ways, measure) else [])
            for each in max(ways, key=lambda way: _fullness(way, measure)):
                models[each.model] = models.get(each.model, Figures()).plus(each.figures)
    return counted


class _Sum(NamedTuple):
    shape: str
    project: str
    model: str
    figures: Figures


def _ways(sums: list[_Sum]) -> list[list[list[_Sum]]]:
    """For each project, or for the whole day, the ways in which the sources split it."""
    by_project = all(each.project for each in sums)
    ways: dict[str, dict[str, list[_Sum]]] = defaultdict(lambda: defaultdict(list))
    for each in sums:
        ways[each.project if by_project else ""][each.shape].append(each)
    return [list(shapes.values()) for shapes in ways.values()]


def _total(way: list[_Sum]) -> Figures:
    return reduce(Figures.plus, (each.figures for each in way))


def _differ(ways: list[list[_Sum]], measure: Measure) -> bool:
    totals = list(map(_total, ways))
    if measure == "usage":
        return len({each.tokens for each in totals}) > 1
    lowest = min(each.cost_nanos + each.slack_nanos for each in totals)
    return any(each.cost_nanos - each.slack_nanos > lowest for each in totals)


def _fullness(way: list[_Sum], measure: Measure) -> tuple[int, int]:
    # Whole cents, so that rounding does not decide against the one that has models.
    size = round(_total(way).cost_nanos, -7) if measure == "cost" else _total(way).tokens
    return size, len({each.model for each in way} - {""})


class _Narrowing:
    def __init__(self, keys: Collection[str], projects: Collection[str]) -> None:
        self._wanted = {"key": set(map(plain, keys)), "project": set(map(plain, projects))}
        self._met: set[tuple[str, str]] = set()

    def applied(self, origin: Origin, lines: Iterable[BillLine]) -> Iterator[BillLine]:
        """Filter the lines. One that is filtered out still shows that the bill covers its day."""
        asked = {what: wanted for what, wanted in self._wanted.items() if wanted}
        told, has_spend = set(), False
        for line in lines:
            has_spend = has_spend or bool(line.figures.tokens or line.figures.cost_nanos)
            for what, wanted in asked.items():
                whose = set(map(plain, line.keys if what == "key" else line.projects))
                told |= {what} if whose else set()
                self._met |= {(what, each) for each in whose & wanted}
                line = line if whose & wanted else line._replace(figures=Figures())
            yield line
        if has_spend and (untold := sorted(asked.keys() - told)):
            what = untold[0]
            raise InvalidError(
                f"--{what}: {origin.name} does not say whose spend it has. Export it by {what}."
            )

    def check(self) -> None:
        for what, wanted in self._wanted.items():
            if unmet := sorted(each for each in wanted if (what, each) not in self._met):
                raise InvalidError(
                    f"--{what}: the bill has no {what} {unmet[0]!r}. Give its id, or its name, as the "
                    "bill does."
                )
