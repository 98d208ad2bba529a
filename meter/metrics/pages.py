"""The host's /metrics page."""

import asyncio
import hmac
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress

from aiohttp import web
from prometheus_client import generate_latest
from sqlalchemy.exc import SQLAlchemyError

from ledger.errors import UnwritableError
from ledger.store.database import Database, cause_of
from ledger.writer.writer import Writer
from meter.metrics.families import Bounded, Samples, Timings
from meter.metrics.label_metrics import add_label_costs
from meter.metrics.ledger_metrics import MAX_AGENTS, read_ledger
from meter.proxy.instruments import Instruments
from meter.proxy.server import Proxy

# Together these are less than the 10 s that Prometheus waits by default.
FLUSH_WAIT_S = 1.0
READ_WAIT_S = 6.0
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
METHODS = ("GET", "HEAD")

log = logging.getLogger("tallygate")


class Metrics:
    def __init__(
        self,
        database: Database,
        writer: Writer,
        proxy: Proxy,
        instruments: Instruments,
        agents: Callable[[], list[tuple[str, str, int]]],
        states: Sequence[str],
        token: str | None = None,
        labels: Sequence[str] = (),
    ) -> None:
        """`agents` may block. It gives each registered agent's name, state and restarts in a row."""
        self._database, self._writer, self._proxy, self._instruments = database, writer, proxy, instruments
        self._agents, self._states, self._token = agents, states, token
        self._labels = labels
        self._reading: asyncio.Future[bytes] | None = None

    async def scrape(self, request: web.BaseRequest) -> web.StreamResponse:
        """A ledger that cannot be read still leaves the figures of the process, which say so."""
        if request.method not in METHODS:
            return not_allowed()
        if self._token and not _bears(request, self._token):
            return web.Response(status=401, headers={"WWW-Authenticate": "Bearer"})
        if self._writer.failure is None:
            # A call whose reply has ended may still be on its way to the ledger.
            with suppress(UnwritableError):
                await self._writer.flush(FLUSH_WAIT_S)
        try:
            page = await asyncio.wait_for(self._fresh_page(), READ_WAIT_S)
        except TimeoutError:
            page = self._page(Samples(), readable=False)
        return web.Response(body=page, headers={"Content-Type": _CONTENT_TYPE})

    async def _fresh_page(self) -> bytes:
        """One read at a time, however many scrapes there are. Those that wait share the next."""
        if self._reading is not None and not self._reading.done():
            await asyncio.wait([self._reading])
        if self._reading is None or self._reading.done():
            self._reading = asyncio.get_running_loop().run_in_executor(None, self._read)
        return await asyncio.shield(self._reading)

    def _read(self) -> bytes:
        try:
            with self._database.read() as connection:
                now_ms = self._database.now_ms(connection)
                samples, readable = read_ledger(connection, now_ms), True
                add_label_costs(samples, connection, self._labels, now_ms)
        except SQLAlchemyError as error:
            log.warning("A scrape cannot read the ledger: %s", cause_of(error))
            samples, readable = Samples(), False
        names = Bounded(MAX_AGENTS)
        for name, present, restarts in self._agents():
            agent = names.label(name)
            samples.add("agent_restarts", (agent,), restarts)
            for state in self._states:
                samples.add("agent_state", (agent, state), state == present)
        return self._page(samples, readable)

    def _page(self, samples: Samples, readable: bool) -> bytes:
        samples.add("calls_in_flight", (), self._proxy.open_calls)
        samples.add("ledger_queue_depth", (), self._writer.depth)
        samples.add("ledger_writable", (), self._writer.failure is None)
        samples.add("ledger_readable", (), readable)
        return generate_latest(samples) + generate_latest(Timings(self._instruments))


def _bears(request: web.BaseRequest, token: str) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(
        given.strip().encode(errors="replace"), token.encode()
    )


def not_allowed() -> web.Response:
    return web.Response(status=405, headers={"Allow": ", ".join(METHODS)})
