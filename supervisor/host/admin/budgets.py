"""Set, top up, remove and list budgets."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from msgspec import Meta, Struct

from ledger.errors import InvalidError, PolicyError
from ledger.rules.budgets import Standing, Unit, amount_text
from ledger.rules.scopes import EVERYTHING, Scope, agent_scope, label_scope, run_scope
from ledger.rules.windows import FOREVER, WINDOWS, Window
from supervisor.config.registry import budgets, top_ups
from supervisor.config.settings import values
from supervisor.config.settings.options import parse_option
from supervisor.config.state.home import Home
from supervisor.host.admin.leads import Lead
from supervisor.host.admin.operations import Operation, Request
from supervisor.host.sign_on.roles import Caller
from supervisor.output.budget_json import standing_json
from supervisor.output.budgets import added_text, budget_text, scope_text, set_text, tighter_text, top_up_text
from supervisor.output.console import UNKNOWN

# The other terms could lift a limit, or make the gateway post to an address.
_TERMS_OF_A_LEAD = ("thresholds", "contact")
_NO_SCOPE = (
    "Give one scope: --agent NAME, --label KEY=VALUE, --model PATTERN or --all; or, to set, --run RUN."
)

BudgetJson = Annotated[dict[str, Any], Meta(description="A budget, as `budget list --json` prints it.")]


class Scoped(Request, kw_only=True):
    agent: str | None = None
    label: str | None = None
    all: bool = False
    model: str | None = None
    window: str | None = None


class RemoveBudget(Scoped, kw_only=True):
    unit: Unit | None = None


class AddToBudget(Scoped, kw_only=True):
    """`amount` is like `$5` or `2M tokens`."""

    amount: str
    run: str | None = None


class SetBudget(AddToBudget, kw_only=True):
    """Terms that are left out stay as they were."""

    action: str | None = None
    tz: str | None = None
    thresholds: str | None = None
    webhook: str | None = None
    overdraft: str | None = None
    contact: str | None = None


class BudgetChanged(Struct):
    """`text` and `notes` are for people. `budget` is null once it is removed."""

    budget: BudgetJson | None
    text: str
    notes: list[str]


class BudgetList(Struct):
    """`table` and `remarks` say the same as `budgets`, for people."""

    budgets: list[BudgetJson]
    table: list[list[str]]
    remarks: list[str]


def scope_in(request: Scoped) -> Scope | None:
    """None if the request names no scope."""
    scopes = [EVERYTHING] if request.all else []
    run = request.run if isinstance(request, AddToBudget) else None
    if request.agent is not None:
        scopes.append(agent_scope(values.name(request.agent)))
    if request.label is not None:
        scopes.append(label_scope(*parse_option("--label", values.label_pair, request.label)))
    if run is not None:
        scopes.append(run_scope(values.label(run)))
    if len(scopes) > 1:
        raise InvalidError(_NO_SCOPE)
    if request.model is None:
        return next(iter(scopes), None)
    if run is not None:
        raise InvalidError("A run's own limit is for all models. Leave out --model or --run.")
    return next(iter(scopes), EVERYTHING).for_model(
        parse_option("--model", values.model_pattern, request.model)
    )


def needed_scope_in(request: Scoped) -> Scope:
    if (scope := scope_in(request)) is None:
        raise InvalidError(_NO_SCOPE)
    return scope


def window_in(request: Scoped) -> Window | None:
    return (
        None if request.window is None else parse_option("--window", values.one_of(WINDOWS), request.window)
    )


def terms_in(request: SetBudget) -> dict[str, str]:
    """The terms that are given, as settings."""
    given = {}
    for option, key in budgets.TERM_OPTIONS.items():
        if (text := getattr(request, option)) is not None:
            try:
                budgets.terms_in({key: text})
            except InvalidError as error:
                raise InvalidError(str(error).replace(key, f"--{option}", 1)) from None
            given[key] = text
    return given


def _as(lead: Lead | None, check: Callable[[Lead], None]) -> budgets.Check:
    return (lambda transaction: check(lead.within(transaction))) if lead else budgets.unchecked


def set_budget(home: Home, caller: Caller, request: SetBudget) -> BudgetChanged:
    """Set or change a budget."""
    scope, window, given = needed_scope_in(request), window_in(request), terms_in(request)
    unit, limit = values.amount(request.amount)
    if scope.kind == "run" and (given or window not in (None, "per_run")):
        raise InvalidError("--run changes only the amount of a run's own limit. Leave out the other options.")
    window = "per_run" if scope.kind == "run" else window or "cumulative"
    if lead := Lead.of(home, caller):
        if kept := [
            name
            for name, key in budgets.TERM_OPTIONS.items()
            if key in given and name not in _TERMS_OF_A_LEAD
        ]:
            raise PolicyError(f"Only an admin may set a budget's --{kept[0]}.")
        scope = run_scope(lead.key_named(scope.name).run) if scope.kind == "run" else lead.spelt(scope)
    check = _as(lead, lambda lead: lead.check_limit(scope, unit, window, limit))
    if scope.kind == "run":
        standing, notes = budgets.give_run(home, scope.name, unit, limit, check), []
    else:
        standing = budgets.store(home, scope, unit, window, limit, given, check)
        notes = budgets.notes_on(home, standing.budget)
    return BudgetChanged(standing_json(standing), set_text(standing), notes)


def add_to_budget(home: Home, caller: Caller, request: AddToBudget) -> BudgetChanged:
    """Top up a stored budget until its window ends, or a live run."""
    scope, window = scope_in(request), window_in(request)
    unit, more = values.amount(request.amount)
    lead, notes = Lead.of(home, caller), []
    if scope and scope.kind != "run":
        scope = lead.spelt(scope) if lead else scope
        check = _as(lead, lambda lead: lead.check_top_up(scope, unit, window, more))
        result = top_ups.add_to_budget(home, scope, unit, window, more, check)
        # A budget for each value takes any value, a misspelt one too.
        notes = budgets.notes_on(home, result.standing.budget)
    elif lead:
        raise PolicyError("A lead tops up a budget by its label, as in: --label person=NAME")
    elif window not in (None, "per_run"):
        raise InvalidError(
            "--window goes with a stored budget. Name it with --agent, --label, --model or --all."
        )
    else:
        result = top_ups.add_to_run(home, scope.name if scope else None, unit, more)
    notes += map(tighter_text, result.tighter)
    return BudgetChanged(standing_json(result.standing), added_text(more, result.standing), notes)


def remove_budget(home: Home, caller: Caller, request: RemoveBudget) -> BudgetChanged:
    """Remove a budget. What was spent stays in the ledger."""
    scope, window = needed_scope_in(request), window_in(request)
    if lead := Lead.of(home, caller):
        scope = lead.spelt(scope)
    check = _as(lead, lambda lead: lead.check_removal(scope, request.unit, window))
    removed = budgets.remove(home, scope, request.unit, window, check)
    return BudgetChanged(None, f"Removed the {budget_text(removed)}.", [])


def list_budgets(home: Home, caller: Caller, request: Request) -> BudgetList:
    """Each budget's limit, what is spent, held and left, and its next reset."""
    lead = Lead.of(home, caller)
    standings = [each for each in budgets.all_standings(home) if lead is None or lead.sees(each.budget.scope)]
    remarks = []
    for each in standings:
        if each.provisional:
            amount = amount_text(each.provisional, each.budget.unit)
            remarks.append(f"Of what the {budget_text(each.budget)} has spent, {amount} is provisional.")
        if each.budget.added:
            remarks.append(top_up_text(each))
    return BudgetList(list(map(standing_json, standings)), list(map(_row, standings)), remarks)


def _row(standing: Standing) -> list[str]:
    budget = standing.budget
    figures = [
        amount_text(n, budget.unit).removesuffix(" tokens")
        for n in (budget.limit, standing.spent, standing.held, standing.left)
    ]
    reset = "never"
    if budget.scope.is_for_each_value:
        figures[1:] = [UNKNOWN] * 3
    if budget.window == "per_run":
        figures[1:], reset = [UNKNOWN] * 3, "each run"
    elif standing.end_ms != FOREVER.end_ms:
        reset = (
            f"{datetime.fromtimestamp(standing.end_ms // 1000, ZoneInfo(budget.timezone)):%Y-%m-%d %H:%M %Z}"
        )
    return [
        f"{scope_text(budget.scope)}, {budget.window} {budget.unit}, {budget.action}"
        + ("" if budget.stored else " (in its settings file)"),
        *figures,
        reset,
    ]


LIST = Operation("GET", "/admin/budgets", "read budgets", Request, BudgetList, list_budgets)
SET = Operation("POST", "/admin/budgets", "change budgets", SetBudget, BudgetChanged, set_budget)
ADD = Operation("POST", "/admin/budgets/add", "change budgets", AddToBudget, BudgetChanged, add_to_budget)
REMOVE = Operation(
    "POST", "/admin/budgets/remove", "change budgets", RemoveBudget, BudgetChanged, remove_budget
)
