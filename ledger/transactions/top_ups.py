"""Add to a budget's limit, for its current window or for one run."""

from collections.abc import Sequence

from ledger.errors import InvalidError
from ledger.rules.budgets import Budget, Standing
from ledger.rules.money import MAX_NANOS, decimal_text
from ledger.store import schema
from ledger.store.sql_statements import upsert
from ledger.transactions import audit
from ledger.transactions.runs import set_own_limit
from ledger.transactions.transaction import Transaction


def top_up(transaction: Transaction, standing: Standing, amount: int, over: Sequence[Standing] = ()) -> None:
    """`standing`, and the others that are `over` its run, must have been read in this transaction."""
    budget, limit = standing.budget, standing.budget.limit + amount
    if amount <= 0:
        raise InvalidError("The amount to add must be more than nothing.")
    if limit > MAX_NANOS:
        raise InvalidError("That would make the limit larger than the ledger can keep.")
    if standing.run:
        whole, billed = (_limit_for_room(standing, amount, over, each) for each in (True, False))
        if whole is not None and billed is not None and billed < whole:
            set_own_limit(transaction, standing.run, budget.unit, whole, "budget.add", billed)
        else:
            set_own_limit(
                transaction, standing.run, budget.unit, limit if whole is None else whole, "budget.add"
            )
        return
    row = {"scope": budget.scope, "unit": budget.unit, "amount": budget.added + amount}
    row |= {"start_ms": standing.start_ms, "end_ms": standing.end_ms}
    transaction.write(upsert(transaction.connection.dialect, schema.top_ups), row)
    _audit(transaction, "budget.add", budget, limit)


def _limit_for_room(raised: Standing, amount: int, over: Sequence[Standing], counts_plan: bool) -> int | None:
    """The limit that gives one of a run's two balances at least the room of the one that is topped up.

    A run's own limit counts what a plan pays for, and a stored one does not. So one figure cannot serve both.
    """
    alike = [
        each
        for each in (raised, *over)
        if each.run == raised.run and each.budget.counts_plan == counts_plan
        if each.budget.blocks or not raised.budget.blocks
    ]
    tightest = min(alike, key=lambda each: each.room, default=None)
    return tightest.spent + max(tightest.room, raised.room + amount) if tightest else None


def take_back(transaction: Transaction, standing: Standing) -> None:
    """End a top-up early, if there is one."""
    budget = standing.budget
    if budget.added:
        key = {
            "scope": budget.scope,
            "unit": budget.unit,
            "start_ms": standing.start_ms,
            "end_ms": standing.end_ms,
        }
        transaction.write(schema.top_ups.delete().filter_by(**key))
        _audit(transaction, "budget.set", budget, budget.without_top_up.limit)


def _audit(transaction: Transaction, action: str, budget: Budget, limit: int) -> None:
    before, after = (
        {"limit": decimal_text(each) if budget.unit == "dollars" else each} for each in (budget.limit, limit)
    )
    audit.record(transaction, action, f"{budget.scope} {budget.window} {budget.unit}", before, after)
