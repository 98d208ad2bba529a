"""Find out all that bounds a call's cost: what it asks for, who may serve it, and how large its input is."""

import time
from itertools import chain
from typing import NamedTuple

from ledger.rules.model_names import covers
from ledger.rules.windows import DAY_MS
from meter.charging.bounds import BoundInputs, Candidate, window_of
from meter.charging.caching import cache_life_s, cache_words_in
from meter.charging.prompts import (
    MAX_IMAGES,
    InputBound,
    PromptKind,
    bound_by_bytes,
    bound_by_window,
    prompt_of,
)
from meter.charging.proxy_replies import ProxyReply, ProxyReplyError
from meter.charging.request_edits import ModelKey, UpstreamBehaviour
from meter.charging.stored_contexts import StoredContext
from meter.dialects import vendors
from meter.dialects.base import ANY_MODEL, Fallback, Request, variant_of
from meter.dialects.bedrock import InvokeClaude, is_profile
from meter.dialects.chat import deployment_in
from meter.dialects.server_tools import ServerTool
from meter.pricing.costs import USUAL_IMAGE_MODEL
from meter.pricing.rates import NO_RATES
from meter.proxy.exchange import Exchange
from meter.wire.json_values import MAX_NAME_CHARACTERS, Document

MAX_MODELS = 32
MAX_SERVER_TOOLS = 256
MAX_CHOICES = 10_000
# A Bedrock profile that takes Anthropic's requests is held as this model, until a reply has named its own.
DEAREST_CLAUDE = "claude-opus-4-1"


class Call(NamedTuple):
    """A described call. `behaviour` is what was known of its upstream's behaviour when it arrived."""

    bound_inputs: BoundInputs
    input_bound: InputBound
    model: ModelKey
    prompt_kind: PromptKind
    behaviour: UpstreamBehaviour
    received_at: float
    # The other models that may serve it, or that its tools call.
    other_models: tuple[str, ...] = ()

    @property
    def request(self) -> Request:
        return self.bound_inputs.request


async def describe(exchange: Exchange, document: Document) -> Call:
    """This replaces the images and attachments in `document` by their digests."""
    received_at, shared, config, body = (
        time.monotonic(),
        exchange.shared,
        exchange.config,
        exchange.body.decoded,
    )
    request = _request_in(exchange, document)
    exchange.apply_discount(request.model)
    traits = _traits_of(exchange, request)
    candidates = [
        candidate
        for model in (request.model, *request.alternatives)
        for candidate in await _candidates(exchange, request.variant, model)
    ]
    if (deployment := deployment_in(exchange.route.path)) and deployment != request.model:
        # Azure serves the deployment that the path names, whatever model the body names.
        candidates += [
            each for each in await _candidates(exchange, request.variant, deployment) if each.quote.card
        ]
    fallbacks = [await _fallback_candidates(exchange, request, each) for each in request.fallbacks]
    tool_models = {
        (tool.kind, tool.model): await _tool_model(exchange, tool)
        for tool in request.server_tools
        if tool.kind in ("advisor", "image_generation")
    }
    has_unknown_input = request.attachments or request.continues or request.has_outside_input
    window = window_of([each.quote for each in candidates]) if has_unknown_input else 0
    cache_words = cache_words_in(body)
    prompt = prompt_of(body, document, request, traits.image_tokens, window)

    model = (exchange.upstream.base_url, exchange.route.dialect, request.model)
    prompt_kind = (config.account.agent, model, request.has_tools)
    stored = (
        shared.stored_contexts.get(exchange.upstream.digest, request.continues) if request.continues else None
    )
    if request.has_outside_input or (request.continues and stored is None):
        input_bound = bound_by_window(prompt, window)
    else:
        input_bound = (
            bound_by_bytes(prompt, stored.tokens)
            if stored
            else shared.recent.input_bound(
                prompt_kind, prompt, received_at - cache_life_s(cache_words, traits)
            )
        )
        if window and input_bound.guessed >= window:
            input_bound = bound_by_window(prompt, window)
    written = _written(request, traits, stored)
    sharers = exchange.run.subagents.sharers(*exchange.whose[1:]) if request.has_tools else 1
    bound_inputs = BoundInputs(
        request, prompt, traits, candidates, cache_words, fallbacks, tool_models, written, sharers
    )
    behaviour = shared.behaviour.of(model, vendors.traits_of(config.vendor, request.model))
    return Call(
        bound_inputs,
        input_bound,
        model,
        prompt_kind,
        behaviour,
        received_at,
        _other_models(exchange, bound_inputs),
    )


def _other_models(exchange: Exchange, bound_inputs: BoundInputs) -> tuple[str, ...]:
    """An alias, such as a deployment's name, is also taken for the model that last answered to it."""
    model = bound_inputs.request.model
    served_by = exchange.shared.account_defaults.served_by(exchange.upstream.digest, model, today()) or model
    candidates = chain(bound_inputs.candidates, *bound_inputs.fallbacks, bound_inputs.tool_models.values())
    names = {
        *(each.model for each in candidates),
        *([] if covers(model.lower(), [served_by]) else [served_by]),
    }
    return tuple(sorted(names - {model}))


def today() -> int:
    return int(time.time() * 1000) // DAY_MS


def _request_in(exchange: Exchange, document: Document) -> Request:
    route, headers = exchange.route, exchange.http.headers
    request = route.dialect.describe(document, route.path)
    if (
        len(request.images) + len(request.attachments) > MAX_IMAGES
        or len(request.other_models) > MAX_MODELS
        or len(request.server_tools) > MAX_SERVER_TOOLS
        or request.choices > MAX_CHOICES
    ):
        raise ProxyReplyError(ProxyReply.TOO_MANY_PARTS)
    if any(len(model) >= MAX_NAME_CHARACTERS for model in (request.model, *request.other_models)):
        # The end of such a name is cut off, and it may be the end that changes the price.
        raise ProxyReplyError(ProxyReply.BAD_BODY)
    request.fields = frozenset(document)
    request.variant |= vendors.variant_in_headers(headers) | vendors.variant_in_path(route.path)
    if searches := _traits_of(exchange, request).implicit_searches:
        # Its options for searching only steer what it does anyway.
        others = [tool for tool in request.server_tools if tool.kind != "web_search"]
        request.server_tools = [*others, ServerTool("web_search", uses=searches)]
        request.uncounted_tools |= {"web_searches"}
    if vendors.GUARDRAIL_HEADER in headers:
        request.uncounted_tools |= {"guardrail"}
    return request


def _traits_of(exchange: Exchange, request: Request) -> vendors.Traits:
    """Those of the request's model, and whatever makes a model that may answer in its place dearer."""
    traits = vendors.traits_of(exchange.config.vendor, request.model)
    for model in request.alternatives:
        other = vendors.traits_of(exchange.config.vendor, model)
        traits = traits._replace(
            overruns=traits.overruns or other.overruns,
            implicit_searches=max(traits.implicit_searches, other.implicit_searches),
            image_tokens=max(traits.image_tokens, other.image_tokens),
        )
    return traits


async def _candidates(exchange: Exchange, asked: dict[str, str], model: str) -> list[Candidate]:
    """A model may serve a call as it asks, in the usual tier, or as the account's own settings say."""
    prices, price_list, defaults = (
        exchange.shared.prices,
        exchange.config.prices,
        exchange.shared.account_defaults,
    )
    upstream, day = exchange.upstream.digest, today()
    served_by = defaults.served_by(upstream, model, day)
    await prices.prepare(price_list, model)
    if (
        is_profile(model)
        and isinstance(exchange.route.dialect, InvokeClaude)
        and not prices.quote(price_list, model).card
    ):
        model = served_by or DEAREST_CLAUDE
        await prices.prepare(price_list, model)

    variants = [asked]
    if unasked := [pair for pair in defaults.variants(upstream, day) if asked.get(pair[0], "auto") == "auto"]:
        variants += [asked | dict(unasked), *(asked | dict([pair]) for pair in unasked)]
    if "service_tier" in asked:
        variants.append(asked | {"service_tier": ""})
    found, dialect = [], exchange.route.dialect
    for variant in dict.fromkeys(map(variant_of, variants)):
        quote = prices.quote(price_list, model, variant=variant)
        # The account's tier may have no price for this model. The call then names the usual tier, unless
        # it is one that has no tiers, such as an embedding.
        is_unpriced_tier = not quote.card and ("service_tier", dict(variant).get("service_tier")) in unasked
        if not is_unpriced_tier or dialect.takes_service_tier or dialect.cap_fields:
            found.append(Candidate(model, quote, variant, is_unpriced_tier and dialect.takes_service_tier))
    dearer = vendors.traits_of(exchange.config.vendor, model).account_default
    if dearer and served_by is None and asked.get(dearer[0], "auto") == "auto":
        variant = variant_of(asked | dict([dearer]))
        quote = prices.quote(price_list, model, variant=variant)
        # A model that has no price in that tier is not offered in it. A region is never ours to choose.
        may_name = dearer[0] == "service_tier" and dialect.takes_service_tier
        found += [Candidate(model, quote, variant, may_name)] if quote.card else []
    return found


async def _fallback_candidates(exchange: Exchange, request: Request, fallback: Fallback) -> list[Candidate]:
    variant = request.variant | dict(fallback.variant)
    if fallback.model != ANY_MODEL:
        return await _candidates(exchange, variant, fallback.model)
    usual = vendors.traits_of(exchange.config.vendor, request.model).default_fallback
    picked = await _candidates(exchange, variant, usual) if usual else []
    return [
        *await _candidates(exchange, variant, request.model),
        *(each for each in picked if each.quote.card),
    ]


async def _tool_model(exchange: Exchange, tool: ServerTool) -> Candidate:
    prices, price_list = exchange.shared.prices, exchange.config.prices
    model = tool.model
    if tool.kind == "image_generation":
        # `cost.rate.*` are the rates of the main model.
        model, price_list = model or USUAL_IMAGE_MODEL, price_list._replace(own=NO_RATES)
    await prices.prepare(price_list, model)
    return Candidate(model or "the model of an advisor", prices.quote(price_list, model))


def _written(request: Request, traits: vendors.Traits, stored: StoredContext | None) -> int | None:
    """A router passes a continuation on inside a reasoning item, where it cannot be told from others."""
    if request.has_total_cap:
        return stored and stored.written
    is_routed = traits.continues_replies and "/" in request.model
    return None if is_routed and max(request.caps.values(), default=0) > (traits.output_tokens or 0) else 0
