"""Sentences and JSON for events: those of budgets, plans, loops and fences."""

import re
from typing import Any

from ledger.rules.budgets import amount_text
from ledger.rules.events import Event
from ledger.rules.plans import PERCENT
from ledger.rules.windows import timestamp_text
from supervisor.output.budget_json import amount_json
from supervisor.output.budgets import budget_text
from supervisor.output.console import printable
from supervisor.output.usage import plural

MAX_CHAT_CHARACTERS = 1_900
_CAUSES = {
    # Only formats 1 and 2 stored this cause.
    "unbounded": "a call with no bound",
    "provider": "a provider that billed past a call's bound",
    "self-reported": "self-reported usage",
    "warn": "a call that its `warn` action let through",
}
_BUDGET_FIELDS = ("scope", "unit", "window", "window_start", "limit", "spent")


def duration_text(milliseconds: int) -> str:
    for unit, size in (("day", 86_400_000), ("hour", 3_600_000), ("minute", 60_000)):
        if milliseconds >= 2 * size:
            return plural(round(milliseconds / size), unit)
    return plural(max(1, round(milliseconds / 1000)), "second")


def loop_text(agent: str, what: str, action: str) -> str:
    """`what` is the `detail` of a loop's event."""
    count, _, kind = what.partition(" ")
    repeated = (
        f"its last {count} tool calls each repeated an earlier one, with the same result"
        if kind == "steps"
        else f"it has had the same request answered {count} times in a row"
    )
    outcome = (
        "To have such a loop stopped, set loop.action to stop."
        if action == "warn"
        else f"The call was refused, because loop.action is {action}."
    )
    return f"{agent} is in a loop: {repeated}. {outcome}"


def event_text(event: Event) -> str:
    if event.kind == "loop":
        return loop_text(event.agent, event.detail, event.action)
    if event.kind == "credential":
        return (
            f"{event.detail} rejected the provider's key that the gateway holds for {event.agent}. "
            "Its calls fail until the operator replaces that key."
        )
    if event.kind == "plan":
        stop_at, _, window = event.detail.partition(" ")
        return (
            f"The plan's {window} window has reached plan.stop_at, which is {int(stop_at) / PERCENT:g}%, so "
            f"the calls of {event.agent} are {'waiting' if event.action == 'wait' else 'refused'} until it "
            "resets."
        )
    if event.standing is None:
        return (
            f"{event.agent} tried to reach the model host {event.detail} directly, and the fence blocked it."
        )
    budget = event.standing.budget
    spent = f"{amount_text(event.standing.spent, budget.unit)} spent"
    if event.kind == "threshold":
        is_of_limit = event.standing.spent * 100 >= budget.limit * int(event.detail)
        of_what = "" if is_of_limit else " of what is usable"
        return f"The {budget_text(budget)} has reached {event.detail}%{of_what}: {spent}."
    if event.kind == "breach" and budget.action == "wait":
        return f"The {budget_text(budget)} is breached, so calls are waiting for a top-up: {spent}."
    if event.kind == "breach":
        return f"The {budget_text(budget)} is breached, and its action is {budget.action}: {spent}."
    if event.kind == "pace":
        amount, took_ms, lasts_ms = map(int, event.detail.split())
        return (
            f"The {budget_text(budget)} is being spent too fast: {amount_text(amount, budget.unit)} in "
            f"{duration_text(took_ms)}, with the latest call by {event.agent}. At this pace it is empty in "
            f"{duration_text(lasts_ms)}."
        )
    return f"The {budget_text(budget)} was passed by {_CAUSES[event.detail]}: {spent}."


def named_event_text(event: Event, key_name: str | None) -> str:
    """Many people may share an agent, so it is the key that says whose call this was."""
    if key_name is None:
        return event_text(event)
    effect = (
        ", which was then suspended" if event.kind == "loop" and event.action in ("pause", "stop") else ""
    )
    return f"{event_text(event)} The call came with the key {key_name}{effect}."


def event_json(event: Event, key_name: str | None = None) -> dict[str, Any]:
    """The fields of a budget are null for an event that is about none."""
    figures: dict[str, Any] = dict.fromkeys(_BUDGET_FIELDS)
    if standing := event.standing:
        budget = standing.budget
        start = timestamp_text(standing.start_ms) if standing.start_ms else None
        amounts = (amount_json(each, budget.unit) for each in (budget.limit, standing.spent))
        figures = dict(zip(figures, (budget.scope, budget.unit, budget.window, start, *amounts), strict=True))
    return {
        "event": event.kind,
        "percent": int(event.detail) if event.kind == "threshold" else None,
        "cause": event.detail if event.kind == "overshoot" else None,
        "host": event.detail if event.kind in ("fence", "credential") else None,
        "at": timestamp_text(event.at_ms),
        **figures,
        "action": event.action,
        "agent": event.agent,
        "run": event.run,
        "key_name": key_name,
        "text": named_event_text(event, key_name),
    }


def chat_fields(text: str) -> dict[str, Any]:
    """Slack shows `text` and Discord shows `content`. In neither can a name become a mention or a link."""
    text = printable(text)[: MAX_CHAT_CHARACTERS // 2]
    return {
        "text": text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"),
        "mrkdwn": False,
        "content": re.sub(r"[\\*_~`|\[\]<>@#]", r"\\\g<0>", text),
        "allowed_mentions": {"parse": []},
    }
