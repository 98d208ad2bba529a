"""One request of a client: whose it is, where it goes, and how long it may stay open."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from urllib.parse import quote

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from ledger.rules.commands import Hold
from ledger.rules.invoiced import NOT_INVOICED
from ledger.rules.key_format import KEY_PREFIX
from ledger.rules.plans import PlanReading
from ledger.rules.usage import Charge
from meter.charging.proxy_replies import ProxyReply, ProxyReplyError
from meter.dialects import Route, plans, vendors
from meter.policy.labels import header_for
from meter.proxy.events import CallEnded
from meter.proxy.gateway_waits import send_to_gateway
from meter.proxy.known_plans import now_ms
from meter.proxy.rejected_key import is_rejection, record_rejection, rejection_reply
from meter.proxy.run_meter import MeterConfig, RunMeter
from meter.proxy.state import OutdatedError, ProxyState
from meter.transport.ambiguous_requests import is_read_as_json
from meter.transport.bodies import Body
from meter.transport.cloud_credentials import NoCredentialError, SignedOutError
from meter.transport.credentials import (
    CHATGPT_PLAN_HEADER,
    JWT_PREFIX,
    carries,
    credential_in,
    sent_credentials,
)
from meter.transport.relay import Relay
from meter.transport.upstream import LABELS_HEADER, TOKEN_PREFIX, Upstream

# A call that is getting anywhere has no time limit. A silent one is first noted, and later cut.
NOTICED_SILENCE_S = 180
MAX_SILENCE_S = 3_600
# Once its client has left, a stream that has finished is read on for its usage.
READ_ON_S = 2
# A client that reads nothing keeps its call's hold, so it is given less time than others wait for room.
MAX_UNREAD_S = 60


class Target(NamedTuple):
    """The path after the base URL, the query, and the token that the caller has."""

    path: str
    query: str
    token: str


class Exchange:
    def __init__(
        self,
        shared: ProxyState,
        run: RunMeter,
        config: MeterConfig,
        http: web.BaseRequest,
        route: Route,
        target: Target,
        newest_config: Callable[[], Awaitable[MeterConfig]],
    ) -> None:
        self.shared, self.run, self.http, self.route = shared, run, http, route
        self._newest_config, self._was_renewed = newest_config, False
        self.target, self.method = target, http.method
        # The run, and the ids that the agent gives for its session and for the sub-agent that calls.
        self.whose = (config.account.run, *vendors.session_in(http.headers))
        self.body = Body(shared.bodies, config.account.run)
        self.relay: Relay | None = None
        # What the reply has said of the plan, if the call carries a plan's login.
        self.plan_reading: PlanReading | None = None
        self.task: asyncio.Task[web.StreamResponse] | None = None
        # A reply that is not streamed is billed whether or not anyone waits for it, so we wait for it.
        self.outlives_client = False
        self._take(config)
        self._left_at: float | None = None
        self._heard = (0, time.monotonic())
        self._silence_noted = False

    def _take(self, config: MeterConfig) -> None:
        upstream, route, copy = config.upstream, self.route, self.shared.configuration
        assert upstream
        self.config, self.configuration = config, copy.version if copy else None
        self.prices = self.shared.prices.snapshot()
        self._address_to(upstream.serving(route.path) if route.billing == "free" else upstream)

    async def renew_config(self) -> None:
        self._take(await self._newest_config())
        self._was_renewed = True

    def require_newest_config(self) -> None:
        """Call this before a refusal that comes ahead of the hold, since its rule may have been lifted."""
        if self.configuration is not None and not self._was_renewed:
            raise OutdatedError

    def _address_to(self, upstream: Upstream) -> None:
        path, query, token = self.target
        self.upstream, self._address = upstream, upstream.target(path, query, token)
        self._headers = upstream.headers(self.http.headers, query, token, self.route.dialect.key_header)
        self.credential = credential_in(self._headers, self._address, upstream.key)
        # As in `RecordPlan`. It is empty for other credentials.
        self.login = ""
        if self.credential == "subscription":
            whose = (self._headers.get(CHATGPT_PLAN_HEADER), *sent_credentials(self._headers, self._address))
            self.login = f"{plans.digest_of(upstream.origin)}.{plans.digest_of(repr(whose))}"
        if upstream.signer and self.credential:
            self.upstream = replace(upstream, signer=None)
        elif upstream.signer:
            self.credential = "held"
        if upstream.is_tallygate:
            self._headers[LABELS_HEADER] = header_for(json.loads(self.config.account.labels))

    def apply_discount(self, model: str) -> None:
        """A plan's calls are shown at list prices."""
        if self.credential not in NOT_INVOICED:
            self.config = self.config.with_discount(self.shared.prices, model)

    def announce_end(self, hold: Hold, charge: Charge, operation: str, began_at: float) -> None:
        headers = self.http.headers
        trace = {name: headers[name] for name in ("traceparent", "tracestate") if name in headers}
        self.run.events.publish(CallEnded(hold, charge, operation, time.monotonic() - began_at, trace))

    def withhold_key(self) -> None:
        self._address_to(replace(self.upstream, key=None, signer=None))

    @property
    def sends_key(self) -> bool:
        """Whether the request goes with a credential that we hold, of whatever kind."""
        key = self.upstream.key
        return bool(self.upstream.signer or (key and carries(self._headers, self._address, key)))

    def declare_json(self) -> None:
        """We have read the body as JSON, so the upstream must not take it for a form or another charset."""
        if not is_read_as_json(self._headers.get("Content-Type", "")):
            self._headers["Content-Type"] = "application/json"

    async def await_credential(self) -> None:
        """A cloud's credential can be slow to come, so a call waits for it before it takes a hold."""
        try:
            if self.upstream.signer:
                await self.upstream.signer.credential()
        except NoCredentialError as error:
            reply = ProxyReply.SIGNED_OUT if isinstance(error, SignedOutError) else ProxyReply.NO_CREDENTIAL
            self.run.last_status = reply.value[0]
            self.run.events.note(f"A call was not sent. {error}")
            raise ProxyReplyError(reply) from None

    async def send(self, relay: Relay, edited_body: bytes | None = None) -> None:
        """Returns once the head of the reply has come."""
        if self.route.billing != "free" and not self.run.accepting:
            raise ProxyReplyError(ProxyReply.STOPPING)
        self.relay, self._heard = relay, (0, time.monotonic())
        headers, body = self._headers.copy(), edited_body or self.body.sent
        if edited_body:
            headers.popall("Content-Encoding", None)
        else:
            # Only an edited request is ever sent again.
            relay.on_body_sent = self.body.let_go
        relay.secrets.add([self.upstream.key])
        send = partial(
            self.shared.client.send,
            self.upstream,
            self.method,
            self._address,
            body=body,
            on_progress=relay.progress,
            secrets=relay.secrets,
        )
        sending = send_to_gateway(self.run, send, headers) if self.upstream.is_tallygate else send(headers)
        del body, edited_body, send
        try:
            await relay.await_reply(sending)
        except ProxyReplyError as error:
            if self.route.billing != "free":
                self.run.events.note(f"{error.reply.value[2]} ({self.upstream.origin}: {relay.failure})")
            raise
        if self.login:
            self._read_plan(relay)
        # The holder of a run's token owns the provider's key too, so the provider's own words serve them.
        is_gateway_call = self.credential == "held" and not self.target.token.startswith(TOKEN_PREFIX)
        if is_gateway_call and await is_rejection(relay):
            # A key may be good for a model's calls, and lack the right to list models.
            if self.route.billing != "free":
                record_rejection(self.shared, self.config, self.upstream)
            raise rejection_reply(self.upstream)

    def _read_plan(self, relay: Relay) -> None:
        self.plan_reading = plans.reading_in(relay.headers, now_ms())
        if self.plan_reading:
            self.shared.plans.record(self.config.account, self.login, self.plan_reading)

    async def send_own_request(self, path: str, body: bytes) -> aiohttp.ClientResponse:
        """Make a request of our own, to a free route, with this one's credential."""
        pairs = [pair for pair in self.target.query.split("&") if not pair.startswith("alt=")]
        address = self.upstream.target(quote(path, safe="/:@"), "&".join(pairs), self.target.token)
        return await self.shared.client.send(self.upstream, "POST", address, self._headers_aside(), body)

    async def get_aside(self, address: str) -> aiohttp.ClientResponse:
        """The same for a GET. `address` is a whole path on the upstream's host."""
        return await self.shared.client.send(self.upstream, "GET", address, self._headers_aside(), b"")

    def _headers_aside(self) -> CIMultiDict[str]:
        headers = self._headers.copy()
        for name in ("Content-Encoding", "Accept-Encoding", "Accept", "Idempotency-Key"):
            headers.popall(name, None)
        headers["Content-Type"] = "application/json"
        return headers

    @property
    def is_of_key(self) -> bool:
        """Whether the caller has an issued key or a login, as opposed to a run's token."""
        return self.target.token.startswith((KEY_PREFIX, JWT_PREFIX))

    @property
    def has_client(self) -> bool:
        return self._left_at is None

    @property
    def is_ending(self) -> bool:
        """Whether the model has stopped, so that the call is about to settle."""
        reader = self.relay and self.relay.caught_up_reader()
        return bool(reader and reader.has_finished())

    def client_left(self) -> None:
        self._left_at = time.monotonic()
        reader = self.relay and self.relay.caught_up_reader()
        if not self._is_awaited and (not self.is_ending or (reader and reader.reading.final)):
            self.cut()

    @property
    def _is_awaited(self) -> bool:
        """Whether the call will be billed in full, so that only its reply can say what it cost."""
        return self.outlives_client and bool(self.relay and self.relay.sent)

    def cut(self) -> None:
        if self.task and not self.task.cancelling():
            if self._is_awaited and self.relay and self.relay.status is None:
                self.run.events.note(
                    "A call was cut before its answer came, so it is charged the most that it can cost."
                )
            self.task.cancel()

    def check_timeouts(self, now: float) -> None:
        """Called now and then while the request is open, to end a wait that has gone on too long."""
        if self._left_at is not None and not self._is_awaited and now - self._left_at > READ_ON_S:
            self.cut()
        if (relay := self.relay) is None:
            return
        if relay.chunks != self._heard[0]:
            self._heard = (relay.chunks, now)
        elif (client := self.http.transport) and self.http.protocol.writing_paused:
            if now - self._heard[1] > MAX_UNREAD_S:
                self.run.events.note(
                    f"A client read none of its reply for {MAX_UNREAD_S} s, so it was disconnected."
                )
                client.abort()
        elif relay.is_stranded:
            relay.break_off()
        elif now - self._heard[1] > MAX_SILENCE_S:
            self.run.events.note(f"The upstream sent nothing for {MAX_SILENCE_S} s, so the call was cut.")
            self.cut()
        elif now - self._heard[1] > NOTICED_SILENCE_S and not self._silence_noted:
            self._silence_noted = True
            self.run.events.note(
                f"Waiting for {self.upstream.origin}, which has sent nothing for {NOTICED_SILENCE_S} s."
            )
