"""The way of one model call: describe it, check it, bound it, hold it, relay it, settle it."""

import time
from functools import partial

from aiohttp import web

from ledger.rules.admission import ANY_CAP, NeedsTokenCount
from ledger.rules.budgets import NOTHING
from ledger.rules.commands import Hold, HoldRequest, RateLimited, Unfetched
from ledger.rules.usable import NextCall
from ledger.rules.usage import Charge
from meter.charging import bounds, request_edits
from meter.charging.budget_refusals import too_frequent
from meter.charging.caching import CACHE_LIFE_S
from meter.charging.next_call import next_call
from meter.charging.prompts import InputBound
from meter.charging.proxy_replies import ProxyReply, ProxyReplyError
from meter.charging.replies import ReplyReader
from meter.charging.request_edits import Attempt
from meter.charging.upstream_rejections import after_rejection
from meter.dialects.conversation import request_parts
from meter.proxy.background import reference_to
from meter.proxy.describe import Call, describe
from meter.proxy.events import GatewayRefused
from meter.proxy.exchange import Exchange
from meter.proxy.hold import CallHold
from meter.proxy.plan_check import learn_who_pays
from meter.proxy.policy_check import check_policy
from meter.proxy.settle import Held, Sent, final_charge, stored_pricing_of
from meter.proxy.token_count import MAY_ANSWER_LATER, NoCount, can_count, count_input
from meter.proxy.waiting import take_hold
from meter.transport.relay import Relay
from meter.wire.json_values import Document

# Enough retries to halve the output cap down to its minimum, for each field that can carry a cap.
MAX_ATTEMPTS = 16


async def serve_call(exchange: Exchange, document: Document) -> web.StreamResponse:
    """The loop goes round again only if the upstream rejects an edit of ours, which bills nothing."""
    call = await describe(exchange, document)
    checked = check_policy(exchange, call.request, request_parts(document))
    document.clear()  # A reply can stream for minutes, and needs none of it.
    attempt: Attempt | None = request_edits.first_attempt(call.behaviour, call.bound_inputs.prompt.size)
    sent = None
    with CallHold(exchange.shared.writer) as call_hold:
        while attempt:
            held = await _bound_and_hold(exchange, call_hold, call, attempt, sent and sent.held)
            sent = _prepare(exchange, call, attempt, held, sent.retries + 1 if sent else 0)
            # The call is settled with this charge when the `with` block is left, in whatever way.
            call_hold.charge_for = partial(final_charge, exchange, call, checked, sent)
            call_hold.next_call_after = partial(_expect_next, exchange, call, sent)
            await _send(exchange, call, sent)
            attempt = await _next_attempt(exchange, call, sent)
        assert sent
        return await _relay(exchange, call, sent)


async def _bound_and_hold(
    exchange: Exchange, call_hold: CallHold, call: Call, attempt: Attempt, earlier: Held | None
) -> Held:
    """If a loose bound on the input is in the way, the provider is asked once for a count."""
    if earlier:
        hold = await _hold(exchange, call_hold, call, attempt, earlier.input_bound)
        assert isinstance(hold, Hold)
        return earlier._replace(hold=hold, waited_ms=earlier.waited_ms + hold.waited_ms)

    input_bound, most_cap = call.input_bound, ANY_CAP
    is_countable = call.request.is_countable and can_count(exchange.shared, call.model)
    count_below = bounds.count_below(call.request, input_bound) if is_countable else 0
    count: int | NoCount | None = None
    result = await _hold(exchange, call_hold, call, attempt, input_bound, count_below)
    if isinstance(result, NeedsTokenCount):
        count = await count_input(exchange, call.model)
        if isinstance(count, int):
            # A count is asked for only below some cap, so it may not raise the cap past that one. Otherwise a
            # slightly larger budget would skip the count, and get a smaller cap.
            input_bound, most_cap = input_bound.after_count(count), count_below
        elif count in MAY_ANSWER_LATER and result.is_needed and can_count(exchange.shared, call.model):
            exchange.run.events.note(
                "A call fits the budget only if its input is counted, and the provider is too busy."
            )
            raise ProxyReplyError(ProxyReply.UNCOUNTED)
        result = await _hold(exchange, call_hold, call, attempt, input_bound, most_cap=most_cap)
    assert isinstance(result, Hold)
    return Held(result, input_bound, count, result.waited_ms)


async def _hold(
    exchange: Exchange,
    call_hold: CallHold,
    call: Call,
    attempt: Attempt,
    input_bound: InputBound,
    count_below: int = 0,
    most_cap: int = ANY_CAP,
) -> Hold | NeedsTokenCount:
    config, run = exchange.config, exchange.run

    def request_after(waited_s: float) -> HoldRequest:
        # After a long wait the cache has lapsed. After any wait, the reason for `most_cap` is gone.
        known = input_bound._replace(cached=0) if waited_s > CACHE_LIFE_S else input_bound
        bound = bounds.bound_of(
            call.bound_inputs, attempt, known, count_below, ANY_CAP if waited_s else most_cap
        )
        return HoldRequest(
            config.account,
            call.request.model,
            bound,
            call.bound_inputs.quote.priced_by,
            credential=exchange.credential,
            guessed=input_bound.guessed > 0,
            rates=config.policy.rates,
            other_models=call.other_models,
            likely=run.next_call.likely if run.next_call else NOTHING,
        )

    try:
        result = await take_hold(exchange, call_hold, request_after)
    except ProxyReplyError as error:
        if error.reply in (ProxyReply.EXHAUSTED, ProxyReply.UNPRICED):
            run.refused(call.request.has_tools)
        raise
    if isinstance(result, RateLimited):
        setting = "rate.calls_per_minute" + ("" if result.rate.scope.kind == "agent" else "_per_person")
        run.forbidden(f"A call was refused, because {setting} had no turn for it.", call.request.has_tools)
        raise too_frequent(result, time.time(), config.policy.contact, exchange.is_of_key)
    return result


def _expect_next(exchange: Exchange, call: Call, sent: Sent, charge: Charge) -> NextCall | None:
    return exchange.run.expect(next_call(call.bound_inputs, sent.attempt, sent.held.input_bound, charge))


def _prepare(exchange: Exchange, call: Call, attempt: Attempt, held: Held, retries: int) -> Sent:
    bound_inputs, request = call.bound_inputs, call.request
    wanted_cap = bounds.wanted_cap(bound_inputs, attempt)
    edit = request_edits.edit_for(
        request, bound_inputs.traits, attempt, held.hold, wanted_cap, bound_inputs.written or 0
    )
    reader = ReplyReader(
        exchange.route.dialect,
        on_background=partial(_await_fetch, exchange, call, held.hold) if request.background else None,
        counts_uses=bool(request.server_tools),
    )
    return Sent(held, attempt, edit, Relay(exchange.http, reader), reader, time.monotonic(), retries)


def _await_fetch(exchange: Exchange, call: Call, hold: Hold, response: str) -> None:
    """Another request may fetch a background response at once, even while this one's stream is open."""
    reference = reference_to(exchange.config, response)
    exchange.shared.writer.submit(
        Unfetched(
            reference, hold.call, stored_pricing_of(call)._replace(discount=hold.account.discount).as_text()
        )
    )


async def _send(exchange: Exchange, call: Call, sent: Sent) -> None:
    """Returns once the head of the reply has come."""
    route, edit = exchange.route, sent.edit
    if edit.uses == 0:
        unpriced = bounds.bound_of(call.bound_inputs, sent.attempt, sent.held.input_bound).unpriced
        cause = f"{unpriced} has no price" if unpriced else "the budget has no room for even one use of them"
        exchange.run.events.note(
            f"A call was sent without its server-side tools, such as web search, because {cause}."
        )
    exchange.run.calls_sent += 1
    exchange.outlives_client = not call.request.streamed
    await exchange.send(
        sent.relay,
        request_edits.edited(route.dialect, route.path, exchange.body.decoded, call.request, edit)
        if edit.changes
        else None,
    )
    if exchange.login:
        await learn_who_pays(exchange)


async def _next_attempt(exchange: Exchange, call: Call, sent: Sent) -> Attempt | None:
    """None unless the upstream has rejected an edit of ours, and another may do."""
    relay = sent.relay
    assert relay.status
    if relay.status < 400 or not sent.edit.changes or sent.retries + 1 >= MAX_ATTEMPTS:
        return None
    if "x-tallygate-error" in relay.headers:
        return None
    error = await relay.error_text()
    attempt = after_rejection(
        sent.attempt, call.request, call.bound_inputs.prompt.size, sent.edit, relay.status, error
    )
    if attempt is None or not exchange.has_client:
        return None
    relay.close()
    exchange.relay, exchange.outlives_client = None, False
    return attempt


async def _relay(exchange: Exchange, call: Call, sent: Sent) -> web.StreamResponse:
    relay = sent.relay
    if relay.status != 200 and "x-tallygate-error" in relay.headers:
        exchange.run.events.publish(GatewayRefused(relay.headers, call.request.has_tools))
    exchange.body.let_go()
    exchange.shared.recent.expect(call.bound_inputs.prompt)
    return await relay.relay(hides_usage=sent.edit.asks_for_usage)
