"""The commands that an engine sends to the ledger, and their answers."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ledger.rules.admission import ANY_CAP, Bound, Refusal
from ledger.rules.budgets import NOTHING, Account, Action, Amount, Standing
from ledger.rules.details import NO_DETAILS, Details
from ledger.rules.invoiced import paid_by
from ledger.rules.model_names import storable
from ledger.rules.plans import PlanReading
from ledger.rules.scopes import Scope
from ledger.rules.usable import NextCall
from ledger.rules.usage import Charge, Credential, PricedBy, Sums, Tokens


class Hold(NamedTuple):
    """`cap`, `affordable_cap`, `uses` and `names_tier` are those of its `Grant`."""

    call: int
    at_ms: int
    account: Account
    model: str
    input_tokens: int
    output_tokens: int
    cost_nanos: int
    priced_by: PricedBy | None
    credential: Credential = ""
    cap: int = ANY_CAP
    affordable_cap: int = ANY_CAP
    waited_ms: int = 0
    uses: int = 0
    names_tier: bool = False
    # The budgets for these models cover it.
    models: tuple[str, ...] = ()

    @property
    def amount(self) -> Amount:
        return paid_by(self.credential, Amount(self.input_tokens + self.output_tokens, self.cost_nanos))

    def as_charge(
        self, outcome: Literal["lost", "pending"], status: int | None = None, details: Details = NO_DETAILS
    ) -> Charge:
        """The provisional charge for a call whose real figures are not known."""
        usage = Tokens(self.input_tokens, self.output_tokens)
        return Charge(self.model, status, "hold", outcome, usage, self.cost_nanos, self.priced_by, details)


@dataclass(slots=True, eq=False)
class HoldRequest:
    """Hold the most that a call can cost. `replaces` is the hold of an attempt that billed nothing."""

    account: Account
    model: str
    bound: Bound
    priced_by: PricedBy | None
    replaces: Hold | None = None
    credential: Credential = ""
    # The bound on its input is loose, and could not be checked with the provider.
    guessed: bool = False
    # The limits on calls a minute that it is under. An attempt that `replaces` another needs no new turn.
    rates: "tuple[RateLimit, ...]" = ()
    # The version of the stored configuration that the call was checked and priced by.
    configuration: int | None = None
    # The other models that may serve it, or that its tools call. A budget for any of them covers it whole.
    other_models: tuple[str, ...] = ()
    # The run's own action on a breach, or None if the call may not wait for a top-up.
    run_action: Action | None = None
    # What the run's calls have cost lately, for a refusal's advice.
    likely: Amount = NOTHING
    # It is held as extra usage only because nothing recent is known of its plan, which can be looked up.
    may_check_plan: bool = False
    # When it began to wait, by the database's clock, and whether its user has been told.
    since_ms: int | None = None
    noticed: bool = False
    # Its place among this engine's calls.
    ticket: int = field(default_factory=itertools.count().__next__)

    @property
    def models(self) -> tuple[str, ...]:
        return storable((self.model, *self.other_models))


class RateLimit(NamedTuple):
    scope: Scope
    calls_per_minute: int


class RateLimited(NamedTuple):
    """A call is turned away, because its turn under a limit on calls a minute is this far off."""

    wait_ms: int
    rate: RateLimit


class WaitForTopUp(NamedTuple):
    """A call does not fit, and may ask again until a top-up or a new window gives it room."""

    refusal: Refusal


class CheckPlan(NamedTuple):
    """A call would fare better if its plan were known to allow no extra usage."""


# Why a call was turned away, other than by a budget. If `crowded`, it waited too long for room.
# If `outdated`, the configuration has changed, and the call must be checked again.
Denial = Literal["crowded", "ended", "outdated", "suspended"]


class Holder(NamedTuple):
    """A run whose open calls hold `amount` of a budget."""

    run: str
    agent: str
    amount: int


class Crowding(NamedTuple):
    """A call is waiting for room that other calls hold, or it `gave_up` waiting."""

    standing: Standing
    holders: list[Holder]
    gave_up: bool


class Settle(NamedTuple):
    hold: Hold
    charge: Charge
    next_call: NextCall | None = None


class ReadStandings(NamedTuple):
    """Publish where the blocking budgets over an account stand, with those for some models."""

    account: Account
    models: tuple[str, ...] = ()


class RecordRefusal(NamedTuple):
    """Record a call that the proxy refused before it asked for a hold."""

    account: Account
    charge: Charge


class Unfetched(NamedTuple):
    """A background response whose usage will come later. `terms` is the meter's note of how to price it."""

    reference: str
    call: int
    terms: str | None = None


class Fetched(NamedTuple):
    """The usage of a background response. Only its first arrival counts."""

    reference: str
    charge: Charge
    # The discount that it was priced with.
    discount: str = ""


class Reported(NamedTuple):
    """One usage line."""

    account: Account
    sequence: int
    model: str
    sums: Sums
    priced_by: PricedBy | None


class ContextFill(NamedTuple):
    """How full a session's context is, by the agent's own account. Never billed."""

    run: str
    session: str
    used: int
    size: int
    cost: str | None = None
    currency: str | None = None


class RecordPlan(NamedTuple):
    """What a provider has just said of the plan behind a login.

    `login` is a digest of the upstream's origin, a dot, and a digest of the credential.
    """

    account: Account
    login: str
    reading: PlanReading


class PlanUsed(NamedTuple):
    """A plan has paid for one of a run's calls."""

    run: str
    login: str
    amount: Amount


class StartRun(NamedTuple):
    account: Account
    proxied: bool


class BadLines(NamedTuple):
    run: str
    lines: int


RunEnding = Literal["completed", "failed", "budget", "policy", "bypass", "timeout", "stopped"]


class EndRun(NamedTuple):
    """A run that `was_idle` called no model, so its spend is known to be nothing."""

    run: str
    was_idle: bool = False
    ending: RunEnding | None = None


class Suspend(NamedTuple):
    run: str


class RecordEvent(NamedTuple):
    """Record an event that is about a run, and about no budget. One with the same `mark` is recorded once."""

    account: Account
    kind: Literal["loop", "fence", "credential", "plan"]
    detail: str
    action: str
    mark: int = 0
    webhook: str | None = None


class Renew(NamedTuple):
    """Renew this engine's lease, and charge the holds of dead ones. `last` gives the lease up."""

    trusts_leases: bool = True
    last: bool = False


Command = (
    HoldRequest
    | Settle
    | ReadStandings
    | RecordRefusal
    | Unfetched
    | Fetched
    | Reported
    | ContextFill
    | RecordPlan
    | PlanUsed
    | StartRun
    | BadLines
    | EndRun
    | Suspend
    | RecordEvent
    | Renew
)


@dataclass(frozen=True)
class Owner:
    """An engine. `is_alive` answers for a process on the same machine."""

    id: str
    machine: str
    process: str
    is_alive: Callable[[str], bool]
