"""Charge a background response, once, when a request fetches its usage."""

import asyncio
import hashlib
import time
from contextlib import suppress

from aiohttp import web
from sqlalchemy.exc import SQLAlchemyError

from ledger.errors import UnwritableError
from ledger.queries.calls import unfetched_terms
from ledger.rules.commands import Fetched
from meter.charging.charges import stated_charge
from meter.charging.replies import ReplyReader
from meter.dialects.base import variant_of
from meter.pricing.costs import StoredPricing, price_reply, stored_pricing
from meter.pricing.prices import Quote
from meter.proxy.exchange import Exchange
from meter.proxy.run_meter import MeterConfig
from meter.transport.relay import Relay

FLUSH_WAIT_S = 2.0


def reference_to(config: MeterConfig, response: str) -> str:
    # An id opens a stored response to anyone with the key, so only its digest is kept.
    return hashlib.sha256(f"{config.account.provider} {response}".encode()).hexdigest()


async def serve_fetch(exchange: Exchange) -> web.StreamResponse:
    shared, config, route = exchange.shared, exchange.config, exchange.route
    asked = await _pricing_of(exchange, route.path.removesuffix("/cancel").rpartition("/")[2])
    await shared.prices.prepare(config.prices, asked.model)
    reader = ReplyReader(route.dialect)
    relay = Relay(exchange.http, reader)
    try:
        await exchange.send(relay)
        return await relay.relay()
    finally:
        relay.close()
        if (reading := reader.reading).final and reading.response_id:
            at_s = reading.created_s or time.time()
            price_list = config.prices._replace(discount=asked.discount)
            asked_now = shared.prices.quote(price_list, asked.model, "", variant_of(asked.variant), at_s).card
            cost = price_reply(shared.prices, price_list, asked, reading, at_s, asked_now)
            charge = stated_charge(reading.model or asked.model, relay.status, reading, cost)
            shared.writer.submit(Fetched(reference_to(config, reading.response_id), charge, asked.discount))


async def _pricing_of(exchange: Exchange, response: str) -> StoredPricing:
    """A response's stored prices. There are none if another tool, or an earlier release, requested it."""
    shared, reference = exchange.shared, reference_to(exchange.config, response)

    def read() -> str | None:
        with shared.database.read() as connection:
            return unfetched_terms(connection, reference)

    with suppress(UnwritableError, SQLAlchemyError):
        await shared.writer.flush(FLUSH_WAIT_S, patient=False)
        if text := await asyncio.to_thread(read):
            return stored_pricing(text)
    return StoredPricing("", {}, Quote(None, None), None)
