"""Change the stored configuration."""

import json
from collections.abc import Callable, Mapping
from hashlib import sha256
from typing import Any

from ledger.rules.price_download import Download
from ledger.store import schema
from ledger.store.sql_statements import Statement, inserts
from ledger.store.stored_configuration import Section, read_download, read_entry
from ledger.transactions import audit
from ledger.transactions.transaction import Transaction

_NOUNS = {"agents": "agent", "prices": "price", "discounts": "discount", "tables": "table"}


def raise_version(transaction: Transaction) -> None:
    """Make every engine read the configuration again before its next call."""
    transaction.write_later(Statement("UPDATE head SET configuration = configuration + 1"))


def store_entry(
    transaction: Transaction,
    section: Section,
    name: str,
    entry: Mapping[str, Any] | None,
    shown: Callable[[str, Any], Any] = lambda _, value: value,
) -> bool:
    """Replace an entry, or remove it if given None. The result says whether that changed anything.

    The audit trail gets the fields that differ, each as `shown` gives it.
    """
    before = read_entry(transaction.connection, section, name)
    if before == entry:
        return False
    if entry is None:
        changes = [Statement("DELETE FROM configuration WHERE section = ? AND name = ?", (section, name))]
    else:
        changes = inserts(schema.configuration, [(section, name, json.dumps(entry))], adding=())
    transaction.write_later(*changes)
    raise_version(transaction)

    def differing(one: Mapping[str, Any] | None, other: Mapping[str, Any] | None) -> audit.Values:
        if one is None:
            return None
        return {key: shown(key, value) for key, value in one.items() if (other or {}).get(key) != value}

    action = f"{_NOUNS[section]}.{'remove' if entry is None else 'set'}"
    audit.record(transaction, action, name, differing(before, entry), differing(entry, before))
    return True


def store_download(transaction: Transaction, download: Download) -> None:
    """Replace the downloaded price data."""
    before, after = (
        each and {"library": each.library, "sha256": sha256(each.text.encode()).hexdigest()}
        for each in (read_download(transaction.connection), download)
    )
    if before != after:
        row = ("downloads", "prices", json.dumps(download._asdict()))
        transaction.write_later(*inserts(schema.configuration, [row], adding=()))
        raise_version(transaction)
        audit.record(transaction, "price.update", "price data", before, after)
