"""The status line and its JSON form: what is spent, of which limit, and how much can still be used."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from ledger.queries.plans import Plan, Share
from ledger.rules.budgets import amount_text
from ledger.rules.money import decimal_text, dollars_text
from ledger.rules.plans import PERCENT
from ledger.rules.totals import Totals
from ledger.rules.usable import Usable
from ledger.rules.windows import timestamp_text
from supervisor.output.budget_json import amount_json
from supervisor.output.console import SCHEMA_VERSION
from supervisor.output.plans import plan_json, share_text, shares_in, window_text
from supervisor.output.usage import plural

# With more calls left than this, the estimate is too rough to show.
MAX_SHOWN_CALLS = 10


class Status(Struct, frozen=True):
    """Of one `run`, or else of today. `budget` is the blocking budget that will run out first."""

    run: str | None
    totals: Totals
    budget: Usable | None
    # A call is being kept open until a budget has room for it.
    is_waiting: bool = False
    # The subscriptions that are in use, and what the runs took of their windows, as they stand at `now_ms`.
    plans: Sequence[Plan] = ()
    shares: Sequence[Share] = ()
    now_ms: int = 0
    plan_stop_at: int | None = None
    # A gateway also counts calls that did not pass this machine's ledger.
    has_gateway: bool = False


def status_line(status: Status) -> str:
    budget, pieces = status.budget, []
    is_told_by_budget = budget and budget.unit == "dollars" and budget.spent == _cost(status.totals)
    is_all_on_plan = any(status.totals.plan) and status.totals.plan == status.totals.billed
    if not is_told_by_budget or (any(status.totals.plan) and not is_all_on_plan):
        pieces.append(_total_text(status))
    if budget:
        spent = dollars_text(budget.spent) if budget.unit == "dollars" else f"{budget.spent:,}"
        window = "" if budget.window == "per_run" else f" {budget.window}"
        payer = " on the plan" if is_told_by_budget and is_all_on_plan else ""
        pieces.append(f"{spent} of {amount_text(budget.limit, budget.unit)}{window}{payer}")
        pieces.append(f"{amount_text(budget.usable, budget.unit)} usable")
        if budget.calls_left == 0 and not status.is_waiting:
            pieces.append("too little for another call")
        elif budget.calls_left and budget.calls_left <= MAX_SHOWN_CALLS:
            pieces.append(f"about {plural(budget.calls_left, 'call')}")
    pieces += _plan_pieces(status)
    if unknown := status.totals.unpriced.calls + status.totals.unmetered_calls:
        pieces.append(f"{plural(unknown, 'call')} of unknown cost")
    if status.is_waiting:
        pieces.append("waiting for more budget")
    return " · ".join(pieces)


def _cost(totals: Totals) -> int | None:
    return totals.cost_nanos if any(totals.billed) else 0


def _total_text(status: Status) -> str:
    cost = _cost(status.totals)
    about = "about " if any(status.totals.estimated) else ""
    amount = "$—" if cost is None else f"{about}{dollars_text(cost)}"
    when, totals = "in this run" if status.run else "today", status.totals
    when += " on this machine" if status.has_gateway else ""
    unbilled = {"on the plan": totals.plan, "imported": totals.imported}
    parts = [f"{dollars_text(sums.cost_nanos)} {how}" for how, sums in unbilled.items() if any(sums)]
    if cost is None or not parts:
        return f"{amount}{' on the plan' if any(totals.plan) else ''} {when}"
    if totals.invoiced_nanos:
        parts.insert(0, f"{dollars_text(totals.invoiced_nanos)} billed")
    return f"{about}{' and '.join(filter(None, [', '.join(parts[:-1]), parts[-1]]))} {when}"


def _plan_pieces(status: Status) -> Iterator[str]:
    for plan in status.plans:
        for window in plan.windows:
            whose = f"{plan.provider} " if status.plans[1:] else ""
            ours = shares_in(plan, window, status.shares) if status.run else []
            taken = f" (this run {share_text(sum(each.used for each in ours))})" if ours else ""
            yield f"{whose}{window_text(window, status.now_ms)}{taken}"
    if status.plans and status.plan_stop_at:
        yield f"stops at {status.plan_stop_at / PERCENT:g}%"


def status_json(status: Status) -> dict[str, Any]:
    """Under a budget in dollars, the three figures are all that budget's."""
    budget, cost = status.budget, _cost(status.totals)
    figures = (
        (budget.spent, budget.limit, budget.usable)
        if budget and budget.unit == "dollars"
        else (cost, None, None)
    )
    spent, limit, usable = (None if each is None else decimal_text(each) for each in figures)
    return {
        "schema_version": SCHEMA_VERSION,
        "run": status.run,
        "line": status_line(status),
        "spent_usd": spent,
        "limit_usd": limit,
        "usable_usd": usable,
        "waiting": status.is_waiting,
        "budget": budget and _budget_json(budget),
        "plans": [plan_json(each, status.shares) for each in status.plans],
        "usage": status.totals.as_json(),
    }


def _budget_json(budget: Usable) -> dict[str, Any]:
    amounts = {
        "limit": budget.limit,
        "spent": budget.spent,
        "usable": budget.usable,
        "set_aside": budget.set_aside,
    }
    return {
        "scope": budget.scope,
        "unit": budget.unit,
        "window": budget.window,
        **{name: amount_json(amount, budget.unit) for name, amount in amounts.items()},
        "calls_left": budget.calls_left,
        "resets_at": budget.resets_ms and timestamp_text(budget.resets_ms),
    }
