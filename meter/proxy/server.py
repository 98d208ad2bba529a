"""The proxy's server: tell whose request it is, and keep track of those that are open."""

import asyncio
import logging
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial

from aiohttp import web

from ledger.rules.key_format import KEY_PREFIX
from meter.charging.proxy_replies import ProxyReply, ProxyReplyError
from meter.dialects import Route, route_of
from meter.proxy import routes
from meter.proxy.exchange import Exchange, Target
from meter.proxy.known_plans import KnownPlans
from meter.proxy.listener import Listener
from meter.proxy.run_meter import MeterConfig, Page, RunMeter
from meter.proxy.state import ProxyState
from meter.transport.client import UpstreamClient
from meter.transport.credentials import JWT_PREFIX, presented_key
from meter.transport.forward_proxy import is_loopback
from meter.transport.upstream import LABELS_HEADER, RUN_PATH, TOKEN_PREFIX, UPSTREAM_PATH, escapes_base_path

MAX_OPEN_CALLS = 10_000
LOOK_AFTER_EVERY_S = 0.5

# Gives the run of an issued key, or None. With True, it must ask the ledger rather than its memory.
KeyLookup = Callable[[str, bool], Awaitable[RunMeter | None]]

log = logging.getLogger("tallygate")


@dataclass(frozen=True)
class ListenerOptions:
    """What one listener serves beside the runs' own tokens. Loopback names are always accepted as a Host."""

    pages: Mapping[str, Page] = field(default_factory=dict)
    find_key: KeyLookup | None = None
    tls: ssl.SSLContext | None = None
    allowed_hosts: Collection[str] = ()
    # The pages that are served whatever the Host, since probes and scrapes come by a replica's own address.
    for_any_host: Collection[str] = ()

    def page_at(self, path: str) -> Page | None:
        """A page at `/NAME/*` serves all the other paths below that name."""
        return self.pages.get(path) or self.pages.get(f"/{path[1:].partition('/')[0]}/*")


class Proxy:
    def __init__(self, shared: ProxyState) -> None:
        self.runs: dict[str, RunMeter] = {}
        self._shared = shared
        self._open: set[Exchange] = set()
        self._listeners: list[Listener] = []
        self._minder = asyncio.create_task(self._look_after_calls())

    @property
    def client(self) -> UpstreamClient:
        return self._shared.client

    @property
    def plans(self) -> KnownPlans:
        return self._shared.plans

    @property
    def open_calls(self) -> int:
        return len(self._open)

    async def listen(self, listening: socket.socket, options: ListenerOptions | None = None) -> Listener:
        options = options or ListenerOptions()
        hosts = frozenset(host.lower().strip("[]") for host in options.allowed_hosts)
        listener = Listener(lambda request: self._handle(request, options, hosts), listening, options.tls)
        await listener.start()
        self._listeners = [*(each for each in self._listeners if each.is_in_use), listener]
        return listener

    def end_waits(self) -> None:
        """Turn away the calls that wait for a top-up, with an answer that makes their agents try again."""
        self._shared.is_leaving = True

    def cut_calls(self) -> None:
        for exchange in list(self._open):
            exchange.cut()

    async def close(self) -> None:
        """The runs' calls are settled first, by their owners. Any that are left are cut."""
        self._minder.cancel()
        for listener in self._listeners:
            listener.refuse_requests()
        tasks = [exchange.task for exchange in self._open if exchange.task]
        for task in tasks:
            task.cancel()
        await asyncio.wait([self._minder, *tasks])
        await asyncio.gather(*(listener.close_connections() for listener in self._listeners))
        await self._shared.client.close()

    async def _handle(
        self, request: web.BaseRequest, options: ListenerOptions, hosts: frozenset[str]
    ) -> web.StreamResponse:
        path, _, query = request.raw_path.partition("?")
        token = None
        if path.startswith(RUN_PATH):
            token, slash, rest = path[len(RUN_PATH) :].partition("/")
            path = slash + rest
        named = None
        if path.startswith(UPSTREAM_PATH):
            named, slash, rest = path[len(UPSTREAM_PATH) :].partition("/")
            path = slash + rest
        route = route_of(request.method, path)
        try:
            host = _host_in(request.headers.get("Host", ""))
            is_ours = host is None or hosts & {host, "*"} or (token is None and path in options.for_any_host)
            if "Origin" in request.headers or not is_ours:
                raise ProxyReplyError(ProxyReply.FOREIGN)
            if token is None and (own := options.page_at(path)):
                return await own(request)
            if path[:1] not in ("/", "") or "#" in request.raw_path or escapes_base_path(path):
                raise ProxyReplyError(ProxyReply.BAD_PATH)
            token = token or presented_key(request.headers, query, (KEY_PREFIX, TOKEN_PREFIX))
            # An agent's own login may be such a token too, so a key of ours goes first.
            token = token or presented_key(request.headers, query, (JWT_PREFIX,)) or ""
            run = await self._run_of(token, options, route.billing != "metered")
            if page := run.pages.get(path.removeprefix("/v1")):
                return await page(request)
            newest = partial(self._newest_config, request, token, options, named)
            # An upstream may have been added since the configuration was last read.
            is_known = named is None or named in run.config().named
            config = _config_for(request, run, named) if is_known else await newest()
            return await self._serve(request, run, config, route, Target(path, query, token), newest)
        except ProxyReplyError as error:
            return web.Response(**error.response(route.dialect, request.headers)._asdict())

    async def _newest_config(
        self, request: web.BaseRequest, token: str, options: ListenerOptions, named: str | None
    ) -> MeterConfig:
        if (copy := self._shared.configuration) and not await copy.refresh():
            raise ProxyReplyError(ProxyReply.UNWRITABLE)
        return _config_for(request, await self._run_of(token, options, False), named)

    async def _run_of(self, token: str, options: ListenerOptions, afresh: bool) -> RunMeter:
        run = self.runs.get(token)
        if run is None and options.find_key and token.startswith((KEY_PREFIX, JWT_PREFIX)):
            # A call that needs a hold is checked for revocation as it is admitted.
            run = await options.find_key(token, afresh)
        if run is None:
            raise ProxyReplyError(ProxyReply.UNKNOWN_KEY)
        return run

    async def _serve(
        self,
        request: web.BaseRequest,
        run: RunMeter,
        config: MeterConfig,
        route: Route,
        target: Target,
        newest: Callable[[], Awaitable[MeterConfig]],
    ) -> web.StreamResponse:
        if "websocket" in request.headers.get("Upgrade", "").lower():
            raise ProxyReplyError(ProxyReply.NO_WEBSOCKET)
        if not run.accepting:
            raise ProxyReplyError(ProxyReply.STOPPING)
        if len(self._open) >= MAX_OPEN_CALLS:
            raise ProxyReplyError(ProxyReply.OVERLOADED)
        exchange = Exchange(self._shared, run, config, request, route, target, newest)
        # aiohttp cancels this handler when the client leaves, and a call may have to outlive that.
        task = exchange.task = asyncio.create_task(routes.serve(exchange))
        self._open.add(exchange)
        run.opened(exchange)
        task.add_done_callback(lambda _: self._ended(exchange, task))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            exchange.client_left()
            raise

    def _ended(self, exchange: Exchange, task: asyncio.Task[web.StreamResponse]) -> None:
        self._open.remove(exchange)
        exchange.run.closed(exchange)
        exchange.task = exchange.relay = None
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, ProxyReplyError):
            # The message may quote a request, so only the kind of fault and its place are logged.
            place = error.__traceback__
            while place and place.tb_next:
                place = place.tb_next
            log.error(
                "A call failed inside the proxy: %s in %s",
                type(error).__name__,
                place and place.tb_frame.f_code,
            )

    async def _look_after_calls(self) -> None:
        while True:
            await asyncio.sleep(LOOK_AFTER_EVERY_S)
            now = time.monotonic()
            for exchange in list(self._open):
                exchange.check_timeouts(now)


def _config_for(request: web.BaseRequest, run: RunMeter, named: str | None) -> MeterConfig:
    config = run.config() if named is None else run.config().named.get(named)
    if config is None or config.upstream is None:
        raise ProxyReplyError(ProxyReply.NO_UPSTREAM)
    if labels := ",".join(request.headers.getall(LABELS_HEADER, ())):
        return config._replace(account=run.labelled.of(config.account, labels))
    return config


@lru_cache(maxsize=64)
def _host_in(header: str) -> str | None:
    """The name in a Host header; None if it is a loopback one."""
    has_port = ":" in header and not header.endswith("]")
    host = (header.rpartition(":")[0] if has_port else header).strip("[]").lower()
    return None if is_loopback(host) else host
