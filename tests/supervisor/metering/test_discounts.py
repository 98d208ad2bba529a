"""`tallygate prices discount`: on past calls, on new calls and their holds, and in the team's file."""

from decimal import Decimal
from functools import partial

import pytest

from ledger.rules.admission import Bound
from ledger.rules.commands import Hold, HoldRequest, Reported, Settle
from ledger.rules.scopes import EVERYTHING
from ledger.rules.usage import Charge, Sums, Tokens
from ledger.rules.windows import DAY_MS
from meter.pricing.rates import OwnRates
from supervisor.config.settings.discounts import discount_for
from tests.meter.rig import open_rig, whole
from tests.sample_ledger import DOLLAR, SampleLedger
from tests.supervisor.metering.test_spans import run_an_agent
from tests.supervisor.operating import calls, cli, cli_json, state_folder

CHAT = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 10_000}
REPLY = {"model": "gpt-4o", "choices": [], "usage": {"prompt_tokens": 20, "completion_tokens": 10_000}}
LIST_NANOS = 20 * 2_500 + 10_000 * 10_000


@pytest.fixture
def ledger():
    with SampleLedger(state_folder() / "ledger.db") as sample:
        yield sample


def call(ledger, account, nanos=DOLLAR, model="gpt-5", priced_by="price-data", credential="held"):
    ask = HoldRequest(account, model, Bound(10, nanos, choices=0), priced_by, credential=credential)
    if isinstance(hold := ledger.commit(ask).admission.results[ask], Hold):
        ledger.commit(Settle(hold, Charge(model, 200, "provider", "ok", Tokens(5, 5), nanos, priced_by)))
    return hold


def discount(percent, first="2026-03-18", provider="openai", code=0):
    return cli("prices", "discount", provider, percent, "--from", first, code=code)


def listed():
    return cli_json("prices", "discount")["discounts"]


def costs():
    return [each["cost_usd"] for each in calls()]


def test_past_calls_are_corrected_from_the_day_on_and_keep_their_list_price(ledger):
    run = ledger.start()
    for _ in range(3):
        call(ledger, run)
        ledger.now_ms += DAY_MS
    assert "2 past calls" in discount("15%", "2026-03-19").stdout
    assert costs() == ["1", "0.85", "0.85"]
    discount("0%", "2026-03-20")
    assert costs() == ["1", "0.85", "1"]
    total = cli_json("report")["total"]
    assert (total["calls"], total["cost_usd"], total["list_cost_usd"]) == (3, "2.85", "3")
    assert "No past call" in discount("15%", "2026-03-19").stdout
    cli("verify")


def test_a_discount_that_is_removed_leaves_the_same_cost(ledger):
    run = ledger.start()
    for nanos in range(1_000, 1_020):
        call(ledger, run, nanos)
    before = costs()
    discount("51%")
    discount("12.5%")
    cli("prices", "discount", "openai", "--from", "2026-03-18", "--remove")
    assert costs() == before
    assert listed() == []


def test_only_that_providers_list_prices_are_discounted(ledger):
    run, gateway, other = (ledger.start(provider=name) for name in ("openai", "llm.example.com", "azure"))
    call(ledger, run, priced_by="user-rate")
    call(ledger, run, credential="subscription")
    call(ledger, other)
    call(ledger, gateway, model="claude-opus-5")
    call(ledger, gateway)
    discount("50%")
    assert costs() == ["1", "1", "1", "1", "0.5"]
    discount("0%", provider="https://LLM.example.com/v1")
    assert costs() == ["1"] * 5


def test_a_budget_gets_the_room_back(ledger):
    ledger.budget(EVERYTHING, "dollars", "monthly", DOLLAR)
    run = ledger.start()
    call(ledger, run)
    assert not isinstance(call(ledger, run, DOLLAR // 4), Hold)
    discount("25%")
    assert isinstance(call(ledger, run, DOLLAR // 4), Hold)
    cli("verify")


def test_self_reported_usage_is_corrected_in_its_own_month(ledger):
    run = ledger.start(proxied=False)
    ledger.commit(Reported(run, 1, "gpt-5", Sums(1, 100, 0, 0, 0, DOLLAR), "price-data"))
    discount("20%")
    ledger.now_ms += 31 * DAY_MS
    ledger.commit(Reported(run, 2, "gpt-5", Sums(1, 100, 0, 0, 0, 0), "setting"))
    rows = cli_json("report", "--by", "month")["rows"]
    assert [(row["month"], row["cost_usd"]) for row in rows] == [("2026-03", "0.8"), ("2026-04", "0")]
    cli("verify")


@pytest.mark.parametrize("typed", ["15%", "15", " 15 % ", "15.0%", "15,00%", "15 percent"])
def test_a_percentage_as_people_type_it(typed):
    discount(typed, "2026/3/18", "OpenAI")
    assert listed() == [{"provider": "openai", "from": "2026-03-18", "discount": "15%"}]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("0.15",), "ambiguous"),
        (("100%",), "under 100%"),
        (("15%", "3/4/2026"), "ambiguous"),
        (("15%", "2026-03-18T14:00"), "UTC day"),
        (("15%", "2026-03-18", "opnai"), "nor one of: openai"),
    ],
)
def test_a_mistake_is_refused(words, said):
    assert said in discount(*words, code=2).stderr
    assert listed() == []


def test_it_is_audited_and_goes_through_the_team_file(ledger):
    call(ledger, ledger.start(provider="llm.example.com"))
    discount("15%", provider="llm.example.com")
    assert "discount.set" in cli("audit").stdout
    text = cli("export").stdout
    assert "No changes" in cli("apply", "-", input=text).stdout
    cli("apply", "-", "--dry-run", input=text.replace("15%", "20%"))
    assert costs() == ["0.85"]
    assert "1 past call" in cli("apply", "-", input=text.replace("15%", "20%")).stderr
    assert costs() == ["0.8"]
    assert "line 2" in cli("apply", "-", input='[discounts.openai]\nsoon = "5%"', code=2).stderr


def test_it_is_shown_with_the_list_price():
    discount("15%")
    assert cli_json("prices", "show", "gpt-4o")["discount"] == "15%"
    assert cli_json("prices", "show", "gpt-4o", "--provider", "azure")["discount"] is None


def test_inside_a_run_it_can_only_be_listed(monkeypatch):
    monkeypatch.setattr("supervisor.cli.restrictions.is_inside_a_run", lambda: True)
    discount("15%", code=9)
    cli("prices", "discount", "openai", "--remove", code=9)
    assert listed() == []


@pytest.fixture
async def rig(tmp_path):
    async with open_rig(tmp_path) as rig:
        rig.prices.discount_for = partial(discount_for, {"openai": {"2026-01-01": "50%"}})
        rig.upstream.script = whole(REPLY)
        yield rig


async def test_a_new_call_is_held_and_charged_at_the_discount(rig):
    run = rig.run(nanos=LIST_NANOS * 6 // 10, source="openai", provider="openai")
    assert (await run.send("/v1/chat/completions", CHAT)).status == 200
    assert rig.upstream.seen[0].caps == {"max_tokens": 10_000}
    found = await run.only_call()
    assert (found.cost_nanos, found.series.discount, found.overshoot) == (LIST_NANOS // 2, "50%", None)


async def test_a_stated_cost_is_discounted_and_own_rates_are_not(rig):
    rig.upstream.script = whole(REPLY | {"usage": REPLY["usage"] | {"cost": 0.1}})
    stated, own = rig.run(provider="openai"), rig.run(provider="openai", rates=OwnRates(0, 1))
    for run in (stated, own):
        await run.send("/v1/chat/completions", CHAT)
    assert [(await run.only_call()).cost_nanos for run in (stated, own)] == [DOLLAR // 20, DOLLAR // 100]


async def test_a_background_response_is_fetched_at_the_discount_that_it_was_held_at(rig):
    run, queued = rig.run(provider="openai"), {"id": "resp_1", "object": "response", "status": "queued"}
    rig.upstream.script = whole(queued)
    await run.send("/v1/responses", {"model": "gpt-4o", "input": "Hi", "background": True})
    rig.prices.discount_for = lambda *_: ""
    usage = {"input_tokens": 20, "output_tokens": 10_000}
    rig.upstream.script = whole(queued | {"status": "completed", "model": "gpt-4o", "usage": usage})
    await run.send("/v1/responses/resp_1", method="GET")
    found = await run.only_call()
    assert (found.cost_nanos, found.series.discount) == (LIST_NANOS // 2, "50%")


async def test_an_engine_reads_the_discount_from_the_ledger():
    discount("40%", provider="127.0.0.1")
    await run_an_agent()
    total = cli_json("report")["total"]
    assert Decimal(total["cost_usd"]) == Decimal(total["list_cost_usd"]) * Decimal("0.6") > 0
    assert "No past call" in discount("40%", provider="127.0.0.1").stdout
