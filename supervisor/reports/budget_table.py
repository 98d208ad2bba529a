"""The budgets as they stand now, the most urgent first, for both kinds of page."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from ledger.queries.breakdowns import scopes_within
from ledger.queries.budget_forecasts import Outlook, outlooks
from ledger.queries.overview import budgets_in_force, current_runs, resets_ms, used
from ledger.queries.run_reports import key_names
from ledger.queries.run_states import run_states
from ledger.queries.selection import Selection
from ledger.queries.usable import usable_nanos
from ledger.rules.budgets import Standing, amount_text
from ledger.rules.scopes import Scope
from supervisor.config.state.home import engine_is_running
from supervisor.output.budgets import scope_text
from supervisor.reports.figures import percent_cell
from supervisor.reports.query import Query
from supervisor.reports.rendering import Cell, Table

# Each takes a few queries.
MAX_USABLE_RUNS = 20
_TONES = {"blocked": "alarm", "fine": ""}

# Gives the address of the runs that a budget has counted.
UrlOf = Callable[[Standing], str | None]


class Budgets(NamedTuple):
    """`shared` are those that bind the selection but also count others' calls, so have no figure shown."""

    own: list[Outlook]
    shared: list[Outlook]
    key_names: dict[str, str]
    # For the budgets of single runs. A key's next call may be of any conversation, so keys have no figure.
    usable: dict[Standing, int | None]


def read_budgets(connection: Connection, selection: Selection, now_ms: int) -> Budgets:
    """The selection's span does not matter."""
    selection = Selection(selection.agent, selection.run, labels=selection.labels)
    family = selection.runs(connection)
    runs = [
        each
        for each in current_runs(connection, now_ms)
        if each.ended_ms is None
        and selection.has_labels(each.account.labels)
        and selection.agent in (None, each.account.agent)
        and (family is None or each.account.run in family)
    ]
    states = run_states(connection, [each.account.run for each in runs], now_ms, engine_is_running)
    live = [each for each in runs if states[each.account.run].state in ("running", "active", "suspended")]
    standings = budgets_in_force(connection, live, now_ms)
    own, shared = standings, []
    if selection != Selection():
        scopes = scopes_within(connection, selection)
        binding = [each for each in standings if _binds(each, selection, scopes, states)]
        own = [each for each in binding if _is_within(connection, each, selection)]
        shared = [each for each in binding if each not in own]
    keys = [unlabelled.name for each in own if (unlabelled := each.budget.scope.unlabelled)]
    engine_runs = [each.account.run for each in live if not each.is_key][:MAX_USABLE_RUNS]
    return Budgets(
        outlooks(connection, own, now_ms),
        [each for each in outlooks(connection, shared, now_ms, 0) if each.state == "blocked"],
        key_names(connection, [*keys, *(each.run for each in own if each.run)]),
        {each: usable_nanos(connection, each) for each in own if each.run in engine_runs},
    )


def _binds(
    standing: Standing, selection: Selection, scopes: Collection[Scope], runs: Collection[str]
) -> bool:
    scope = standing.budget.scope.base
    if unlabelled := scope.unlabelled:
        is_key = unlabelled.kind == "key"
        return unlabelled.name in runs if is_key else selection.agent == unlabelled.name
    named = {"=".join(pair) for pair in selection.labels}
    return bool(standing.run) or scope in scopes or scope.name in (*named, selection.agent)


def _is_within(connection: Connection, standing: Standing, selection: Selection) -> bool:
    unlabelled = standing.budget.scope.unlabelled
    if standing.run or (unlabelled and unlabelled.kind == "key"):
        return True
    return selection.run is None and selection.covers(connection, standing.budget.scope)


def budget_table(
    budgets: Budgets, shown: Sequence[Outlook], query: Query, url_of: UrlOf = lambda _: None
) -> Table:
    rows = [[*summary(budgets, each, query, url_of), *_amounts(budgets, each, url_of)] for each in shown]
    return Table(["BUDGET FOR", "STATE", "SPENT", "LIMIT", "LEFT"], rows, ["SPENT", "LIMIT", "LEFT"])


def summary(budgets: Budgets, outlook: Outlook, query: Query, url_of: UrlOf) -> list[Cell]:
    """Whose budget it is, and its state."""
    standing, state = outlook.standing, state_cell(outlook, query)
    share = min(1.0, float(used(standing)))
    return [Cell(_whose(budgets, standing), url_of(standing), _terms(standing), state.tone, share), state]


def _amounts(budgets: Budgets, outlook: Outlook, url_of: UrlOf) -> list[Cell]:
    standing, budget = outlook.standing, outlook.standing.budget
    usable = 0 if outlook.state == "blocked" else budgets.usable.get(standing) or 0

    def cell(amount: int, notes: Mapping[str, int], url: str | None = None) -> Cell:
        texts = (text.format(amount_text(each, budget.unit)) for text, each in notes.items() if each)
        return Cell(amount_text(amount, budget.unit), url, ", ".join(texts))

    overdraft = budget.ceiling - budget.limit
    return [
        cell(standing.spent, {"{} is provisional": standing.provisional}, url_of(standing)),
        cell(budget.limit, {"with a top-up of {}": budget.added, "plus an overdraft of {}": overdraft}),
        cell(standing.left, {"after {} on hold": standing.held, "{} usable": usable}),
    ]


def _terms(standing: Standing) -> str:
    budget = standing.budget
    limit = f"{amount_text(budget.limit, budget.unit)} {budget.window.replace('_', ' ')}"
    return limit if budget.blocks else f"{limit}, only warns"


def _whose(budgets: Budgets, standing: Standing) -> str:
    scope = standing.budget.scope
    if standing.run:
        name = budgets.key_names.get(standing.run)
        models = f" on model {scope.model}" if scope.model else ""
        return f"{f'key {name}' if name else f'run {standing.run}'}{models}"
    text = scope_text(scope).removeprefix("label ")
    if (unlabelled := scope.unlabelled) and unlabelled.name in budgets.key_names:
        return text.replace(unlabelled.name, budgets.key_names[unlabelled.name], 1)
    return text


def state_cell(outlook: Outlook, query: Query) -> Cell:
    standing, budget = outlook.standing, outlook.standing.budget
    resets, share = resets_ms(standing), f"{percent_cell(float(used(standing)))} used"
    reset = f"Resets {time_text(query, resets)}." if resets else ""
    if outlook.state == "blocked":
        until = time_text(query, resets) if resets else "its limit is raised"
        notes = ["What is left cannot pay for the next call." if standing.room > 0 else ""]
        notes.append("Calls wait for a top-up." if budget.action == "wait" else "")
        notes.append(f"Ask {budget.contact}." if budget.contact else "")
        return Cell(f"Blocked until {until}", note=" ".join(filter(None, notes)), tone="alarm")
    if budget.window == "per_run" and not standing.run:
        return Cell("No run is under it now")
    text = share
    if outlook.state == "refused":
        text = f"{share}, and has refused a call"
    elif outlook.state == "passed":
        text = f"{share}, which is past its limit"
    elif outlook.state == "near" and outlook.percent > used(standing) * 100:
        text = f"{share}, and {outlook.percent}% of what is usable"
    if outlook.runs_out_ms:
        reset = f"At this pace it runs out {time_text(query, outlook.runs_out_ms)}."
    elif outlook.is_forecast:
        reset = f"At this pace it lasts. {reset}"
    return Cell(text, note=reset.strip(), tone=_TONES.get(outlook.state, "caution"))


def time_text(query: Query, at_ms: int) -> str:
    """It has no year."""
    return query.time_text(at_ms, "%b %-d %H:%M")
