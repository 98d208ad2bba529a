"""Token counts, and the words that say where a charge came from."""

from typing import Literal, NamedTuple

from ledger.rules.budgets import Amount
from ledger.rules.details import NO_DETAILS, Details
from ledger.rules.model_names import asked_in
from ledger.rules.scopes import Scope, shared_scopes

# No real call comes near this; a count above it is a fault of whoever stated it.
MAX_CALL_TOKENS = 10**9


Basis = Literal["provider", "estimate", "hold", "none"]
Outcome = Literal["ok", "error", "refused", "cut", "lost", "pending", "unmetered"]
PricedBy = Literal["setting", "reply", "user-rate", "price-data", "operator"]
# Whose credential a call carried: the key that Tallygate holds, the agent's own key, or a plan's login.
# A call with such a login is `extra-usage` if it is billed beyond the plan, and while it may yet be.
Credential = Literal["held", "own", "subscription", "extra-usage", "imported", ""]
# A correction is two entries: a `reversal` of the charge as it stood, then a `late` settlement or an
# operator's `adjustment`, or the same call at another `discount`.
# An `excess` is what the self-reported tier holds above the observed one.
# A call from an agent's transcript is `imported`, or is the `transcript` of one that was observed.
Kind = Literal["charge", "reversal", "late", "adjustment", "discount", "excess", "imported", "transcript"]


class Tokens(NamedTuple):
    """Input includes cache reads and writes; output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def plus(self, other: "Tokens") -> "Tokens":
        return Tokens(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))


class Charge(NamedTuple):
    """What one observed call came to."""

    model: str
    status: int | None
    basis: Basis
    outcome: Outcome
    usage: Tokens = Tokens()
    cost_nanos: int | None = 0
    priced_by: PricedBy | None = None
    details: Details = NO_DETAILS
    # Who paid for a plan's call, where its reply has told. Otherwise it is as the call was held.
    credential: Credential = ""


class Series(NamedTuple):
    """Everything that entries are grouped by, but for run and time. Unknown text is empty."""

    agent: str
    labels: str
    provider: str
    model: str
    tier: str
    kind: str
    basis: str
    outcome: str
    priced_by: str
    credential: str = ""
    # `Details.marks` and `Account.inherited`.
    marks: str = ""
    inherited: str = ""
    # The models that the calls asked for, as JSON, unless that was only `model`.
    asked: str = ""
    # `Account.discount`.
    discount: str = ""

    @property
    def models(self) -> tuple[str, ...]:
        """Budgets for models go by these, since a call is admitted before its reply names a model."""
        return asked_in(self.asked, self.model)

    @property
    def scopes(self) -> tuple[Scope, ...]:
        return shared_scopes(self.agent, self.labels, self.inherited)

    @property
    def provisional(self) -> bool:
        """Charged at its hold, until its real figures come."""
        return self.basis == "hold"

    @property
    def billed(self) -> bool:
        return self.tier == "observed" or self.kind == "excess"

    @property
    def imported(self) -> bool:
        """Known only from a transcript, which does not say who paid. It is never billed."""
        return self.kind == "imported"

    @property
    def counted(self) -> bool:
        """Whether it is in the totals that people are shown."""
        return self.billed or self.imported

    @property
    def unpriced(self) -> bool:
        return not self.priced_by and self.basis != "none"


class Sums(NamedTuple):
    """The figures of one entry, or of many added up.

    The self-reported tier also says which parts of its cost are for cached input and for output, so
    that any share of it can be priced later at the rates of its own time.
    """

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    cost_nanos: int = 0
    cached_nanos: int = 0
    output_nanos: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def amount(self) -> Amount:
        return Amount(self.input_tokens + self.output_tokens, self.cost_nanos)

    def plus(self, other: "Sums") -> "Sums":
        return Sums._make(map(int.__add__, self, other))

    def negated(self) -> "Sums":
        return Sums._make(map(int.__neg__, self))
