"""Read the lines in the JSON of a provider's API. Each reader takes one item of a page's `data`."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

from ledger.errors import TallygateError
from ledger.rules.money import to_nanos
from meter.wire.json_values import Document, name, part, parts
from supervisor.reports.bills.cells import MAX_NUMBER
from supervisor.reports.bills.lines import BillLine, Figures, model_in_line_item

# What a reader raises if a value is not of its kind.
UNREADABLE = (ValueError, TypeError, ArithmeticError, OSError)
_SLACK_NANOS = 1_000


def openai_lines(bucket: Document, is_cost: bool) -> Iterator[BillLine]:
    start = datetime.fromtimestamp(int(bucket.get("start_time", "")), UTC)
    end = bucket.get("end_time")
    day = _day(start, None if end is None else datetime.fromtimestamp(int(end), UTC))
    yield BillLine(day, "", Figures(), {})
    for each in parts(bucket.get("results")):
        counts = ("num_model_requests", "input_tokens", "output_tokens", "input_cached_tokens")
        dollars = _amount(part(each.get("amount")), "value") if is_cost else Decimal()
        figures = Figures._make([*_counts(each, counts), to_nanos(dollars), _SLACK_NANOS])
        model = name(each.get("model")) or model_in_line_item(name(each.get("line_item")))
        yield _line(day, model, figures, each, "project_id")


def anthropic_lines(item: Document, is_cost: bool) -> Iterator[BillLine]:
    """The analytics routes have one line in an item. The older reports have a list of `results`."""
    end = item.get("ending_at")
    day = _day(_moment(item.get("starting_at")), None if end is None else _moment(end))
    yield BillLine(day, "", Figures(), {})
    found = [(each, each, each) for each in parts(item.get("results"))]
    if "results" not in item:
        found = [(part(item.get("usage")), part(item.get("cost")), part(item.get("group")))]
    for usage, cost, group in found:
        names = ("requests", "uncached_input_tokens", "output_tokens", "cache_read_input_tokens")
        calls, fresh, output, cached = _counts(usage, names)
        writes = part(usage.get("cache_creation"))
        input_tokens = fresh + cached + sum(_counts(writes, tuple(writes)))
        # The amount is in cents.
        nanos = to_nanos(_amount(cost, "amount") / 100) if is_cost else 0
        figures = Figures(calls, input_tokens, output, cached, nanos, _SLACK_NANOS)
        yield _line(day, name(group.get("model")), figures, group, "workspace_id")


def openrouter_lines(item: Document, is_cost: bool) -> Iterator[BillLine]:
    dollars = _amount(item, "usage") + _number(item.get("byok_usage_inference") or 0)
    counts = _counts(item, ("requests", "prompt_tokens", "completion_tokens"))
    figures = Figures._make([*counts, 0, to_nanos(dollars), _SLACK_NANOS])
    day = date.fromisoformat(name(item.get("date"))[:10])
    yield _line(day, name(item.get("model")), figures, item, "workspace_id")


READERS = {"openai": openai_lines, "anthropic": anthropic_lines, "openrouter": openrouter_lines}


def last_whole_day(page: Document) -> date:
    """Anthropic's figures come in batches, and a page says how far they reach. With null, none has come."""
    if "data_refreshed_at" not in page:
        return date.max
    refreshed = page["data_refreshed_at"]
    return date.min if refreshed is None else _moment(refreshed).date() - timedelta(days=1)


def _moment(text: object) -> datetime:
    moment = datetime.fromisoformat(name(text))
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _day(start: datetime, end: datetime | None) -> date:
    if end and end - start > timedelta(days=1):
        raise TallygateError("A line of the bill covers more than one day. Export the figures by day.")
    return start.date()


def _amount(document: Document, field: str) -> Decimal:
    if document.get(field) is None:
        raise TallygateError(
            "A line of the provider's answer has no amount, so the bill's total is not known."
        )
    if (currency := name(document.get("currency")) or "usd").lower() != "usd":
        raise TallygateError(f"The bill is in {currency[:20]}, and the ledger is in US dollars.")
    return _number(document[field])


def _counts(document: Document, fields: tuple[str, ...]) -> list[int]:
    counts = [_number(document.get(field) or 0) for field in fields]
    if any(count < 0 or count != int(count) for count in counts):
        raise ValueError("is not a count")
    return list(map(int, counts))


def _number(value: str | float | Decimal) -> Decimal:
    if abs(number := Decimal(value)) > MAX_NUMBER:
        raise ValueError("is too large")
    return number


def _line(day: date, model: str, figures: Figures, whose: Document, project: str) -> BillLine:
    named = {field: name(whose[field]) for field in ("api_key_id", project, "line_item") if whose.get(field)}
    keys, projects = (tuple(filter(None, [named.get(field)])) for field in ("api_key_id", project))
    return BillLine(day, model, figures, named, keys, projects)
