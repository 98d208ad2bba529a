"""Top up a live run or a stored budget."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from ledger.errors import InvalidError, NotFoundError, WrongStateError
from ledger.rules.budgets import Budget, Standing, Unit, covering
from ledger.rules.scopes import Scope
from ledger.rules.windows import Window
from ledger.store.stored_budgets import account_of, read_budgets, standing, standings
from ledger.transactions.top_ups import top_up
from ledger.transactions.transaction import locked
from supervisor.config.registry.budgets import Check, unchecked
from supervisor.config.registry.live_runs import run_meant
from supervisor.config.state.home import Home
from supervisor.output.budgets import budget_text, scope_options_text, scope_text


class ToppedUp(NamedTuple):
    """`tighter` has the other budgets over the same run that now have less room."""

    standing: Standing
    tighter: Sequence[Standing] = ()


def add_to_budget(
    home: Home, scope: Scope, unit: Unit, window: Window | None, amount: int, check: Check = unchecked
) -> ToppedUp:
    """Add to a stored budget until its window ends.

    For one value of a label, that may be its share of the budget for each value.
    """
    with home.database() as database, locked(database) as transaction:
        check(transaction)
        if scope.is_for_each_value:
            raise InvalidError(f"A top-up is for one value of a label. Name it: --label {scope.label}=VALUE")
        connection, now_ms = transaction.connection, transaction.now_ms
        budget = _budget_meant(read_budgets(connection), scope, unit, window)
        top_up(transaction, standing(connection, budget, now_ms), amount)
        return ToppedUp(standing(connection, budget, now_ms))


def _budget_meant(stored: Sequence[Budget], scope: Scope, unit: Unit, window: Window | None) -> Budget:
    over = [each for each in covering([scope.base], stored) if each.scope == scope and each.unit == unit]
    found = [each for each in over if each.window != "per_run" and window in (None, each.window)]
    if len(found) > 1:
        choices = "; ".join(f"--window {budget.window}" for budget in found)
        raise InvalidError(f"Several budgets fit. Choose one: {choices}")
    if found:
        return found[0]
    if any(each.window == "per_run" and window in (None, "per_run") for each in over):
        raise InvalidError("That budget is for each run. Name the run to top up, with --run RUN.")
    raise NotFoundError(
        f"There is no such budget in {unit} for {scope_text(scope)}. List them with: tallygate budget list"
    )


def add_to_run(home: Home, run: str | None, unit: Unit, amount: int) -> ToppedUp:
    """Add to the tightest of a run's own budgets, or to the tightest stored one if it has none.

    A key is one of many under the stored budgets, so it is topped up only in a balance that is its alone.
    `run` is an id, a key's name, or `last` or None for the one run that is live.
    """
    with home.database() as database, locked(database) as transaction:
        connection, now_ms = transaction.connection, transaction.now_ms
        run = run_meant(connection, run)
        if transaction.run_state(run).ended:
            raise WrongStateError(f"Run {run} has ended. Give the next run a larger budget with --budget.")
        over = _over(connection, run, unit, now_ms)
        own = [each for each in over if each.run == run or not (each.run or each.budget.stored)]
        if not over:
            raise NotFoundError(f"Run {run} has no budget in {unit} to add to.")
        chosen = min(own or over, key=lambda each: (not each.budget.blocks, each.room))
        if transaction.run_state(run).is_key and not own:
            chosen = _of_key_alone(run, over, chosen)
        top_up(transaction, chosen, amount, over)
        over = _over(connection, run, unit, now_ms)
    raised = min(
        (each for each in over if _balance_of(each) == _balance_of(chosen)), key=lambda each: each.room
    )
    return ToppedUp(raised, [each for each in over if each.budget.blocks and each.room < raised.room])


def _of_key_alone(run: str, over: Sequence[Standing], tightest: Standing) -> Standing:
    alone = [each for each in over if (lacking := each.budget.scope.unlabelled) and lacking.kind == "key"]
    if alone:
        return min(alone, key=lambda each: (not each.budget.blocks, each.room))
    budget = tightest.budget
    raise InvalidError(
        f"The key {run} has no budget of its own in {budget.unit}, so nothing was added. Its tightest is the "
        f"{budget_text(budget)}, which other keys may share. To top that up, run: "
        f"tallygate budget add AMOUNT --window {budget.window} {scope_options_text(budget.scope)}"
    )


def _over(connection: Connection, run: str, unit: Unit, now_ms: int) -> list[Standing]:
    found = standings(connection, account_of(connection, run), now_ms)
    return [each for each in found if each.budget.unit == unit and not each.budget.scope.model]


def _balance_of(standing: Standing) -> object:
    return standing.run or (standing.budget.scope, standing.budget.window, standing.budget.stored)
