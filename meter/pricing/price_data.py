"""Look models up in genai-prices' data. Importing this is slow, so it is done off the event loop."""

import logging
from dataclasses import dataclass
from datetime import UTC, datetime, time
from decimal import Decimal

import genai_prices
from genai_prices import data, types
from genai_prices.data_snapshot import DataSnapshot
from genai_prices.data_units import unit_data

from ledger.rules.price_download import Download
from meter.dialects.base import Variant
from meter.pricing import extras
from meter.pricing.names import may_be_one_model
from meter.pricing.price_feed import parse_download
from meter.pricing.rates import PLACES, UNITS, Card, Listed, Rate, scaled

DOWNLOAD_URL = genai_prices.UpdatePrices().url
VERSION = genai_prices.__version__
LIBRARY = f"genai-prices {VERSION}"
_UNITS = [
    (name, unit.get("price_key", name), unit["per"]) for name, unit in unit_data.items() if name in UNITS
]
# OpenAI takes either name for one tier, and the data may have only one of them.
_SAME_TIER = {"priority": "fast", "fast": "priority"}

log = logging.getLogger("tallygate")


@dataclass(frozen=True)
class Listing:
    provider: types.Provider
    model: types.ModelInfo

    @property
    def context_window(self) -> int | None:
        return self.model.context_window

    def listed(self, at_s: int, variant: Variant) -> Listed:
        """There is no card for a model that is not billed by the token, or for a variant with no price."""
        moment, facts = datetime.fromtimestamp(at_s, UTC), dict(variant)
        rules = extras.rules_for(self.provider.id, self.model.id, facts, moment.date())
        # A reseller that borrows another provider's list gets its service tiers only by a rule.
        has_tiers = any(model is self.model for model in self.provider.models)
        has_tiers = has_tiers or any(rule.as_the_maker for rule in rules)
        in_data = self._priced_variants(moment, facts) if facts and has_tiers else {}
        rules = [rule for rule in rules if in_data.keys().isdisjoint(rule.when) and not rule.as_the_maker]
        for rule in rules:
            if rule.prices_as_of:
                moment = min(moment, datetime.combine(rule.prices_as_of, time(), UTC))
        prices = vars(self.model.get_prices(moment, in_data or None))
        rates = {unit: _rate(prices[key], per) for unit, key, per in _UNITS if prices.get(key) is not None}
        if not rates and any(prices.values()):
            return Listed(None)
        # Most places cost nothing extra, but a partition has a price list of its own.
        priced = {*PLACES} - {"partition"} | {*in_data, *(key for rule in rules for key in rule.when)}
        if unpriced := tuple(f"{key}={value}" for key, value in variant if key not in priced):
            return Listed(None, unpriced)
        for rule in rules:
            rates = rule.applied(rates)
        refusals = next((rule.billed_refusals for rule in rules if rule.billed_refusals is not None), None)
        return Listed(Card(rates), tuple(rule.mark for rule in rules if rule.mark), refusals)

    def _priced_variants(self, moment: datetime, facts: dict[str, str]) -> dict[str, str]:
        active = [
            each.when
            for each in self.model.price_variants or ()
            if each.constraint is None or each.constraint.active(moment)
        ]
        tier = facts.get("service_tier", "")
        if tier in _SAME_TIER and "gpt" in self.model.id and {"service_tier": tier} not in active:
            facts = facts | {"service_tier": _SAME_TIER[tier]}
        return {key: value for when in active if when.items() <= facts.items() for key, value in when.items()}


def _rate(price: Decimal | types.TieredPrices, per: int) -> Rate:
    if isinstance(price, types.TieredPrices):
        return Rate(
            scaled(price.base, per), tuple((tier.start, scaled(tier.price, per)) for tier in price.tiers)
        )
    return Rate(scaled(price, per))


class PriceData:
    """The library's own data, or a later download."""

    def __init__(self, download: Download | None = None) -> None:
        self.origin = LIBRARY
        downloaded = None
        # A download belongs to the library that checked it, so an upgrade brings the built-in data back.
        if download and download.library == VERSION:
            try:
                downloaded = parse_download(download.text.encode())
                self.origin += f", updated {download.day}"
            except ValueError:
                log.warning(
                    "The downloaded prices cannot be read, so the built-in ones apply. "
                    "Run: tallygate prices update"
                )
        self._providers = downloaded or data.providers

    def provider_of(self, source: str) -> types.Provider | None:
        """`source` is a provider's id, or the URL of its API."""
        if host := extras.host_at(source):
            source = host.provider
        provider_id, url = (None, source) if "://" in source else (source, None)
        # A snapshot remembers every name that it is asked for, and agents choose these, so none is kept.
        snapshot = DataSnapshot(self._providers, from_auto_update=False)
        try:
            return snapshot.find_provider(None, provider_id, url) if source else None
        except LookupError:
            return None

    def find(self, source: str, model: str) -> Listing | None:
        """At a provider that the data knows, only its own list counts. Elsewhere the name decides."""
        model = model.lower().rpartition("/")[2] if model.lower().startswith("arn:") else model.lower()
        return self._find(source, model) or self._find(source, extras.without_routing(model))

    def _find(self, source: str, model: str) -> Listing | None:
        maker, _, bare = model.partition("/")
        if provider := self.provider_of(source):
            places = [(provider, model), (provider, bare if maker in ("models", provider.id) else "")]
        else:
            named = [(self.provider_of(maker), bare)] if bare else []
            guessed = [
                (each, model)
                for each in self._providers
                if each.model_match and each.model_match.is_match(model)
            ]
            places = [(each, name) for each, name in (*named, *guessed) if each]
        for provider, name in places:
            if name and (found := self._model_at(provider, name)):
                return Listing(provider, found)
        return None

    def _model_at(self, provider: types.Provider, model: str) -> types.ModelInfo | None:
        for owner, name in [(provider.id, model), *extras.aliases_of(provider.id, model)]:
            lister = provider if owner == provider.id else self.provider_of(owner)
            if lister and (found := lister.find_model(name, all_providers=self._providers)):
                return found
        if provider.id != "aws" or not model.startswith("claude"):
            return None
        # A reply names the model without its region, so the dearer of its two rates applies.
        regional = (each for each in provider.models if each.id.startswith("regional."))
        return next((each for each in regional if may_be_one_model(each.id, model)), None)
