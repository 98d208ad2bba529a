"""Meter the web searches that Codex makes as requests of their own, between its model calls.

The reply states no usage, and its text is billed as input of the next model call. So each query is held and
booked at the model's fee for a web search, as an estimate.
"""

import time
from dataclasses import replace

from aiohttp import web

from ledger.rules.admission import Bound
from ledger.rules.commands import Hold, HoldRequest
from ledger.rules.details import PARTS, Details
from ledger.rules.usage import Charge, Outcome
from meter.pricing.rates import rounded
from meter.proxy.exchange import Exchange
from meter.proxy.hold import CallHold
from meter.proxy.plan_check import with_payer
from meter.proxy.policy_check import check_models
from meter.proxy.waiting import take_hold
from meter.transport.relay import Relay
from meter.wire.json_values import Document, name, part

FEE = "web_searches"


def queries_in(request: Document) -> int:
    """A request that only opens or reads a page is counted as one, since an estimate errs high."""
    commands = part(request.get("commands")).items()
    return max(1, sum(len(each) for kind, each in commands if "query" in kind and isinstance(each, list)))


async def serve_search(exchange: Exchange, request: Document) -> web.StreamResponse:
    exchange.apply_discount(model := name(request.get("model")))
    prices, price_list = exchange.shared.prices, exchange.config.prices
    check_models(exchange, [model])
    await prices.prepare(price_list, model)
    quote = prices.quote(price_list, model)
    rate = quote.card.rates.get(FEE) if quote.card else None
    nanos = None if rate is None else rounded(rate.base * queries_in(request))
    priced_by = None if nanos is None else quote.priced_by
    relay, began_at = Relay(exchange.http), time.monotonic()

    def charge(_: Hold) -> Charge:
        status = relay.status if relay.sent else 502
        if status is not None and status >= 300:
            return Charge(model, status, "none", "error")
        if nanos is None:
            details = Details(price_gaps=(FEE,))
        else:
            details = Details(parts=[nanos if each == "fees" else 0 for each in PARTS], fees={FEE: nanos})
        outcome: Outcome = "ok" if status else "cut"
        return Charge(
            model, status, "estimate", outcome, cost_nanos=nanos, priced_by=priced_by, details=details
        )

    def announced(hold: Hold) -> Charge:
        found = with_payer(exchange, hold, charge(hold))
        exchange.announce_end(hold, found, "execute_tool", began_at)
        return found

    with CallHold(exchange.shared.writer, announced) as call_hold:
        bound = Bound(0, nanos, choices=0)
        hold_request = HoldRequest(
            exchange.config.account, model, bound, priced_by, credential=exchange.credential
        )
        await take_hold(exchange, call_hold, lambda _: replace(hold_request, since_ms=None))
        try:
            await exchange.send(relay)
            return await relay.relay()
        finally:
            relay.close()
