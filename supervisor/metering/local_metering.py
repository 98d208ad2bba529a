"""Meter a run with this engine's own proxy and ledger."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from aiohttp import web
from sqlalchemy.exc import DBAPIError

from ledger.errors import NotFoundError, UnwritableError
from ledger.rules.admission import Refusal
from ledger.rules.budgets import Action, Budget, Standing
from ledger.rules.commands import ContextFill, EndRun, RecordEvent, RunEnding, StartRun
from ledger.rules.events import Refused
from ledger.rules.plans import PlanStop
from ledger.store.database import cause_of
from ledger.store.stored_budgets import budgets_binding
from ledger.writer.writer import MAX_BATCH
from meter.charging.proxy_replies import ProxyReply, ProxyReplyError
from meter.proxy.events import (
    CallSeen,
    EventStream,
    GatewayWaiting,
    PlanStopped,
    RunEvent,
    WaitEnded,
    Waiting,
)
from meter.proxy.known_plans import now_ms
from meter.proxy.run_meter import MeterConfig, RunMeter
from meter.wire.usage_lines import UsageLine
from supervisor.config.planning.shared_agents import AGENT_PATH
from supervisor.metering.gateway_budgets import GatewayBudgets
from supervisor.metering.limit_tracker import LimitTracker
from supervisor.metering.run_metering import (
    SETTLE_WAIT_S,
    USAGE_PATH,
    Coverage,
    Outcome,
    Summary,
    tell_of_parents_end,
)
from supervisor.metering.service import MeteringService
from supervisor.metering.status.endpoints import StatusEndpoints
from supervisor.metering.summaries import read_summary, summary_without_ledger
from supervisor.metering.usable_tracker import UsableTracker
from supervisor.metering.usage import FenceMode
from supervisor.metering.usage_endpoint import serve_usage
from supervisor.output.refusals import refusal_text, waiting_text

SILENT_WAIT_S = 2.0
CONTEXT_EVERY_S = 0.25
MAX_SESSIONS = 1_000


class LocalMetering:
    """A `RunMetering`. Its `parent` is that of the run which it is inside, if there is one."""

    def __init__(
        self,
        metering: MeteringService,
        token: str,
        config: Callable[[], MeterConfig],
        events: EventStream,
        least_action: Action,
        parent: "LocalMetering | None" = None,
    ) -> None:
        self.metering, self.token, self.events, self.parent = metering, token, events, parent
        self.run = config().account.run
        self.children: set[LocalMetering] = set()
        self.fence: FenceMode | None = parent.fence if parent else None
        self.meter = RunMeter(config, metering.writer, metering.prices, events)
        self.meter.pages[USAGE_PATH] = lambda request: serve_usage(metering, self.meter, request)
        if token:
            self.meter.pages[AGENT_PATH] = self._serve_agent
        self._limits = LimitTracker(self.meter, least_action)
        self._gateway = GatewayBudgets(self.meter, metering.proxy.client)
        self._usable = UsableTracker(self.meter, metering.writer, self._gateway)
        self._is_started = self._waits_on_parent = False
        self._contexts: dict[str, ContextFill] = {}
        self._sessions: set[str] = set()
        self._ending: asyncio.Task[None] | None = None
        events.subscribe(self._limits.read)
        events.subscribe(self._usable.read)
        events.subscribe(StatusEndpoints(metering, self.meter, self._gateway, self._usable.refresh).read)
        events.subscribe(self._pass_to_parent)

    async def _serve_agent(self, request: web.BaseRequest) -> web.StreamResponse:
        """For a nested run. It reads a SQLite ledger itself, and a fenced one is given no settings."""
        copy = self.metering.configuration
        if self.fence or self.metering.database.sqlite:
            return web.json_response(None)
        if not await copy.refresh():
            raise ProxyReplyError(ProxyReply.UNWRITABLE)
        return web.json_response(copy.stored.agents.get(request.query.get("name", "")))

    def _pass_to_parent(self, event: RunEvent) -> None:
        if (parent := self.parent) is None:
            return
        if isinstance(event, CallSeen):
            # A script that only starts an agent has not gone around the meter.
            parent.events.publish(event)
        elif isinstance(event, PlanStopped) and parent.is_held_by(event.stop):
            parent.events.publish(event)
        elif (isinstance(event, Waiting) and parent.is_held_by(event.refusal)) or isinstance(
            event, GatewayWaiting
        ):
            self._waits_on_parent = True
            parent.events.publish(event)
        elif isinstance(event, WaitEnded) and self._waits_on_parent:
            self._waits_on_parent = False
            parent.events.publish(event)
        elif isinstance(event, Waiting):
            # The child's own note leaves out what to do, which is for the user.
            self.outermost.events.note(waiting_text(*event))
        elif isinstance(event, Refused) and event.refusal.reason != "unmeterable":
            every = (replace(event.refusal, others=()), *event.refusal.others)
            if theirs := [
                each for each in every if each.reason == "exhausted" and parent.is_under(each.standing)
            ]:
                others = tuple(each for each in every if each is not theirs[0])
                parent.events.publish(Refused(parent.run, replace(theirs[0], others=others)))
            elif any(each.standing.budget.stored or each.reason == "unpriced" for each in every):
                # The child's own note leaves out what to do, which is for the user.
                self.outermost.events.note(refusal_text(event.refusal))

    async def used_up(self) -> str | None:
        await self.metering.configuration.refresh()
        if (refusal := await self.metering.used_up(self.meter.config())) is None:
            return None
        # The limit of a run that has not started cannot be raised by the run's id.
        first, *others = (
            replace(each, standing=replace(each.standing, run=""))
            if each.standing.run == self.run and not self._is_started
            else each
            for each in (refusal, *refusal.others)
        )
        return refusal_text(replace(first, others=tuple(others)))

    async def coverage(self) -> Coverage:
        account = self.meter.config().account
        try:
            found = await self.metering.read(lambda connection: budgets_binding(connection, account))
            budgets = [budget for budget, _ in found]
        except DBAPIError:
            budgets = list(account.budgets)
        blocking = [budget for budget in budgets if budget.blocks]
        is_per_run = any(each.window == "per_run" for each in blocking)
        if not self._is_started:
            await self._gateway.refresh(max_age_s=60)
        waits = self._gateway.waits or any(each.action == "wait" for each in blocking)
        return Coverage(bool(budgets), bool(blocking), is_per_run, waits)

    async def before_start(self) -> FenceMode | None:
        return self.fence

    def started(self, fence: FenceMode | None) -> None:
        self.fence = self.fence or fence
        if self._is_started or self._ending:
            return
        metering, config, self._is_started = self.metering, self.meter.config(), True
        metering.writer.submit(StartRun(config.account, config.upstream is not None))
        metering.streams[self.run] = self.events
        metering.proxy.runs[self.token] = self.meter
        self._usable.start()
        if self.parent and (config.upstream or config.account.budgets):
            metering.prices.begin_loading()

    def accept(self, accepting: bool) -> None:
        self.meter.accepting = (
            accepting and self._ending is None and (not self.parent or self.parent.meter.accepting)
        )
        for child in self.children:
            child.accept(accepting)

    def begin_turn(self) -> None:
        self._limits.begin_turn()

    @property
    def outermost(self) -> "LocalMetering":
        return self.parent.outermost if self.parent else self

    def is_held_by(self, cause: Refusal | PlanStop) -> bool:
        if isinstance(cause, Refusal):
            return self.is_under(cause.standing)
        stop_at = self.meter.config().policy.plan_stop_at
        return stop_at is not None and cause.window.used >= stop_at

    def is_under(self, standing: Standing) -> bool:
        account, budget = self.meter.config().account, standing.budget
        if standing.run:
            return any(each.run == standing.run for each in account.lineage)
        if budget.stored:
            return account.counts_in(budget.scope)
        return any(budget.without_top_up in each.budgets for each in account.lineage)

    def tried_model_host(self, host: str) -> None:
        config = self.meter.config()
        if self._is_started:
            self.metering.writer.submit(
                RecordEvent(config.account, "fence", host, "block", 0, config.policy.webhook)
            )

    def context(self, context: ContextFill) -> None:
        """Only the latest of each session is kept, so a flood of updates costs the ledger little."""
        if context.session in self._sessions or len(self._sessions) < MAX_SESSIONS:
            self._sessions.add(context.session)
            if not self._contexts:
                asyncio.get_running_loop().call_later(CONTEXT_EVERY_S, self._store_contexts)
            self._contexts[context.session] = context._replace(run=self.run)

    def _store_contexts(self) -> None:
        for context in self._contexts.values():
            self.metering.writer.submit(context)
        self._contexts.clear()

    def is_keeping_up(self) -> bool:
        return self.metering.writer.depth < MAX_BATCH

    async def report(self, lines: list[UsageLine | None]) -> None:
        # A usage line takes no hold, which would tell of a changed rate.
        await self.metering.configuration.refresh()
        await self.meter.report(lines)

    async def catch_up(self, *then: EndRun) -> None:
        await self.meter.let_endings_settle()
        self._store_contexts()
        for command in then:
            self.metering.writer.submit(command)
        with suppress(UnwritableError):
            # A ledger that is failing must not keep the answer from the user.
            await self.metering.writer.flush(patient=False)

    async def outcome(self, has_failed: bool) -> Outcome:
        return Outcome(
            self._limits.reason_for_short_end(has_failed),
            self.meter.last_status,
            await self._is_still_halted(),
        )

    async def _is_still_halted(self) -> bool:
        if (refusal := self._limits.refusal) is None or self._limits.is_unserved:
            return self._limits.is_unserved
        with suppress(DBAPIError):
            standings = await self.metering.standings(self.meter.config().account)
            refused = (refusal.standing.budget, refusal.standing.start_ms)
            return refusal.self_reported or any((each.budget, each.start_ms) == refused for each in standings)
        return True

    async def has_room(self) -> bool:
        if (stop := self._limits.plan_stop) and stop.window.resets_ms > now_ms() and self.is_held_by(stop):
            return False
        refusal = self._limits.refusal
        refusals = (refusal, *refusal.others) if refusal else ()
        needs = {_name_of(each.standing.budget): each.least for each in refusals}
        return all(
            each.room >= needs.get(_name_of(each.budget), 1)
            for each in await self.metering.standings(self.meter.config().account)
            if each.budget.blocks and (not each.budget.scope.model or _name_of(each.budget) in needs)
            if each.budget.counts_plan or not self.meter.config().has_login or _name_of(each.budget) in needs
        )

    async def finish_calls(self, wait_s: float) -> None:
        await self.meter.finish_calls(wait_s)

    def cut(self) -> None:
        self.meter.cut()
        for child in self.children:
            child.cut()

    async def end(self, was_idle: bool = False, ending: RunEnding = "stopped") -> None:
        """End the run. This completes even if the caller is cancelled."""
        self._ending = self._ending or asyncio.create_task(self._end(was_idle, ending))
        await asyncio.shield(self._ending)

    async def _end(self, was_idle: bool, ending: RunEnding) -> None:
        self.accept(False)
        self._usable.stop()
        children = list(self.children)
        for child in children:
            tell_of_parents_end(child.events, self.run)
        if self._is_started:
            waiting = f"Waiting up to {SETTLE_WAIT_S:g} s for the model's last reply, which will be counted."
            notice = asyncio.get_running_loop().call_later(SILENT_WAIT_S, self.events.note, waiting)
            await asyncio.gather(self.meter.finish_calls(SETTLE_WAIT_S), *(child.end() for child in children))
            notice.cancel()
            if ending in ("completed", "failed"):
                # An agent may exit in either way when a limit has ended its work.
                halt, _, is_still_halted = await self.outcome(ending == "failed")
                if is_still_halted or halt:
                    ending = "policy" if halt and halt.cause == "policy" and not is_still_halted else "budget"
            await self.catch_up(EndRun(self.run, was_idle, ending))
            del self.metering.proxy.runs[self.token], self.metering.streams[self.run]
        if self.parent:
            self.parent.children.discard(self)

    async def summary(self) -> Summary:
        if not self._is_started:
            return Summary()
        try:
            if failure := self.metering.writer.failure:
                raise UnwritableError(failure)
            return await self.metering.read(lambda connection: read_summary(connection, self.run))
        except (DBAPIError, NotFoundError, UnwritableError) as error:
            return summary_without_ledger(self.run, self.meter.charged, cause_of(error))


def _name_of(budget: Budget) -> tuple[str, ...]:
    """A key for a budget that stays the same when its limit is raised."""
    return budget.scope, budget.unit, budget.window
