"""/metrics and /readyz: exact, bounded, and out of the proxy's way."""

import asyncio
import math
import sqlite3
import threading
from contextlib import closing

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from ledger.rules.commands import Fetched, Renew, Settle, Unfetched
from ledger.rules.usage import Charge, Tokens
from meter.metrics import ledger_metrics
from meter.metrics.families import FAMILIES, MAX_LABEL_CHARACTERS
from meter.metrics.ledger_metrics import read_ledger
from meter.metrics.pages import Metrics
from meter.proxy.instruments import Instruments
from supervisor.host.probes import Probes
from tests.meter.rig import whole
from tests.prometheus import promtool
from tests.sample_ledger import DOLLAR, HOSTILE, HOUR_MS, SampleLedger, ms

CHAT = {"model": "large", "messages": [{"role": "user", "content": "Hello"}]}
REPLY = {"model": "large", "usage": {"prompt_tokens": 30, "completion_tokens": 4}}


class Scrape:
    def __init__(self, text):
        self.text = text
        families = list(text_string_to_metric_families(text))
        self.samples = [sample for family in families for sample in family.samples]

    @classmethod
    def of(cls, ledger):
        with ledger.database.read() as connection:
            return cls(generate_latest(read_ledger(connection, ledger.now_ms)).decode())

    def find(self, name, **labels):
        return [
            s for s in self.samples if s.name == f"tallygate_{name}" and s.labels.items() >= labels.items()
        ]

    def __call__(self, name, **labels):
        found = self.find(name, **labels)
        return round(sum(sample.value for sample in found), 9) if found else None

    @property
    def counters(self):
        return {(s.name, *s.labels.values()): s.value for s in self.samples if s.name.endswith("_total")}


@pytest.fixture
def ledger(migrated_address):
    with SampleLedger(migrated_address) as ledger:
        yield ledger


def mount(rig, agents=lambda: [("builder", "running", 2)]):
    pages = Metrics(rig.database, rig.writer, rig.proxy, Instruments(), agents, ("stopped", "running"))
    probes = Probes(rig.writer, asyncio.Event(), lambda: asyncio.sleep(0, {}))
    rig.pages.update({"/metrics": pages.scrape, "/readyz": probes.readiness})
    rig.upstream.script = whole(REPLY)


async def scrape(rig):
    async with rig.client.get(f"{rig.url}/metrics", raise_for_status=True) as reply:
        return Scrape(await reply.text())


async def health(rig, method="GET"):
    async with rig.client.request(method, f"{rig.url}/readyz") as reply:
        return reply.status


def test_the_ledger_is_exported_exactly(ledger):
    runs = ledger.every_verdict()
    found = Scrape.of(ledger)
    assert (found("billed_calls"), found("billed_tokens"), found("billed_cost_dollars")) == (
        10,
        9_900,
        0.080000007,
    )
    assert (
        found("period_cost_dollars", period="day")
        == found("period_cost_dollars", period="month")
        == 0.080000007
    )
    assert found("billed_cache_tokens", kind="cached") == 2_800
    kinds = {
        sample.labels["kind"]: sample.value
        for sample in found.find("tokens_total", agent="bypassed", tier="self-reported")
    }
    assert kinds == {"input": 2_000, "output": 200, "cached": 800, "cache_write": 0}
    assert found("cost_dollars_total", agent="bypassed", tier="observed") == 0.01
    assert [found("calls_total", tier="observed", outcome=each) for each in ("ok", "cut", "error")] == [
        6,
        1,
        1,
    ]
    assert (found("estimated_cost_dollars"), found("unpriced_tokens")) == (0.010000007, 1_100)
    assert found("billed_cost_dollars", model="images") is None
    assert [found("recent_runs", agent=verdict, verdict=verdict) for verdict in runs] == [1] * 6
    assert (
        found("tier_drift_tokens", direction="over") == found("tier_drift_tokens", agent="bypassed") == 1_100
    )
    assert found("tier_drift_tokens", direction="under", agent="under-reported") == 1_100
    assert (found("bypassing_runs"), found("context_used_tokens")) == (2, 50_000)
    assert not any(run.run in found.text for run in runs.values())
    ledger.now_ms += 13 * HOUR_MS
    later = Scrape.of(ledger)
    assert (later("bypassing_runs"), later("period_cost_dollars", period="day")) == (None, 0)


def test_a_line_that_comes_before_its_call_settles_is_no_bypass(ledger):
    ledger.hold(run := ledger.start(), tokens=2_000)
    ledger.line(run, (1_000, 0))
    assert Scrape.of(ledger)("bypassing_runs") == 0


def test_budgets_and_their_breaches(ledger):
    ledger.budget("all", "dollars", "daily", 2 * DOLLAR)
    ledger.budget("agent:builder", "tokens", "cumulative", 9_000)
    ledger.call(run := ledger.start(), nanos=DOLLAR)
    ledger.hold(run, nanos=DOLLAR // 4)
    found = Scrape.of(ledger)
    names = ("limit", "spent", "held", "reset_timestamp_seconds", "breaches_total")
    assert [found(f"budget_{name}", scope="all") for name in names] == [
        2,
        1,
        0.25,
        ms("2026-03-19T00:00Z") / 1000,
        0,
    ]
    assert [found(f"budget_{name}", unit="tokens") for name in names] == [9_000, 1_100, 1_000, math.inf, 0]
    ledger.line(run, (5_000, 100), 9 * DOLLAR)
    found = Scrape.of(ledger)
    assert (
        found("budget_breaches_total", scope="all")
        == found("budget_overshoots_total", cause="self-reported")
        == 1
    )


def test_a_correction_lowers_the_bill_and_no_counter(ledger):
    run = ledger.start()
    settled, pending = (
        ledger.call(run, nanos=DOLLAR),
        ledger.hold(run, tokens=9_000, nanos=5 * DOLLAR),
    )
    ledger.commit(Settle(pending, pending.as_charge("pending")), Unfetched("later", pending.call))
    before = Scrape.of(ledger)
    ledger.adjust(settled, (10, 1), DOLLAR // 2)
    ledger.commit(Fetched("later", Charge("large", 200, "provider", "ok", Tokens(70, 7), DOLLAR, "setting")))
    after = Scrape.of(ledger)
    assert (before("billed_cost_dollars"), after("billed_cost_dollars")) == (6, 1.5)
    assert (before("cost_dollars_total"), after("cost_dollars_total")) == (1, 2)
    assert all(after.counters[key] >= value for key, value in before.counters.items())


def test_labels_are_bounded_and_keep_their_places(ledger, monkeypatch):
    monkeypatch.setattr(ledger_metrics, "MAX_AGENT_MODELS", 3)
    monkeypatch.setattr(ledger_metrics, "MAX_AGENTS", 1)
    run = ledger.start()
    slow = ledger.hold(run, "slow")
    for model in ("z" * 400, "", "c", "b"):
        ledger.call(run, model=model)
    ledger.call(ledger.start("another"))
    before = Scrape.of(ledger)
    ledger.commit(Settle(slow, Charge("slow", 200, "provider", "ok", Tokens(1), 1, "setting")))
    after = Scrape.of(ledger)
    assert {tuple(sample.labels.values()): sample.value for sample in after.find("billed_calls")} == {
        ("builder", "slow"): 1,
        ("builder", "z" * MAX_LABEL_CHARACTERS): 1,
        ("builder", "unknown"): 1,
        ("builder", "other"): 2,
        ("other", "other"): 1,
    }
    assert all(after.counters[key] >= value for key, value in before.counters.items())


async def test_the_first_scrape_is_current_and_declares_every_family(rig):
    mount(rig)
    await rig.run().send("/chat/completions", CHAT)
    found = await scrape(rig)
    assert all(f"# TYPE tallygate_{name} " in found.text for name in (*FAMILIES, "overhead_seconds"))
    assert (found("billed_tokens"), found("ledger_writable"), found("ledger_readable")) == (34, 1, 1)
    assert [found("agent_state", state=state) for state in ("stopped", "running")] == [0, 1]
    assert (found("agent_restarts"), await health(rig), await health(rig, "POST")) == (2, 200, 405)


async def test_promtool_finds_no_fault_with_an_empty_page_or_a_full_one(rig, tmp_path):
    mount(rig)
    pages = [await scrape(rig)]
    with SampleLedger(tmp_path / "ledger.db") as ledger:
        ledger.budget(f"label:team={HOSTILE}", "tokens", "cumulative", 1)
        ledger.every_verdict()
    pages.append(await scrape(rig))
    assert "onerror" in pages[1].text
    assert [promtool("check", "metrics", given=page.text) for page in pages] == [(0, "")] * 2


async def test_calls_pass_while_scrapes_are_stuck_on_one_read(rig, monkeypatch):
    entered, release, reads = threading.Event(), threading.Event(), []

    def stuck():
        reads.append(None)
        entered.set()
        release.wait()
        return []

    mount(rig, stuck)
    monkeypatch.setattr("meter.metrics.pages.READ_WAIT_S", 0.01)
    try:
        for found in await asyncio.gather(*(scrape(rig) for _ in range(5))):
            assert (found("ledger_readable"), found("billed_calls")) == (0, None)
        await asyncio.to_thread(entered.wait)
        assert (await rig.run().send("/chat/completions", CHAT)).status == 200
        assert len(reads) == 1
    finally:
        release.set()
    monkeypatch.setattr("meter.metrics.pages.READ_WAIT_S", 60)
    assert (await scrape(rig))("billed_calls") == 1


async def test_readiness_follows_the_ledger(rig, tmp_path):
    mount(rig)
    await rig.writer.flush()
    with closing(sqlite3.connect(tmp_path / "ledger.db", isolation_level=None)) as other:
        other.executescript("ALTER TABLE head RENAME TO lost; ALTER TABLE events RENAME TO gone")
        rig.writer.submit(Renew())
        while await health(rig) != 503:
            pass
        found = await scrape(rig)
        other.executescript("ALTER TABLE lost RENAME TO head; ALTER TABLE gone RENAME TO events")
    assert (found("ledger_writable"), found("ledger_readable")) == (0, 0)
    await rig.writer.flush()
    assert await health(rig) == 200
