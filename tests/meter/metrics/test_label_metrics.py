"""Spend by label stays within its bound, and adds up."""

from prometheus_client import generate_latest

from ledger.rules.windows import DAY_MS
from meter.metrics import label_metrics
from meter.metrics.families import Samples
from tests.meter.metrics.test_metrics import Scrape
from tests.sample_ledger import DOLLAR, SampleLedger


def test_the_dearest_values_of_the_month_keep_their_names(migrated_address, monkeypatch):
    monkeypatch.setattr(label_metrics, "MAX_LABEL_VALUES", 2)
    with SampleLedger(migrated_address) as ledger:
        ledger.call(ledger.start(team="last-month"), nanos=99 * DOLLAR)
        ledger.now_ms += 20 * DAY_MS
        for dollars, team in enumerate("abcd", 1):
            ledger.now_ms += DAY_MS
            ledger.call(ledger.start(team=team, person="ann"), nanos=dollars * DOLLAR)
        ledger.call(ledger.start(), nanos=DOLLAR // 2)
        with ledger.database.read() as connection:
            label_metrics.add_label_costs(samples := Samples(), connection, ["team"], ledger.now_ms)
    found = Scrape(generate_latest(samples).decode())
    assert {
        period: {each.labels["value"]: each.value for each in found.find("label_cost_dollars", period=period)}
        for period in ("month", "day")
    } == {
        "month": {"d": 4, "c": 3, "(other)": 3, "(none)": 0.5},
        "day": {"d": 4, "c": 0, "(other)": 0, "(none)": 0.5},
    }
