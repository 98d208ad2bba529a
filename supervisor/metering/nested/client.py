"""The child's side: ask the parent's engine to meter a nested run."""

import asyncio
import itertools
from contextlib import AsyncExitStack, suppress
from typing import Any, TypeVar

import aiohttp
import msgspec

from ledger.errors import InvalidError, TallygateError, UnwritableError, WrongStateError
from ledger.rules.commands import ContextFill, RunEnding
from meter.proxy.events import EventStream, ForwardedEvent, Halt
from meter.wire.usage_lines import UsageLine
from supervisor.config.planning.destinations import Destination
from supervisor.config.planning.meter_config import METERED
from supervisor.config.planning.parents import Parent
from supervisor.config.planning.plan import Plan
from supervisor.metering.nested import messages
from supervisor.metering.nested.messages import MAX_MESSAGE_BYTES, Answer, Outbox, OwnUpstream, Request
from supervisor.metering.run_metering import NESTING_PATH, Coverage, Outcome, Summary, tell_of_parents_end
from supervisor.metering.usage import FenceMode
from supervisor.process.processes import PARENT_MARKER
from supervisor.process.waiting import first_of

_T = TypeVar("_T")

CONNECT_WAIT_S = 30
# Longer than anything that the parent waits for.
ANSWER_WAIT_S = 180
# Several kinds have the code 1, and not all of them can be made from a message.
_ERRORS = {kind.exit_code: kind for kind in TallygateError.__subclasses__()} | {1: UnwritableError}


class ParentGoneError(UnwritableError):
    def __init__(self) -> None:
        super().__init__("The run that this one is inside does not answer.")


class RemoteMetering:
    """A `RunMetering`. It connects when first asked, and repeats its last answers once the parent is gone."""

    def __init__(self, parent: Parent, plan: Plan, run: str, token: str, events: EventStream) -> None:
        labels = {f"labels.{key}": value for key, value in plan.labels(plan.settings).items()}
        upstreams = {each.name: _described(each) for each in plan.destinations}
        self._enter = messages.Enter(
            run, token, plan.name, plan.settings.starting(*METERED) | labels, upstreams
        )
        self._parent, self._events = parent, events
        self._outbox, self._opened = Outbox(), AsyncExitStack()
        self._reading: asyncio.Task[None] | None = None
        self._numbers = itertools.count()
        self._answers: dict[int, asyncio.Future[Answer]] = {}
        self._is_ending = self._has_turns = False
        self._late_halt: Halt | None = None
        self._outcomes = dict.fromkeys((False, True), Outcome())
        self._summary = Summary(notes=(f"For what this run used, run: tallygate report --run {run}",))

    async def _connect(self) -> None:
        if self._reading:
            return
        session = await self._opened.enter_async_context(aiohttp.ClientSession())
        try:
            async with asyncio.timeout(CONNECT_WAIT_S):
                socket = await session.ws_connect(
                    self._parent.url + NESTING_PATH, max_msg_size=MAX_MESSAGE_BYTES
                )
        except (aiohttp.ClientError, TimeoutError):
            raise WrongStateError(
                f"This command is inside the run {self._parent.run}, which has ended or cannot be reached. "
                f"If a sandbox is between them, let it reach {self._parent.origin}. "
                f"If that run is over, unset {PARENT_MARKER}."
            ) from None
        self._reading = asyncio.create_task(self._read(socket))
        try:
            await self._ask(self._enter)
        except TallygateError:
            # The parent has not accepted the run, so there is nothing more to ask.
            self._reading.cancel()
            raise

    async def _read(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        sending = asyncio.create_task(self._outbox.keep_sending(socket.send_bytes))
        try:
            with suppress(msgspec.MsgspecError):
                async for frame in socket:
                    if frame.type is aiohttp.WSMsgType.BINARY:
                        self._receive(msgspec.json.decode(frame.data, type=Answer | ForwardedEvent))
        finally:
            sending.cancel()
        if not self._is_ending:
            tell_of_parents_end(self._events, self._parent.run)

    def _receive(self, message: Answer | ForwardedEvent) -> None:
        if isinstance(message, Answer):
            if answer := self._answers.pop(message.number, None):
                answer.set_result(message)
            return
        if isinstance(message, Halt) and self._has_turns and message.cause != "interrupt":
            self._late_halt = self._late_halt or msgspec.structs.replace(message, is_late=True)
        self._events.publish(message)

    def _tell(self, request: Request) -> None:
        if self._reading and not self._reading.done():
            self._outbox.put(request)

    async def _ask(self, request: Request) -> Any:
        """Raises the parent's TallygateError, or ParentGoneError."""
        if self._reading is None:
            raise ParentGoneError
        request.number = next(self._numbers)
        answer = self._answers[request.number] = asyncio.get_running_loop().create_future()
        self._tell(request)
        await first_of(answer, self._reading, wait_s=ANSWER_WAIT_S)
        if not answer.done():
            raise ParentGoneError
        if exit_code := answer.result().exit_code:
            raise _ERRORS.get(exit_code, TallygateError)(str(answer.result().value))
        return answer.result().value

    async def _ask_or(self, otherwise: _T, request: Request) -> _T:
        """The answer has the type of `otherwise`, which stands in for it if the parent has gone."""
        try:
            return msgspec.convert(await self._ask(request), type(otherwise))
        except ParentGoneError:
            return otherwise

    async def used_up(self) -> str | None:
        await self._connect()
        text: str | None = await self._ask(messages.UsedUp())
        return text

    async def coverage(self) -> Coverage:
        await self._connect()
        return await self._ask_or(Coverage(True, True, False), messages.GetCoverage())

    async def before_start(self) -> FenceMode | None:
        await self._connect()
        mode: FenceMode | None = await self._ask(messages.BeforeStart())
        return mode

    def started(self, fence: FenceMode | None) -> None:
        self._tell(messages.Started(fence))

    def accept(self, accepting: bool) -> None:
        self._tell(messages.Accept(accepting))

    def begin_turn(self) -> None:
        self._has_turns, self._late_halt = True, None
        self._tell(messages.BeginTurn())

    def context(self, context: ContextFill) -> None:
        self._tell(messages.Context(context))

    def tried_model_host(self, host: str) -> None:
        self._tell(messages.TriedModelHost(host))

    def is_keeping_up(self) -> bool:
        return True

    async def report(self, lines: list[UsageLine | None]) -> None:
        await self._ask_or(None, messages.Report(lines))

    async def catch_up(self) -> None:
        await self._ask_or(None, messages.CatchUp())

    async def outcome(self, has_failed: bool) -> Outcome:
        """The link keeps its order, so every earlier halt has arrived by the time the answer does."""
        outcome = await self._ask_or(self._outcomes[has_failed], messages.GetOutcome(has_failed))
        self._outcomes[has_failed] = outcome
        return outcome._replace(halt=self._late_halt or outcome.halt)

    async def has_room(self) -> bool:
        return await self._ask_or(False, messages.HasRoom())

    async def finish_calls(self, wait_s: float) -> None:
        await self._ask_or(None, messages.FinishCalls(wait_s))

    def cut(self) -> None:
        self._tell(messages.Cut())

    async def end(self, was_idle: bool = False, ending: RunEnding = "stopped") -> None:
        """What may be asked for afterwards is fetched before the link is closed."""
        self._is_ending = True
        try:
            await self._ask_or(None, messages.End(was_idle, ending))
            await asyncio.gather(self.summary(), self.outcome(False), self.outcome(True))
        finally:
            await self._opened.aclose()
            if self._reading:
                self._reading.cancel()
                await asyncio.wait([self._reading])

    async def summary(self) -> Summary:
        self._summary = await self._ask_or(self._summary, messages.GetSummary())
        return self._summary


def _described(destination: Destination) -> OwnUpstream | str:
    if destination.is_inherited:
        return destination.parents_name or destination.name
    upstream = destination.upstream
    if upstream.signer:
        raise InvalidError(
            f"A nested run's own upstream {destination.name} needs a key, because its parent does not "
            "sign for it."
        )
    return OwnUpstream(
        upstream.base_url,
        upstream.key,
        upstream.key_header,
        upstream.only_key_header,
        upstream.pass_routes,
        upstream.is_bedrock,
        destination.provider,
        destination.prices,
    )
