"""The ledger as it stands now, for monitoring. Nothing here reads more as calls are added."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

from sqlalchemy import Connection, and_, func, select

from ledger.queries.run_reports import RunReport, recent_runs
from ledger.rules.budget_index import BudgetIndex
from ledger.rules.budgets import Budget, Standing, budgets_over
from ledger.rules.usage import Series, Sums
from ledger.rules.windows import FOREVER
from ledger.store import schema
from ledger.store.rollups import ALL_TIME, summed
from ledger.store.stored_budgets import read_budgets, standing, stored_standings

RECENT_MS = 3_600_000
MAX_RECENT_RUNS = 200


def all_time(connection: Connection) -> Iterator[tuple[Series, Sums]]:
    """Every series, without what metrics do not split by, in the order first seen.

    A series that so far has only holds keeps its place, with sums of nothing.
    """
    series, rollups = schema.series, schema.rollups
    left_out = {"labels": "{}", "provider": "", "inherited": ""}
    kept = [name for name in Series._fields if name not in left_out]
    names = [series.c[name] for name in kept]
    whole = and_(
        rollups.c.grain_ms == ALL_TIME,
        rollups.c.run == "",
        rollups.c.start_ms == 0,
        rollups.c.series == series.c.id,
    )
    query = select(*names, *summed(rollups)).select_from(series.outerjoin(rollups, whole))
    for row in connection.execute(query.group_by(*names).order_by(func.min(series.c.id))):
        yield Series(**left_out, **dict(zip(kept, row, strict=False))), Sums._make(row[len(kept) :])


def current_runs(connection: Connection, now_ms: int) -> list[RunReport]:
    """Open runs, then those that ended in the last hour; the newest first."""
    return recent_runs(connection, now_ms - RECENT_MS, MAX_RECENT_RUNS)


def budgets_in_force(connection: Connection, runs: Sequence[RunReport], now_ms: int) -> list[Standing]:
    """Stored budgets and those of open runs. Of several that differ only in run or limit, the fullest."""
    index = BudgetIndex(read_budgets(connection))
    found = [each for each in stored_standings(connection, now_ms) if not each.budget.scope.is_for_each_value]
    fullest: dict[Budget, RunReport] = {}
    for run in (run for run in runs if run.ended_ms is None):
        stored = index.candidates(run.account.scopes)
        for budget, _ in budgets_over(run.account, stored, {run.account.run: run.own_limits}, run.is_key):
            if budget not in fullest or run.spent(budget.unit) > fullest[budget].spent(budget.unit):
                fullest[budget] = run
    for budget, run in fullest.items():
        if budget.window == "per_run" or not budget.stored:
            found.append(standing(connection, budget, now_ms, run.account.run))
    alike = {
        (each.budget.scope, each.budget.unit, each.budget.window): each for each in sorted(found, key=used)
    }
    return [alike[key] for key in sorted(alike)]


def used(standing: Standing) -> Fraction:
    """The share of its limit that is spent. A limit of nothing is used up from the start."""
    limit = standing.budget.limit
    return Fraction(standing.spent, limit) if limit else Fraction(1)


def resets_ms(standing: Standing) -> int | None:
    return None if standing.end_ms == FOREVER.end_ms else standing.end_ms
