"""Read the budgets that a gateway has over a run's user, for the run's status and notices."""

import asyncio
import json
import math
import re
import time
from contextlib import suppress
from datetime import datetime
from decimal import Decimal

import msgspec
from multidict import CIMultiDict

from ledger.errors import TallygateError
from ledger.rules.budgets import Action, Budget, Standing, Unit
from ledger.rules.money import to_nanos
from ledger.rules.scopes import Scope
from ledger.rules.windows import FOREVER, Window
from meter.policy.labels import header_for
from meter.proxy.run_meter import RunMeter
from meter.transport.client import FAILURES, UpstreamClient
from meter.transport.upstream import LABELS_HEADER, Upstream
from supervisor.metering.run_metering import BUDGETS_PATH

ANSWER_WAIT_S = 2.0
MAX_ANSWER_BYTES = 2**20


class _Budget(msgspec.Struct):
    scope: str
    unit: Unit
    window: Window
    limit: Decimal
    spent: Decimal
    action: Action
    resets_at: datetime | None
    overdraft: Decimal = Decimal(0)

    def standing(self) -> Standing:
        amount = to_nanos if self.unit == "dollars" else int
        limit, spent, overdraft = map(amount, (self.limit, self.spent, self.overdraft))
        budget = Budget(Scope(self.scope), self.unit, self.window, limit, self.action, overdraft=overdraft)
        end_ms = round(self.resets_at.timestamp() * 1000) if self.resets_at else FOREVER.end_ms
        return Standing(budget, spent, 0, 0, end_ms)


class Answer(msgspec.Struct):
    """The part of `/tallygate/me` that is about budgets."""

    budgets: list[_Budget]
    waits: bool = False

    def standings(self) -> list[Standing]:
        return [each.standing() for each in self.budgets]


class GatewayBudgets:
    """The gateway is asked only when the figures are wanted. If it does not answer, the last ones stay."""

    def __init__(self, meter: RunMeter, client: UpstreamClient) -> None:
        self.standings: list[Standing] = []
        # A call may be kept open there until a top-up.
        self.waits = False
        self._meter, self._client = meter, client
        self._asked_at, self._calls_served = -math.inf, 0

    async def refresh(self, max_age_s: float = 0) -> None:
        """Figures from before the run's latest call are never young enough."""
        config, now = self._meter.config(), time.monotonic()
        upstreams = (each.upstream for each in (config, *config.named.values()))
        gateway = next((each for each in upstreams if each and each.is_tallygate), None)
        is_fresh = now - self._asked_at < max_age_s and self._calls_served == self._meter.calls_served
        if gateway is None or is_fresh:
            return
        self._asked_at, self._calls_served = now, self._meter.calls_served
        with suppress(*FAILURES, ArithmeticError, RecursionError, TallygateError, msgspec.MsgspecError):
            async with asyncio.timeout(ANSWER_WAIT_S):
                answer = await self._ask(gateway, config.account.labels)
            self.standings, self.waits = answer.standings(), answer.waits

    async def _ask(self, gateway: Upstream, labels: str) -> Answer:
        headers = CIMultiDict({LABELS_HEADER: header_for(json.loads(labels))})
        if gateway.key:
            headers["Authorization"] = f"Bearer {gateway.key}"
        path = re.sub(r"(/u/[^/]+)?(/v1\w*)?/?$", "", gateway.base.raw_path) + BUDGETS_PATH
        async with await self._client.send(gateway, "GET", path, headers, b"") as reply:
            try:
                body = await reply.content.readexactly(MAX_ANSWER_BYTES)
            except asyncio.IncompleteReadError as whole:
                body = whole.partial
        return msgspec.json.decode(body, type=Answer)
