"""One run as the meter sees it: its settings, its open calls, and the usage lines that it writes."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple, Protocol

from aiohttp import web

from ledger.rules.budgets import Account
from ledger.rules.commands import BadLines, Hold, Reported
from ledger.rules.totals import Totals
from ledger.rules.usable import NextCall
from ledger.rules.usage import Charge, Sums, Tokens
from ledger.transactions.posting import series_of
from ledger.writer.writer import Writer
from meter.charging.concurrent_calls import Subagents
from meter.dialects.base import Request
from meter.policy.labels import LabelledAccounts
from meter.policy.rules import Policy
from meter.pricing.prices import PriceList, Prices
from meter.pricing.rates import rounded
from meter.proxy.events import CallSeen, EventStream, ReplyCut
from meter.transport.upstream import Upstream
from meter.wire.usage_lines import UsageLine

ENDING_WAIT_S = 1.0
ENDING_POLL_S = 0.005

Page = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class MeterConfig(NamedTuple):
    """The settings that a run's calls are metered by.

    `model` is the run's own, for usage lines that name none. `named` has the settings at each named upstream.
    """

    account: Account
    upstream: Upstream | None
    prices: PriceList = PriceList()
    model: str = ""
    policy: Policy = Policy()
    named: "Mapping[str, MeterConfig]" = MappingProxyType({})
    # The agent may pay with a plan's login.
    has_login: bool = False

    @property
    def vendor(self) -> str:
        """All that names the provider, for `vendors.traits_of`."""
        source = self.prices.source
        return f"{self.account.provider} {'' if '://' in source else source}"

    def with_discount(self, prices: Prices, model: str, at_s: float | None = None) -> "MeterConfig":
        """With the provider's discount for one call, so that its hold and its charge have the same one."""
        at_ms = int((time.time() if at_s is None else at_s) * 1000)
        if (discount := prices.discount_for(self.account.provider, model, at_ms)) == self.account.discount:
            return self
        account = replace(self.account, discount=discount)
        return self._replace(account=account, prices=self.prices._replace(discount=discount))


class OpenCall(Protocol):
    @property
    def is_ending(self) -> bool: ...

    def cut(self) -> None: ...


class RunMeter:
    """`config` is asked at each call, so a changed rate applies from the next."""

    def __init__(
        self, config: Callable[[], MeterConfig], writer: Writer, prices: Prices, events: EventStream
    ) -> None:
        self.config = config
        self.events = events
        # What the engine itself serves to whoever has the run's token, by path.
        self.pages: dict[str, Page] = {}
        self.labelled = LabelledAccounts()
        self.accepting = True
        self.calls_seen = self.calls_sent = self.calls_served = 0
        self.last_model = ""
        self.last_status: int | None = None
        # What this engine has charged the run, for when the ledger cannot say.
        self.charged = Totals()
        # Whether a budget cut the last call of the agent's main work, or why a policy forbade it.
        self.ended_on_cut = False
        self.ended_on_ban: str | None = None
        # Whether a budget refused that call.
        self.ended_on_refusal = False
        self._was_on_plan: bool | None = None
        # The digest of the plan's login that its calls last carried.
        self.login = ""
        self.subagents = Subagents()
        # What is expected to follow the latest of its main calls.
        self.next_call: NextCall | None = None
        # How many of its calls wait for a top-up, until when they may, and when one last did.
        self.waiting_calls, self.waits_until, self.last_waited_at = 0, 0.0, -math.inf
        self._has_used_tools = self._has_extra_usage = False
        self._open: set[OpenCall] = set()
        self._idle = asyncio.Event()
        self._idle.set()
        self._writer = writer
        self._prices = prices

    @property
    def is_on_plan(self) -> bool:
        """Whether a plan paid for the latest call that was served, or before the first, whether one may."""
        return self.config().has_login if self._was_on_plan is None else self._was_on_plan

    def opened(self, call: OpenCall) -> None:
        self._open.add(call)
        self._idle.clear()

    def closed(self, call: OpenCall) -> None:
        self._open.discard(call)
        if not self._open:
            self._idle.set()

    def settled(self, hold: Hold, charge: Charge, request: Request) -> None:
        self.last_status, details = charge.status, charge.details
        self.charged.add(series_of(hold.account, charge), Sums(1, *charge.usage, charge.cost_nanos or 0))
        if charge.basis == "provider":
            self.last_model = request.model
        if charge.status == 200:
            self.calls_served += 1
            if charge.credential == "extra-usage" and not self._has_extra_usage:
                self._has_extra_usage = True
                self.events.note(
                    "A call went beyond the plan. Extra usage is billed, and counts in stored budgets."
                )
            self._was_on_plan = charge.credential == "subscription"
            self._ends_on(request.has_tools, details.cut_by_budget, None)
            if request.has_tools:
                self.subagents.answered(details.session, details.subagent, details.cut_by_budget)
        if details.cut_by_budget:
            self.events.publish(ReplyCut(hold.cap))

    def expect(self, next_call: NextCall | None) -> NextCall | None:
        if next_call and (next_call.has_tools or not (self.next_call and self.next_call.has_tools)):
            self.next_call = next_call
        return next_call

    def saw_call(self) -> None:
        self.calls_seen += 1
        self.events.publish(CallSeen())

    def forbidden(self, reason: str, has_tools: bool) -> None:
        """A policy has refused one call. That ends nothing, since the agent may do without it."""
        self.events.note(reason)
        self._ends_on(has_tools, False, reason)

    def refused(self, has_tools: bool) -> None:
        """A budget has refused one call."""
        self._ends_on(has_tools, False, None, is_refused=True)

    def _ends_on(self, has_tools: bool, is_cut: bool, ban: str | None, is_refused: bool = False) -> None:
        """An agent's main calls have tools, and its side calls do not."""
        if has_tools or not self._has_used_tools:
            self.ended_on_cut, self.ended_on_ban, self._has_used_tools = is_cut, ban, has_tools
            self.ended_on_refusal = is_refused

    def begin_turn(self) -> None:
        self.ended_on_cut, self.ended_on_ban, self._has_used_tools = False, None, False
        self.ended_on_refusal = False

    async def let_endings_settle(self) -> None:
        """An agent may answer once it has a reply's last event, a moment before the call settles."""
        with suppress(TimeoutError):
            async with asyncio.timeout(ENDING_WAIT_S):
                while any(call.is_ending for call in self._open):
                    await asyncio.sleep(ENDING_POLL_S)

    async def finish_calls(self, wait_s: float) -> None:
        """Let the open calls finish, and cut those that take longer than `wait_s`."""
        try:
            await asyncio.wait_for(self._idle.wait(), wait_s)
        except TimeoutError:
            self.cut()
            await self._idle.wait()

    def cut(self) -> None:
        for call in list(self._open):
            call.cut()

    async def report(self, lines: list[UsageLine | None]) -> None:
        """Price usage lines, and queue them for the ledger."""
        config = self.config()
        if bad := lines.count(None):
            self._writer.submit(BadLines(config.account.run, bad))
        for sequence, usage, named in filter(None, lines):
            models = [model for model in (named, config.model, self.last_model) if model] or [""]
            config = config.with_discount(self._prices, models[0])
            for model in models:
                await self._prices.prepare(config.prices, model)
                card, priced_by, *_ = self._prices.quote(config.prices, model)
                if card:
                    break
            costs = [0, 0, 0]
            if card:
                shares = (
                    usage,
                    Tokens(usage.cached_tokens, 0, usage.cached_tokens),
                    Tokens(0, usage.output_tokens),
                )
                fees: tuple[dict[str, int], ...] = ({}, {"requests": 0}, {"requests": 0})
                costs = [
                    rounded(card.exact_cost(*share, usage.input_tokens))
                    for share in zip(shares, fees, strict=True)
                ]
            self._writer.submit(
                Reported(config.account, sequence, models[0], Sums(1, *usage, *costs), priced_by)
            )
