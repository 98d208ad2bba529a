"""A budget holds on the side roads, and stays out of the way of work that it can pay for."""

import asyncio
from decimal import Decimal

import pytest

from meter.pricing.rates import OwnRates
from tests.meter.rig import after, deciding, streamed, until, whole
from tests.meter.samples import (
    CHAT,
    GEMINI,
    MESSAGES,
    RESPONSES,
    ask,
    ask_gemini,
    chat_reply,
    gemini_reply,
    message,
    response,
    response_events,
    sse,
)

CENT = 10**7
OPUS = "claude-opus-4-6"
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def cap_of(seen):
    return min(seen.caps.values(), default=None)


async def spent(run):
    return sum(call.cost_nanos for call in await run.calls())


async def test_a_chat_call_with_a_thinking_budget_gets_a_cap_above_it(rig):
    run = rig.run(nanos=100 * CENT)
    deciding(rig, lambda seen: whole(chat_reply(100, cap_of(seen), OPUS)))
    await run.send(CHAT, ask(OPUS, thinking={"type": "enabled", "budget_tokens": 30_000}))
    assert [cap_of(seen) > 30_000 + 4_096 for seen in rig.upstream.seen] == [True]
    assert await spent(run) <= 100 * CENT


async def test_a_background_response_is_priced_as_its_request_was(rig):
    rig.user_rates = {"house": OwnRates(Decimal(0), Decimal(900))}
    run, body = rig.run(nanos=100 * CENT), {"model": "house", "background": True, "max_output_tokens": 1_000}
    rig.upstream.script = whole(response(status="queued", usage=None))
    await run.send(RESPONSES, body)
    rig.upstream.script = whole(
        response(model="house-2026-01-01", usage={"input_tokens": 9, "output_tokens": 990})
    )
    await run.send(f"{RESPONSES}/resp_1", method="GET")
    assert await spent(run) == 891_000_000
    assert (await run.send(RESPONSES, body)).status == 402


async def test_a_rate_that_rises_before_the_fetch_does_not_apply_to_it(rig):
    run, rig.upstream.script = rig.run(), whole(response(status="queued", usage=None))
    await run.send(RESPONSES, ask(background=True))
    rig.user_rates = {"gpt-4o": OwnRates(Decimal(9_000), Decimal(9_000))}
    rig.upstream.script = whole(response())
    await run.send(f"{RESPONSES}/resp_1", method="GET")
    assert await spent(run) == 450_000


async def test_a_background_response_from_another_model_is_charged_at_that_models_rates(rig):
    run, rig.upstream.script = rig.run(), whole(response(status="queued", usage=None))
    await run.send(RESPONSES, ask(background=True))
    rig.upstream.script = whole(response(model="gpt-4o-mini"))
    await run.send(f"{RESPONSES}/resp_1", method="GET")
    assert await spent(run) == 27_000


async def test_a_background_response_is_fetched_while_its_stream_is_open(rig):
    run, end = rig.run(nanos=500 * CENT), asyncio.Event()
    rig.upstream.script = streamed(sse(response_events()[0]), end)
    async with run.open(RESPONSES, ask(background=True, stream=True)) as reply:
        await reply.content.readany()
        rig.upstream.script = whole(response(usage={"input_tokens": 9, "output_tokens": 10}))
        await run.send(f"{RESPONSES}/resp_1", method="GET")
    call = await run.only_call()
    assert (call.usage.tokens, call.series.basis) == (19, "provider")


async def test_a_dearer_tier_is_held_for_once_it_has_been_served(rig):
    deciding(
        rig, lambda seen: whole(chat_reply(100, cap_of(seen) or 9, "gpt-5.4") | {"service_tier": "priority"})
    )
    await rig.run().send(CHAT, ask("gpt-5.4"))
    await rig.settled()
    run = rig.run(nanos=10 * CENT)
    await run.send(CHAT, ask("gpt-5.4"))
    assert 8 * CENT < await spent(run) <= 10 * CENT


async def test_a_listed_window_is_no_bound_on_input(rig):
    run = rig.run(tokens=70_000, source="deepseek")
    assert (await run.send(CHAT, ask("deepseek-chat", "word" * 120_000))).status == 402


async def test_an_image_on_a_newer_model_is_held_for_in_full(rig):
    body = ask("gpt-6", [IMAGE], max_tokens=10)
    assert [(await rig.run(tokens=tokens).send(CHAT, body)).status for tokens in (36_000, 39_000)] == [
        402,
        200,
    ]


@pytest.mark.parametrize(
    ("path", "body", "reply"),
    [
        (CHAT, ask(), chat_reply() | {"choices": [{"finish_reason": "length"}]}),
        (MESSAGES, ask(OPUS, max_tokens=20_000), message() | {"stop_reason": "max_tokens"}),
        (RESPONSES, ask(), response(status="incomplete", incomplete_details={"reason": "max_output_tokens"})),
        (GEMINI, ask_gemini(), gemini_reply(finish="MAX_TOKENS")),
    ],
)
@pytest.mark.parametrize(("tokens", "is_cut"), [(8_000, True), (500_000, False)])
async def test_a_reply_is_marked_as_cut_only_if_a_budget_lowered_its_cap(
    rig, path, body, reply, tokens, is_cut
):
    run, rig.upstream.script = rig.run(tokens=tokens), whole(reply)
    await run.send(path, body)
    assert ((await run.only_call()).as_json()["cut_by_budget"], run.meter.ended_on_cut) == (is_cut, is_cut)


@pytest.mark.parametrize(
    ("path", "body", "cents", "least"),
    [
        (RESPONSES, ask("gpt-5.4"), 1_000, 128_000),
        (
            MESSAGES,
            ask(OPUS, max_tokens=64_000, thinking={"type": "enabled", "budget_tokens": 31_999}),
            150,
            50_000,
        ),
    ],
)
async def test_a_call_that_is_alone_may_write_what_the_budget_can_pay_for(rig, path, body, cents, least):
    await rig.run(nanos=cents * CENT).send(path, body)
    assert cap_of(rig.upstream.seen[0]) >= least


@pytest.mark.parametrize(
    ("path", "body", "cents", "calls", "at_once"),
    [
        (CHAT, ask(service_tier="default"), 125, 6, 6),
        (CHAT, ask(), 200, 6, 6),
        (MESSAGES, ask("claude-opus-4-5", "x" * 40_000, max_tokens=64_000), 500, 8, 4),
    ],
)
async def test_parallel_calls_share_the_room_and_a_tiny_one_passes(rig, path, body, cents, calls, at_once):
    run, answer = rig.run(nanos=cents * CENT), asyncio.Event()
    reply = whole(chat_reply() if path == CHAT else message())
    deciding(rig, lambda seen: reply if b"tiny" in seen.body else after(answer, reply))
    sending = [asyncio.create_task(run.send(path, body)) for _ in range(calls)]
    await until(lambda: len(rig.upstream.seen) >= at_once and run.meter.calls_seen == calls)
    assert (await run.send(path, ask(body["model"], "tiny", max_tokens=50))).status == 200
    answer.set()
    assert [each.status for each in await asyncio.gather(*sending)] == [200] * calls
    assert all(cap_of(seen) >= 16_000 for seen in rig.upstream.seen if b"tiny" not in seen.body)


@pytest.mark.parametrize(
    ("path", "body", "cents"),
    [
        (MESSAGES, ask(OPUS, "x" * 89_000, max_tokens=64_000, cache_control={}), 50),
        (MESSAGES, ask(OPUS, "x" * 400_000, max_tokens=64_000), 200),
        (RESPONSES, {"model": "gpt-5.4", "input": "x" * 200_000}, 30),
        (GEMINI, ask_gemini({"text": "x" * 400_000}), 10),
    ],
)
async def test_input_is_counted_before_a_call_is_refused_on_its_bound(rig, path, body, cents):
    rig.upstream.counter = lambda body: len(body) // 4
    assert (await rig.run(nanos=cents * CENT).send(path, body)).status == 200
    rig.upstream.counter = None
    assert (await rig.run(nanos=cents * CENT, agent="other").send(path, body)).status == 402
    assert (len(rig.upstream.counted), [refusal.guessed for refusal in rig.refusals]) == (2, [True])


async def test_a_call_that_its_client_gave_up_keeps_its_hold_until_it_is_answered(rig):
    run, body, answer = rig.run(nanos=50 * CENT), ask(OPUS, max_tokens=64_000), asyncio.Event()
    rig.upstream.script = after(answer, whole(message()))
    first = asyncio.create_task(run.send(MESSAGES, body))
    await until(lambda: rig.upstream.seen)
    first.cancel()
    retry = asyncio.create_task(run.send(MESSAGES, body))
    await until(lambda: any(ask.since_ms for ask in rig.writer._waiting))
    answer.set()
    assert (await retry).status == 200
    assert [(call.series.basis, call.details.waited_ms > 0) for call in await run.calls()] == [
        ("provider", False),
        ("provider", True),
    ]


@pytest.mark.parametrize("status", [413, 429])
async def test_a_cap_that_counts_against_a_limit_for_the_minute_is_lowered(rig, status):
    def decide(seen):
        error = {"error": {"message": f"Request too large: Limit 8000, Requested {cap_of(seen) + 979}"}}
        return whole(error, status) if cap_of(seen) + 979 > 8_000 else whole(chat_reply())

    deciding(rig, decide)
    assert (await rig.run(tokens=100_000).send(CHAT, ask())).status == 200


async def test_the_cap_that_worked_is_remembered_when_an_error_gives_no_true_count(rig):
    def decide(seen):
        cap = cap_of(seen)
        error = (
            f"This model's maximum context length is 32768 tokens. However, you requested {cap} output "
            "tokens "
            f"and your prompt contains at least {32_769 - cap} input tokens, for a total of at least "
            "32769 tokens."
        )
        return whole({"error": error}, 400) if cap + 25_000 > 32_768 else whole(chat_reply(25_000))

    run, body = rig.run(tokens=10**6), ask("local", "x" * 60_000)
    deciding(rig, decide)
    await run.send(CHAT, body)
    await rig.settled()
    tries = len(rig.upstream.seen)
    assert [(await run.send(CHAT, body)).status for _ in range(2)] == [200, 200]
    assert len(rig.upstream.seen) == tries + 2


async def test_a_shell_that_the_client_runs_has_a_bound(rig):
    body = ask(tools=[{"type": "shell", "environment": {"type": "local"}}])
    assert (await rig.run(tokens=50_000).send(RESPONSES, body)).status == 200
