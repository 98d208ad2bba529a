"""Value a transcript's calls at the list prices of their days."""

from functools import lru_cache, partial

from ledger.rules.windows import DAY_MS
from meter.dialects.base import Reading, Variant
from meter.pricing.costs import Cost, cost_of
from meter.pricing.prices import MAX_REMEMBERED, PriceList, Prices, Quote
from meter.pricing.rates import Card, Rate
from supervisor.reports.transcripts.rows import Call


class Valuation:
    """A user's own rates apply only to a model that has no list price."""

    def __init__(self, listed: Prices, own: Prices) -> None:
        self._listed, self._own = listed, own
        self._listed.begin_loading()
        self._has_own = bool(self._own.models_with_user_rates())
        self._quote = lru_cache(MAX_REMEMBERED)(self._fresh_quote)

    def cost(self, provider: str, call: Call) -> Cost:
        quote = partial(self._quote, provider, call.variant, call.at_ms // DAY_MS, call.is_unlisted)
        return cost_of(Reading(call.model, call.passes), quote(call.model), quote)

    def _fresh_quote(self, provider: str, variant: Variant, day: int, is_sum: bool, model: str) -> Quote:
        noon_s = (day + 0.5) * DAY_MS / 1000
        for prices in (self._listed, self._own) if self._has_own else (self._listed,):
            for source in (provider, ""):
                quote = prices.quote(PriceList(source), model, "", variant, noon_s)
                if quote.card:
                    return quote._replace(card=_for_short_calls(quote.card)) if is_sum else quote
        return quote


def _for_short_calls(card: Card) -> Card:
    """A sum of many calls is not one long call, which may have higher rates."""
    return Card({unit: Rate(rate.base, ()) for unit, rate in card.rates.items()}, card.assumed)
