"""What a writer publishes once it has committed a batch."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from ledger.rules.admission import Refusal
from ledger.rules.budgets import Standing
from ledger.rules.commands import Crowding
from ledger.rules.usable import NextCall

EventKind = Literal["threshold", "breach", "overshoot", "pace", "loop", "fence", "credential", "plan"]


@dataclass(frozen=True)
class Event:
    """An event that the ledger stores, and that a webhook is sent.

    `detail` is a threshold's percentage, an overshoot's cause, what was repeated in a loop, the host that
    a fence blocked, a plan's `stop_at` and the name of its window, or a pace: a burst's amount, its
    milliseconds, and how many the budget would last.
    """

    kind: EventKind
    detail: str
    standing: Standing | None
    agent: str
    run: str
    at_ms: int
    action: str = ""
    webhook: str | None = None


class Refused(NamedTuple):
    """A budget has refused one of a run's calls, or the run has reported usage that is past a limit."""

    run: str
    refusal: Refusal


class Crowded(NamedTuple):
    """A call is waiting for room that other calls hold."""

    run: str
    crowding: Crowding


class Delayed(NamedTuple):
    """A call is waiting under a rate limit."""

    run: str


class StandingsRead(NamedTuple):
    """Where the blocking budgets over a run stand. It has a `next_call` if a call has just settled."""

    run: str
    standings: list[Standing]
    next_call: NextCall | None = None
    # The budgets for these models are among them.
    models: tuple[str, ...] = ()


class Committed(NamedTuple):
    """A batch took this long to commit."""

    seconds: float


LedgerEvent = Event | Refused | Crowded | Delayed | StandingsRead | Committed
