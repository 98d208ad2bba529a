"""The one table of counters and gauges, and the bounds on their labels."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from ledger.rules.money import NANOS_PER_DOLLAR
from ledger.rules.plain_text import as_one_line
from meter.proxy.instruments import Instruments

PREFIX = "tallygate_"
OTHER = "other"
UNKNOWN = "unknown"
MAX_LABEL_CHARACTERS = 300

# Each has its labels and its meaning. One that ends in `_total` is a counter.
FAMILIES = {
    "tokens_total": (
        "agent model tier kind",
        "Tokens as each tier gave them. Input includes the cache kinds.",
    ),
    "cost_dollars_total": ("agent model tier", "Cost as each tier gave it. The tiers overlap."),
    "calls_total": ("agent model tier outcome", "Calls by how they first ended, refused ones too."),
    "billed_calls": ("agent model", "Billed calls, all time."),
    "billed_tokens": ("agent model kind", "Billed input and output tokens, all time, each counted once."),
    "billed_cache_tokens": ("agent model kind", "The billed input that was read from or written to a cache."),
    "billed_cost_dollars": ("agent model", "Billed cost, all time. A correction can lower it."),
    "period_cost_dollars": ("agent period", "Billed cost in the current UTC day and month."),
    "label_cost_dollars": ("label value period", "Billed cost in the current UTC day and month, by label."),
    "estimated_tokens": ("agent model", "The billed tokens that are estimates or holds."),
    "estimated_cost_dollars": ("agent model", "The billed cost that is from estimates or holds."),
    "unpriced_tokens": ("agent model", "Billed tokens that have no price, and are left out of the cost."),
    "unpriced_calls": ("agent model", "Billed calls that have no price, and are left out of the cost."),
    "incomplete_calls": (
        "agent model",
        "Billed calls whose cost leaves out something that has no known price.",
    ),
    "provisional_cost_dollars": ("agent model", "The billed cost of calls that are charged at their holds."),
    "plan_calls": ("agent model", "Calls that a subscription paid for, all time."),
    "plan_tokens": ("agent model kind", "Their input and output tokens."),
    "plan_cost_dollars": ("agent model", "What they would have cost at list prices."),
    "plan_used_ratio": ("provider plan window", "How much of a subscription's window is used, from 0 to 1."),
    "plan_reset_timestamp_seconds": ("provider plan window", "When that window resets."),
    "plan_run_used_ratio": (
        "provider plan window run",
        "About how much of it each of the largest runs took.",
    ),
    "budget_effects_total": ("agent model effect", "Calls that a budget cut, made wait, or crowded out."),
    "budget_limit": ("scope window unit", "A budget's limit, in dollars or tokens."),
    "budget_spent": ("scope window unit", "What is settled in a budget's current window."),
    "budget_held": ("scope window unit", "What open calls hold of a budget."),
    "budget_reset_timestamp_seconds": ("scope window unit", "When a budget's window ends; +Inf for never."),
    "budget_breaches_total": ("scope window unit", "Windows and runs in which a budget was breached."),
    "budget_overshoots_total": ("cause", "Windows and runs in which spend passed a limit."),
    "loop_events_total": ("agent", "Loops that the brake has found."),
    "pace_events_total": ("agent", "Bursts that would empty a budget long before its window ends."),
    "fence_events_total": ("agent", "Model hosts that a fenced run tried to reach, once for each run."),
    "credential_events_total": ("agent", "Times that a provider was found to reject the gateway's key."),
    "recent_runs": ("agent verdict", "Runs that are open or ended in the last hour."),
    "bypassing_runs": ("agent", "Recent runs that were offered the proxy and show signs of going round it."),
    "tier_drift_tokens": ("agent direction", "What recent runs reported over or under the observed tokens."),
    "context_used_tokens": ("agent", "The context in use in an agent's newest recent run. Never billed."),
    "context_size_tokens": ("agent", "The size of that context."),
    "agent_state": ("agent state", "1 for the state that a registered agent is in, and 0 for the others."),
    "agent_restarts": ("agent", "How often in a row a registered agent has been restarted."),
    "calls_in_flight": ("", "Calls that this host is serving."),
    "ledger_queue_depth": ("", "Orders that wait for this host's ledger writer, or for room in a budget."),
    "ledger_writable": ("", "1 if this host can write to the ledger."),
    "ledger_readable": ("", "1 if this scrape could read the ledger."),
}


class Samples:
    """Values to export. Those of a family named in dollars are added up as nano-dollars, and so exactly."""

    def __init__(self) -> None:
        self._values: dict[str, dict[tuple[str, ...], float]] = {name: {} for name in FAMILIES}

    def add(self, name: str, labels: tuple[str, ...], value: float) -> None:
        values = self._values[name]
        values[labels] = values.get(labels, 0) + value

    def collect(self) -> Iterator[Metric]:
        for name, (labels, meaning) in FAMILIES.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(PREFIX + name, meaning, labels=labels.split())
            for values, value in self._values[name].items():
                family.add_metric(values, value / NANOS_PER_DOLLAR if "_dollars" in name else value)
            yield family


class Timings:
    """An engine's histograms, as Prometheus takes them."""

    def __init__(self, instruments: Instruments) -> None:
        self._instruments = instruments

    def collect(self) -> Iterator[Metric]:
        for each in self._instruments:
            buckets = list(zip([*map(str, each.bounds), "+Inf"], accumulate(each.counts), strict=True))
            yield HistogramMetricFamily(PREFIX + each.name, each.meaning, buckets, each.total_s)


class Bounded:
    """The first values that it is given keep their names, and later ones are all `other`."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._kept: dict[tuple[str, str], None] = {}

    def __iter__(self) -> Iterator[str]:
        return (value for _, value in self._kept)

    def label(self, text: str, within: str = "") -> str:
        """A value takes one place for each thing that it is `within`."""
        value = as_one_line(text[:MAX_LABEL_CHARACTERS]) or UNKNOWN
        if len(self._kept) < self._most:
            self._kept[within, value] = None
        return value if (within, value) in self._kept else OTHER
