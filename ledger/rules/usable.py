"""Work out how much of a budget can really be used.

A call is sent only if it could pay for a cache miss. So a long conversation must leave a part of the limit
unspent, and that part is called set aside.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ledger.rules.admission import overdraft_for
from ledger.rules.budgets import NOTHING, Amount, Budget, Standing, Unit
from ledger.rules.windows import FOREVER, Window


class NextCall(NamedTuple):
    """The call that is expected to follow a settled one in its conversation."""

    # The room without which it is refused, and what it will probably cost.
    needs: Amount
    likely: Amount
    # An agent's main calls have tools, and its side calls do not.
    has_tools: bool = True
    # As in `Bound`.
    cache_saving_nanos: int = 0
    # How much more each later call needs than the one before it, because the conversation grows.
    growth: Amount = NOTHING


@dataclass(frozen=True)
class Usable:
    """Where one budget stands for a run. The amounts are tokens or nano-dollars, as `unit` says."""

    scope: str
    unit: Unit
    window: Window
    limit: int
    spent: int
    usable: int
    set_aside: int = 0
    # About how many more calls like the latest it can pay for. None before the first, or if they are free.
    calls_left: int | None = None
    resets_ms: int | None = None

    @property
    def share_left(self) -> float:
        """From 1 while nothing is spent, to 0 when nothing more can be."""
        return self.usable / (self.usable + self.spent) if self.usable else 0.0


def set_aside(budget: Budget, next_call: NextCall | None) -> int:
    """The room that a call needs beyond what it will probably cost."""
    if next_call is None or not budget.blocks:
        return 0
    needs = next_call.needs.of(budget.unit) - overdraft_for(budget, next_call.cache_saving_nanos)
    return max(0, needs - next_call.likely.of(budget.unit))


def usable_of(standing: Standing, next_call: NextCall | None = None) -> Usable:
    """What open calls hold is counted as usable, because most of a hold comes back."""
    budget, room = standing.budget, max(0, standing.room)
    aside = min(room, set_aside(budget, next_call))
    each_takes = next_call.likely.of(budget.unit) + next_call.growth.of(budget.unit) if next_call else 0
    return Usable(
        str(budget.scope),
        budget.unit,
        budget.window,
        budget.limit,
        standing.spent,
        room - aside,
        aside,
        (room - aside) // each_takes if each_takes > 0 else None,
        None if standing.end_ms == FOREVER.end_ms else standing.end_ms,
    )


def tightest(standings: Iterable[Standing], next_call: NextCall | None = None) -> Usable | None:
    """Of the blocking budgets, the one that will run out first. None if no budget blocks."""
    least: dict[Unit, Usable] = {}
    for each in (usable_of(standing, next_call) for standing in standings if standing.budget.blocks):
        if each.unit not in least or each.usable < least[each.unit].usable:
            least[each.unit] = each
    if all(each.calls_left is not None for each in least.values()):
        return min(least.values(), key=lambda each: (each.calls_left, each.unit), default=None)
    return min(least.values(), key=lambda each: (each.share_left, each.unit))
