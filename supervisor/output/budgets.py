"""Sentences about budgets: their refusals, their events, and how to raise them."""

import shlex

from ledger.rules.budgets import Budget, Standing, amount_text
from ledger.rules.commands import Crowding
from ledger.rules.scopes import Scope
from ledger.rules.windows import FOREVER, timestamp_text


def scope_text(scope: Scope) -> str:
    if scope.model:
        models = f"model {scope.model}"
        return models if scope.kind == "all" else f"{scope_text(scope.base)} on {models}"
    if unlabelled := scope.unlabelled:
        return f"{unlabelled.kind} {unlabelled.name} with no {unlabelled.label} label"
    return "everything" if scope.kind == "all" else f"{scope.kind} {scope.name}"


def scope_options_text(scope: Scope) -> str:
    """The options of `tallygate budget` that name a scope."""
    words = [] if scope.kind == "all" else [f"--{scope.kind}", scope.name]
    return shlex.join([*words, *(("--model", scope.model) if scope.model else ())]) or "--all"


def minute_text(timestamp: str) -> str:
    """A timestamp in UTC, as people read it."""
    return f"{timestamp[:16].replace('T', ' ')} UTC"


def budget_text(budget: Budget) -> str:
    window = budget.window.replace("_", "-")
    return f"{window} budget of {amount_text(budget.limit, budget.unit)} for {scope_text(budget.scope)}"


def set_text(standing: Standing) -> str:
    budget = standing.budget
    if budget.scope.is_for_each_value:
        return f"Set the {budget_text(budget)}. Each value has a balance of its own."
    return f"Set the {budget_text(budget)}: {amount_text(standing.left, budget.unit)} left."


def added_text(amount: int, standing: Standing) -> str:
    budget = standing.budget
    whose = f"run {standing.run}" if standing.run else scope_text(budget.scope)
    added, limit, left = (amount_text(n, budget.unit) for n in (amount, budget.limit, max(0, standing.room)))
    name = "budget" if standing.run else f"{budget.window} budget"
    return (
        f"Added {added} to the {name} for {whose}. Its limit is {limit}{_until(standing)}, with {left} left."
    )


def top_up_text(standing: Standing) -> str:
    budget = standing.budget
    added = amount_text(budget.added, budget.unit)
    return f"The {budget_text(budget.without_top_up)} has a top-up of {added}{_until(standing)}."


def _until(standing: Standing) -> str:
    return (
        "" if standing.end_ms == FOREVER.end_ms else f" until {minute_text(timestamp_text(standing.end_ms))}"
    )


def tighter_text(standing: Standing) -> str:
    left = amount_text(max(0, standing.room), standing.budget.unit)
    return f"The run is also under the {budget_text(standing.budget)}, which has only {left} left."


def cut_text(cap: int) -> str:
    return (
        f"A reply was cut at {cap:,} tokens, because the budget could not hold more for it. "
        "To see what is left, run: tallygate reconcile --run last"
    )


def crowding_text(crowding: Crowding) -> str:
    standing, unit = crowding.standing, crowding.standing.budget.unit
    holders = [f"run {run} of {agent} holds {amount_text(n, unit)}" for run, agent, n in crowding.holders]
    what = "A call waited in vain" if crowding.gave_up else "A call is waiting"
    return (
        f"{what} for room in the {budget_text(standing.budget)}, because open calls have it on hold"
        f"{': ' if holders else ''}{', '.join(holders)}."
    )
