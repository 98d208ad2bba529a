"""Find the stored budgets that may bind an account, among those of a whole team."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ledger.rules.budgets import Budget
from ledger.rules.scopes import Scope


class BudgetIndex:
    def __init__(self, stored: Sequence[Budget]) -> None:
        self._stored = stored
        self._for_each_value = [place for place, each in enumerate(stored) if each.scope.is_for_each_value]
        self._by_scope: dict[Scope, list[int]] = defaultdict(list)
        for place, budget in enumerate(stored):
            self._by_scope[budget.scope.base].append(place)

    def candidates(self, scopes: Iterable[Scope]) -> list[Budget]:
        """The budgets of these scopes and those for each value of a label, in their stored order."""
        own = (place for scope in scopes for place in self._by_scope.get(scope, ()))
        return [self._stored[place] for place in sorted({*self._for_each_value, *own})]
