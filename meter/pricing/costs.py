"""Work out a reply's cost in its parts, and name whatever has no known price."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from ledger.rules.details import PARTS
from ledger.rules.discounts import discounted
from ledger.rules.money import MAX_NANOS
from ledger.rules.usage import PricedBy
from meter.dialects.base import Reading, variant_of
from meter.pricing.names import may_be_one_model
from meter.pricing.prices import PriceList, Prices, Quote
from meter.pricing.rates import NO_RATES, Card, Rate, part_of, rounded
from meter.pricing.records import Record

# OpenAI's image tool uses this model unless it is told otherwise.
USUAL_IMAGE_MODEL = "gpt-image-1"
# Stored pricing keeps its discount among the facts of its variant, under this key.
_DISCOUNT = "%"


class Cost(NamedTuple):
    """`parts` add up to `nanos`, in the order of PARTS. `fees` names what makes up the last of them.

    `gaps` names what has no known price. If that is a tier or a model, the whole cost is unknown. `record` is
    kept with a call that lacks a price, so that it can be priced again.
    """

    nanos: int | None
    priced_by: PricedBy | None
    parts: tuple[int, ...] = ()
    fees: Mapping[str, int] | None = None
    gaps: tuple[str, ...] = ()
    record: str = ""


def cost_of(reading: Reading, main: Quote, quote: Callable[[str], Quote]) -> Cost:
    """`main` is for the reply's own model, and `quote` for any other that it names."""
    is_stated = reading.stated_nanos is not None and main.priced_by != "setting"
    if main.card is None:
        return Cost(reading.stated_nanos, "reply") if is_stated else Cost(None, None, gaps=main.gaps)

    exact: dict[str, int] = {}
    is_known = True
    gaps = [*main.gaps, *sorted(reading.uncounted_tools)]
    for model, usage, details, declined in reading.passes:
        own = quote(model) if model and model != reading.model else main
        if own.card is None:
            gaps += own.gaps or [f"model={model}"]
            is_known = False
        elif declined is None or own.billed_refusals is None or declined in own.billed_refusals:
            costs = own.card.exact_costs(usage, details)
            for unit, cost in costs.items():
                exact[unit] = exact.get(unit, 0) + cost
            gaps += [*own.card.gaps(details), *(unit for unit in costs if unit in own.card.assumed)]
    if drawing := reading.drawing:
        if card := quote(drawing.model or USUAL_IMAGE_MODEL).card:
            exact["image_generation"] = card.exact_cost(drawing.usage, drawing.details)
        else:
            gaps.append("image_generation")

    if "web_searches" in gaps and not exact.keys().isdisjoint(("web_searches", "requests")):
        # The reply did count them, or the fee for the request covers them.
        gaps = [gap for gap in gaps if gap != "web_searches"]

    by_part = [0] * len(PARTS)
    for unit, cost in exact.items():
        by_part[part_of(unit)] += cost
    if is_stated:
        assert reading.stated_nanos is not None
        return Cost(reading.stated_nanos, "reply", apportioned(reading.stated_nanos, by_part))
    if not is_known:
        return Cost(None, None, gaps=tuple(dict.fromkeys(gaps)))
    nanos = min(rounded(sum(by_part)), MAX_NANOS)
    fees = {unit: rounded(cost) for unit, cost in exact.items() if part_of(unit) == len(PARTS) - 1}
    return Cost(nanos, main.priced_by, apportioned(nanos, by_part), fees or None, tuple(dict.fromkeys(gaps)))


def apportioned(total: int, weights: list[int]) -> tuple[int, ...]:
    """Whole shares of a total that add up to it exactly. There are none if the weights say nothing."""
    if not (whole := sum(weights)):
        return () if total else tuple(weights)
    marks = [(2 * total * upto + whole) // (2 * whole) for upto in accumulate(weights, initial=0)]
    return tuple(high - low for low, high in pairwise(marks))


class StoredPricing(NamedTuple):
    """How a call was priced when it was held. For a background response, it is stored until the fetch."""

    model: str
    variant: dict[str, str]
    quote: Quote
    image_model: str | None
    discount: str = ""

    def as_text(self) -> str:
        card, priced_by, _, gaps, _ = self.quote
        rates, assumed = (card.rates, sorted(card.assumed)) if card else (None, [])
        variant = self.variant | ({_DISCOUNT: self.discount} if self.discount else {})
        return json.dumps([self.model, variant, rates, priced_by, gaps, self.image_model, *assumed])


def stored_pricing(text: str) -> StoredPricing:
    model, variant, rates, priced_by, gaps, image_model, *assumed = json.loads(text)
    card = None
    if rates is not None:
        rates = {unit: Rate(base, tuple(map(tuple, tiers))) for unit, (base, tiers) in rates.items()}
        card = Card(rates, assumed)
    discount = variant.pop(_DISCOUNT, "")
    return StoredPricing(model, variant, Quote(card, priced_by, None, tuple(gaps)), image_model, discount)


def price_reply(
    prices: Prices,
    price_list: PriceList,
    asked: StoredPricing,
    reading: Reading,
    at_s: float,
    asked_now: Card | None = None,
) -> Cost:
    """The hold's rates apply if the reply's name for the model has none, but not if its tier has none.

    `asked_now` has the request's present rates, if they may have changed since its hold. A reply that was
    served at those is charged at the hold's too.
    """
    variant = variant_of(asked.variant | reading.variant)
    # If the model that was asked for has a pass of its own, another name in the reply is another model.
    has_pass = any(each.model and may_be_one_model(each.model, asked.model) for each in reading.passes)
    is_fallback = has_pass and bool(reading.model) and not may_be_one_model(reading.model, asked.model)
    main = prices.quote(price_list, reading.model, "" if is_fallback else asked.model, variant, at_s)
    if is_fallback and not (main.card or main.gaps):
        main = main._replace(gaps=(f"model={reading.model}",))
    is_own = asked.quote.priced_by in ("setting", "user-rate") and main.priced_by != asked.quote.priced_by
    if reading.drawing and not reading.drawing.model and asked.image_model:
        reading = replace(reading, drawing=reading.drawing._replace(model=asked.image_model))

    def quote(model: str) -> Quote:
        if reading.drawing and model in (reading.drawing.model, USUAL_IMAGE_MODEL):
            # `cost.rate.*` and the variant are those of the main model.
            return prices.quote(price_list._replace(own=NO_RATES), model, at_s=at_s)
        return prices.quote(price_list, model, "", variant, at_s)

    if reading.stated_nanos and price_list.discount:
        reading = replace(reading, stated_nanos=discounted(reading.stated_nanos, price_list.discount))
    is_as_asked = main.card is None or (asked.quote.card and asked_now and asked_now.rates == main.card.rates)
    is_as_held = not is_fallback and ((is_own and main.card) or (is_as_asked and not main.gaps))
    cost = cost_of(reading, asked.quote if is_as_held else main, quote)
    if cost.nanos is None or cost.gaps:
        record = Record.of(prices, price_list, asked.model, dict(variant), reading)
        return cost._replace(record=record.as_text())
    return cost


def price_again(prices: Prices, record: Record, at_s: float, discount: str = "") -> Cost:
    asked = StoredPricing(record.asked, {}, Quote(None, None), None)
    return price_reply(prices, record.price_list._replace(discount=discount), asked, record.reading, at_s)
