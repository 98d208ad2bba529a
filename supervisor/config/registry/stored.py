"""Read and change the configuration in the ledger: agents' settings, and users' own rates.

A `settings.toml`, a `prices.toml` or downloaded price data in the state folder is imported first, and then
renamed. One that cannot be imported stays where it is, and whoever needs its settings or rates reads them
from it, or gets its error.
"""

import logging
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from ledger.errors import TallygateError
from ledger.rules.price_download import Download
from ledger.store.stored_budgets import read_budgets
from ledger.store.stored_configuration import Stored, read_configuration, read_download, read_entry
from ledger.transactions.audit import HIDDEN
from ledger.transactions.configuration import store_download, store_entry
from ledger.transactions.corrections import set_budget
from ledger.transactions.transaction import Transaction, locked
from meter.pricing.rates import OwnRates
from supervisor.config.registry import files
from supervisor.config.settings import own_rates, settings, values
from supervisor.config.state import written_keys
from supervisor.config.state.credentials import is_private
from supervisor.config.state.home import Home, editing, version_of
from supervisor.config.state.secrets import reference_in

log = logging.getLogger("tallygate")


def read_stored(home: Home) -> Stored:
    """It creates no ledger."""
    import_files(home)
    if (path := home.ledger_file) and not os.path.exists(path):
        return Stored(0, {}, {}, {}, {})
    with home.database(only_reads=True) as database, database.read() as connection:
        return read_configuration(connection)


def store_agent(transaction: Transaction, name: str, given: Mapping[str, str] | None) -> None:
    """Replace all of an agent's settings, or remove the agent if given None."""
    store_entry(transaction, "agents", name, given, audited)


def edit_agent(transaction: Transaction, name: str, edits: Mapping[str, str | None]) -> None:
    """Set some of an agent's settings, and unset those given None. An agent that is new is added."""
    merged = (read_entry(transaction.connection, "agents", name) or {}) | dict(edits)
    store_agent(transaction, name, settings.checked({k: v for k, v in merged.items() if v is not None}))


def audited(key: str, text: Any) -> str:
    """A program's variables and arguments, and the query of a URL, may hold a credential under any name."""
    is_opaque = key.startswith("agent.") or key == "acp.args" or (key.endswith("base_url") and "?" in text)
    return HIDDEN if is_private(key, text) or (is_opaque and not reference_in(text)) else str(text)


def read_rates(home: Home) -> dict[str, OwnRates]:
    """By lower-case model name."""
    return own_rates.rates_from(read_stored(home).prices | files.rates_in(home.rates))


def stored_download(home: Home) -> Download | None:
    """It creates no ledger."""
    import_files(home)
    if (path := home.ledger_file) and not os.path.exists(path):
        return None
    with home.database(only_reads=True) as database, database.read() as connection:
        return read_download(connection)


def write_rates(home: Home, model: str, rates: OwnRates) -> bool:
    """Replace a model's rates. Gives whether that changed anything."""
    import_rates(home)
    with home.database() as database, locked(database) as transaction:
        return store_entry(transaction, "prices", model.lower(), own_rates.texts_of(rates) or None)


def import_files(home: Home) -> None:
    """A file that fails does not keep the others out."""
    imports = [partial(import_agent, home, name) for name in files.agents_with_files(home)]
    for each in (*imports, partial(import_rates, home), partial(_import_downloads, home)):
        with suppress(TallygateError, OSError):
            each()


def import_agent(home: Home, name: str) -> None:
    path = files.settings_file(home, name)
    if path.exists():
        # A broken file must be reported as its writer left it.
        files.settings_in(path)
        # While an earlier release has the ledger, this fails, so its files stay as it can read them.
        home.database(only_reads=True).close()
        written_keys.take_in(home.secrets, name, path, settings.spelt)
        files.make_folders(home, values.name(name))
        _import(home, path, files.settings_in, partial(_take_settings, home, name))


def import_rates(home: Home) -> None:
    if home.rates.exists():
        _import(home, home.rates, files.rates_in, partial(_take_rates, home))


def _import_downloads(home: Home) -> None:
    """Earlier releases kept one for each version of the library. Only the newest can still be in use."""

    def read(path: Path) -> dict[str, Any]:
        day = f"{datetime.fromtimestamp(path.stat().st_mtime, UTC):%Y-%m-%d}"
        text = path.read_text("utf-8", "replace")
        return {"library": path.stem.removeprefix("price-data-"), "day": day, "text": text}

    def take(transaction: Transaction, given: dict[str, Any]) -> list[str]:
        if read_download(transaction.connection) is None:
            store_download(transaction, Download(**given))
        return []

    for path in sorted(home.root.glob("price-data-*.json"), key=version_of, reverse=True):
        _import(home, path, read, take)


def _import(
    home: Home,
    path: Path,
    read: Callable[[Path], dict[str, Any]],
    take: Callable[[Transaction, dict[str, Any]], list[str]],
) -> None:
    """`take` gives the names of the values that it left out."""
    with editing(path):
        if not path.exists():
            return
        given = read(path)
        with home.database() as database, locked(database) as transaction:
            left_out = take(transaction, given)
        kept = files.set_aside(path)
    if left_out:
        log.warning(
            "%s was imported, but the ledger keeps its own %s. See %s.", path, ", ".join(left_out), kept
        )


def _take_settings(home: Home, name: str, transaction: Transaction, given: dict[str, str]) -> list[str]:
    """Its limits become stored budgets. Both kinds applied until now, so the stricter of two stays."""
    plain = {key: text for key, text in given.items() if key.startswith("budget.") and not reference_in(text)}
    saved = read_entry(transaction.connection, "agents", name) or {}
    rest = {key: text for key, text in given.items() if not (key in plain and settings.limit_in(key))}
    taken, left_out = _merged(home, saved, rest)
    store_agent(transaction, name, settings.checked(taken))
    budgets = {(each.scope, each.unit, each.window): each for each in read_budgets(transaction.connection)}
    terms = {key: text for key, text in saved.items() if key.startswith("budget.") and not reference_in(text)}
    for budget in settings.Settings(terms | plain, str).budgets(name):
        earlier = budgets.get((budget.scope, budget.unit, budget.window))
        if earlier is None or (budget.blocks, -budget.limit) > (earlier.blocks, -earlier.limit):
            webhook = taken.get("budget.webhook") or (earlier.webhook if earlier else None)
            set_budget(transaction, replace(budget, stored=True, webhook=webhook))
        elif earlier.limit != budget.limit:
            left_out.append(f"budget.{budget.unit}.{budget.window}")
    return left_out


def _take_rates(home: Home, transaction: Transaction, given: dict[str, Any]) -> list[str]:
    taken, left_out = _merged(home, read_configuration(transaction.connection).prices, given)
    for model in given:
        store_entry(transaction, "prices", model, taken[model])
    return [f"rates for {model}" for model in left_out]


def _merged(home: Home, saved: dict[str, Any], given: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """One machine's old file must not undo what a team has set in a shared ledger."""
    if home.ledger_file:
        return saved | given, []
    return given | saved, [key for key in given if saved.get(key, given[key]) != given[key]]
