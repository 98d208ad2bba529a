"""Prices, with genai-prices' own arithmetic as the oracle."""

import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import genai_prices.data
import pytest
from genai_prices import data_snapshot
from genai_prices.data_units import unit_data

from ledger.rules.money import to_nanos
from ledger.rules.price_download import Download
from ledger.rules.usage import Tokens
from meter.charging.replies import ReplyReader
from meter.dialects import route_of
from meter.dialects.base import Pass, Reading
from meter.pricing.costs import StoredPricing, price_reply
from meter.pricing.price_data import LIBRARY, VERSION, PriceData
from meter.pricing.price_feed import parse_download
from meter.pricing.prices import PriceList, Prices, Quote
from meter.pricing.rates import NO_RATES, OwnRates
from tests.meter.rig import whole
from tests.meter.samples import CHAT, ask, chat_reply, corpus, needs_corpus

NOW = datetime(2026, 6, 1, 12, tzinfo=UTC)
PLAIN = (Tokens(1_237, 311), {})
EVERY_UNIT = {
    "cache_write_5m_tokens": 601,
    "cache_write_1h_tokens": 402,
    "input_audio_tokens": 1_009,
    "input_image_tokens": 907,
    "input_video_tokens": 503,
    "cache_audio_read_tokens": 101,
    "cache_image_read_tokens": 53,
    "cache_video_read_tokens": 29,
    "output_audio_tokens": 71,
    "output_image_tokens": 37,
    "output_video_tokens": 13,
    "output_reasoning_tokens": 211,
    "output_citation_tokens": 17,
    "web_searches": 3,
    "storage_searches": 2,
}
ADDED = {
    unit: unit_data[unit]["price_key"]
    for unit in ("web_searches", "storage_searches", "cache_write_1h_tokens")
}


@pytest.fixture
def prices():
    return Prices()


def cost_at(prices, source, reading, at_s):
    asked = StoredPricing("", {}, Quote(None, None), None)
    return price_reply(prices, PriceList(source), asked, reading, at_s)


def oracle(usage, details, model, provider, at, context):
    counts = dict(
        zip(("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"), usage, strict=True)
    )
    return genai_prices.calc_price(
        genai_prices.Usage(**counts, **details),
        model,
        provider_id=provider,
        genai_request_timestamp=at,
        price_context=context,
    )


def occasions(model):
    """The moments and contexts at which a model's price can differ."""
    variants, moments = model.price_variants or [], {NOW}
    for each in [*variants, *(model.prices if isinstance(model.prices, list) else [])]:
        if day := getattr(each.constraint, "start_date", None):
            start = datetime(day.year, day.month, day.day, tzinfo=UTC)
            moments |= {start, start - timedelta(seconds=1)}
        elif each.constraint:
            for at in (each.constraint.start_time, each.constraint.end_time):
                edge = datetime.combine(NOW, at, at.tzinfo or UTC)
                moments |= {edge, edge - timedelta(seconds=1)}
    contexts = {
        (),
        *(tuple(each.when.items()) for each in variants if each.when.keys() <= {"service_tier", "speed"}),
    }
    return [(moment, context) for moment in moments for context in contexts]


def test_every_model_that_is_priced_by_the_token(prices):
    wrong, compared = [], 0
    for provider in data_snapshot.get_snapshot().providers:
        for model in provider.models:
            if not provider.find_model(model.id):
                continue
            for at, context in occasions(model):
                rates = vars(model.get_prices(at, dict(context)))
                # The library gives the standard rates for a tier that it lists only from a later day.
                is_unlisted = context and rates == vars(model.get_prices(at))
                if rates.get("input_mtok") is None or is_unlisted:
                    continue
                edges = {tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())}
                sizes = [20_011, *(edge + beyond for edge in edges for beyond in (0, 1))]
                for usage, details in [(Tokens(size, 997, 3_001, 1_003), EVERY_UNIT) for size in sizes]:
                    expected = oracle(usage, details, model.id, provider.id, at, dict(context)).total_price
                    reading = Reading(model.id, (Pass("", usage, details),), variant=dict(context))
                    found = cost_at(prices, provider.id, reading, at.timestamp())
                    # Our own file adds fees and cache lifetimes that the library lacks.
                    card = prices.quote(PriceList(provider.id), model.id, at_s=at.timestamp()).card
                    if added := [
                        unit for unit in ADDED if unit in card.rates and rates.get(ADDED[unit]) is None
                    ]:
                        details = {unit: count for unit, count in details.items() if unit not in added}
                        reading.passes = (Pass("", usage, details),)
                        found = cost_at(prices, provider.id, reading, at.timestamp())
                    cost = found.nanos
                    assert sum(found.parts) == cost
                    compared += 1
                    if cost != to_nanos(expected):
                        wrong.append((provider.id, model.id, at, context, usage, cost, expected))
    assert wrong == []
    assert compared > 2_000
    print(f"{compared} prices compared")


@needs_corpus
def test_recorded_calls_cost_what_the_library_makes_of_the_same_reply(prices):
    flavors = {"openai-chat": "chat", "openai-responses": "responses", "openai-embeddings": "embeddings"}
    wrong, compared = [], 0
    for record in corpus():
        if not record["expected"] or "json" not in record["content_type"]:
            continue
        source, flavor = (
            f"https://{record['host']}{record['path']}",
            flavors.get(record["dialect"], "default"),
        )
        reader = ReplyReader(route_of("POST", record["path"].partition("?")[0]).dialect)
        reader.feed(record["response"].encode())
        reader.finish(whole=True)
        reading = reader.reading
        reading.stated_nanos = None
        try:
            theirs = genai_prices.extract_usage(
                json.loads(record["response"]), provider_api_url=source, api_flavor=flavor
            )
        except (LookupError, ValueError):
            continue
        counts = (theirs.usage.input_tokens, theirs.usage.output_tokens, theirs.usage.cache_read_tokens)
        # The library leaves some shapes of usage out, and counts no searches in some dialects.
        if theirs.model is None or counts != reading.usage[:3] or len(reading.passes) > 1:
            continue
        for unit in ("web_searches", "storage_searches"):
            if not theirs.usage.reported_value(unit):
                setattr(theirs.usage, unit, reading.passes[0].details.get(unit))
        try:
            expected = theirs.model.calc_price(
                theirs.usage,
                theirs.provider,
                genai_request_timestamp=NOW,
                price_context=dict(reading.variant),
            )
        except ValueError:
            continue
        if reading.passes[0].details.get("web_searches") or "aiplatform" in source:
            # Our own file has fees and regional prices that the library lacks.
            continue
        compared += 1
        if (cost := cost_at(prices, source, reading, NOW.timestamp()).nanos) != to_nanos(
            expected.total_price
        ):
            wrong.append((record["id"], cost, expected.total_price, theirs.usage, reading.passes))
    assert wrong == []
    assert compared > 500
    print(f"{compared} recorded calls compared")


@pytest.mark.parametrize(
    ("source", "model", "provider"),
    [
        ("https://api.openai.com/v1", "GPT-4o-2024-08-06", "openai"),
        ("https://generativelanguage.googleapis.com", "models/gemini-2.5-flash", "google"),
        ("https://openrouter.ai/api/v1", "anthropic/claude-sonnet-4.5", "openrouter"),
        ("http://127.0.0.1:4000", "anthropic/claude-sonnet-4-5", "anthropic"),
        ("http://127.0.0.1:4000", "gpt-4o", "openai"),
        ("azure", "gpt-4o", "azure"),
        ("anthropic", "gpt-4o", None),
        ("", "", None),
    ],
)
def test_whose_list_prices_a_model(prices, source, model, provider):
    listing = prices.listing(source, model)
    assert (listing and listing.provider.id) == provider


def test_a_model_that_is_billed_by_the_hour_has_no_price(prices):
    assert prices.listing("openai", "whisper-1")
    assert prices.quote(PriceList("openai"), "whisper-1").card is None


@pytest.mark.parametrize(
    ("setting", "stated", "stored", "priced"),
    [
        (OwnRates(Decimal(1), Decimal(1)), True, True, (100_000, "setting")),
        (NO_RATES, True, True, (7_000_000, "reply")),
        (NO_RATES, False, True, (300_000, "user-rate")),
        (NO_RATES, False, False, (400_000, "price-data")),
        (OwnRates(output=Decimal(0)), False, False, (200_000, "setting")),
        (OwnRates(input=Decimal(1)), False, False, (280_000, "setting")),
        (OwnRates(Decimal("0.00000625"), Decimal(0)), False, False, (1, "setting")),
    ],
)
async def test_the_order_of_price_sources(rig, setting, stated, stored, priced):
    run, cost = rig.run(rates=setting), {"cost": 0.007} if stated else {}
    rig.user_rates = {"gpt-4o": OwnRates(Decimal(3), Decimal(3))} if stored else {}
    rig.upstream.script = whole(chat_reply(model="gpt-4o-2024-08-06", prompt_cache_hit_tokens=40, **cost))
    await run.send(CHAT, ask("GPT-4o"))
    call = await run.only_call()
    assert (call.cost_nanos, call.series.priced_by) == priced


async def test_a_new_rate_applies_from_the_next_call(rig):
    run, rig.upstream.script = rig.run(), whole(chat_reply())
    for rig.user_rates in ({}, {"gpt-4o": OwnRates(Decimal(1), Decimal(1))}, {}):
        await run.send(CHAT, ask())
    assert [call.cost_nanos for call in await run.calls()] == [450_000, 120_000, 450_000]


async def test_a_rate_that_rises_during_a_call_does_not_take_it_past_its_hold(rig):
    async def answer_after_the_rise(request):
        rig.user_rates = {"gpt-4o": OwnRates(Decimal(9_000), Decimal(9_000))}
        # Another call would do this.
        rig.prices.refresh()
        return await whole(chat_reply())(request)

    run, rig.upstream.script = rig.run(), answer_after_the_rise
    await run.send(CHAT, ask())
    assert (await run.only_call()).cost_nanos == 450_000


MODEL = {"id": "new", "match": {"equals": "new"}, "prices": {"input_mtok": 0.1, "output_mtok": 7}}
PROVIDERS = [{"id": "acme", "name": "Acme", "api_pattern": "https://acme\\.invalid", "models": [MODEL]}]


def test_a_downloaded_list_replaces_the_built_in_one():
    download = Download(VERSION, "2026-03-01", json.dumps(PROVIDERS))
    prices = Prices(download=lambda: download)
    reading = Reading("new", (Pass("", *PLAIN),))
    assert cost_at(prices, "https://acme.invalid/v1", reading, 0)[:2] == (2_300_700, "price-data")
    assert PriceData(download).origin == f"{LIBRARY}, updated 2026-03-01"
    assert PriceData(download._replace(library="0.0.1")).origin == LIBRARY


def test_a_download_of_the_built_in_list_is_read_as_that_list():
    def as_published(value):
        if isinstance(value, Decimal | date | time):
            return float(value) if isinstance(value, Decimal) else value.isoformat()
        return {key.rstrip("_"): each for key, each in vars(value).items() if key != "extractors"}

    def used(provider):
        models = [(m.id, m.match, m.prices, m.price_variants, m.context_window) for m in provider.models]
        matches = (provider.api_pattern, provider.model_match, provider.provider_match)
        return provider.id, provider.name, matches, provider.fallback_model_providers, models

    feed = json.dumps({"units": {}, "providers": genai_prices.data.providers}, default=as_published)
    for read, built_in in zip(parse_download(feed.encode()), genai_prices.data.providers, strict=True):
        assert used(read) == used(built_in)


@pytest.mark.parametrize(
    "data",
    [
        b"<html>",
        b"\xff",
        b"[" * 10**5,
        *(
            json.dumps(value).encode()
            for value in (
                [],
                {},
                [1],
                [{"id": "acme"}],
                {"providers": 1},
                [PROVIDERS[0] | {"api_pattern": "("}],
                *(
                    [PROVIDERS[0] | {"models": [MODEL | change]}]
                    for change in (
                        *({"prices": {"input_mtok": price}} for price in ("free", "NaN", -1)),
                        {"prices": []},
                        {"prices": [{"prices": {}, "constraint": {"weekday": 1}}]},
                        {"price_variants": [{"prices": {}}]},
                        {"match": {"sounds_like": "new"}},
                        {"match": {"regex": "("}},
                    )
                ),
            )
        ),
    ],
    ids=lambda data: repr(data[-40:]),
)
def test_a_bad_download_is_rejected_and_the_built_in_list_stands(caplog, data):
    with pytest.raises(ValueError, match=r"."):
        parse_download(data)
    assert PriceData(Download(VERSION, "2026-03-01", data.decode(errors="replace"))).find("openai", "gpt-4o")
    assert "tallygate prices update" in caplog.text
