"""A real proxy and ledger in front of a scripted upstream, all on loopback."""

import asyncio
import json
import secrets
import socket
import ssl
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp
import trustme
from aiohttp import web
from multidict import CIMultiDictProxy
from sqlalchemy import func, select
from yarl import URL

from ledger.queries.calls import calls
from ledger.queries.selection import Selection
from ledger.rules.budgets import Account, Budget
from ledger.rules.commands import Owner, StartRun
from ledger.rules.scopes import run_scope
from ledger.store import schema
from ledger.store.database import Database
from ledger.writer.writer import Writer
from meter.policy.rules import Policy
from meter.pricing.prices import PriceList, Prices
from meter.pricing.rates import NO_RATES
from meter.proxy.events import EventStream, Note
from meter.proxy.instruments import Instruments
from meter.proxy.run_meter import MeterConfig, RunMeter
from meter.proxy.server import ListenerOptions, Proxy
from meter.proxy.state import ProxyState
from meter.transport.upstream import Upstream
from tests.ledger_events import Heard
from tests.verifying import differences_in

CAP_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")
KEY = "sk-made-up-provider-key"
WAIT_S = 60
COUNTING = ("/count_tokens", "/input_tokens", ":countTokens")


async def until(condition):
    async with asyncio.timeout(WAIT_S):
        while not condition():
            await asyncio.sleep(0.002)


def as_bytes(body):
    return body if isinstance(body, bytes) else json.dumps(body).encode()


def whole(body, status=200, headers=None):
    async def script(_):
        return web.Response(body=as_bytes(body), status=status, headers=headers or JSON)

    return script


def streamed(*steps, headers=None):
    """A step is bytes to write, an event to wait for, or a function to call with the request."""

    async def script(request):
        response = web.StreamResponse(headers=headers or EVENTS)
        await response.prepare(request)
        for step in steps:
            if isinstance(step, bytes):
                await response.write(step)
            elif isinstance(step, asyncio.Event):
                await step.wait()
            else:
                step(request)
        return response

    return script


def after(event, script):
    async def delayed(request):
        await event.wait()
        return await script(request)

    return delayed


def deciding(rig, decide):
    """Choose the upstream's script by the request that it has just seen."""
    rig.upstream.script = lambda request: decide(rig.upstream.seen[-1])(request)


def drop(request):
    request.transport.close()


JSON = {"Content-Type": "application/json"}
EVENTS = {"Content-Type": "text/event-stream"}


class Seen(NamedTuple):
    method: str
    path: str
    headers: CIMultiDictProxy
    body: bytes
    transport: asyncio.Transport

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def caps(self):
        body = self.json
        body |= body.get("generationConfig", {}) | body.get("generation_config", {})
        return {field: body[field] for field in CAP_FIELDS if field in body}


class Reply(NamedTuple):
    status: int
    headers: CIMultiDictProxy
    body: bytes

    @property
    def refusal(self):
        return self.status, self.headers.get("x-tallygate-error")


class ScriptedUpstream:
    def __init__(self):
        self.seen = []
        self.open_calls = 0
        self.script = whole({})
        # It has counting routes only if it is given a `counter`, which makes a count of a request's bytes.
        self.counter, self.counted = None, []
        self._server = web.Server(
            lambda request: self.handle(request), handler_cancellation=True, auto_decompress=False
        )
        self._listeners = []

    async def listen(self, tls=None):
        listener = await asyncio.get_running_loop().create_server(self._server, "127.0.0.1", 0, ssl=tls)
        self._listeners.append(listener)
        return f"http{'s' if tls else ''}://127.0.0.1:{listener.sockets[0].getsockname()[1]}"

    async def listen_securely(self):
        authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(tls)
        return await self.listen(tls), authority

    async def close(self):
        for listener in self._listeners:
            listener.close()
        self._server.pre_shutdown()
        await self._server.shutdown(0.01)

    async def handle(self, request):
        body = await request.content.read()
        if request.path.endswith(COUNTING):
            self.counted.append(request.path)
            tokens = self.counter and self.counter(body)
            return web.json_response(
                {"input_tokens": tokens, "totalTokens": tokens}, status=200 if tokens else 404
            )
        self.seen.append(Seen(request.method, request.raw_path, request.headers, body, request.transport))
        self.open_calls += 1
        try:
            return await self.script(request)
        finally:
            self.open_calls -= 1


class Run(NamedTuple):
    rig: "Rig"
    id: str
    token: str
    meter: RunMeter

    @property
    def url(self):
        return f"{self.rig.url}/r/{self.token}"

    def open(self, path, body=b"", method="POST", **options):
        url = URL(self.url + path, encoded=True)
        return self.rig.client.request(method, url, data=as_bytes(body), allow_redirects=False, **options)

    async def send(self, path, body=b"", method="POST", **options):
        async with self.open(path, body, method, **options) as reply:
            return Reply(reply.status, reply.headers, await reply.read())

    async def calls(self):
        await self.rig.settled()
        with self.rig.database.read() as connection:
            return list(calls(connection, Selection(run=self.id)))

    async def only_call(self):
        (call,) = await self.calls()
        return call


class Rig:
    def __init__(self, folder, database, upstream, upstream_url, client):
        self.database, self.upstream, self.client = database, upstream, client
        self.upstream_url = upstream_url
        self.url, self.pages = "", {}
        self.user_rates, self.notes, self.heard = {}, [], Heard()
        self.refusals, self.events = self.heard.refusals, self.heard.events
        self.writer = Writer(database, Owner("engine", "machine", "process", lambda _: True), self.heard)
        self.prices = Prices(lambda: self.user_rates)
        self.shared = ProxyState(database, self.writer, self.prices, Instruments())
        self.proxy = Proxy(self.shared)

    def run(
        self,
        *,
        tokens=None,
        nanos=None,
        upstream=None,
        source="",
        rates=NO_RATES,
        model="",
        policy=None,
        **account,
    ):
        name, token = f"run-{len(self.proxy.runs)}", f"tgr-{secrets.token_urlsafe(24)}"
        budgets = tuple(
            Budget(run_scope(name), unit, "per_run", limit, stored=False)
            for unit, limit in (("tokens", tokens), ("dollars", nanos))
            if limit is not None
        )
        listed_at = source if "://" in source else ""
        config = MeterConfig(
            Account(name, account.pop("agent", "coder"), budgets=budgets, **account),
            upstream or Upstream(self.upstream_url, KEY),
            PriceList(source, rates, listed_at),
            model,
            policy or Policy(),
        )
        events = EventStream()
        events.subscribe(lambda event: isinstance(event, Note) and self.notes.append(event.text))
        meter = self.proxy.runs[token] = RunMeter(lambda: config, self.writer, self.prices, events)
        self.writer.submit(StartRun(config.account, True))
        return Run(self, name, token, meter)

    async def until_clients_have_left(self):
        await until(lambda: not any(exchange.has_client for exchange in self.proxy._open))

    async def settled(self):
        await until(lambda: not self.proxy.open_calls)
        await self.writer.flush()

    def held(self):
        """How many holds are open, and their tokens."""
        holds = schema.holds.c
        tokens = func.coalesce(func.sum(holds.input_tokens + holds.output_tokens), 0)
        with self.database.read() as connection:
            return tuple(connection.execute(select(func.count(holds.call), tokens)).one())


@asynccontextmanager
async def open_rig(folder):
    """Whatever a test does, it must leave nothing held and the books balanced."""
    upstream = ScriptedUpstream()
    with Database(folder / "ledger.db") as database:
        async with aiohttp.ClientSession(auto_decompress=False) as client:
            rig = Rig(folder, database, upstream, await upstream.listen(), client)
            listener = socket.create_server(("127.0.0.1", 0))
            rig.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            await rig.proxy.listen(listener, ListenerOptions(rig.pages))
            try:
                yield rig
                await rig.settled()
                assert rig.held() == (0, 0)
                assert differences_in(database) == []
            finally:
                await client.close()
                await rig.proxy.close()
                await rig.writer.close()
                await upstream.close()
