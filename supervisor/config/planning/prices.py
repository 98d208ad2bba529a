"""Explain a model's price, store a user's own, and refresh the price data."""

import os
import shlex
import time
from collections.abc import Iterator
from typing import Any

from ledger.errors import InvalidError, NotFoundError, TallygateError
from ledger.rules.price_download import Download
from ledger.transactions.configuration import store_download
from ledger.transactions.transaction import locked
from meter.pricing.prices import PriceList, Prices, at_tier
from meter.pricing.rates import NO_RATES, Card, OwnRates, dollars_per, quoted_per
from supervisor.config.planning.launch import Launch
from supervisor.config.presets.providers import provider_called, provider_name
from supervisor.config.registry import registry
from supervisor.config.registry.stored import import_files, read_stored, write_rates
from supervisor.config.registry.stored_prices import list_prices, stored_prices
from supervisor.config.settings.discounts import discount_for
from supervisor.config.state.home import Home

MAX_DOWNLOAD_BYTES = 64 * 2**20
DOWNLOAD_WAIT_S = 60
_TIERS = (*(("service_tier", tier) for tier in ("fast", "flex", "priority", "ultrafast")), ("speed", "fast"))


def explain(home: Home, model: str, provider: str, agent: str | None) -> dict[str, Any]:
    price_list = PriceList(provider)
    if agent is not None:
        from supervisor.config.planning.configuration import Configuration

        configuration = Configuration(home, Launch((), registry.get(home, agent).name, {}, os.environ, "."))
        own = configuration.meter_config("", configuration.settings).prices
        price_list = own._replace(source=provider or own.source)
    prices = stored_prices(home)
    card, priced_by, context_window, *_ = prices.quote(price_list, model)
    if card is None:
        raise NotFoundError(
            f"{model} has no price. Check its name and --provider, or run `tallygate prices update`, or: "
            f"tallygate prices set {shlex.quote(model)} --like MODEL (or --input N --output N --cached N)"
        )
    assumed = Card({unit: card.rates[unit] for unit in card.assumed})
    known = Card({unit: rate for unit, rate in card.rates.items() if unit not in card.assumed})
    rates, source = list(_rates(known, None)), "your stored rate"
    listing = prices.listing(price_list.source, model)
    if priced_by == "setting":
        source = f"the cost.rate.* settings of {agent}"
    elif priced_by == "price-data" and listing:
        origin = prices.begin_loading().result().origin
        source = f"the price data ({origin}), as {listing.model.id} at {listing.provider.name}"
    discount = ""
    if priced_by == "price-data" and listing:
        payee = provider_called(listing.provider.id)
        upstream = provider_name(price_list.url or provider) or (payee.id if payee else "")
        discount = discount_for(read_stored(home).discounts, upstream, model, int(time.time() * 1000))
    for variant in _TIERS:
        other = prices.quote(price_list, model, variant=(variant,)).card or card
        changed = {unit: rate for unit, rate in other.rates.items() if rate != card.rates.get(unit)}
        rates += _rates(
            Card({unit: changed[unit] for unit in changed.keys() - other.assumed}), "=".join(variant)
        )
    return {
        "model": model,
        "priced_by": priced_by,
        "source": source,
        "discount": discount or None,
        "context_window": context_window,
        "rates": rates,
        "assumed_rates": list(_rates(assumed, None)),
    }


def _rates(card: Card, variant: str | None) -> Iterator[dict[str, Any]]:
    for unit, rate in sorted(
        card.rates.items(), key=lambda item: item[0] not in ("input_tokens", "output_tokens")
    ):
        per = quoted_per(unit)
        for above, scaled in ((None, rate.base), *rate.tiers):
            usd = f"{dollars_per(scaled, per).normalize():f}"
            yield {"unit": unit, "usd": usd, "per": per, "above_input_tokens": above, "variant": variant}


def store(home: Home, model: str, tier: str, rates: OwnRates) -> bool:
    """Gives whether the model's cache reads are left with a guessed rate."""
    prices = list_prices(home)
    if rates == NO_RATES:
        raise InvalidError("Give --like MODEL, or --input and --output.")
    listing = prices.listing_like("", rates.like or model)
    listed = listing.listed(int(time.time()), ()).card if listing else None
    if rates.like and not listed:
        raise NotFoundError(f"--like: the price data has no price for {rates.like}. Check its name.")
    if not (card := rates.over(listed)):
        raise InvalidError(
            f"{model} is not in the price data. Give both --input and --output, or --like MODEL."
        )
    write_rates(home, at_tier(model, tier), rates)
    return "cache_read_tokens" in card.assumed


def has_listed_price(prices: Prices, model: str) -> bool:
    """Whether a model can be the `like` of another."""
    listing = prices.listing_like("", model)
    return bool(listing and listing.listed(int(time.time()), ()).card)


def update(home: Home, url: str | None) -> int:
    """Gives how many models the new data has. A failed download leaves the old data in place."""
    from meter.pricing import price_data, price_feed
    from meter.transport.download import DownloadError, download

    try:
        status, _, data = download(url or price_data.DOWNLOAD_URL, DOWNLOAD_WAIT_S, MAX_DOWNLOAD_BYTES)
        if status != 200:
            raise DownloadError(f"the server answered with status {status}")
        providers = price_feed.parse_download(data)
        fetched = Download(price_data.VERSION, time.strftime("%Y-%m-%d", time.gmtime()), data.decode())
    except (DownloadError, ValueError) as error:
        raise TallygateError(f"The price data could not be updated, and is unchanged: {error}") from None
    import_files(home)
    with home.database() as database, locked(database) as transaction:
        store_download(transaction, fetched)
    return sum(len(provider.models) for provider in providers)
