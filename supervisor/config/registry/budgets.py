"""Store, remove and read the budgets that bind every engine."""

import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection

from ledger.errors import InvalidError, NotFoundError
from ledger.queries.scopes import known_scopes
from ledger.rules.budgets import Budget, Standing, Unit, labels_text
from ledger.rules.scopes import Scope, shared_scopes
from ledger.rules.windows import Window
from ledger.store.stored_budgets import account_of, read_budgets, standing, standings, stored_standings
from ledger.store.stored_configuration import read_entry
from ledger.transactions.corrections import remove_budget, set_budget
from ledger.transactions.runs import set_own_limit
from ledger.transactions.top_ups import take_back
from ledger.transactions.transaction import Transaction, locked
from supervisor.config.registry import registry
from supervisor.config.registry.live_runs import run_meant
from supervisor.config.registry.stored import import_files
from supervisor.config.settings import settings
from supervisor.config.settings.zones import usual_zone
from supervisor.config.state import secrets, webhook_urls
from supervisor.config.state.home import Home
from supervisor.output.budgets import scope_text
from supervisor.output.scopes import idle_budgets

# The settings that a stored budget carries with it, and their fields.
TERMS = {
    "budget.breach_action": "action",
    "budget.timezone": "timezone",
    "budget.thresholds": "thresholds",
    "budget.webhook": "webhook",
    "budget.overdraft": "overdraft",
    "budget.contact": "contact",
}
# The same terms, as `budget set` and a team's file name them.
TERM_OPTIONS = {
    "action": "budget.breach_action",
    "tz": "budget.timezone",
    "thresholds": "budget.thresholds",
    "webhook": "budget.webhook",
    "overdraft": "budget.overdraft",
    "contact": "budget.contact",
}

log = logging.getLogger("tallygate")

# It is called in the transaction that makes a change, and raises if the change is not allowed.
Check = Callable[[Transaction], None]


def unchecked(_: Transaction) -> None:
    pass


def terms_in(given: Mapping[str, str | None]) -> dict[str, Any]:
    """The fields of a Budget that these settings decide. None is the default; a webhook may stay a secret."""
    terms: dict[str, Any] = {}
    for key in TERMS.keys() & given.keys():
        text = settings.SETTINGS[key].default if given[key] is None else given[key]
        if key == "budget.timezone" and given[key] is None:
            terms["timezone"] = usual_zone()
        elif text is None or (key in ("budget.webhook", "budget.contact") and text.strip().lower() == "none"):
            terms[TERMS[key]] = None
        elif secrets.reference_in(text) is None:
            terms[TERMS[key]] = settings.parsed(key, text)
        elif key == "budget.webhook":
            terms[TERMS[key]] = text.strip()
        else:
            raise InvalidError(f"{key}: this is stored with the budget, so it cannot be a secret.")
    return terms


def store(
    home: Home,
    scope: Scope,
    unit: Unit,
    window: Window,
    limit: int,
    given: Mapping[str, str],
    check: Check = unchecked,
) -> Standing:
    """Terms that are not given stay as they were. The new limit also replaces any top-up.

    A new budget of a registered agent takes those of its settings, and one for a label's value takes those of
    the budget for each value, whose place it takes.
    """
    import_files(home)
    terms = terms_in(given)
    if unit == "tokens" and terms.get("overdraft"):
        raise InvalidError(
            "Only a budget in dollars has an overdraft, since a cache miss takes no more tokens."
        )
    if terms.get("webhook"):
        webhook_urls.check_storable(home, terms["webhook"])
        terms["webhook"] = webhook_urls.as_reference(home.secrets, terms["webhook"])
    with home.database() as database, locked(database) as transaction:
        check(transaction)
        # Read under the lock, so that a setting that changes meanwhile is either seen or applied afterwards.
        saved = read_entry(transaction.connection, "agents", scope.name) if scope.kind == "agent" else None
        usual: dict[str, Any] = {"timezone": usual_zone()} | terms_in(saved or {})
        stored = {(each.scope, each.unit, each.window): each for each in read_budgets(transaction.connection)}
        for_each = stored.get((scope.for_each_value(), unit, window))
        earlier = stored.get((scope, unit, window)) or for_each or Budget(scope, unit, window, 0, **usual)
        budget = replace(earlier, scope=scope, limit=limit, **terms)
        if not scope.is_for_each_value:
            take_back(
                transaction,
                standing(transaction.connection, replace(earlier, scope=scope), transaction.now_ms),
            )
        set_budget(transaction, budget)
        return standing(transaction.connection, budget, transaction.now_ms)


def change_terms(
    home: Home, scope: Scope, given: Mapping[str, str | None], save: Callable[[Transaction], object]
) -> None:
    """`save` writes the same to the agent's settings, in the same transaction."""
    terms = terms_in(given)
    with home.database() as database, locked(database) as transaction:
        save(transaction)
        for budget in read_budgets(transaction.connection):
            if budget.scope.base == scope:
                set_budget(transaction, replace(budget, **terms))


def remove(
    home: Home, scope: Scope, unit: Unit | None, window: Window | None, check: Check = unchecked
) -> Budget:
    import_files(home)
    with home.database() as database, locked(database) as transaction:
        check(transaction)
        stored = read_budgets(transaction.connection)
        found = [
            b for b in stored if b.scope == scope and unit in (None, b.unit) and window in (None, b.window)
        ]
        if not found:
            raise NotFoundError(
                f"There is no such budget for {scope_text(scope)}. List them with: tallygate budget list"
            )
        if len(found) > 1:
            choices = "; ".join(f"--window {budget.window} --unit {budget.unit}" for budget in found)
            raise InvalidError(f"Several budgets fit. Choose one: {choices}")
        remove_budget(transaction, scope, found[0].unit, found[0].window)
    return found[0]


def give_run(home: Home, run: str, unit: Unit, limit: int, check: Check = unchecked) -> Standing:
    """Replace the limit of a run that is still going. `run` may be `last`, or a key's name."""
    with home.database() as database, locked(database) as transaction:
        check(transaction)
        run = run_meant(transaction.connection, run)
        set_own_limit(transaction, run, unit, limit)
        over = standings(transaction.connection, account_of(transaction.connection, run), transaction.now_ms)
    return next(
        each for each in over if each.run == run and each.budget.unit == unit and not each.budget.scope.model
    )


def reach_notes(
    connection: Connection, budgets: Collection[Budget], labels: Mapping[str, Mapping[str, str]]
) -> list[str]:
    """Which of some budgets match nothing. `labels` are those of each registered agent."""
    known = known_scopes(connection).union(
        *(shared_scopes(name, labels_text(own)) for name, own in labels.items())
    )
    return list(idle_budgets(budgets, known))


def notes_on(home: Home, budget: Budget) -> list[str]:
    labels = {}
    for agent in registry.all_agents(home):
        # `budget list` tells of settings that cannot be read.
        with suppress(InvalidError):
            labels[agent.name] = agent.labels()
    with home.database(only_reads=True) as database, database.read() as connection:
        return reach_notes(connection, [budget], labels)


def all_standings(home: Home) -> list[Standing]:
    """The stored budgets, and then the limits in any settings files that could not be imported."""
    written: list[Budget] = []
    for agent in registry.all_agents(home):
        try:
            written += agent.own_budgets()
        except InvalidError as error:
            log.warning("Any limits in the settings of %s are left out. %s", agent.name, error)
    with home.database(only_reads=True) as database, database.read() as connection:
        now_ms = database.now_ms(connection)
        return [*stored_standings(connection, now_ms), *(standing(connection, b, now_ms) for b in written)]
