"""Price the past calls that lacked a rate, with the rates that are known now."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

from ledger.queries.calls import CallRecord, paged_calls
from ledger.queries.selection import Selection
from ledger.rules.money import decimal_text
from ledger.rules.usage import Charge, Series
from ledger.transactions import corrections
from ledger.transactions.transaction import locked
from meter.dialects.base import Pass, Reading
from meter.pricing.costs import price_again
from meter.pricing.names import may_be_one_model
from meter.pricing.prices import PriceList, Prices
from meter.pricing.records import Record, record_from
from supervisor.config.registry.stored_prices import stored_prices
from supervisor.config.state.home import Home
from supervisor.metering.corrections import announce

# Engines wait while the ledger is locked.
CALLS_AT_ONCE = 100
REASON = "Priced with rates that were added later"


@dataclass
class Repriced:
    calls: int = 0
    before_nanos: int = 0
    after_nanos: int = 0
    # The calls that are still without some rate.
    lacking: int = 0

    def as_json(self) -> dict[str, Any]:
        before, after = decimal_text(self.before_nanos), decimal_text(self.after_nanos)
        return {"calls": self.calls, "before_usd": before, "after_usd": after, "lacking_calls": self.lacking}


def reprice(home: Home, model: str | None) -> Repriced:
    prices, done = stored_prices(home), Repriced()
    prices.begin_loading().result()
    with home.database() as database:
        numbers = (call.number for call in paged_calls(database, Selection()) if _is_wanted(call, model))
        while batch := list(islice(numbers, CALLS_AT_ONCE)):
            events = []
            with locked(database) as transaction:
                for number in batch:
                    old, series, at_ms = corrections.charge_of(transaction, number)
                    new = _priced(old, prices, series, at_ms)
                    done.lacking += not new.priced_by or bool(new.details.price_gaps)
                    if new is not old:
                        events += corrections.adjust(transaction, number, new, REASON)
                        done.calls += 1
                        done.before_nanos += old.cost_nanos or 0
                        done.after_nanos += new.cost_nanos or 0
            announce(home, events)
    return done


def _is_wanted(call: CallRecord, model: str | None) -> bool:
    series, record = call.series, call.details.price_record
    is_counted = call.usage is not None and series.basis in ("provider", "estimate")
    if series.tier != "observed" or not (record or (series.unpriced and is_counted)):
        return False
    names = (series.model, record and record_from(record).asked)
    return model is None or any(may_be_one_model(model, name) for name in names)


def _priced(old: Charge, prices: Prices, series: Series, at_ms: int) -> Charge:
    """Gives `old` itself, unless a rate that it lacked is known now."""
    text = old.details.price_record
    if old.priced_by and not text:
        # Someone else has corrected it meanwhile.
        return old
    record = record_from(text) if text else _from_counts(old, series.provider)
    cost = price_again(prices, record, at_ms / 1000, series.discount)
    if cost.nanos is None or (old.priced_by and set(old.details.price_gaps) <= set(cost.gaps)):
        return old
    if not text and old.usage.cache_write_tokens:
        # Its counts do not say how long its cache writes last.
        cost = cost._replace(gaps=(*cost.gaps, "cache_write_lifetime"))
    details = old.details._replace(
        parts=cost.parts, fees=cost.fees, price_gaps=cost.gaps, price_record=text and cost.record
    )
    return old._replace(cost_nanos=cost.nanos, priced_by=cost.priced_by, details=details)


def _from_counts(charge: Charge, provider: str) -> Record:
    """For a call that has no record, such as one whose counts an operator gave."""
    variant = {"service_tier": charge.details.service_tier}
    reading = Reading(charge.model, (Pass("", charge.usage, {}),), variant=variant)
    return Record(PriceList(provider), charge.model, reading)
