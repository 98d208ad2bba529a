"""How budgets, refusals, events and usage are put to the user, and their JSON forms."""

import shlex
from typing import Any

from ledger.admission import Refusal
from ledger.budgets import EVERYTHING, Budget, Standing, Unit, amount_text
from ledger.money import NANOS_PER_DOLLAR, decimal_text, dollars_text
from ledger.orders import Event
from ledger.run_reports import RunReport
from ledger.totals import Totals
from ledger.windows import FOREVER, timestamp_text

BYPASS_WARNING = (
    "Warning: the turn ended and no model call was observed. The agent is bypassing the proxy, so the "
    "budget does nothing to limit its calls. To find out why, run: tallygate doctor -- COMMAND"
)
NO_SOURCE_WARNING = (
    "Warning: no upstream is set, so no call is metered, and the budget counts only the usage lines that "
    "the agent writes, if any. Set metering.upstream_base_url (--upstream)."
)
_CAUSES = {
    "unbounded": "a call with no bound",
    "provider": "a provider that billed past a call's bound",
    "self-reported": "self-reported usage",
    "warn": "a call that its `warn` action let through",
}


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def scope_text(scope: str) -> str:
    return "everything" if scope == EVERYTHING else scope.replace(":", " ", 1)


def budget_text(budget: Budget) -> str:
    window = budget.window.replace("_", "-")
    return f"{window} budget of {amount_text(budget.limit, budget.unit)} for {scope_text(budget.scope)}"


def raising_command(standing: Standing, needed: int = 0) -> str:
    """What to type for about twice the limit, and enough for the call that was refused."""
    budget = standing.budget
    step = NANOS_PER_DOLLAR // 100 if budget.unit == "dollars" else 1_000
    limit = -(-max(2 * budget.limit, standing.spent + needed, step) // step) * step
    amount = shlex.quote(amount_text(limit, budget.unit))
    if budget.stored:
        kind, _, name = budget.scope.partition(":")
        scope = "--all" if budget.scope == EVERYTHING else f"--{kind} {shlex.quote(name)}"
        return f"tallygate budget set {amount} --window {budget.window} {scope}"
    if budget.window == "per_run":
        return f"--budget {amount}"
    return f"--set budget.{budget.unit}.{budget.window}={amount}"


def refusal_text(refusal: Refusal) -> str:
    standing, budget = refusal.standing, refusal.standing.budget
    if refusal.reason == "unpriced":
        cause = f"has no price, so the {budget_text(budget)} cannot cover it"
        rates = "cost.rate.input and cost.rate.output"
        if not refusal.model:
            return f"Usage that names no model {cause}. Add --set model=NAME, or set {rates}."
        model = shlex.quote(refusal.model)
        return (
            f"The model {model} {cause}. Check the name, or set {rates}, or run: "
            f"tallygate prices set {model} --input N --output N"
        )
    if refusal.reason == "unmeterable":
        return (
            "The agent made a request that may be billed and cannot be metered, such as for an image or a "
            f"batch, so the {budget_text(budget)} refused it. It can pass only with no blocking budget."
        )
    if refusal.reason == "unbounded":
        return (
            f"The cost of a call has no bound, so the {budget_text(budget)} refused it. "
            "To let such calls pass, set budget.unbounded_calls to allow."
        )
    text = f"Budget exhausted: {amount_text(standing.spent, budget.unit)} spent of the {budget_text(budget)}"
    if refusal.most is not None:
        text += f", and the refused call could have cost up to {amount_text(refusal.most, budget.unit)}"
    if standing.end_ms != FOREVER.end_ms:
        text += f". It resets at {timestamp_text(standing.end_ms)}"
    how = "To raise it, run" if budget.stored else "To raise it, run again with"
    return f"{text}. {how}: {raising_command(standing, refusal.most or 0)}"


def event_text(event: Event) -> str:
    budget = event.standing.budget
    spent = f"{amount_text(event.standing.spent, budget.unit)} spent"
    if event.kind == "threshold":
        return f"The {budget_text(budget)} has reached {event.detail}%: {spent}."
    if event.kind == "breach":
        return f"The {budget_text(budget)} is breached, and its action is {budget.action}: {spent}."
    return f"The {budget_text(budget)} was passed by {_CAUSES[event.detail]}: {spent}."


def usage_text(totals: Totals) -> str:
    """Such as `3 calls, 1,200 tokens in, 300 out, $0.006`."""
    usage, cost = totals.usage, totals.cost_nanos
    calls = plural(totals.billed.calls, "call")
    if usage is None:
        return f"{calls}, tokens —, cost —"
    text = f"{calls}, {usage.input_tokens:,} tokens in, {usage.output_tokens:,} out, "
    text += "cost — (no price)" if cost is None else dollars_text(cost)
    if cost is not None and any(totals.unpriced):
        text += f" without {plural(totals.unpriced.calls, 'unpriced call')}"
    return text + (f" ({totals.estimated.calls:,} estimated)" if totals.estimated.calls else "")


def tier_note(report: RunReport) -> str:
    """Why a run has no billed usage."""
    tiers = report.tiers
    context = "came, and is never billed" if report.context else "did not come"
    states = f"observed {tiers['observed']}; self-reported {tiers['self_reported']}"
    return f"No billed usage: {states}; context usage {context}."


def line_notes(report: RunReport) -> list[str]:
    notes = []
    if report.bad_lines:
        notes.append(f"{plural(report.bad_lines, 'bad usage line')} could not be read or counted.")
    if report.conflicting_lines:
        notes.append(
            f"{plural(report.conflicting_lines, 'usage line')} repeated a sequence with different "
            "figures; the first counts."
        )
    return notes


def amount_json(amount: int, unit: Unit) -> int | str:
    return decimal_text(amount) if unit == "dollars" else amount


def standing_json(standing: Standing) -> dict[str, Any]:
    budget = standing.budget
    figures = {"limit": budget.limit, "spent": standing.spent, "held": standing.held, "left": standing.left}
    return {
        "scope": budget.scope,
        "unit": budget.unit,
        "window": budget.window,
        **{name: amount_json(figure, budget.unit) for name, figure in figures.items()},
        "resets_at": None if standing.end_ms == FOREVER.end_ms else timestamp_text(standing.end_ms),
        "action": budget.action,
        "timezone": budget.timezone,
        "thresholds": list(budget.thresholds),
    }


def event_json(event: Event) -> dict[str, Any]:
    standing, budget = event.standing, event.standing.budget
    return {
        "event": event.kind,
        "percent": int(event.detail) if event.kind == "threshold" else None,
        "cause": event.detail if event.kind == "overshoot" else None,
        "at": timestamp_text(event.at_ms),
        "scope": budget.scope,
        "unit": budget.unit,
        "window": budget.window,
        "window_start": timestamp_text(standing.start_ms) if standing.start_ms else None,
        "limit": amount_json(budget.limit, budget.unit),
        "spent": amount_json(standing.spent, budget.unit),
        "action": budget.action,
        "agent": event.agent,
        "run": event.run,
        "text": event_text(event),
    }
