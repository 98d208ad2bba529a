"""Apply the prices and rules in extras.toml, which fill gaps in the price data."""

import re
import tomllib
from collections.abc import Collection, Mapping
from datetime import date
from decimal import Decimal
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from meter.pricing.rates import UNITS, Rate, rate_of, scaled


class Host(Struct, frozen=True):
    pattern: str
    provider: str
    source: str
    read: date
    facts: Mapping[str, str] = field(default_factory=dict)


class Name(Struct, frozen=True):
    pattern: str
    facts: Mapping[str, str]
    source: str
    read: date


class Alias(Struct, frozen=True):
    provider: str
    pattern: str
    becomes: str
    source: str
    read: date
    listed_by: str = ""


class Rule(Struct, frozen=True):
    provider: str
    source: str
    read: date
    model: str = ""
    when: Mapping[str, str] = field(default_factory=dict)
    since: date = date.min
    until: date = date.max
    factor: Decimal = Decimal(1)
    divisor: Decimal = Decimal(1)
    plus_input: Decimal = Decimal(0)
    as_the_maker: bool = False
    mark: str = ""
    prices_as_of: date | None = None
    rates: Mapping[str, Decimal] = field(default_factory=dict)
    fees: Mapping[str, Decimal] = field(default_factory=dict)
    times_input: Mapping[str, Decimal] = field(default_factory=dict)
    billed_refusals: Collection[str] | None = None
    routing_suffix: str | None = None

    def applied(self, rates: Mapping[str, Rate]) -> dict[str, Rate]:
        changed = {unit: rate_of(unit, dollars) for unit, dollars in self.fees.items()}
        if base := rates.get("input_tokens"):
            changed |= {unit: base.times(Decimal(times)) for unit, times in self.times_input.items()}
        changed |= {**rates, **{unit: rate_of(unit, dollars) for unit, dollars in self.rates.items()}}
        factor, more = Fraction(self.factor) / Fraction(self.divisor), scaled(self.plus_input)
        for unit, rate in changed.items():
            if unit.endswith("_tokens"):
                changed[unit] = rate.times(factor).plus(more if "input_tokens" in (unit, *UNITS[unit]) else 0)
        return changed


@cache
def _table() -> dict[str, Any]:
    table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"), parse_float=Decimal)
    return {
        "hosts": [Host(**each) for each in table["host"]],
        "names": [Name(**each) for each in table["name"]],
        "aliases": [Alias(**each) for each in table["alias"]],
        "rules": [Rule(**each) for each in table["rule"]],
    }


def host_at(source: str) -> Host | None:
    """`source` is a URL, or a name such as `vertex`."""
    return next((host for host in _table()["hosts"] if re.search(host.pattern, source.lower())), None)


def facts_in(*names: str) -> dict[str, str]:
    """What the names that a call gives for its model say about its price."""
    matching = (each for each in _table()["names"] for name in names if re.search(each.pattern, name.lower()))
    return {key: value for each in matching for key, value in each.facts.items()}


def aliases_of(provider: str, model: str) -> list[tuple[str, str]]:
    """Where else to look for a model that the price data lacks: in whose list, and by which name."""
    found = []
    for each in _table()["aliases"]:
        if re.fullmatch(each.provider, provider) and re.search(each.pattern, model):
            model = re.sub(each.pattern, each.becomes, model)
            found.append((each.listed_by or provider, model))
    return found


def rules_for(provider: str, model: str, facts: Mapping[str, str], day: date) -> list[Rule]:
    """Those that replace rates come first, so that factors apply to what they give. Additions come last."""
    found = [
        rule
        for rule in _table()["rules"]
        if re.fullmatch(rule.provider, provider)
        and re.search(rule.model, model)
        and rule.when.items() <= facts.items()
        and rule.since <= day <= rule.until
    ]
    return sorted(found, key=lambda rule: (not rule.rates, rule.plus_input))


def without_routing(model: str) -> str:
    """A model's name without the endings that only choose where a router sends it."""
    for rule in _table()["rules"]:
        model = re.sub(rule.routing_suffix, "", model) if rule.routing_suffix else model
    return model
