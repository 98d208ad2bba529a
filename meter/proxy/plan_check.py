"""For a call that carries a plan's login: whether it may go, whether it can be billed, and who paid."""

import asyncio
from functools import partial

from ledger.rules.budgets import Amount
from ledger.rules.commands import Hold, HoldRequest, PlanUsed, RecordEvent
from ledger.rules.plans import PlanReading, PlanStop, stop_of
from ledger.rules.usage import Charge
from meter.dialects import plans
from meter.proxy.exchange import Exchange
from meter.proxy.known_plans import now_ms
from meter.transport.client import FAILURES
from meter.transport.credentials import CHATGPT_PLAN_HEADER

USAGE_WAIT_S = 5
MAX_ANSWER_BYTES = 2**16
_MARK_MS = 3_600_000


async def plan_stop(exchange: Exchange) -> PlanStop | None:
    """The window that keeps the call from going, if the run has a `plan.stop_at`."""
    exchange.run.login = exchange.login
    reading, stop_at = await exchange.shared.plans.read(exchange.login), exchange.config.policy.plan_stop_at
    if stop_at is not None and not (reading and reading.is_recent(now_ms())):
        reading = await ask_provider(exchange)
    return stop_of(reading, stop_at, now_ms())


def record_stop(exchange: Exchange, stop: PlanStop) -> None:
    """There is one event for each run and window. The stated time of a reset can vary by some seconds."""
    account, policy = exchange.config.account, exchange.config.policy
    detail, mark = f"{stop.stop_at} {stop.window.name}", round(stop.window.resets_ms / _MARK_MS)
    exchange.shared.writer.submit(
        RecordEvent(account, "plan", detail, policy.breach_action or "block", mark, policy.webhook)
    )


def hold_for_payer(exchange: Exchange, request: HoldRequest, may_check: bool) -> None:
    """It is held as billed money, unless its plan is known to allow no extra usage."""
    reading, at_ms = exchange.shared.plans.latest(exchange.login), now_ms()
    if not (reading and reading.rules_out_extra(at_ms)):
        request.credential = "extra-usage"
        request.may_check_plan = may_check


async def ask_provider(exchange: Exchange) -> PlanReading | None:
    return await exchange.shared.plans.refresh(
        exchange.config.account, exchange.login, partial(_ask, exchange)
    )


async def learn_who_pays(exchange: Exchange) -> None:
    """Call this when a reply begins. A login whose replies name no plan may be billed for every call."""
    if exchange.relay and exchange.relay.status == 200 and not exchange.shared.plans.latest(exchange.login):
        await ask_provider(exchange)


async def _ask(exchange: Exchange) -> PlanReading | None:
    is_chatgpt, answer = CHATGPT_PLAN_HEADER in exchange.http.headers, bytearray()
    try:
        async with asyncio.timeout(USAGE_WAIT_S):
            async with await exchange.get_aside(
                plans.usage_route(exchange.upstream.base.raw_path, is_chatgpt)
            ) as reply:
                while len(answer) < MAX_ANSWER_BYTES and (chunk := await reply.content.readany()):
                    answer += chunk
    except FAILURES:
        return None
    return plans.reading_from(bytes(answer), is_chatgpt, now_ms()) if reply.status == 200 else None


def with_payer(exchange: Exchange, hold: Hold, charge: Charge) -> Charge:
    """Say who paid for a call that has ended, and add a plan's call to its run's share of the windows."""
    if not exchange.login:
        return charge
    if charge.basis != "none" and _was_extra(exchange, hold):
        return charge._replace(credential="extra-usage")
    if any(used := Amount(charge.usage.tokens, charge.cost_nanos or 0)) and charge.basis != "hold":
        exchange.shared.writer.submit(PlanUsed(hold.account.run, exchange.login, used))
    return charge._replace(credential="subscription")


def _was_extra(exchange: Exchange, hold: Hold) -> bool:
    """Where the reply does not say, a call that could have been billed is judged by what came before it."""
    if exchange.plan_reading:
        return exchange.plan_reading.is_extra
    if hold.credential != "extra-usage":
        return False
    if reading := exchange.shared.plans.latest(exchange.login):
        return reading.allows_extra and (reading.is_near_limit(now_ms()) or not reading.windows)
    return not (exchange.relay and exchange.relay.status)
