"""Billed usage as a FinOps FOCUS 1.2 data set: one row for each UTC day, agent, model and set of labels."""

import csv
import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

from sqlalchemy import Connection

from ledger.queries.calls import first_call_ms
from ledger.queries.selection import Selection
from ledger.rules.invoiced import is_invoiced
from ledger.rules.money import decimal_text
from ledger.rules.totals import Totals
from ledger.rules.windows import DAY_MS, FOREVER, Span, span_of
from ledger.store.database import Database
from supervisor.config.settings.discounts import payee
from supervisor.output.console import note
from supervisor.output.usage import plural
from supervisor.reports.documents import formula_safe

# Those that a row does not fill are null.
COLUMNS = """
    BillingAccountId BillingAccountName BillingPeriodStart BillingPeriodEnd ChargePeriodStart ChargePeriodEnd
    BillingCurrency BilledCost EffectiveCost ContractedCost ListCost ChargeCategory ChargeClass
    ChargeDescription ChargeFrequency PricingQuantity PricingUnit ConsumedQuantity ConsumedUnit ProviderName
    PublisherName InvoiceIssuerName InvoiceId ServiceCategory ServiceSubcategory ServiceName ResourceId
    ResourceName ResourceType Tags x_Model x_Upstream x_Calls x_InputTokens x_CachedTokens x_CacheWriteTokens
    x_OutputTokens x_EstimatedCost x_SelfReportedCost x_UnpricedCalls
""".split()  # noqa: SIM905

Key = tuple[int, str, str, str, str]


def say_focus(database: Database, selection: Selection) -> None:
    """A month is read at a time, so memory does not grow with the ledger."""
    writer, unpriced = csv.DictWriter(sys.stdout, COLUMNS, lineterminator="\n"), 0
    writer.writeheader()
    for month in _months(database, selection.span):
        with database.read() as connection:
            groups = _grouped(connection, replace(selection, span=month))
        for key, totals in sorted(groups.items()):
            unpriced += totals.unpriced.calls
            # The format has no way to say that a cost is unknown, and a zero would be false.
            if totals.cost_nanos is not None:
                writer.writerow(_row(key, totals, selection.span))
    if unpriced:
        note(f"The costs leave out {plural(unpriced, 'call')} with no price. See: tallygate prices reprice")


def _months(database: Database, span: Span) -> Iterator[Span]:
    with database.read() as connection:
        first_ms, now_ms = first_call_ms(connection), database.now_ms(connection)
    start_ms = span.end_ms if first_ms is None else max(span.start_ms, first_ms - first_ms % DAY_MS)
    while start_ms < span.end_ms:
        end_ms = span_of("monthly", start_ms, "UTC").end_ms if start_ms <= now_ms else FOREVER.end_ms
        yield Span(start_ms, start_ms := min(end_ms, span.end_ms))


def _grouped(connection: Connection, selection: Selection) -> dict[Key, Totals]:
    groups: dict[Key, Totals] = defaultdict(Totals)
    for series, sums, _, at_ms in selection.slices(connection, grain_ms=DAY_MS):
        if is_invoiced(series):
            key = (at_ms - at_ms % DAY_MS, series.provider, series.model, series.agent, series.labels)
            groups[key].add(series, sums)
    return groups


def _row(key: Key, totals: Totals, span: Span) -> dict[str, object]:
    day_ms, upstream, model, agent, labels = key
    sums, month = totals.billed, span_of("monthly", day_ms, "UTC")
    provider = formula_safe(payee(upstream, model) or "unknown")
    model, agent = formula_safe(model or "unknown"), formula_safe(agent)
    return {
        **dict.fromkeys(("BillingAccountId", "BillingAccountName"), provider),
        "BillingPeriodStart": _time(month.start_ms),
        "BillingPeriodEnd": _time(month.end_ms),
        "ChargePeriodStart": _time(max(day_ms, span.start_ms)),
        "ChargePeriodEnd": _time(min(day_ms + DAY_MS, span.end_ms) + 999),
        "BillingCurrency": "USD",
        **dict.fromkeys(("BilledCost", "EffectiveCost", "ContractedCost"), _dollars(sums.cost_nanos)),
        "ListCost": _dollars(sums.cost_nanos + totals.discount_nanos),
        "ChargeCategory": "Usage",
        "ChargeDescription": f"Calls to {model} by {agent}",
        "ChargeFrequency": "Usage-Based",
        **dict.fromkeys(("PricingQuantity", "ConsumedQuantity"), f"{sums.tokens}.0"),
        **dict.fromkeys(("PricingUnit", "ConsumedUnit"), "Tokens"),
        **dict.fromkeys(("ProviderName", "PublisherName", "InvoiceIssuerName"), provider),
        "ServiceCategory": "AI and Machine Learning",
        "ServiceSubcategory": "Generative AI",
        "ServiceName": model,
        **dict.fromkeys(("ResourceId", "ResourceName"), agent),
        "ResourceType": "Agent",
        # A spreadsheet that splits cells at semicolons could find a formula after one.
        "Tags": json.dumps(json.loads(labels)).replace(";", "\\u003b"),
        "x_Model": model,
        "x_Upstream": formula_safe(upstream),
        "x_Calls": sums.calls,
        "x_InputTokens": sums.input_tokens,
        "x_CachedTokens": sums.cached_tokens,
        "x_CacheWriteTokens": sums.cache_write_tokens,
        "x_OutputTokens": sums.output_tokens,
        "x_EstimatedCost": _dollars(totals.estimated.cost_nanos),
        "x_SelfReportedCost": _dollars(totals.self_reported.cost_nanos),
        "x_UnpricedCalls": totals.unpriced.calls,
    }


def _time(at_ms: int) -> str:
    return f"{datetime.fromtimestamp(at_ms // 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _dollars(nanos: int) -> str:
    """Readers take a column of whole numbers for integers, and the format wants decimals."""
    text = decimal_text(nanos)
    return text if "." in text else f"{text}.0"
