"""Choose a model's rates: `cost.rate.*`, then a user's stored rate, then the price data."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from cachetools import LRUCache

from ledger.rules.discounts import share_paid
from ledger.rules.price_download import Download
from ledger.rules.usage import PricedBy
from meter.dialects.base import Variant
from meter.pricing import extras
from meter.pricing.names import may_be_one_model, model_key, release_key
from meter.pricing.rates import NO_RATES, PLACES, Card, Listed, OwnRates

if TYPE_CHECKING:
    from meter.pricing.price_data import Listing, PriceData

MAX_REMEMBERED = 4_096


class PriceList(NamedTuple):
    """Whose prices apply to a run: `source` is a provider's id or URL, and `own` is `cost.rate.*`.

    `url` is the upstream's, whose host may add a regional surcharge.
    """

    source: str = ""
    own: OwnRates = NO_RATES
    url: str = ""
    # It comes off the list prices, and not off a user's own rates.
    discount: str = ""

    @property
    def facts(self) -> dict[str, str]:
        """What the source and the host say about where calls are served."""
        hosts = filter(None, map(extras.host_at, (self.source, self.url)))
        return {key: value for host in hosts for key, value in host.facts.items()}


class Quote(NamedTuple):
    """`gaps` and `billed_refusals` are as in `Listed`. A tier with no price has no `card`."""

    card: Card | None
    priced_by: PricedBy | None
    context_window: int | None = None
    gaps: tuple[str, ...] = ()
    billed_refusals: Collection[str] | None = None


def at_tier(model: str, tier: str) -> str:
    """The name under which a user's rates for one tier of a model are stored."""
    return f"{model} at {tier}" if tier else model


class _ListPrices:
    """One version of the price data. It is loaded in a thread, when it is first needed."""

    def __init__(self, download: Download | None) -> None:
        self.download = download
        self.found: LRUCache[tuple[str, str], Listing | None] = LRUCache(MAX_REMEMBERED)
        self._loading: Future[PriceData] | None = None

    def begin_loading(self) -> "Future[PriceData]":
        def load() -> "PriceData":
            from meter.pricing.price_data import PriceData

            return PriceData(self.download)

        if self._loading is None:
            thread = ThreadPoolExecutor(1, "prices")
            self._loading = thread.submit(load)
            thread.shutdown(wait=False)
        return self._loading


class Prices:
    """`user_rates` gives the stored rates by lower-case model name, and `download` any downloaded data.

    The rates are the same object until either of the two changes.
    """

    def __init__(
        self,
        user_rates: Callable[[], Mapping[str, OwnRates]] = dict,
        download: Callable[[], Download | None] = lambda: None,
        discount_for: Callable[[str, str, int], str] = lambda provider, model, at_ms: "",
    ) -> None:
        self._user_rates, self._download, self.discount_for = user_rates, download, discount_for
        self._known_rates, self._listed = user_rates(), _ListPrices(download())
        self._quote = lru_cache(MAX_REMEMBERED)(self._fresh_quote)
        self._snapshot: Prices | None = None

    def begin_loading(self) -> "Future[PriceData]":
        return self._listed.begin_loading()

    async def prepare(self, prices: PriceList, model: str) -> None:
        """Come up to date for a call on this model, so that quoting for it does not block."""
        self.refresh()
        if (prices.source, model) not in (listed := self._listed).found:
            loading = listed.begin_loading()
            found = await asyncio.to_thread(lambda: loading.result().find(prices.source, model))
            listed.found[prices.source, model] = found
            self.refresh()

    def refresh(self) -> None:
        if (rates := self._user_rates()) is not self._known_rates:
            if (download := self._download()) != self._listed.download:
                self._listed = _ListPrices(download)
            self._known_rates, self._snapshot = rates, None
            self._quote.cache_clear()

    def snapshot(self) -> "Prices":
        """The prices as they are now. A call is charged by those that it was held at, whatever changes."""
        self.refresh()
        if self._snapshot is None:
            rates = self._known_rates
            self._snapshot = Prices(lambda: rates, discount_for=self.discount_for)
            self._snapshot._listed = self._listed
        return self._snapshot

    def models_with_user_rates(self) -> Collection[str]:
        return self._user_rates().keys()

    def listing(self, source: str, model: str) -> "Listing | None":
        if (source, model) not in self._listed.found:
            self._listed.found[source, model] = self.begin_loading().result().find(source, model)
        return self._listed.found[source, model]

    def listing_like(self, source: str, model: str) -> "Listing | None":
        """For a model that a user names as the pattern for another. It may be any provider's."""
        return next(
            filter(None, (self.listing(each, model) for each in (source, "", "aws", "openrouter"))), None
        )

    def quote(
        self, prices: PriceList, model: str, asked: str = "", variant: Variant = (), at_s: float | None = None
    ) -> Quote:
        """`asked` is the name in the request, where the reply gave another."""
        # Dated and time-of-day prices change only on the minute.
        return self._quote(prices, model, asked, variant, int(time.time() if at_s is None else at_s) // 60)

    def _fresh_quote(self, prices: PriceList, model: str, asked: str, variant: Variant, minute: int) -> Quote:
        names = [name for name in (model, asked) if name]
        tiers = [value for key, value in variant if key not in PLACES]
        for_tier = next(filter(None, (self._stored(prices.source, names, tier) for tier in tiers)), None)
        stored = for_tier or self._stored(prices.source, names, "") or NO_RATES
        listing = self._listing_for(prices.source, model, asked, stored.like)
        facts = prices.facts | extras.facts_in(*names, stored.like) | dict(variant)
        usual = {key: value for key, value in facts.items() if key in PLACES}

        def listed(facts: dict[str, str]) -> Listed:
            return listing.listed(minute * 60, tuple(sorted(facts.items()))) if listing else Listed(None)

        card, gaps, billed_refusals = listed(usual if for_tier else facts)
        priced_by: PricedBy = "price-data"
        if stored != NO_RATES:
            priced_by, standard = "user-rate", listed(usual).card
            if card or for_tier or not tiers:
                card = stored.over(card, standard)
                gaps = () if stored.complete and not tiers else gaps
            else:
                gaps = gaps or tuple(f"{key}={value}" for key, value in variant if key not in PLACES)
        if prices.own.complete:
            # These say what a token costs in this run, whatever its tier.
            card, gaps = card or stored.over(listed(usual).card), ()
        if prices.own != NO_RATES:
            card, priced_by = prices.own.over(card), "setting"
        if card and prices.discount and priced_by == "price-data":
            share = share_paid(prices.discount)
            card = Card({unit: rate.times(share) for unit, rate in card.rates.items()}, card.assumed)
        window = listing.context_window if listing else None
        return Quote(card, priced_by if card else None, window, gaps, billed_refusals)

    def _listing_for(self, source: str, model: str, asked: str, like: str) -> "Listing | None":
        own, of_asked = (self.listing(source, name) if name else None for name in (model, asked))
        # Behind a router or a profile, the model that a reply names is more reliable than the user's
        # `--like`.
        is_revealed = own and asked and not of_asked and model_key(model) != model_key(like)
        return self.listing_like(source, like) if like and not is_revealed else own or of_asked

    def _stored(self, source: str, names: list[str], tier: str) -> OwnRates | None:
        """The rates under one of these very names, or else under another name of the same model."""
        for name in names:
            if (key := at_tier(name.lower(), tier)) in self._known_rates:
                return self._known_rates[key]
        ending = at_tier("", tier)
        for name in names:
            for key, rates in self._known_rates.items():
                if key.endswith(ending) and self._is_named(source, name, key.removesuffix(ending)):
                    return rates
        return None

    def _is_named(self, source: str, model: str, other: str) -> bool:
        is_short_for = model_key(other).startswith(f"{model_key(model)}-")
        if not (is_short_for or may_be_one_model(model, other)):
            return False
        # A release that the price data lists apart has another price.
        found = (self.listing(source, name) for name in (model, other))
        ours, theirs = (release_key(each.model.id) if each else None for each in found)
        return ours == (release_key(other) if is_short_for else theirs)
