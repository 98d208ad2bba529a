"""The budgets, balances and runs that a writer has read, and each account's view of them.

They are kept for as long as nobody else has written, so a lone engine's batches read almost nothing.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

from ledger.rules.admission import Limit
from ledger.rules.budgets import ACTIONS, Account, Balance, Budget, OwnLimits, budgets_over
from ledger.rules.model_names import covers
from ledger.rules.scopes import WIDE_SCOPES, Scope
from ledger.rules.windows import FOREVER, Span, span_of
from ledger.store import schema
from ledger.store.sql_statements import Row, Statement, WriteChannel, for_keys, names_of
from ledger.store.stored_budgets import balance_from, budget_from, limits_from
from ledger.store.top_ups import TopUps, top_ups_from, topped_up

_BUDGETS = f"SELECT {names_of(schema.budgets)} FROM budgets WHERE"
_WIDE_BUDGETS = Statement(f"{_BUDGETS} {' OR '.join('scope LIKE ?' for _ in WIDE_SCOPES)}", WIDE_SCOPES)
_TOP_UPS = f"SELECT {names_of(schema.top_ups)} FROM top_ups WHERE end_ms > ?"
_BALANCES = f"SELECT {names_of(schema.balances)} FROM balances WHERE scope IN"
_RUNS = (
    "SELECT id, ended_ms, lost, metered, reported, own_limits, suspended, expires_ms, engine "
    "FROM runs WHERE id IN"
)


class View(NamedTuple):
    """The budgets over an account while `span` lasts, and every balance that its calls are added to."""

    span: Span
    limits: list[Limit]
    # The hardest action first, since the first budget to refuse a call decides what happens to its run.
    blocking: list[Limit]
    balances: list[Balance]
    # The patterns of all stored budgets for models, whether or not they are in this view.
    patterns: frozenset[str]


@dataclass(slots=True)
class RunState:
    ended: bool
    metered: bool
    reported: bool
    own_limits: OwnLimits
    suspended: bool
    expires_ms: int | None
    is_key: bool


class Lookup:
    """The statements that read the budgets, top-ups, balances and runs of some accounts."""

    def __init__(self, accounts: Collection[Account], since_ms: int) -> None:
        self.scopes = list({scope for account in accounts for scope in account.scopes})
        runs = list({each.run for account in accounts for each in account.lineage})
        self._parts = (
            [_WIDE_BUDGETS],
            [Statement(_TOP_UPS, (since_ms,))],
            for_keys(f"{_BUDGETS} scope IN", self.scopes),
            for_keys(_BALANCES, self.scopes),
            for_keys(_RUNS, runs),
        )
        self.statements = list(chain(*self._parts))

    def sorted_out(self, found: list[list[Row]]) -> list[list[Row]]:
        """The rows of each of its five parts."""
        results = iter(found)
        return [list(chain(*islice(results, len(part)))) for part in self._parts]


@lru_cache(maxsize=4_096)
def _budget_in(row: Row) -> Budget:
    """Engines that share a ledger read the same rows again after each other's commits."""
    return budget_from(dict(zip(schema.budgets.c.keys(), row, strict=True)))


class BudgetCache:
    """`open_balance` works out a balance that is not stored yet. `now_ms` is the transaction's time."""

    def __init__(self, channel: WriteChannel, open_balance: Callable[[Scope, Span], Balance]) -> None:
        self._channel, self._open_balance = channel, open_balance
        self.now_ms = 0
        self.forget()

    @property
    def size(self) -> int:
        return len(self._runs) + len(self._views)

    def forget(self) -> None:
        """Drop all that another writer could have changed."""
        # A team may have a budget for each of its people, so the others are read only for their own scopes.
        self._wide_budgets: list[Budget] | None = None
        self._budgets: dict[Scope, list[Budget]] = {}
        self._top_ups: TopUps = {}
        self._balances: dict[Scope, list[Balance]] = {}
        self._views: dict[tuple[Account, frozenset[str]], View] = {}
        self._runs: dict[str, RunState] = {}

    def run_state(self, run: str) -> RunState:
        """Raises KeyError for a run that was never started."""
        if run not in self._runs:
            self._remember_runs(self._channel.read(for_keys(_RUNS, [run]))[0])
        return self._runs[run]

    def view(self, account: Account, models: Sequence[str] = ()) -> View:
        """Of the budgets for models, it has those that cover a call to `models`."""
        view = self._view(account, frozenset())
        if view.patterns and (patterns := frozenset(each for each in view.patterns if covers(each, models))):
            return self._view(account, patterns)
        return view

    def _view(self, account: Account, patterns: frozenset[str]) -> View:
        view = self._views.get((account, patterns))
        if view is None or not view.span.start_ms <= self.now_ms < view.span.end_ms:
            view = self._views[account, patterns] = self._look(account, patterns)
        return view

    def patterns(self) -> frozenset[str]:
        """Those of all stored budgets for models."""
        if self._wide_budgets is None:
            lookup = Lookup([], self.now_ms)
            self.remember(lookup, self._channel.read(lookup.statements))
        return frozenset(filter(None, (budget.scope.model for budget in self._wide_budgets or ())))

    def _look(self, account: Account, patterns: frozenset[str]) -> View:
        if not self._budgets.keys() >= set(account.scopes):
            lookup = Lookup([account], self.now_ms)
            self.remember(lookup, self._channel.read(lookup.statements))
        own_limits = {each.run: self.run_state(each.run).own_limits for each in account.lineage}
        stored = sorted(
            chain(self._wide_budgets or (), *(self._budgets[scope] for scope in account.scopes)),
            key=lambda budget: (budget.scope, budget.unit, budget.window),
        )
        over = budgets_over(account, stored, own_limits, self.run_state(account.run).is_key)
        over = [(budget, scope) for budget, scope in over if not scope.model or scope.model in patterns]
        # Its balances for models, and for lacking a label, are known only once the budgets have been read.
        of_models = (scope.for_model(pattern) for pattern in patterns for scope in account.scopes)
        scopes = dict.fromkeys([*account.scopes, *of_models, *(scope for _, scope in over)])
        if unread := [scope for scope in scopes if scope not in self._balances]:
            found = self._channel.read(for_keys(_BALANCES, unread))
            self._remember_balances(unread, [row for rows in found for row in rows])
        limits = []
        start_ms, end_ms = FOREVER
        for budget, scope in over:
            span = span_of(budget.window, self.now_ms, budget.timezone)
            limits.append((topped_up(budget, span, self._top_ups), self._balance(scope, span)))
            start_ms, end_ms = max(start_ms, span.start_ms), min(end_ms, span.end_ms)
        blocking = [limit for limit in limits if limit[0].blocks]
        return View(
            Span(start_ms, end_ms),
            limits,
            sorted(blocking, key=lambda limit: -ACTIONS.index(limit[0].action)),
            [balance for scope in scopes for balance in self._balances[scope]],
            self.patterns(),
        )

    def remember(self, lookup: Lookup, found: list[list[Row]]) -> None:
        """What is remembered already may have changes that are not written yet, so it stays."""
        wide_budgets, top_ups, budgets, balances, runs = lookup.sorted_out(found)
        if self._wide_budgets is None:
            self._wide_budgets = list(map(_budget_in, wide_budgets))
            self._top_ups = top_ups_from(top_ups)
        unread: dict[Scope, list[Budget]] = {each: [] for each in lookup.scopes if each not in self._budgets}
        for budget in map(_budget_in, budgets):
            if budget.scope in unread:
                unread[budget.scope].append(budget)
        self._budgets |= unread
        self._remember_balances(lookup.scopes, balances)
        self._remember_runs(runs)

    def _remember_balances(self, scopes: list[Scope], rows: list[Row]) -> None:
        unread: dict[Scope, list[Balance]] = {scope: [] for scope in scopes if scope not in self._balances}
        for row in rows:
            if row[0] in unread:
                unread[row[0]].append(balance_from(row))
        self._balances |= unread

    def _remember_runs(self, rows: list[Row]) -> None:
        for run, ended_ms, lost, metered, reported, own_limits, suspended, expires_ms, engine in rows:
            ended = ended_ms is not None and not lost
            self._runs.setdefault(
                run,
                RunState(
                    ended,
                    bool(metered),
                    bool(reported),
                    limits_from(own_limits),
                    bool(suspended),
                    expires_ms,
                    engine is None,
                ),
            )

    def _balance(self, scope: Scope, span: Span) -> Balance:
        for balance in self._balances[scope]:
            if (balance.start_ms, balance.end_ms) == span:
                return balance
        balance = self._open_balance(scope, span)
        self._balances[scope] = [
            balance,
            *(each for each in self._balances[scope] if each.end_ms > self.now_ms),
        ]
        self._views.clear()
        return balance
