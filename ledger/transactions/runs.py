"""Open a run in the ledger, suspend it, and change its own limits."""

import json
import secrets
import time

from ledger.errors import WrongStateError
from ledger.rules.budgets import Account, Unit
from ledger.rules.money import decimal_text
from ledger.rules.scopes import run_scope, run_scopes
from ledger.store import schema
from ledger.store.sql_statements import Statement, inserts
from ledger.store.stored_budgets import account_of, budget_row
from ledger.transactions import audit
from ledger.transactions.transaction import Transaction


def new_run_id() -> str:
    """Short enough to type. The day comes first, so that a busy ledger's recent runs lie together."""
    return f"{time.strftime('%y%m%d', time.gmtime())}-{secrets.token_hex(5)}"


def start_run(
    transaction: Transaction,
    account: Account,
    engine: str | None,
    proxied: bool,
    expires_ms: int | None = None,
) -> None:
    budgets = [budget_row(budget) | {"webhook": None} for budget in account.budgets]
    row: dict[str, object] = {
        "id": account.run,
        "agent": account.agent,
        "labels": account.labels,
        "provider": account.provider,
        "budgets": json.dumps(budgets),
        "engine": engine,
        "proxied": proxied,
        "metered": False,
        "reported": False,
        "bad_lines": 0,
        "conflicting_lines": 0,
        "started_ms": transaction.now_ms,
        "parent": account.parent and account.parent.run,
        "lost": False,
        "suspended": False,
        "expires_ms": expires_ms,
    }
    transaction.write_later(*inserts(schema.runs, [tuple(row.get(column.name) for column in schema.runs.c)]))


def set_own_limit(
    transaction: Transaction,
    run: str,
    unit: Unit,
    limit: int,
    action: str = "budget.set",
    billed: int | None = None,
) -> None:
    """Give a live run a limit in the place of its per-run ones of that unit. `action` is for the audit.

    `billed` is a lower limit for its billed dollars, which takes the place of the stored ones alone.
    """
    state, runs = transaction.run_state(run), schema.runs
    if state.ended:
        raise WrongStateError(f"Run {run} has ended. Give the next run a larger budget with --budget.")
    over = transaction.view(account_of(transaction.connection, run)).limits
    earlier = [
        budget.limit for budget, balance in over if budget.unit == unit and balance.scope == run_scope(run)
    ]
    before, after = (
        None if each is None else {"limit": decimal_text(each) if unit == "dollars" else each}
        for each in (min(earlier, default=None), limit)
    )
    audit.record(transaction, action, f"{run_scope(run)} per_run {unit}", before, after)
    limits = state.own_limits | {unit: limit}
    if billed is not None:
        limits["billed"] = billed
        audit.record(
            transaction, action, f"{run_scopes(run)[1]} per_run {unit}", None, {"limit": decimal_text(billed)}
        )
    elif unit == "dollars":
        limits.pop("billed", None)
    transaction.write(runs.update().where(runs.c.id == run).values(own_limits=json.dumps(limits)))
    transaction.cache.forget()


def set_suspended(transaction: Transaction, run: str, suspended: bool) -> None:
    state = transaction.run_state(run)
    if state.suspended != suspended:
        action = "key.suspend" if suspended else "key.resume"
        audit.record(transaction, action, run, {"suspended": state.suspended}, {"suspended": suspended})
    state.suspended = suspended
    transaction.write_later(Statement("UPDATE runs SET suspended = ? WHERE id = ?", (suspended, run)))
