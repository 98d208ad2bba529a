"""Budgets, their balances, and the account that a run's calls are charged to."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, get_args

from ledger.rules.money import dollars_text
from ledger.rules.scopes import Scope, Unlabelled, agent_scope, labels_among, run_scopes, shared_scopes
from ledger.rules.windows import Window

Unit = Literal["tokens", "dollars"]
# The limits that a live run was given. With `billed`, that one is for its billed money, and `dollars` is for
# all that its calls are worth, whoever pays.
OwnLimits = dict[Unit | Literal["billed"], int]
# From the mildest to the hardest.
Action = Literal["warn", "wait", "block", "pause", "stop"]
UNITS: tuple[Unit, ...] = get_args(Unit)
ACTIONS: tuple[Action, ...] = get_args(Action)

DEFAULT_THRESHOLDS = (80, 100)


def labels_text(labels: Mapping[str, str]) -> str:
    """One spelling for each set of labels."""
    return json.dumps(dict(labels), sort_keys=True, separators=(",", ":"))


def amount_text(amount: int, unit: Unit) -> str:
    return dollars_text(amount) if unit == "dollars" else f"{amount:,} tokens"


@dataclass(frozen=True)
class Budget:
    """A limit, in tokens or nano-dollars. One that is not `stored` binds only the run that brought it."""

    scope: Scope
    unit: Unit
    window: Window
    limit: int
    action: Action = "block"
    timezone: str = "UTC"
    thresholds: tuple[int, ...] = DEFAULT_THRESHOLDS
    webhook: str | None = None
    stored: bool = True
    # Nano-dollars beyond a limit in dollars that only an unexpected cache miss may use.
    overdraft: int = 0
    # Whom a refusal tells people to ask.
    contact: str | None = None
    # The part of `limit` that is a top-up for the current window.
    added: int = 0
    # The limits that project files set, by path, of which `limit` is the tightest. The path is empty for the
    # limit that the run would have without them. It is kept only for advice, and is not stored.
    sources: tuple[tuple[str, int], ...] = field(default=(), compare=False)
    # It is a run's own limit, in the place of stored ones alone.
    replaces_stored: bool = False

    @property
    def counts_plan(self) -> bool:
        """Whether calls that a plan pays for use it up. In dollars, they do so only to a run's own limit."""
        is_own = self.window == "per_run" and not (self.stored or self.replaces_stored)
        return self.unit == "tokens" or is_own

    @property
    def ceiling(self) -> int:
        """What spent and held amounts together never pass."""
        return self.limit + (self.overdraft if self.unit == "dollars" else 0)

    @property
    def without_top_up(self) -> "Budget":
        return replace(self, limit=self.limit - self.added, added=0) if self.added else self

    @property
    def blocks(self) -> bool:
        return self.action != "warn"


@dataclass(frozen=True, eq=False)
class Account:
    """Whose calls these are, and the budgets that they bring beside the stored ones.

    The calls of a nested run also count towards every budget over its `parent`.
    """

    run: str
    agent: str
    provider: str = ""
    labels: str = "{}"
    budgets: tuple[Budget, ...] = ()
    parent: "Account | None" = None
    # What the provider takes off its list prices for a call, such as `15%`.
    discount: str = ""
    # The balances for lacking a label that a call stays in, though it has added that label itself.
    lacking: tuple[Scope, ...] = ()

    @cached_property
    def lineage(self) -> tuple["Account", ...]:
        """This account, and then its ancestors."""
        return (self, *(self.parent.lineage if self.parent else ()))

    @cached_property
    def inherited(self) -> str:
        """The shared scopes that cover this account, but not by its own agent and labels, as JSON."""
        theirs = {scope for each in self.lineage for scope in shared_scopes(each.agent, each.labels)}
        labels = labels_among(theirs)
        for each in self.lineage[1:]:
            # A label of its own does not take a run out of the balance that its parent has for lacking it.
            lacking = labels - labels_among(each.scopes)
            theirs |= {Unlabelled(label, "agent", each.agent).scope for label in lacking}
        theirs.update(self.lacking)
        theirs -= set(shared_scopes(self.agent, self.labels))
        return json.dumps(sorted(theirs)) if theirs else ""

    @cached_property
    def scopes(self) -> tuple[Scope, ...]:
        runs = (scope for each in self.lineage for scope in run_scopes(each.run))
        return (*runs, *shared_scopes(self.agent, self.labels, self.inherited))

    def counts_in(self, scope: Scope) -> bool:
        """For the account of a run, as opposed to a key's."""
        if unlabelled := scope.unlabelled:
            return unlabelled.kind == "agent" and unlabelled.counts(self.scopes)
        return scope.base in self.scopes


def budgets_over(
    account: Account,
    stored: Sequence[Budget],
    own_limits: Mapping[str, OwnLimits],
    is_key: bool = False,
) -> list[tuple[Budget, Scope]]:
    """Every budget that binds an account, with the scope of its balance.

    `own_limits` has, by run, the limits that were given to live runs in place of their per-run ones.
    """
    found: dict[tuple[Budget, Scope], None] = {}
    for member in account.lineage:
        over = [
            *covering(shared_scopes(member.agent, member.labels), stored),
            *_for_lacking_labels(member, stored, is_key),
            *member.budgets,
        ]
        limits = own_limits.get(member.run, {})
        for name, limit in limits.items():
            own = Budget(agent_scope(member.agent), "dollars" if name == "billed" else name, "per_run", limit)
            if "billed" in limits and own.unit == "dollars":
                others = [each for each in over if each.counts_plan == (name == "billed")]
                alike = [each for each in over if each not in others]
                over = [*others, *_with_own_limit(alike, own)] if _replaced(alike, own) else over
            else:
                over = _with_own_limit(over, own)
        for budget in over:
            found[budget, balance_scope(budget, member.run)] = None
    return list(found)


def balance_scope(budget: Budget, run: str) -> Scope:
    if budget.window != "per_run":
        return budget.scope
    whole, billed = run_scopes(run)
    return (whole if budget.counts_plan else billed).for_model(budget.scope.model)


def covering(scopes: Sequence[Scope], stored: Sequence[Budget]) -> Iterator[Budget]:
    """A budget for one value of a label takes the place of the one for each value."""
    exact = {(each.scope, each.unit, each.window) for each in stored if each.scope.base in scopes}
    for budget in stored:
        if budget.scope.base in scopes:
            yield budget
        elif budget.scope.is_for_each_value:
            for scope in (each.for_model(budget.scope.model) for each in scopes):
                if scope.label == budget.scope.label and (scope, budget.unit, budget.window) not in exact:
                    yield replace(budget, scope=scope)


def _for_lacking_labels(account: Account, stored: Sequence[Budget], is_key: bool) -> Iterator[Budget]:
    whose = ("key", account.run) if is_key else ("agent", account.agent)
    for budget in stored:
        if budget.scope.is_for_each_value:
            scope = Unlabelled(budget.scope.label, *whose).scope
            if scope in account.lacking or budget.scope.label not in labels_among(account.scopes):
                yield replace(budget, scope=scope.for_model(budget.scope.model))


def _replaced(budgets: list[Budget], own: Budget) -> list[Budget]:
    return [
        each for each in budgets if (each.unit, each.window, each.scope.model) == (own.unit, own.window, "")
    ]


def _with_own_limit(budgets: list[Budget], own: Budget) -> list[Budget]:
    replaced = _replaced(budgets, own)
    hardest = max(replaced, key=lambda each: ACTIONS.index(each.action), default=own)
    kept = [each for each in budgets if each not in replaced]
    overdraft = min((each.overdraft for each in replaced), default=0)
    new = replace(hardest, scope=own.scope, limit=own.limit, stored=False, overdraft=overdraft)
    return [*kept, replace(new, replaces_stored=bool(replaced) and not any(b.counts_plan for b in replaced))]


class Amount(NamedTuple):
    """One quantity in both units. `plan_nanos` is the part of `nanos` that a plan pays for."""

    tokens: int = 0
    nanos: int = 0
    plan_nanos: int = 0

    def counted_in(self, scope: Scope) -> "Amount":
        if not self.plan_nanos:
            return self
        return Amount(self.tokens, self.nanos - (0 if scope.counts_plan else self.plan_nanos))

    def of(self, unit: Unit) -> int:
        return self.nanos if unit == "dollars" else self.tokens

    def plus(self, other: "Amount") -> "Amount":
        return Amount(
            self.tokens + other.tokens, self.nanos + other.nanos, self.plan_nanos + other.plan_nanos
        )

    def negated(self) -> "Amount":
        return Amount(-self.tokens, -self.nanos, -self.plan_nanos)


NOTHING = Amount()


class Claim(NamedTuple):
    """The place of the call that has waited longest for room on a balance. See `queue`.

    `passed` is what is held by the calls that were admitted since, whose numbers are above `last_call`.
    """

    engine: str
    ticket: int
    since_ms: int
    until_ms: int
    last_call: int
    needs: Amount
    passed: Amount = NOTHING


class Burst(NamedTuple):
    """What a balance has spent lately, and when its pace was last too fast. See `pace`."""

    since_ms: int
    calls: int = 0
    tokens: int = 0
    nanos: int = 0
    too_fast_ms: int = 0


@dataclass(slots=True, eq=False)
class Balance:
    """What one scope has spent and holds in one span. Budgets of either unit share it.

    The provisional part of the spend is that of calls which are charged at their holds until more is known.
    """

    scope: Scope
    start_ms: int
    end_ms: int
    spent_tokens: int = 0
    spent_nanos: int = 0
    held_tokens: int = 0
    held_nanos: int = 0
    provisional_tokens: int = 0
    provisional_nanos: int = 0
    claim: Claim | None = None
    burst: Burst | None = None

    def spent(self, unit: Unit) -> int:
        return self.spent_nanos if unit == "dollars" else self.spent_tokens

    def held(self, unit: Unit) -> int:
        return self.held_nanos if unit == "dollars" else self.held_tokens

    def provisional(self, unit: Unit) -> int:
        return self.provisional_nanos if unit == "dollars" else self.provisional_tokens

    def free(self, budget: Budget) -> int:
        return budget.limit - self.spent(budget.unit) - self.held(budget.unit)

    def add_spend(self, spent: Amount, provisional: Amount) -> None:
        spent, provisional = spent.counted_in(self.scope), provisional.counted_in(self.scope)
        self.spent_tokens += spent.tokens
        self.spent_nanos += spent.nanos
        self.provisional_tokens += provisional.tokens
        self.provisional_nanos += provisional.nanos

    def add_hold(self, call: int, held: Amount) -> None:
        """A negative amount releases the call's hold."""
        held = held.counted_in(self.scope)
        self.held_tokens += held.tokens
        self.held_nanos += held.nanos
        if self.claim and call > self.claim.last_call:
            self.claim = self.claim._replace(passed=self.claim.passed.plus(held))


@dataclass(frozen=True)
class Standing:
    """A budget and its balance at one moment. `run` is the run whose balance a per-run budget stands at."""

    budget: Budget
    spent: int
    held: int
    start_ms: int
    end_ms: int
    provisional: int = 0
    run: str = ""

    @classmethod
    def of(cls, budget: Budget, balance: Balance) -> "Standing":
        unit, scope = budget.unit, balance.scope
        return cls(
            budget,
            balance.spent(unit),
            balance.held(unit),
            balance.start_ms,
            balance.end_ms,
            balance.provisional(unit),
            scope.name if scope.kind == "run" else "",
        )

    @property
    def room(self) -> int:
        """What settled spend leaves."""
        return self.budget.limit - self.spent

    @property
    def left(self) -> int:
        return max(0, self.room - self.held)
