"""Read the team that the ledger has now, and change it in one transaction."""

import os
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection

from ledger.errors import InvalidError, WrongStateError
from ledger.store.stored_budgets import read_budgets
from ledger.store.stored_configuration import read_configuration
from ledger.transactions.configuration import store_entry
from ledger.transactions.corrections import remove_budget, set_budget
from ledger.transactions.keys import revoke_keys_of
from ledger.transactions.transaction import Transaction, locked
from supervisor.config.planning.prices import has_listed_price
from supervisor.config.registry import files, registry
from supervisor.config.registry.budgets import reach_notes
from supervisor.config.registry.issued_keys import live_keys, notes_on_lasting_keys
from supervisor.config.registry.lifecycle import AT_REST
from supervisor.config.registry.registry import Registered
from supervisor.config.registry.stored import (
    edit_agent,
    import_agent,
    import_files,
    import_rates,
    store_agent,
)
from supervisor.config.registry.stored_prices import list_prices
from supervisor.config.settings import settings
from supervisor.config.settings.zones import usual_zone
from supervisor.config.state import secrets, webhook_urls
from supervisor.config.state.home import Home
from supervisor.host.team.read import read_team
from supervisor.host.team.team import Change, Team, changes, key_of, labels_after, secrets_named
from supervisor.metering.discounts import correct_past_calls, corrected_text
from supervisor.output.usage import plural


def current(home: Home) -> Team:
    import_files(home)
    with home.database(only_reads=True) as database, database.read() as connection:
        return _read(home, connection)


def _read(home: Home, connection: Connection) -> Team:
    """It includes the files that could not be imported, as in a state folder that cannot be written."""
    stored = read_configuration(connection)
    team = Team(
        budgets={key_of(budget): budget for budget in read_budgets(connection)},
        prices=stored.prices | files.rates_in(home.rates),
        discounts=stored.discounts,
        tables=stored.tables,
    )
    for name, given in stored.agents.items():
        team.agents[name] = {key: text for key, text in given.items() if not settings.limit_in(key)}
    for agent in (Registered(name, home, stored) for name in files.agents_with_files(home)):
        given = agent.settings()
        team.agents[agent.name] = {key: text for key, text in given.items() if not settings.limit_in(key)}
        team.budgets |= {key_of(budget): replace(budget, stored=True) for budget in agent.own_budgets()}
    return team


class Applied(NamedTuple):
    """`kept` is what the file lacks, and only `prune` removes."""

    made: list[Change]
    kept: list[Change]
    notes: list[str]


def apply_text(home: Home, text: str, source: str, prune: bool, dry_run: bool) -> dict[str, Any]:
    """Apply the text of a team's file, which errors call `source`. Gives what `apply --json` prints."""
    team = read_team(Path(source), text)
    if not (team.agents or team.budgets or team.prices or team.discounts or team.tables):
        raise InvalidError(
            f"{source} has no agent and no budget. Check that it is the right file, and whole."
        )
    made, kept, notes = apply(home, team, prune, dry_run)
    listed = [{"kind": change.kind, "text": change.text} for change in made]
    return {"dry_run": dry_run, "changes": listed, "kept": [change.text for change in kept], "notes": notes}


def apply(home: Home, wanted: Team, prune: bool, dry_run: bool) -> Applied:
    """A dry run fails wherever the real one would."""
    for name in files.agents_with_files(home):
        import_agent(home, name)
    import_rates(home)
    _check_likes(home, wanted)
    new_secrets = _take_webhooks(home, wanted, dry_run)
    if dry_run:
        with home.database(only_reads=True) as database, database.read() as connection:
            outcome = _planned(home, connection, database.now_ms(connection), wanted, prune)
    else:
        with home.database() as database, locked(database) as transaction:
            outcome = _planned(home, transaction.connection, transaction.now_ms, wanted, prune)
            _make(transaction, outcome.made, wanted)
        _update_folders(home, outcome.made)
        if any(change.provider for change in outcome.made) and (done := correct_past_calls(home)).calls:
            outcome.notes.append(corrected_text(done))
    # A keyring can be slow to answer, so it is not asked while the ledger is locked.
    outcome.notes.extend(
        f"The secret {name} is not set here. Run: tallygate secret set {name}"
        if home.ledger_file
        else f"The secret {name} is not set here. Each replica needs it, as a variable of that name or "
        f"from: tallygate secret set {name}"
        for name in secrets_named(outcome.made)
        if secrets.PREFIX + name not in new_secrets and secrets.find(name, os.environ, home.secrets) is None
    )
    return outcome


def _take_webhooks(home: Home, wanted: Team, dry_run: bool) -> set[str]:
    """Put the name of a secret in the place of each URL that has a token. Gives those references."""
    references = set()

    def taken(text: str) -> str:
        if not webhook_urls.has_token(text):
            return text
        webhook_urls.check_storable(home, text)
        references.add(webhook_urls.reference_for(text))
        return webhook_urls.reference_for(text) if dry_run else webhook_urls.as_reference(home.secrets, text)

    for given in wanted.agents.values():
        if "budget.webhook" in given:
            given["budget.webhook"] = taken(given["budget.webhook"].strip())
    for place, budget in wanted.budgets.items():
        wanted.budgets[place] = replace(budget, webhook=budget.webhook and taken(budget.webhook))
    return references


def _check_likes(home: Home, wanted: Team) -> None:
    """One that is stored already passes, so that a model that left the price data blocks no other change."""
    likes = {model: like for model, rates in wanted.prices.items() if (like := rates.get("like"))}
    stored, prices = current(home).prices if likes else {}, list_prices(home)
    for model, like in likes.items():
        if stored.get(model, {}).get("like") != like and not has_listed_price(prices, like):
            raise InvalidError(
                f'Nothing was changed. [prices."{model}"] is like {like}, but the price data has no price '
                "for that model. Check its name."
            )


def _planned(home: Home, connection: Connection, now_ms: int, wanted: Team, prune: bool) -> Applied:
    now, keys = _read(home, connection), Counter(key.agent for key in live_keys(connection, now_ms))
    outcome = Applied([], [], list(wanted.notes))
    for change in changes(now, wanted, usual_zone()):
        if (
            change.removes_agent
            and prune
            and Registered(change.agent, home).saved_record().state not in AT_REST
        ):
            raise WrongStateError(
                f"Nothing was changed, because {change.agent} is not stopped. First run: "
                f"tallygate agent stop {change.agent}"
            )
        if change.removes_agent and keys[change.agent]:
            change = change._replace(
                text=f"{change.text} (removing it revokes {plural(keys[change.agent], 'key')})"
            )
        (outcome.kept if change.kind == "remove" and not prune else outcome.made).append(change)
    labels = labels_after(Team() if prune else now, wanted)
    outcome.notes.extend(reach_notes(connection, wanted.budgets.values(), labels))
    if "oidc" in wanted.tables.keys() - now.tables.keys():
        outcome.notes.extend(notes_on_lasting_keys(live_keys(connection, now_ms)))
    ruled = {rule.get("agent") for rule in wanted.tables.get("oidc", {}).get("rules", ())}
    outcome.notes.extend(
        f"A rule of [oidc] names the agent {name}, which does not exist, so it lets nobody call a model."
        for name in sorted(ruled - {None, *labels})
    )
    return outcome


def _make(transaction: Transaction, chosen: list[Change], wanted: Team) -> None:
    edits: dict[str, dict[str, str | None]] = defaultdict(dict)
    for change in chosen:
        if change.budget and change.kind == "remove":
            remove_budget(transaction, *key_of(change.budget))
        elif change.budget:
            set_budget(transaction, change.budget)
        elif change.table:
            store_entry(transaction, "tables", change.table, wanted.tables.get(change.table))
        elif change.provider:
            store_entry(transaction, "discounts", change.provider, wanted.discounts.get(change.provider))
        elif change.model:
            store_entry(transaction, "prices", change.model, wanted.prices.get(change.model))
        elif change.removes_agent:
            revoke_keys_of(transaction, change.agent)
            store_agent(transaction, change.agent, None)
        else:
            edits[change.agent] |= {change.setting: change.value} if change.setting else {}
    for name, edit in edits.items():
        edit_agent(transaction, name, edit)


def _update_folders(home: Home, made: list[Change]) -> None:
    """The change is complete without this, since a run makes the folders that it lacks."""
    for change in made:
        with suppress(OSError):
            if change.removes_agent:
                registry.remove_files(Registered(change.agent, home), purge=False)
            elif change.agent and not change.setting:
                files.make_folders(home, change.agent)
