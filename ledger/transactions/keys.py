"""Issued keys. Each is a run that lasts until it is revoked, and only its digest is kept."""

import hashlib
import json
import secrets
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, select

from ledger.rules.budgets import Account
from ledger.rules.key_format import KEY_PREFIX
from ledger.rules.windows import timestamp_text
from ledger.store import schema
from ledger.transactions import audit
from ledger.transactions.runs import start_run
from ledger.transactions.transaction import Transaction

HINT_CHARACTERS = 4


class Key(NamedTuple):
    run: str
    agent: str
    hint: str
    created_ms: int
    revoked_ms: int | None
    name: str | None
    # The labels that it was given itself, as JSON. They go over those of its agent.
    labels: str | None
    expires_ms: int | None
    suspended: bool
    last_used_ms: int | None
    role: str | None

    @property
    def is_sign_on(self) -> bool:
        """Whether it stands for somebody who signs in, and so has no secret."""
        return not self.hint

    def state(self, now_ms: int) -> Literal["active", "suspended", "expired", "revoked"]:
        if self.revoked_ms is not None:
            return "revoked"
        if self.expires_ms is not None and self.expires_ms <= now_ms:
            return "expired"
        return "suspended" if self.suspended else "active"

    def is_live(self, now_ms: int) -> bool:
        """Whether it can spend, now or once it is resumed."""
        return self.state(now_ms) in ("active", "suspended")


def digest(key: str) -> str:
    # A key is 192 random bits, so a slow hash would add nothing.
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


def new_secret() -> str:
    return KEY_PREFIX + secrets.token_hex(24)


def create_key(
    transaction: Transaction,
    account: Account,
    name: str | None = None,
    expires_ms: int | None = None,
    labels: str | None = None,
    role: str | None = None,
) -> str:
    key = new_secret()
    start_run(transaction, account, None, True, expires_ms)
    transaction.write(
        schema.keys.insert(),
        {
            "digest": digest(key),
            "run": account.run,
            "hint": key[-HINT_CHARACTERS:],
            "name": name,
            "labels": labels,
            "role": role,
        },
    )
    expires_at = None if expires_ms is None else timestamp_text(expires_ms)
    terms = {
        "agent": account.agent,
        "name": name,
        "labels": json.loads(account.labels),
        "expires_at": expires_at,
    }
    audit.record(transaction, "key.create", account.run, None, terms | ({"role": role} if role else {}))
    return key


def revoke_key(transaction: Transaction, key: Key) -> None:
    before = {"agent": key.agent, "name": key.name, "state": key.state(transaction.now_ms)}
    audit.record(transaction, "key.revoke", key.run, before, before | {"state": "revoked"})
    transaction.end_run(key.run)


def revoke_keys_of(transaction: Transaction, agent: str) -> None:
    for key in read_keys(transaction.connection):
        if key.agent == agent and key.revoked_ms is None:
            revoke_key(transaction, key)


def agents_with_live_keys(connection: Connection, now_ms: int) -> set[str]:
    keys, runs = schema.keys, schema.runs
    is_live = (runs.c.ended_ms.is_(None), runs.c.expires_ms.is_(None) | (runs.c.expires_ms > now_ms))
    query = select(runs.c.agent).join(keys, keys.c.run == runs.c.id).where(runs.c.agent != "", *is_live)
    return set(connection.scalars(query.distinct()))


def _keys() -> Select[Any]:
    keys, runs, entries = schema.keys, schema.runs, schema.entries
    last_call = (
        select(entries.c.at_ms).where(entries.c.run == runs.c.id).order_by(entries.c.call.desc()).limit(1)
    )
    columns = (keys.c.run, runs.c.agent, keys.c.hint, runs.c.started_ms, runs.c.ended_ms)
    more = (keys.c.name, keys.c.labels, runs.c.expires_ms, runs.c.suspended, last_call.scalar_subquery())
    return (
        select(*columns, *more, keys.c.role).join(runs, runs.c.id == keys.c.run).order_by(runs.c.started_ms)
    )


def read_keys(connection: Connection) -> list[Key]:
    return [Key._make(row) for row in connection.execute(_keys())]


def find_key(connection: Connection, key: str) -> Key | None:
    return one_key(connection, schema.keys.c.digest == digest(key))


def has_live_key(connection: Connection, role: str, now_ms: int) -> bool:
    """Whether an issued key has this role."""
    rows = connection.execute(_keys().where(schema.keys.c.role == role, schema.keys.c.hint != ""))
    return any(Key._make(row).is_live(now_ms) for row in rows)


def key_of_run(connection: Connection, run: str) -> Key | None:
    return one_key(connection, schema.keys.c.run == run)


def one_key(connection: Connection, which: ColumnElement[bool]) -> Key | None:
    row = connection.execute(_keys().where(which)).first()
    return Key._make(row) if row else None


def issued_to(holder: Key, keys: list[Key]) -> list[Key]:
    """The issued keys that have the label `person` of somebody who signs in."""

    def person(key: Key) -> object:
        return json.loads(key.labels or "{}").get("person")

    if not (holder.is_sign_on and person(holder)):
        return []
    return [key for key in keys if not key.is_sign_on and person(key) == person(holder)]
