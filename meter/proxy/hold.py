"""A call's hold, from the moment it is asked for to its one settlement."""

from collections.abc import Callable
from typing import Self

from ledger.errors import UnwritableError
from ledger.rules.admission import NeedsTokenCount, Refusal
from ledger.rules.commands import CheckPlan, Hold, HoldRequest, RateLimited, Settle, WaitForTopUp
from ledger.rules.usable import NextCall
from ledger.rules.usage import Charge
from ledger.writer.writer import Writer
from meter.charging.budget_refusals import refusing
from meter.charging.proxy_replies import ProxyReply, ProxyReplyError
from meter.proxy.state import OutdatedError

_DENIALS = {"crowded": ProxyReply.CROWDED, "ended": ProxyReply.UNKNOWN_KEY, "suspended": ProxyReply.SUSPENDED}


def _unsent(hold: Hold) -> Charge:
    return Charge(hold.model, None, "none", "error")


class CallHold:
    """A hold that was taken is settled by `charge_for` however the block is left, even by cancellation."""

    def __init__(self, writer: Writer, charge_for: Callable[[Hold], Charge] = _unsent) -> None:
        self._writer, self.charge_for = writer, charge_for
        self.next_call_after: Callable[[Charge], NextCall | None] = lambda _: None
        self._hold: Hold | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if hold := self._hold:
            charge, next_call = hold.as_charge("lost"), None
            try:
                charge = self.charge_for(hold)
                next_call = self.next_call_after(charge)
            finally:
                self._writer.submit(Settle(hold, charge, next_call))

    @property
    def is_taken(self) -> bool:
        return self._hold is not None

    async def take(
        self, hold_request: HoldRequest, is_key: bool = False
    ) -> Hold | NeedsTokenCount | CheckPlan | RateLimited | WaitForTopUp:
        """Take a hold, in the place of any that was taken before.

        Any other answer says what must happen first: a count of tokens, a check of the plan, a top-up, or a
        wait under a rate limit. A refusal raises.
        """
        hold_request.replaces, self._hold = self._hold, None
        try:
            result = await self._writer.request_hold(hold_request)
        except UnwritableError:
            raise ProxyReplyError(ProxyReply.UNWRITABLE) from None
        if isinstance(result, Hold):
            self._hold = result
        elif isinstance(result, Refusal):
            raise refusing(result, is_key)
        elif result == "outdated":
            raise OutdatedError
        elif isinstance(result, str):
            raise ProxyReplyError(_DENIALS[result])
        return result
