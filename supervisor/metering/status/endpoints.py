"""Read a run's events, and serve its status and its notices to whoever has the run's token."""

from collections.abc import Callable
from contextlib import suppress

import msgspec
from aiohttp import web
from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from ledger.errors import UnwritableError
from ledger.queries.plans import current_plans, plan_of, run_shares
from ledger.queries.reports import report
from ledger.queries.selection import Selection
from ledger.rules.plans import share_left
from ledger.rules.usable import Usable
from ledger.store.rollups import family
from meter.charging.proxy_replies import ProxyReply, ProxyReplyError
from meter.proxy.events import GatewayWaiting, RunEvent, UsableChanged, WaitEnded, Waiting
from meter.proxy.known_plans import now_ms
from meter.proxy.run_meter import RunMeter
from supervisor.metering.gateway_budgets import GatewayBudgets
from supervisor.metering.service import MeteringService
from supervisor.metering.status.client import NOTICE_PATH, STATUS_PATH
from supervisor.metering.status.notices import Notices
from supervisor.output.status import Status, status_json

FLUSH_WAIT_S = 1.0
# A status line is redrawn often, and a gateway has many people.
GATEWAY_EVERY_S = 5.0
MAX_REQUEST_BYTES = 1_000


class _NoticeRequest(msgspec.Struct):
    conversation: str
    was_warned: bool = False


class StatusEndpoints:
    def __init__(
        self, metering: MeteringService, meter: RunMeter, gateway: GatewayBudgets, refresh: Callable[[], None]
    ) -> None:
        """`refresh` has the ledger's next batch read the run's budgets."""
        self._metering, self._meter, self._refresh = metering, meter, refresh
        self._gateway = gateway
        self._budget: Usable | None = None
        self._is_waiting = False
        self._notices = Notices()
        meter.pages |= {STATUS_PATH: self._serve_status, NOTICE_PATH: self._serve_notice}

    def read(self, event: RunEvent) -> None:
        if isinstance(event, UsableChanged):
            self._budget = event.usable
        elif isinstance(event, Waiting | GatewayWaiting | WaitEnded):
            self._is_waiting = not isinstance(event, WaitEnded)

    async def _serve_status(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method != "GET":
            return web.Response(status=405, headers={"Allow": "GET"})
        await self._catch_up(GATEWAY_EVERY_S)
        try:
            status = await self._metering.read(self._read_status)
        except SQLAlchemyError:
            raise ProxyReplyError(ProxyReply.UNWRITABLE) from None
        return web.json_response(status_json(status))

    def _read_status(self, connection: Connection) -> Status:
        config, at_ms = self._meter.config(), now_ms()
        run = config.account.run
        totals = report(connection, Selection(run=run)).total
        shares = run_shares(connection, family(connection, run)) if any(totals.plan) else []
        own = plan_of(connection, self._meter.login) if self._meter.login else None
        used = {each.plan for each in shares} | ({own.id} if own else set())
        plans = [each for each in current_plans(connection, at_ms) if each.id in used] if used else []
        return Status(
            run, totals, self._budget, self._is_waiting, plans, shares, at_ms, config.policy.plan_stop_at
        )

    async def _serve_notice(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method != "POST":
            return web.Response(status=405, headers={"Allow": "POST"})
        if not 0 < (request.content_length or 0) <= MAX_REQUEST_BYTES:
            return web.Response(status=400)
        try:
            asked = msgspec.json.decode(await request.read(), type=_NoticeRequest)
        except (msgspec.MsgspecError, UnicodeError, RecursionError):
            return web.Response(status=400)
        await self._catch_up()
        reading = self._metering.proxy.plans.latest(self._meter.login)
        plan_left = share_left(reading, self._meter.config().policy.plan_stop_at, now_ms())
        return web.json_response(
            {"notice": self._notices.take(asked.conversation, self._budget, asked.was_warned, plan_left)}
        )

    async def _catch_up(self, max_age_s: float = 0) -> None:
        """An agent asks as soon as it has a reply, which may be before the ledger has that call's cost."""
        writer = self._metering.writer
        await self._meter.let_endings_settle()
        await self._gateway.refresh(max_age_s)
        with suppress(UnwritableError):
            if not writer.failure:
                self._refresh()
                await writer.flush(FLUSH_WAIT_S, patient=False)
