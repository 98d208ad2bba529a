"""Correct the charge for a call, as an operator asks."""

import asyncio
import os
import re
from collections.abc import Mapping

from ledger.errors import InvalidError, NotFoundError
from ledger.queries.calls import CALL_PREFIX
from ledger.rules.events import Event
from ledger.rules.plain_text import is_one_line
from ledger.rules.usage import MAX_CALL_TOKENS, Charge, Tokens
from ledger.transactions import corrections
from ledger.transactions.transaction import locked
from meter.dialects.base import Pass, Reading, variant_of
from meter.pricing.costs import Cost, cost_of
from meter.pricing.prices import PriceList, Prices
from supervisor.config.registry.stored_prices import stored_prices
from supervisor.config.state.home import Home

MAX_REASON_CHARACTERS = 500


def adjust(
    home: Home, call_id: str, counts: Mapping[str, int], cost_nanos: int | None, reason: str
) -> tuple[Charge, Charge, list[Event]]:
    """Gives the charge before and after, and the budget events that came of it.

    What is not given stays, but new counts are priced again.
    """
    found = re.fullmatch(rf"{CALL_PREFIX}?(\d{{1,18}})", call_id.strip().lower(), re.ASCII)
    if not found:
        raise NotFoundError(f"There is no call {call_id[:80]!r}. List them with: tallygate calls")
    if not counts and cost_nanos is None:
        raise InvalidError(
            "Give the right figures: --input-tokens, --output-tokens, --cached-tokens, "
            "--cache-write-tokens or --cost."
        )
    if not reason.strip() or len(reason) > MAX_REASON_CHARACTERS or not is_one_line(reason):
        raise InvalidError(f"--reason must be one line of up to {MAX_REASON_CHARACTERS} characters.")
    if any(count > MAX_CALL_TOKENS for count in counts.values()):
        raise InvalidError(f"A call cannot have more than {MAX_CALL_TOKENS:,} tokens of one kind.")

    prices = stored_prices(home)
    if cost_nanos is None:
        # Loading takes a while, and engines wait for the lock.
        prices.begin_loading().result()
    with home.database() as database, locked(database) as transaction:
        old, series, at_ms = corrections.charge_of(transaction, int(found[1]))
        usage = corrections.adjusted_usage(old.usage, counts)
        new = old._replace(
            basis="provider", outcome="ok", usage=usage, cost_nanos=cost_nanos, priced_by="operator"
        )
        new = new._replace(details=old.details._replace(parts=(), fees=None, price_gaps=(), price_record=""))
        if cost_nanos is None:
            new = _priced(new, old, prices, PriceList(series.provider, discount=series.discount), at_ms)
        events = corrections.adjust(transaction, int(found[1]), new, reason.strip())
    announce(home, events)
    return old, new, events


def announce(home: Home, events: list[Event]) -> None:
    """Post the events that a correction caused to their webhooks, since no engine knows of them."""
    if any(event.webhook for event in events):
        asyncio.run(_announce(home, events))


async def _announce(home: Home, events: list[Event]) -> None:
    from supervisor.metering.webhooks import Webhooks

    webhooks = Webhooks(home.secrets)
    for event in events:
        webhooks.announce(event, os.environ)
    await webhooks.close()


def _is_near(nanos: int | None, old: Charge) -> bool:
    """A discount that was applied afterwards has rounded the cost a second time."""
    slack = 0 if old.details.list_nanos is None else 1
    return nanos is not None and abs(nanos - (old.cost_nanos or 0)) <= slack


def _priced(new: Charge, old: Charge, prices: Prices, price_list: PriceList, at_ms: int) -> Charge:
    if not any(new.usage):
        return new._replace(cost_nanos=0)
    if old.priced_by is None and old.basis != "none":
        return new._replace(priced_by=None)
    variant = variant_of({"service_tier": old.details.service_tier})

    def priced(usage: Tokens) -> Cost:
        quote = prices.quote(price_list, new.model, "", variant, at_ms / 1000)
        return cost_of(Reading(new.model, (Pass("", usage, {}),)), quote, lambda _: quote)

    # The old counts must give the old cost. If not, a fee or a surcharge applied that would now be lost.
    cost, is_on_record = (
        priced(new.usage),
        old.basis != "provider" or _is_near(priced(old.usage).nanos, old),
    )
    if cost.priced_by is None or old.priced_by not in (None, cost.priced_by) or not is_on_record:
        raise InvalidError(
            "The rates that priced this call are not on record. Give its cost too, with --cost."
        )
    details = new.details._replace(parts=cost.parts, price_gaps=cost.gaps or old.details.price_gaps)
    return new._replace(cost_nanos=cost.nanos, priced_by=cost.priced_by, details=details)
