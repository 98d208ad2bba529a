"""The parent's side: meter a run that is inside one of ours. Nothing that the child says is trusted."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import aiohttp
import msgspec
from aiohttp import web
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from ledger.errors import InvalidError, NotFoundError, PolicyError, TallygateError, WrongStateError
from ledger.queries.selection import Selection
from ledger.rules.usage import MAX_CALL_TOKENS
from ledger.store.database import cause_of
from meter.proxy.events import EventStream, ForwardedEvent, Note, RunEvent
from meter.proxy.run_meter import MeterConfig
from meter.transport.upstream import TOKEN_PREFIX, Upstream
from meter.wire.json_values import name as one_name
from meter.wire.usage_lines import MAX_SEQUENCE, UsageLine
from supervisor.config.planning.destinations import Destination
from supervisor.config.planning.meter_config import meter_config_of
from supervisor.config.settings import values
from supervisor.config.settings.settings import MAX_UPSTREAMS, Settings, parsed
from supervisor.metering.local_metering import LocalMetering
from supervisor.metering.nested import messages
from supervisor.metering.nested.messages import MAX_MESSAGE_BYTES, Answer, Enter, Outbox, OwnUpstream, Request
from supervisor.metering.run_metering import NESTING_PATH
from supervisor.metering.usage import MAX_CONTEXT_TOKENS

MAX_DEPTH = 8
# The most nested runs in all, below one outermost run.
MAX_LIVE_RUNS = 64
MAX_OPEN_REQUESTS = 64
_HOST = re.compile(r"[\w.:-]{1,253}", re.ASCII)


async def serve_child(
    parent: LocalMetering, mask: Callable[[str], str], request: web.BaseRequest
) -> web.StreamResponse:
    """`mask` keeps the parent's secrets out of what its children are told."""
    socket = web.WebSocketResponse(max_msg_size=MAX_MESSAGE_BYTES, compress=False)
    await socket.prepare(request)
    await _Link(parent, mask).serve(socket)
    return socket


async def _carry_out(child: LocalMetering, request: Request) -> object:
    match request:
        case messages.UsedUp():
            return await child.used_up()
        case messages.GetCoverage():
            return await child.coverage()
        case messages.BeforeStart():
            # Its first call could arrive before the message that it has started.
            child.started(None)
            return child.fence
        case messages.Started():
            child.started(request.fence)
        case messages.Accept():
            child.accept(request.accepting)
        case messages.BeginTurn():
            child.begin_turn()
        case messages.Context(fill) if all(0 <= n <= MAX_CONTEXT_TOKENS for n in (fill.used, fill.size)):
            cost, currency = one_name(fill.cost) or None, one_name(fill.currency) or None
            child.context(fill._replace(session=one_name(fill.session), cost=cost, currency=currency))
        case messages.TriedModelHost(host) if _HOST.fullmatch(host):
            child.tried_model_host(host)
        case messages.Report():
            await child.report(list(map(_checked, request.lines)))
        case messages.CatchUp():
            await child.catch_up()
        case messages.GetOutcome():
            return await child.outcome(request.has_failed)
        case messages.HasRoom():
            return await child.has_room()
        case messages.FinishCalls():
            await child.finish_calls(request.wait_s)
        case messages.Cut():
            child.cut()
        case messages.End():
            await child.end(request.was_idle, request.ending)
        case messages.GetSummary():
            return await child.summary()
    return None


def _checked(line: UsageLine | None) -> UsageLine | None:
    if line and 0 <= line.sequence <= MAX_SEQUENCE and all(0 <= n <= MAX_CALL_TOKENS for n in line.usage):
        return line._replace(model=one_name(line.model))
    return None


class _Link:
    """The connection to one child, whose run ends with it."""

    def __init__(self, parent: LocalMetering, mask: Callable[[str], str]) -> None:
        self._parent, self._mask = parent, mask
        self._child: LocalMetering | None = None
        self._has_asked_to_enter = False
        self._outbox, self._events = Outbox(), EventStream()
        self._events.subscribe(self._forward)

    async def serve(self, socket: web.WebSocketResponse) -> None:
        """Returns once the child has gone, or has sent something that is not understood."""
        tasks = {asyncio.create_task(self._outbox.keep_sending(socket.send_bytes))}
        places = asyncio.Semaphore(MAX_OPEN_REQUESTS)
        try:
            with suppress(msgspec.MsgspecError, UnicodeError, RecursionError):
                async for frame in socket:
                    if frame.type is aiohttp.WSMsgType.BINARY:
                        request = msgspec.json.decode(frame.data, type=Request)
                        await places.acquire()
                        tasks.add(task := asyncio.create_task(self._answer(request)))
                        task.add_done_callback(tasks.discard)
                        task.add_done_callback(lambda _: places.release())
        finally:
            for task in tasks:
                task.cancel()
            if self._child:
                await self._child.end()

    def _forward(self, event: RunEvent) -> None:
        if isinstance(event, Note):
            self._outbox.put(Note(self._mask(event.text), event.quiet))
        elif isinstance(event, ForwardedEvent):
            self._outbox.put(event)

    async def _answer(self, request: Request) -> None:
        value, exit_code = None, 0
        try:
            if self._child:
                value = await _carry_out(self._child, request)
            elif isinstance(request, Enter) and not self._has_asked_to_enter:
                self._has_asked_to_enter = True
                await self._enter(request)
            else:
                raise WrongStateError("The nested run has not been let in.")
        except TallygateError as error:
            value, exit_code = str(error), error.exit_code
        except DBAPIError as error:
            value, exit_code = f"The ledger cannot be used: {cause_of(error)}", 1
        if request.number is not None:
            self._outbox.put(Answer(request.number, value, exit_code))

    async def _enter(self, request: Enter) -> None:
        parent, metering = self._parent, self._parent.metering
        is_known = await metering.read(lambda connection: _is_known(connection, request.run))
        is_well_formed = re.fullmatch(
            rf"\d{{6}}-[\da-f]{{10}} {TOKEN_PREFIX}[\da-f]{{48}}", f"{request.run} {request.token}"
        )
        taken = [
            each
            for each in _family(parent.outermost)
            if each.run == request.run or each.token == request.token
        ]
        if is_known or taken or request.token in metering.proxy.runs or not is_well_formed:
            raise InvalidError("The nested run's id or token cannot be used.")
        _check_room(parent)
        settings = Settings(self._allowed(request.settings), _no_secret)
        destinations = [self._destination(*each) for each in request.upstreams.items()][: 2 * MAX_UPSTREAMS]
        agent, made = values.name(request.agent), dict[int, tuple[MeterConfig, MeterConfig]]()

        def config() -> MeterConfig:
            """They are made again when the parent's settings change."""
            if id(theirs := parent.meter.config()) not in made:
                made.clear()
                named = {each.name: theirs.named[n] for each in destinations if (n := each.parents_name)}
                labels, renamed = settings.group("labels"), theirs._replace(named=named)
                ours = meter_config_of(request.run, agent, settings, destinations, labels, renamed)
                made[id(theirs)] = (theirs, ours)
            return made[id(theirs)][1]

        action = settings["budget.breach_action"]
        child = self._child = LocalMetering(metering, request.token, config, self._events, action, parent)
        self._events.subscribe(metering.webhooks.reader({}))
        metering.send_spans(self._events, {})
        parent.children.add(child)
        child.meter.pages[NESTING_PATH] = partial(serve_child, child, self._mask)

    def _allowed(self, settings: dict[str, str]) -> dict[str, str]:
        if self._parent.fence and settings.pop("budget.webhook", None):
            self._events.note("Inside a fence, a nested run's own webhook is not called.")
        return settings

    def _destination(self, name: str, own: OwnUpstream | str) -> Destination:
        parent = self._parent
        if isinstance(own, str):
            if own not in parent.meter.config().named:
                raise InvalidError(f"The run that this one is inside has no upstream {own[:80]!r}.")
            return Destination(name, Upstream(""), "", None, is_inherited=True, parents_name=own)
        if parent.fence:
            raise PolicyError(
                "Inside a fence, a nested run can use only its parent's upstreams, and no key or login "
                "of its own."
            )
        url, key = values.base_url(own.base_url), own.key and parsed("provider.api_key", own.key)
        if url.startswith(f"{parent.metering.url}/"):
            raise InvalidError(
                "A nested run reaches its parent's upstreams by itself. Leave out that upstream."
            )
        header = own.key_header and parsed("provider.key_header", own.key_header)
        upstream = Upstream(url, key, header, own.only_key_header, own.pass_routes, None, own.is_bedrock)
        return Destination(name, upstream, values.label(own.provider), None, own.prices)


def _no_secret(name: str) -> str:
    raise InvalidError("A nested run cannot have its parent read a secret.")


def _is_known(connection: Connection, run: str) -> bool:
    try:
        Selection(run=run).check(connection)
    except NotFoundError:
        return False
    return True


def _family(account: LocalMetering) -> list[LocalMetering]:
    return [account, *(each for child in account.children for each in _family(child))]


def _check_room(parent: LocalMetering) -> None:
    if not parent.meter.accepting:
        raise WrongStateError(f"The run {parent.run}, which this one is inside, is ending.")
    if len(parent.meter.config().account.lineage) > MAX_DEPTH:
        limit = f"runs can be nested at most {MAX_DEPTH} deep"
    elif len(_family(parent.outermost)) > MAX_LIVE_RUNS:
        limit = f"at most {MAX_LIVE_RUNS} runs can be live inside one run"
    else:
        return
    parent.outermost.events.note(f"A nested run was refused, because {limit}.")
    raise PolicyError(f"This run is refused, because {limit}. An agent may be starting agents without end.")
