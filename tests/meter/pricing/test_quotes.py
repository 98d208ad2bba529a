"""Which rates a call gets: by its tier, by its model's names, and by what a user has stored."""

import time
from decimal import Decimal
from urllib.parse import quote as escaped

import pytest

from ledger.rules.money import decimal_text
from ledger.rules.usage import Tokens
from meter.dialects.base import Pass, Reading, variant_of
from meter.pricing.costs import StoredPricing, price_again, price_reply, stored_pricing
from meter.pricing.prices import PriceList, Prices
from meter.pricing.rates import NO_RATES, OwnRates, dollars_per
from meter.pricing.records import record_from
from tests.meter.rig import whole
from tests.meter.samples import RESPONSES, ask, message, response

SONNET = "claude-sonnet-4-5"
ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3"
GOV = "https://bedrock-runtime.us-gov-west-1.amazonaws.com"
PLAIN = Tokens(100_000, 1_000)
READ = Tokens(100_000, 0, 100_000)
WRITTEN = Tokens(100_000, 0, 0, 100_000)
FOR_AN_HOUR = {"cache_write_1h_tokens": 100_000}


def rates(like="", **kinds):
    return OwnRates.of({kind: Decimal(str(rate)) for kind, rate in kinds.items()}, like)


class Shop:
    def __init__(self):
        self.stored = {}
        self.prices = Prices(lambda: self.stored)

    def cost(self, model, usage=PLAIN, details=(), source="", own=NO_RATES, asked=None, more=(), **variant):
        self.prices.refresh()
        price_list, asked = PriceList(source, own), asked or model
        held = StoredPricing(asked, {}, self.prices.quote(price_list, asked), None)
        reading = Reading(model, (Pass("", usage, dict(details)), *more), variant=variant)
        return price_reply(self.prices, price_list, stored_pricing(held.as_text()), reading, time.time())

    def said(self, *arguments, **more):
        """The dollars, and then the gaps."""
        cost = self.cost(*arguments, **more)
        return " ".join(["unpriced" if cost.nanos is None else decimal_text(cost.nanos), *cost.gaps])


@pytest.fixture
def shop(tmp_path):
    return Shop()


@pytest.mark.parametrize(
    ("source", "model", "variant"),
    [
        ("", "gpt-5.4", {"service_tier": "ultrafast"}),
        ("azure", "gpt-6-astra", {"service_tier": "ultrafast"}),
        ("", SONNET, {"speed": "fast"}),
        ("", SONNET, {"inference_geo": "mars"}),
        ("bedrock", "us.amazon.nova-pro-v1:0", {"latency": "optimized"}),
        ("bedrock", "meta.llama3-8b-instruct-v1:0", {"partition": "us-gov"}),
    ],
)
def test_a_variant_with_no_price_never_gets_the_standard_rates(shop, source, model, variant):
    [gap] = ("=".join(pair) for pair in variant.items())
    quote = shop.prices.quote(PriceList(source), model, variant=variant_of(variant))
    assert (quote.card, quote.priced_by, quote.gaps) == (None, None, (gap,))
    assert shop.said(model, source=source, **variant) == f"unpriced {gap}"


def test_a_pass_by_a_model_with_no_price_leaves_the_call_unpriced(shop):
    assert shop.said(SONNET, more=[Pass("claude-next", PLAIN, {})]) == "unpriced model=claude-next"
    assert (
        shop.said("claude-next", asked=SONNET, more=[Pass(SONNET, PLAIN, {})]) == "unpriced model=claude-next"
    )


def test_capacity_that_was_bought_beforehand_counts_at_list_and_is_marked(shop):
    assert shop.said(SONNET, service_tier="priority") == "0.315 service_tier=priority"


@pytest.mark.parametrize(
    ("source", "model", "asked", "said"),
    [
        ("azure", "gpt-5-mini-2025-08-07", "model-router", "0.041"),
        ("bedrock", "claude-sonnet-4-6", "a1b2c3", "0.3465"),
        ("bedrock", SONNET, "a1b2c3", "0.3465"),
        (GOV, "claude-sonnet-4-5-20250929", "a1b2c3", "0.378"),
        ("bedrock", "us-gov.anthropic.claude-opus-5", None, "0.63"),
        ("bedrock", "us.anthropic.claude-mythos-5-1", None, "1.155"),
        ("vertex", "gpt-6.2-sol", None, "0.21 vertex_list_price"),
        ("https://aiplatform.us.rep.googleapis.com", "openai/gpt-6.2-sol", None, "0.231 vertex_list_price"),
        ("", "claude-mythos-5-3", None, "unpriced"),
    ],
)
def test_a_model_by_a_name_that_the_data_lacks(shop, source, model, asked, said):
    assert shop.said(model, source=source, asked=asked) == said


@pytest.mark.parametrize(
    ("source", "model", "fee", "dollars"),
    [
        ("", "gpt-5-search-api", "web_searches", "0.01"),
        ("", "gpt-4o-search-preview", "web_searches", "0.025"),
        ("", "gpt-4o-mini-search-preview-2025-03-11", "web_searches", "0.025"),
        ("azure", "gpt-5.5", "containers", "0.033"),
        ("", "gpt-5.5", "containers", "0.03"),
        ("vertex", "gemini-2.5-pro", "retrievals", "0.0025"),
        ("", SONNET, "containers", "0.01667"),
        ("bedrock", "us.amazon.nova-pro-v1:0", "guardrail_units", "0.00067"),
    ],
)
def test_the_fee_for_one_use(shop, source, model, fee, dollars):
    assert dollars_per(shop.prices.quote(PriceList(source), model).card.rates[fee].base, 1) == Decimal(
        dollars
    )


def test_what_a_user_leaves_out_keeps_its_proportion(shop):
    shop.stored = {SONNET: rates(input=2.55, output=12.75, cached=0.255, cache_write=3.1875)}
    assert shop.said(f"{SONNET}-20250929", WRITTEN, FOR_AN_HOUR) == "0.51"
    shop.stored = {"gpt-5.4": rates(input=1, output=3)}
    assert shop.said("gpt-5.4", READ) == "0.01"
    assert shop.said("gpt-5.4", Tokens(300_000, 1_000)) == "0.6045"
    assert shop.said("gpt-5.4", service_tier="priority") == "0.206"


def test_the_settings_are_flat_but_for_the_cache(shop):
    own = rates(input=1, output=3)
    assert shop.said("gpt-5.4", READ, own=own) == "0.01"
    assert shop.said("gpt-5.4", READ, own=own, service_tier="gold") == "0.01"
    assert shop.said("gpt-5.4", Tokens(300_000, 1_000), own=own, service_tier="priority") == "0.303"


@pytest.mark.parametrize("is_setting", [False, True])
def test_the_cache_of_an_unlisted_model_is_guessed_high_and_marked(shop, is_setting):
    def said(own, *usage):
        shop.stored = {} if is_setting else {"house": own}
        return shop.said("house", *usage, own=own if is_setting else NO_RATES)

    two = {"input": 4, "output": 20}
    assert said(rates(**two), PLAIN) == "0.42"
    assert said(rates(**two), READ) == "0.2 cache_read_tokens"
    assert said(rates(**two), WRITTEN) == "0.5 cache_write_tokens"
    assert said(rates(**two, cache_write=5), WRITTEN, FOR_AN_HOUR) == "0.8 cache_write_1h_tokens"
    assert said(rates(**two, cache_write_1h=7), WRITTEN, FOR_AN_HOUR) == "0.7"
    assert said(rates(**two, cached=4), READ) == "0.4"
    assert said(rates(input=0, output=0), READ) == "0"


def test_a_model_like_another(shop):
    shop.stored = {"house": rates(SONNET), "dear": rates(SONNET, input=6), "auto": rates("gpt-5.5")}
    assert [shop.said(model, READ) for model in ("house", "dear")] == ["0.03", "0.06"]
    assert shop.said("house", details={"web_searches": 1}, source="openai") == "0.325"
    assert shop.said("gpt-5-mini", asked="auto") == "0.027"


def test_a_tier_needs_rates_of_its_own_where_the_data_has_none(shop):
    shop.stored = {"gpt-5.4": rates(input=1, output=1), "house": rates(input=1, output=1)}
    for model in list(shop.stored):
        assert shop.said(model, service_tier="gold") == "unpriced service_tier=gold"
        shop.stored = shop.stored | {f"{model} at gold": rates(input=9, output=0)}
        assert [shop.said(model, service_tier=tier) for tier in ("gold", "default")] == ["0.9", "0.101"]


@pytest.mark.parametrize(
    ("source", "stored", "model", "applies"),
    [
        ("", SONNET, f"{SONNET}-20250929", True),
        ("", f"{SONNET}-20250929", SONNET, True),
        ("", SONNET, f"anthropic/{SONNET}", True),
        ("vertex", SONNET, f"{SONNET}@20250929", True),
        ("bedrock", SONNET, f"global.anthropic.{SONNET}-20250929-v1:0", True),
        ("bedrock", ARN, "a1b2c3", True),
        ("", "gpt-5.6-sol", "gpt-5.6", True),
        ("", "house", "house-2026-01-01", True),
        ("", "house-2026-01-01", "house-2026-02-02", False),
        ("", "house-large", "house", False),
        ("", "claude-sonnet-4", SONNET, False),
        ("", "gpt-4o", "gpt-4o-2024-05-13", False),
        ("", "gpt-5-mini", "gpt-5", False),
        ("", "gpt-4o-mini-at-home", "gpt-4o-mini", False),
    ],
)
def test_stored_rates_apply_to_the_models_other_names(shop, source, stored, model, applies):
    shop.stored = {stored: rates(input=1, output=1)}
    assert (shop.cost(model, source=source)[:2] == (101_000_000, "user-rate")) is applies


def test_a_profile_can_be_like_a_model(shop):
    shop.stored = {ARN: rates("global.anthropic.claude-sonnet-4-6")}
    assert shop.said("a1b2c3", source="bedrock") == "0.315"
    assert shop.said("claude-sonnet-4-6", source="bedrock", asked="a1b2c3") == "0.315"


def test_a_record_has_all_that_prices_a_call_again(shop):
    record = shop.cost("a1b2c3", WRITTEN, FOR_AN_HOUR, source=GOV).record
    assert "amazonaws" not in record
    shop.stored = {ARN: rates(SONNET)}
    shop.prices.refresh()
    assert price_again(shop.prices, record_from(record), time.time()).nanos == 720_000_000


@pytest.mark.parametrize(("stored", "dollars"), [({}, "0.3465"), ({ARN: rates(input=1, output=1)}, "0.101")])
async def test_a_call_to_a_profile_is_priced_by_the_model_behind_it(rig, stored, dollars):
    run, rig.user_rates = rig.run(nanos=5 * 10**9, source="bedrock"), stored
    rig.upstream.script = whole(message(model="claude-sonnet-4-6", input_tokens=100_000, output_tokens=1_000))
    body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 1_000, "messages": []}
    assert (await run.send(f"/model/{escaped(ARN, safe='')}/invoke", body)).status == 200
    assert (await run.only_call()).as_json()["cost_usd"] == dollars


async def test_a_call_that_was_served_in_a_tier_with_no_price_keeps_its_record(rig):
    run, rig.upstream.script = rig.run(nanos=10**9), whole(response(service_tier="gold"))
    await run.send(RESPONSES, ask())
    call = await run.only_call()
    assert call.cost_nanos > 0
    assert record_from(call.details.price_record).reading.variant == {"service_tier": "gold"}
