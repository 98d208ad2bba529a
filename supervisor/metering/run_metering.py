"""The interface through which a run is metered, by this engine or by its parent's."""

from typing import NamedTuple, Protocol

from ledger.rules.commands import ContextFill, RunEnding
from meter.proxy.events import EventStream, Halt
from meter.wire.usage_lines import UsageLine
from supervisor.metering.usage import Context, FenceMode, Usage

USAGE_PATH = "/tallygate/me"
# A run asks its gateway after almost every call, and needs only the budgets.
BUDGETS_PATH = f"{USAGE_PATH}?only=budgets"
NESTING_PATH = "/tallygate/nest"
# How long a run that is ending waits for replies that will be billed whether or not anyone reads them.
SETTLE_WAIT_S = 30.0


class Coverage(NamedTuple):
    """Which kinds of budget a run is under."""

    has_any: bool
    blocks: bool
    blocks_per_run: bool
    waits: bool = False


class Outcome(NamedTuple):
    """`halt` says why the work ended short, if a budget or a policy was the cause.

    In a nested run it may be a halt of this turn that `is_late`. That one has been published already.
    """

    halt: Halt | None = None
    last_status: int | None = None
    # The last halt still holds: its budget has not been raised or reset, with work going on since.
    is_still_halted: bool = False


class Summary(NamedTuple):
    """A run's figures so far, with those of the runs inside it, and the notes that report them."""

    usage: Usage = Usage()
    context: Context | None = None
    notes: tuple[str, ...] = ()


class RunMetering(Protocol):
    """What happens to the run comes back through its `EventStream`."""

    async def used_up(self) -> str | None:
        """Why a blocking budget has no room at all, if one has none."""

    async def coverage(self) -> Coverage: ...

    async def before_start(self) -> FenceMode | None:
        """Gives the mode of the fence around the run's parent, if there is one."""

    def started(self, fence: FenceMode | None) -> None: ...

    def accept(self, accepting: bool) -> None: ...

    def begin_turn(self) -> None: ...

    def context(self, context: ContextFill) -> None: ...

    def tried_model_host(self, host: str) -> None: ...

    def is_keeping_up(self) -> bool: ...

    async def report(self, lines: list[UsageLine | None]) -> None: ...

    async def catch_up(self) -> None:
        """Have the ledger, and so the budgets, see all that the run has done so far."""

    async def outcome(self, has_failed: bool) -> Outcome: ...

    async def has_room(self) -> bool:
        """Whether the call that a budget last refused would fit now."""

    async def finish_calls(self, wait_s: float) -> None:
        """Let the open calls finish, and cut those that take longer."""

    def cut(self) -> None: ...

    async def end(self, was_idle: bool = False, ending: RunEnding = "stopped") -> None: ...

    async def summary(self) -> Summary: ...


def tell_of_parents_end(events: EventStream, parent: str) -> None:
    events.note(text := f"The run {parent}, which this one is inside, has ended.")
    events.publish(Halt(text, "interrupt", "stop"))
