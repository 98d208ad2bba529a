"""Keep a call open while its budget or its plan has no room, until a top-up or a new window."""

import asyncio
import math
import time
from collections.abc import Callable

from ledger.rules.admission import NeedsTokenCount
from ledger.rules.commands import CheckPlan, Hold, HoldRequest, RateLimited, RecordRefusal, WaitForTopUp
from ledger.rules.plans import PlanStop
from ledger.rules.usage import Charge
from meter.charging.budget_refusals import refusing, stopped_by_plan
from meter.charging.proxy_replies import WAIT_HEADER, ProxyReply, ProxyReplyError
from meter.proxy.events import PlanStopped, WaitEnded, Waiting
from meter.proxy.exchange import Exchange
from meter.proxy.hold import CallHold
from meter.proxy.known_plans import now_ms
from meter.proxy.plan_check import ask_provider, hold_for_payer, plan_stop, record_stop

ASK_EVERY_S = 0.5
# An agent that gives up on a call sends it again within this time. The new call continues the same wait.
SAME_WAIT_S = 60


async def take_hold(
    exchange: Exchange, call_hold: CallHold, request_after: Callable[[float], HoldRequest]
) -> Hold | NeedsTokenCount | RateLimited:
    """`request_after` makes the request for a call that has waited so many seconds."""
    run, policy = exchange.run, exchange.config.policy

    async def hold_request(
        waited_s: float, may_wait: bool
    ) -> Hold | NeedsTokenCount | RateLimited | WaitForTopUp | PlanStop:
        if exchange.login and not call_hold.is_taken and (stop := await plan_stop(exchange)):
            if not waited_s:
                record_stop(exchange, stop)
            if may_wait and policy.breach_action == "wait":
                return stop
            raise _refused(exchange, request_after(waited_s), stop)
        # A call that is already waiting relies on what is known, and does not keep asking the provider.
        result = await take(waited_s, may_wait, may_check=not waited_s or _is_due(exchange))
        if isinstance(result, CheckPlan):
            await ask_provider(exchange)
            result = await take(waited_s, may_wait, may_check=False)
        assert not isinstance(result, CheckPlan)
        return result

    async def take(
        waited_s: float, may_wait: bool, may_check: bool
    ) -> Hold | NeedsTokenCount | CheckPlan | RateLimited | WaitForTopUp:
        request = request_after(waited_s)
        request.configuration = exchange.configuration
        request.run_action = policy.breach_action if may_wait else None
        if exchange.login:
            hold_for_payer(exchange, request, may_check)
        return await call_hold.take(request, exchange.is_of_key)

    if not isinstance(result := await hold_request(0, True), WaitForTopUp | PlanStop):
        return result
    began = time.monotonic()
    if began - run.last_waited_at > SAME_WAIT_S:
        run.waits_until = began + policy.wait_s
    run.last_waited_at, deadline = began, run.waits_until
    if WAIT_HEADER in exchange.http.headers and isinstance(result, WaitForTopUp):
        # The caller is a run's proxy, which tells its user and sends the call again. See gateway_waits.py.
        raise refusing(result.refusal, exchange.is_of_key, max(0, deadline - began))
    run.waiting_calls += 1
    if run.waiting_calls == 1:
        run.events.publish(
            Waiting(result.refusal if isinstance(result, WaitForTopUp) else result, max(0, deadline - began))
        )
    try:
        while isinstance(result, WaitForTopUp | PlanStop):
            await asyncio.sleep(ASK_EVERY_S)
            if not run.accepting:
                raise ProxyReplyError(ProxyReply.STOPPING)
            if exchange.shared.is_leaving:
                raise ProxyReplyError(ProxyReply.LEAVING)
            now = run.last_waited_at = time.monotonic()
            result = await hold_request(now - began, now < deadline)
    finally:
        run.waiting_calls -= 1
        has_room = isinstance(result, Hold)
        if has_room or time.monotonic() >= deadline:
            run.last_waited_at = -math.inf
        if not run.waiting_calls:
            run.events.publish(WaitEnded(has_room))
    if isinstance(result, Hold):
        return result._replace(waited_ms=round(1_000 * (time.monotonic() - began)))
    return result


def _is_due(exchange: Exchange) -> bool:
    reading = exchange.shared.plans.latest(exchange.login)
    return not (reading and reading.is_recent(now_ms()))


def _refused(exchange: Exchange, request: HoldRequest, stop: PlanStop) -> ProxyReplyError:
    charge = Charge(request.model, 402, "none", "refused", credential="subscription")
    exchange.shared.writer.submit(RecordRefusal(request.account, charge))
    exchange.run.events.publish(PlanStopped(stop))
    return stopped_by_plan(stop)
