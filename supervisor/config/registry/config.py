"""Read and change a registered agent's settings.

Its limits are stored as budgets, and the rest as its entry in the stored configuration.
"""

import re
from contextlib import suppress
from pathlib import Path

from ledger.errors import InvalidError, NotFoundError
from ledger.rules.money import decimal_text
from ledger.rules.scopes import agent_scope
from ledger.store.stored_configuration import read_entry
from ledger.transactions.transaction import Transaction, locked
from supervisor.config.registry import budgets
from supervisor.config.registry.registry import Registered, unknown
from supervisor.config.registry.stored import edit_agent, import_agent
from supervisor.config.settings import settings
from supervisor.config.state import secrets, webhook_urls, written_keys
from supervisor.config.state.home import Home


def read(home: Home, agent: Registered) -> dict[str, str]:
    limits = {
        f"budget.{budget.unit}.{budget.window}": decimal_text(budget.limit)
        if budget.unit == "dollars"
        else str(budget.limit)
        for budget in (standing.budget.without_top_up for standing in budgets.all_standings(home))
        if budget.stored and budget.scope == agent_scope(agent.name)
    }
    return dict(sorted((limits | agent.settings()).items()))


def write(home: Home, agent: Registered, key: str, text: str | None) -> None:
    """None unsets."""
    import_agent(home, agent.name)
    key, saved, scope = settings.spelt(key), agent.settings(), agent_scope(agent.name)
    if text is not None:
        labels = {name: "any" for name in saved if name.startswith("labels.")}
        text = _anchored(key, settings.checked({**labels, key: text})[key])
        settings.check_placement(key)
        if re.search("[\ud800-\udfff]", text):
            raise InvalidError("The value is not valid UTF-8 text.")
        if key == "budget.webhook":
            webhook_urls.check_storable(home, text)
        text = written_keys.as_reference(home.secrets, agent.name, key, text, saved.get(key))
    elif key not in saved:
        settings.setting_for(key)
    limit = settings.limit_in(key)

    def save(transaction: Transaction) -> None:
        if read_entry(transaction.connection, "agents", agent.name) is None:
            raise unknown(agent.name)
        edit_agent(transaction, agent.name, {key: None if limit else text})

    if key in budgets.TERMS:
        budgets.change_terms(home, scope, {key: text}, save)
        return
    if limit and text is None:
        with suppress(NotFoundError):
            budgets.remove(home, scope, *limit)
    elif limit and text is not None:
        if secrets.reference_in(text):
            raise InvalidError(f"{key}: a limit is shown in reports, so it cannot be a secret.")
        budgets.store(home, scope, *limit, settings.parsed(key, text), {})
    with home.database() as database, locked(database) as transaction:
        save(transaction)


def _anchored(key: str, text: str) -> str:
    """A relative path means the one from here, wherever the agent is started from later."""
    is_path = key == "acp.cwd" or (key == "acp.command" and "/" in text and Path(text.strip()).exists())
    if not is_path or secrets.reference_in(text) or text.strip().startswith("~"):
        return text
    return str(Path(text.strip()).absolute())
