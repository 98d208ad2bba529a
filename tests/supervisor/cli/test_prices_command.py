"""`tallygate prices`: storing rates, and pricing the calls that lacked them."""

import pytest

from ledger.rules.commands import Settle
from ledger.rules.usage import Tokens
from meter.charging.charges import stated_charge
from meter.dialects.base import Pass, Reading
from meter.pricing.costs import StoredPricing, price_reply
from meter.pricing.prices import PriceList, Prices, Quote
from supervisor.config.registry.stored import read_rates
from supervisor.config.state.home import Home
from tests.sample_ledger import SampleLedger
from tests.supervisor.operating import calls, cli, cli_json, state_folder

SONNET = "claude-sonnet-4-5"


def shown(model):
    rates = cli_json("prices", "show", model)["rates"]
    return {(each["unit"], each["variant"]): each["usd"] for each in rates if not each["above_input_tokens"]}


def test_every_rate_can_be_given_and_the_rest_follow_a_listed_model():
    more = ("--rate", "Web searches=$3", "--rate=cache_read_tokens=0.2", "--cache-write-1h=9")
    assert "not known" not in cli("prices", "set", "mine", "--like", SONNET, "--input=6", *more).stderr
    cli("prices", "set", "mine", "--tier", "Priority", "--like", SONNET, "--output=99")
    assert {
        ("input_tokens", None): "6",
        ("output_tokens", None): "15",
        ("cache_read_tokens", None): "0.2",
        ("cache_write_tokens", None): "7.5",
        ("cache_write_1h_tokens", None): "9",
        ("web_searches", None): "3",
        ("output_tokens", "service_tier=priority"): "99",
    }.items() <= shown("mine").items()
    cli("prices", "remove", "mine", "--tier=priority")
    assert "add --cached or --like" in cli("prices", "set", "mine", "--input=4", "--output=20").stderr
    assert ("web_searches", None) not in shown("mine")
    assert "assumed" in cli("prices", "show", "mine").stdout


@pytest.mark.parametrize(
    ("options", "code", "said"),
    [
        ([], 2, "Give --like MODEL, or --input and --output"),
        (["--input=1"], 2, "Give both --input and --output"),
        (["--like=claude-sonet"], 3, "no price for claude-sonet"),
        (["--like=gpt-5", "--rate=naps=1"], 2, "The units are"),
        (["--like=gpt-5", "--rate=input=1", "--input=2"], 2, "given twice"),
        (["--like=gpt-5", "--tier=a b"], 2, "--tier"),
    ],
)
def test_rates_that_would_price_nothing_are_not_stored(options, code, said):
    assert said in cli("prices", "set", "mine", *options, code=code).stderr
    assert read_rates(Home.open()) == {}


def test_a_call_with_no_record_is_priced_by_its_counts():
    with SampleLedger(state_folder() / "ledger.db") as ledger:
        run = ledger.start()
        for model, nanos in (("mine", None), ("other", None), ("mine", 5)):
            ledger.call(run, (100_000, 1_000), nanos, model)
    assert "still missing for 2 calls" in cli("prices", "reprice").stderr
    for model in ("mine", "other"):
        cli("prices", "set", model, "--like", SONNET)
    assert cli("prices", "reprice", "MINE").stdout == "Repriced 1 call, from $0.00 to $0.315.\n"
    assert [call["cost_usd"] for call in calls()] == ["0.315", None, "0.000000005"]
    assert [cli_json("prices", "reprice")["calls"] for _ in range(2)] == [1, 0]
    cli("verify")


def book(ledger, run, model, usage, details=(), **variant):
    prices = Prices(lambda: read_rates(Home.open()))
    prices.refresh()
    reading = Reading(model, (Pass("", usage, dict(details)),), True, variant=variant)
    cost = price_reply(prices, PriceList(), StoredPricing(model, {}, Quote(None, None), None), reading, 2e9)
    charge = stated_charge(model, 200, reading, cost)
    ledger.commit(Settle(ledger.hold(run, model, sum(usage[:2]), 0), charge))


def test_new_rates_correct_only_the_calls_that_lacked_them():
    cli("prices", "set", "mine", "--input=4", "--output=20")
    with SampleLedger(state_folder() / "ledger.db") as ledger:
        run = ledger.start()
        book(ledger, run, "mine", Tokens(100_000, 0))
        book(ledger, run, "mine", Tokens(200_000, 0, 100_000, 100_000), {"cache_write_1h_tokens": 100_000})
        book(ledger, run, "gpt-5.4", Tokens(100_000, 0), service_tier="gold")
    assert [call["cost_usd"] for call in calls()] == ["0.4", "1", None]
    assert cli_json("prices", "reprice")["calls"] == 0
    cli("prices", "set", "mine", "--like", SONNET)
    cli("prices", "set", "gpt-5.4", "--tier=gold", "--input=7")
    done = {"calls": 2, "before_usd": "1", "after_usd": "1.33", "lacking_calls": 0}
    assert cli_json("prices", "reprice").items() >= done.items()
    assert [(call["cost_usd"], call["corrected"], call["price_gaps"]) for call in calls()] == [
        ("0.4", False, []),
        ("0.63", True, []),
        ("0.7", True, []),
    ]
    assert "Incomplete" not in cli("report").stdout
    cli("verify")


def test_the_settings_give_a_rate_for_writes_that_last_an_hour():
    cli("agent", "register", "coder")
    cli("agent", "config", "set", "coder", "cost.rate.cache_write_1h", "5.10")
    rates = cli_json("prices", "show", SONNET, "--agent", "coder")["rates"]
    assert next(each["usd"] for each in rates if each["unit"] == "cache_write_1h_tokens") == "5.1"
