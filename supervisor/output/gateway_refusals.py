"""Tell the user why an upstream that is another Tallygate refused a call, from the headers of its reply."""

import re
from collections.abc import Mapping
from decimal import Decimal
from urllib.parse import unquote

from ledger.rules.money import dollars_text, to_nanos
from ledger.rules.scopes import Scope
from meter.charging.proxy_replies import ALLOWED_HEADER
from meter.wire.json_values import name
from supervisor.output.budgets import minute_text, scope_text


def gateway_text(headers: Mapping[str, str], wait: str = "") -> str:
    """For a budget of an upstream that is another Tallygate. `wait` is how long the call may wait there."""
    scope, window, unit, limit, spent, reset = (
        headers.get(f"x-tallygate-{fact}", "")[:200]
        for fact in ("scope", "window", "unit", "limit", "spent", "reset")
    )
    if not limit:
        return "The gateway refused a call, because a budget there has no room for it."
    limit, spent = (_gateway_amount(each, unit) for each in (limit, spent))
    budget = f"{window.replace('_', '-')} budget of {limit} for {scope_text(Scope(unquote(scope)))}"
    resets = f" It resets at {minute_text(reset)}." if reset else ""
    if headers["x-tallygate-error"] != "budget_exhausted":
        return f"The gateway refused a call, because its {budget} cannot tell what the call would cost."
    contact = name(unquote(headers.get("x-tallygate-contact", "")))
    whom = f"For more, ask {contact}." if contact else "Its operator can raise it."
    what = f"A call is waiting for up to {wait} for more budget" if wait else "Budget exhausted"
    return f"{what} at the gateway: {spent} spent of the {budget}.{resets} {whom}"


def gateway_rate_text(headers: Mapping[str, str]) -> str:
    """For a limit on calls a minute at another Tallygate."""
    scope, limit, reset, contact = (
        name(unquote(headers.get(f"x-tallygate-{fact}", "")))
        for fact in ("scope", "limit", "reset", "contact")
    )
    if not limit:
        return "The gateway refused a call, because its limit on calls a minute had no turn for it."
    return (
        f"The gateway refused a call, because the calls a minute for {scope_text(Scope(scope))} are limited "
        f"to {limit}. The limit resets at {reset}. For more, ask {contact or 'its operator'}."
    )


def gateway_ban_text(headers: Mapping[str, str]) -> str:
    """For a model that the policy of another Tallygate forbids."""
    text = "The gateway refused a call, because its policy does not allow that model."
    allowed = [name(unquote(each)) for each in headers.get(ALLOWED_HEADER, "").split(",") if each]
    return f"{text} In the agent, choose a model that matches: {', '.join(allowed)}" if allowed else text


def _gateway_amount(text: str, unit: str) -> str:
    if not re.fullmatch(r"\d{1,18}(\.\d+)?", text, re.ASCII):
        return text
    return dollars_text(to_nanos(Decimal(text))) if unit == "dollars" else f"{Decimal(text):,} tokens"
