"""Check a call against its run's policy before the hold, and record what it adds to its conversation."""

import time
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple
from urllib.parse import quote

from ledger.rules.commands import RecordEvent, RecordRefusal
from ledger.rules.details import PARTS, Details
from ledger.rules.usage import Charge
from meter.charging.proxy_replies import ALLOWED_HEADER, ProxyReply, ProxyReplyError
from meter.dialects.base import ANY_MODEL, Reading, Request
from meter.dialects.chat import deployment_in
from meter.dialects.conversation import RequestParts
from meter.dialects.gemini import Gemini
from meter.dialects.purposes import Origin, origin_of
from meter.policy import conversations
from meter.policy.rules import ban_text
from meter.pricing.costs import USUAL_IMAGE_MODEL
from meter.pricing.rates import SCALE, Card
from meter.proxy.events import LoopRefused
from meter.proxy.exchange import Exchange

# Clients limit the size of a header.
MAX_LISTED_CHARACTERS = 2_000


async def load_aliases(exchange: Exchange) -> None:
    """Models' other names are in the price data, which takes a while to load."""
    await exchange.shared.prices.prepare(exchange.config.prices, "")


def first_forbidden(exchange: Exchange, models: Iterable[str], likely: Iterable[str] = ()) -> str | None:
    """`likely` are names that may not be any model's, so they need not be among the allowed ones."""
    policy, catalogue = exchange.config.policy, partial(_listed_id, exchange)
    for model in models:
        if policy.denies(model, catalogue) or policy.missing_from(model, catalogue) is not None:
            return model
    return next((model for model in likely if model and policy.denies(model, catalogue)), None)


def check_models(
    exchange: Exchange, models: Iterable[str], has_tools: bool = False, likely: Iterable[str] = ()
) -> None:
    if (model := first_forbidden(exchange, models, likely)) is not None:
        exchange.require_newest_config()
        allowed = exchange.config.policy.missing_from(model, partial(_listed_id, exchange)) or ()
        exchange.run.forbidden(ban_text(_title_of(model), allowed), has_tools)
        _record_refusal(exchange, ProxyReply.MODEL_DENIED, model, Details())
        listed = ",".join(quote(pattern, safe="*/:") for pattern in allowed)[:MAX_LISTED_CHARACTERS]
        raise ProxyReplyError(ProxyReply.MODEL_DENIED, headers={ALLOWED_HEADER: listed} if listed else {})


def _title_of(model: str) -> str:
    if model.endswith("-*"):
        return f"The provider's own choice of model ({model})"
    return f"The model {model}" if model else "A model that the request does not name"


def _listed_id(exchange: Exchange, model: str) -> str:
    listing = exchange.shared.prices.listing("", model)
    return listing.model.id if listing else ""


def _record_refusal(exchange: Exchange, reply: ProxyReply, model: str, details: Details) -> None:
    charge = Charge(model, reply.value[0], "none", "refused", details=details)
    exchange.shared.writer.submit(RecordRefusal(exchange.config.account, charge))


class CheckedCall(NamedTuple):
    """Where a call that the policy allows stands in its conversation."""

    whose: tuple[str, str, str]
    step: conversations.Step
    origin: Origin

    def facts(
        self, call: int, charge: Charge, reading: Reading, card: Card | None, cache_s: int
    ) -> dict[str, object]:
        """The fields of the call's `Details` that are about its conversation."""
        _, session, subagent = self.whose
        facts: dict[str, object] = {
            "session": session,
            "subagent": subagent,
            "looping": self.step.loop is not None,
            **self.origin._asdict(),
        }
        if charge.basis != "provider" or charge.status != 200:
            return facts
        progress = conversations.answered(
            self.step, call, charge.usage, reading.output, cache_s, time.monotonic()
        )
        facts |= {
            "conversation": progress.first_call,
            "added_bytes": progress.added_bytes,
            "tool_results": progress.results,
            "result_counts": progress.result_counts,
            "earlier_tokens": progress.earlier_tokens,
            "server_tokens": progress.server_tokens,
        }
        if progress.miss:
            lost_nanos = _lost_nanos(charge, progress.miss[1], card)
            facts["cache_miss"] = (*progress.miss, lost_nanos, *filter(None, [progress.setting]))
        return facts


def _lost_nanos(charge: Charge, tokens: int, card: Card | None) -> int | None:
    """What some input cost beyond the price of reading it from the cache. It is written again first."""
    usage, parts = charge.usage, dict(zip(PARTS, charge.details.parts, strict=False))
    if card is None or not parts:
        return None
    written = min(tokens, usage.cache_write_tokens) if parts["cache_writes"] else 0
    fresh_tokens = usage.input_tokens - usage.cached_tokens - (usage.cache_write_tokens if written else 0)
    paid = parts["cache_writes"] * written // max(1, usage.cache_write_tokens)
    paid += parts["fresh_input"] * (tokens - written) // max(1, fresh_tokens)
    rate = card.rates.get("cache_read_tokens") or card.rates.get("input_tokens")
    return max(0, paid - tokens * rate.at(usage.input_tokens) // SCALE) if rate else None


def check_policy(exchange: Exchange, request: Request, request_parts: RequestParts) -> CheckedCall:
    """Raises ProxyReplyError if the call's model is forbidden, or its conversation is in a loop."""
    shared, account, policy = exchange.shared, exchange.config.account, exchange.config.policy
    whose = exchange.whose
    if policy.limits_models:
        family = "gemini-*" if isinstance(exchange.route.dialect, Gemini) else "claude-*"
        others = [family if model == ANY_MODEL else model for model in request.other_models]
        drawer = [request.image_model] if request.image_model else []
        # Azure serves the deployment whatever the body says, and a tool that draws has a usual model.
        likely = (
            deployment_in(exchange.route.path),
            USUAL_IMAGE_MODEL if request.image_model == "" else "",
        )
        check_models(exchange, (request.model, *others, *drawer), request.has_tools, likely)
    step = shared.conversations.step(whose, request_parts, request.model, policy.loop_steps, time.monotonic())
    checked = CheckedCall(whose, step, origin_of(exchange.http.headers, request_parts))
    if step.loop is None or policy.loop_action == "off":
        return checked
    what = f"{policy.loop_steps} {step.loop}"
    if step.is_new_loop:
        event = RecordEvent(
            account, "loop", what, policy.loop_action, time.time_ns() // 10**6, policy.webhook
        )
        shared.writer.submit(event)
    if policy.loop_action != "warn":
        exchange.require_newest_config()
        exchange.run.events.publish(LoopRefused(what, policy.loop_action, request.has_tools))
        _record_refusal(exchange, ProxyReply.LOOPING, request.model, Details(looping=True))
        raise ProxyReplyError(ProxyReply.LOOPING)
    return checked
