"""Charge a call that has ended, and record what can tighten the bounds of later calls."""

import time
from typing import Any, NamedTuple

from ledger.rules.commands import Hold
from ledger.rules.usage import Charge, Tokens
from meter.charging import bounds, charges, request_edits
from meter.charging.caching import CACHE_LIFE_S, cache_life_s, write_units
from meter.charging.prompts import InputBound
from meter.charging.replies import ReplyReader
from meter.charging.request_edits import Attempt, Edit
from meter.charging.stored_contexts import StoredContext
from meter.dialects import vendors
from meter.dialects.base import Reading, variant_of
from meter.dialects.server_tools import ALLOWANCES
from meter.pricing.costs import StoredPricing, price_reply
from meter.proxy.describe import Call, today
from meter.proxy.exchange import Exchange
from meter.proxy.plan_check import with_payer
from meter.proxy.policy_check import CheckedCall
from meter.proxy.token_count import NoCount, stop_counting
from meter.transport.relay import Relay
from meter.wire.json_values import name

# A connection that fails this soon was dead when the call was sent, so the provider has not begun the work.
DEAD_CONNECTION_S = 2.0
# A tier that is sold for its speed writes this many times as fast.
FAST_TIER_FACTOR = {"priority": 2, "fast": 3, "ultrafast": 10}
_CONTAINERS = frozenset({"container", "code_execution"})


class Held(NamedTuple):
    """A call's hold, and what was found out on the way to it. `counted` is None if none was asked for."""

    hold: Hold
    input_bound: InputBound
    counted: int | NoCount | None = None
    waited_ms: int = 0


class Sent(NamedTuple):
    """One attempt at a call, after `retries` earlier ones."""

    held: Held
    attempt: Attempt
    edit: Edit
    relay: Relay
    reader: ReplyReader
    at: float
    retries: int


def stored_pricing_of(call: Call) -> StoredPricing:
    request = call.request
    return StoredPricing(request.model, request.variant, call.bound_inputs.quote, request.image_model)


def final_charge(exchange: Exchange, call: Call, checked: CheckedCall, sent: Sent, hold: Hold) -> Charge:
    relay, reading, dialect = sent.relay, sent.reader.reading, exchange.route.dialect
    relay.close()
    reading.model = dialect.billed_model(call.request.model, reading.model)
    reading.variant |= vendors.variant_in_headers(relay.headers)
    reading.uncounted_tools |= _uncounted_tools_sent(call, sent)
    charge = _charge(exchange, call, sent)

    is_lowered = sent.edit.cap is not None and hold.cap < bounds.wanted_cap(call.bound_inputs, sent.attempt)
    reply_id = dialect.kept_ids.fullmatch(reading.response_id)
    cache_s = cache_life_s(call.bound_inputs.cache_words, call.bound_inputs.traits)
    facts: dict[str, Any] = checked.facts(
        hold.call, charge, reading, call.bound_inputs.quote.card, cache_s or CACHE_LIFE_S
    )
    details = charge.details._replace(
        request_id=name(vendors.request_id_in(relay.headers) or (reply_id and reply_id[0])),
        key_fingerprint=exchange.upstream.key_fingerprint if hold.credential == "held" else "",
        cut_by_budget=is_lowered and sent.reader.stopped_at_cap(),
        tool_limit=_tool_limit_met(exchange, sent),
        waited_ms=sent.held.waited_ms,
        retries=sent.retries,
        uncached=not cache_s,
        **facts,
    )
    charge = with_payer(exchange, hold, charge._replace(details=details))
    _learn(exchange, call, sent, charge)
    _observe_times(exchange, call, sent)
    exchange.run.settled(hold, charge, call.request)
    exchange.announce_end(hold, charge, dialect.operation, call.received_at)
    return charge


def _uncounted_tools_sent(call: Call, sent: Sent) -> frozenset[str]:
    """A tool that we left out of the request has no fee."""
    asked = call.request.uncounted_tools
    if sent.edit.uses != 0 or call.bound_inputs.traits.implicit_searches:
        return asked
    return asked - {"web_searches", "system_tool"}


def _charge(exchange: Exchange, call: Call, sent: Sent) -> Charge:
    hold, relay, reading = sent.held.hold, sent.relay, sent.reader.reading
    if not relay.sent:
        return Charge(hold.model, 502 if relay.failure else None, "none", "error")
    if call.request.background and reading.unfinished and reading.response_id:
        return hold.as_charge("pending", relay.status)
    status = 502 if relay.status is None and relay.failure else relay.status
    was_dead = relay.failure and time.monotonic() - sent.at < DEAD_CONNECTION_S
    if not (call.request.streamed or relay.whole or reading.final or was_dead or (relay.status or 0) >= 300):
        # The provider finishes such a reply, and bills it, whether or not anyone waits for it.
        return hold.as_charge("lost", status)
    prices, price_list, asked = exchange.prices, exchange.config.prices, stored_pricing_of(call)
    if not (reading.final or sent.edit.names_tier):
        reading.variant = _dearest_variant(call) | reading.variant
    fees = _uncounted_fees(call, sent)
    charge = charges.charge_for(
        hold,
        sent.reader,
        relay.status,
        relay.whole,
        lambda reading: price_reply(prices, price_list, asked, reading, hold.at_ms / 1000),
        lambda: _unseen(exchange, call, sent),
        fees,
    )
    return charge._replace(status=status)


def _dearest_variant(call: Call) -> dict[str, str]:
    """The variant to charge for a reply that ended before it said how it was served."""
    rates = {
        each.variant: each.quote.card.dearest(("output_tokens",), 0)
        for each in call.bound_inputs.candidates
        if each.quote.card and each.model == call.request.model
    }
    return dict(max(rates, key=rates.__getitem__, default=()))


def _uncounted_fees(call: Call, sent: Sent) -> dict[str, int]:
    """Fees that a reply does not count. A search that a request asks for is taken to have been made.

    Those that have no price stay among the reading's uncounted tools.
    """
    reading, card = sent.reader.reading, call.bound_inputs.quote.card
    if not (card and reading.uncounted_tools):
        return {}
    output_tokens = reading.usage.output_tokens if reading.passes else 0
    found = {
        "web_searches": (frozenset({"web_searches"}), int("web_searches" in reading.uncounted_tools)),
        "containers": (_CONTAINERS, int(not _CONTAINERS.isdisjoint(reading.uncounted_tools))),
        "guardrail_units": (
            frozenset({"guardrail"}),
            bounds.guardrail_units(call.bound_inputs, output_tokens),
        ),
    }
    fees = {unit: count for unit, (_, count) in found.items() if count and unit in card.rates}
    reading.uncounted_tools = reading.uncounted_tools.difference(*(found[unit][0] for unit in fees))
    return fees


def _unseen(exchange: Exchange, call: Call, sent: Sent) -> charges.Unseen:
    """A model may think without showing it, so its output is estimated from the time that it has had."""
    request, traits, known = call.request, call.bound_inputs.traits, sent.held.input_bound
    likely = exchange.shared.recent.estimate(call.prompt_kind, call.bound_inputs.prompt, time.monotonic())
    is_sized_by_bytes = known.guessed and not (known.is_window or request.continues)
    input_tokens = min(known.tokens, likely.input_tokens) if is_sized_by_bytes else known.tokens
    variant = request.variant | sent.reader.reading.variant
    rate = traits.tokens_per_second * max(
        (FAST_TIER_FACTOR.get(each, 1) for each in variant.values()), default=1
    )
    output_tokens = int((time.monotonic() - sent.at) * rate) * request.choices
    card = call.bound_inputs.quote.card
    writes = (
        card and "cache_write_tokens" in card.rates and write_units(call.bound_inputs.cache_words, traits)
    )
    usage = Tokens(input_tokens, output_tokens, likely.cached_tokens, input_tokens if writes else 0)
    if not (uses := sent.reader.tool_uses):
        return charges.Unseen(usage)
    allowances = [ALLOWANCES[tool.kind] for tool in request.server_tools]
    tool_tokens = uses * (input_tokens + max(each.input_tokens for each in allowances))
    return charges.Unseen(usage, tool_tokens, {each.fees[0]: uses for each in allowances if each.fees})


def _tool_limit_met(exchange: Exchange, sent: Sent) -> int | None:
    """The limit that we set on server-side tools, if the call used all of it. The user is told."""
    limit, passes = sent.edit.uses, sent.reader.reading.passes
    searches = sum(each.details.get("web_searches", 0) for each in passes)
    if limit is None or max(sent.reader.tool_uses, searches) < limit:
        return None
    if limit:
        exchange.run.events.note(
            "A call used its server-side tools, such as web search, as often as the budget allowed it to. "
            "Its answer may rest on fewer results."
        )
    return limit


def _learn(exchange: Exchange, call: Call, sent: Sent, charge: Charge) -> None:
    shared, request, reading, upstream = (
        exchange.shared,
        call.request,
        sent.reader.reading,
        exchange.upstream.digest,
    )
    is_stated = reading.final and charge.usage == reading.usage and charge.status == 200
    shared.recent.add(
        call.prompt_kind,
        call.bound_inputs.prompt,
        charge.usage if is_stated and _read_only_its_prompt(call, sent) else None,
        time.monotonic(),
    )
    if charge.status != 200:
        return
    if is_stated:
        _remember_context(exchange, call, reading)
    if sent.held.counted == "rejected" and not (request.attachments or request.has_outside_input):
        # The request itself was sound, so the route does not take this model.
        stop_counting(shared, call.model)
    if reading.final and (unasked := set(variant_of(reading.variant)) - request.variant.items()):
        shared.account_defaults.add(upstream, unasked, today())
    setting = call.bound_inputs.traits.account_default
    if (
        is_stated
        and not sent.edit.names_tier
        and request.variant.get(setting[0] if setting else "", "auto") == "auto"
    ):
        shared.account_defaults.add_model(upstream, request.model, reading.model, today())
    if (
        learnt := request_edits.after_reply(sent.attempt, request, sent.edit, sent.held.hold, charge)
    ) != call.behaviour:
        shared.behaviour.learn(call.model, call.bound_inputs.traits, learnt)
        for lesson in request_edits.lessons(call.behaviour, sent.attempt, sent.held.hold):
            exchange.run.events.note(f"For {request.model}, the upstream {lesson}.")


def _read_only_its_prompt(call: Call, sent: Sent) -> bool:
    """Whether the call's input count is that of its request, so that it can bound a similar request."""
    request, (first, *later) = call.request, sent.reader.reading.passes
    used_tools = sent.reader.tool_uses or "web_searches" in first.details
    # Deferred tools are not in the count, and they become input if their search tool is left out.
    defers_tools = any(tool.kind == "tool_search" for tool in request.server_tools)
    return not (
        request.continues
        or defers_tools
        or request.has_outside_input
        or request.compacts_at is not None
        or request.passes > 1
        or later
        or used_tools
    )


def _remember_context(exchange: Exchange, call: Call, reading: Reading) -> None:
    usage = reading.usage
    written = call.bound_inputs.written
    references = (reading.response_id, reading.continuation if written is not None else "")
    for reference in filter(None, references if exchange.route.dialect.stores_contexts else ()):
        context = StoredContext(usage.tokens, (written or 0) + usage.output_tokens)
        exchange.shared.stored_contexts.add(exchange.upstream.digest, reference, context)


def _observe_times(exchange: Exchange, call: Call, sent: Sent) -> None:
    instruments, first_byte_at = exchange.shared.instruments, sent.relay.first_byte_at
    instruments.overhead.observe(sent.at - call.received_at)
    if first_byte_at is not None:
        instruments.first_byte.observe(first_byte_at - sent.at)
        instruments.upstream.observe(time.monotonic() - sent.at)
