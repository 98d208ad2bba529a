"""Budgets as rows, and where each stands."""

import json
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from sqlalchemy import Connection, Text, bindparam, or_, select

from ledger.rules.budget_index import BudgetIndex
from ledger.rules.budgets import (
    Account,
    Amount,
    Balance,
    Budget,
    Burst,
    Claim,
    OwnLimits,
    Standing,
    balance_scope,
    budgets_over,
    covering,
)
from ledger.rules.scopes import WIDE_SCOPES, Scope, run_scope
from ledger.rules.windows import FOREVER, Span, span_of
from ledger.store import schema
from ledger.store.rollups import compute_balance, compute_label_balances
from ledger.store.scope_index import value_scopes
from ledger.store.top_ups import read_top_ups, top_ups_from, topped_up

# Past this many balances of one window, one reading of the window is quicker than one for each.
_MOST_READ_APART = 8
_BALANCE_FIGURES = attrgetter(*[column.name for column in schema.balances.c][:-2])
# These are built once, because a gateway runs them after almost every call.
_KEYS = bindparam("keys", expanding=True, type_=Text)
_RUNS = select(*schema.runs.c["id", "own_limits", "engine"]).where(schema.runs.c.id.in_(_KEYS))
_BUDGETS = (
    select(schema.budgets)
    .where(or_(schema.budgets.c.scope.in_(_KEYS), *map(schema.budgets.c.scope.like, WIDE_SCOPES)))
    .order_by(*schema.budgets.primary_key)
)
_TOP_UPS = select(schema.top_ups).where(schema.top_ups.c.scope.in_(_KEYS))
_BALANCES = select(schema.balances).where(schema.balances.c.scope.in_(_KEYS))


def balance_row(balance: Balance) -> tuple[Any, ...]:
    claim, burst = balance.claim, balance.burst
    return (*_BALANCE_FIGURES(balance), claim and json.dumps(claim), burst and " ".join(map(str, burst)))


def balance_from(row: Sequence[Any]) -> Balance:
    scope, *figures, claim_text, burst_text = row
    balance = Balance(Scope(scope), *figures)
    if claim_text:
        claim = Claim(*json.loads(claim_text))
        balance.claim = claim._replace(needs=Amount(*claim.needs), passed=Amount(*claim.passed))
    if burst_text:
        balance.burst = Burst(*map(int, burst_text.split()))
    return balance


def budget_row(budget: Budget) -> dict[str, Any]:
    row = {column.name: getattr(budget, column.name) for column in schema.budgets.c}
    return row | {"thresholds": ",".join(map(str, budget.thresholds))}


def budget_from(row: dict[str, Any], stored: bool = True) -> Budget:
    thresholds = tuple(int(percent) for percent in row["thresholds"].split(",") if percent)
    fields: dict[str, Any] = row | {"scope": Scope(row["scope"]), "thresholds": thresholds, "stored": stored}
    return Budget(**fields)


def read_budgets(connection: Connection) -> list[Budget]:
    query = select(schema.budgets).order_by(*schema.budgets.primary_key)
    return [budget_from(dict(row)) for row in connection.execute(query).mappings()]


def standing(connection: Connection, budget: Budget, at_ms: int, run: str | None = None) -> Standing:
    """Where a budget stands. A per-run budget with no run named stands at nothing spent."""
    scope = budget.scope
    if budget.window == "per_run":
        if run is None:
            return Standing.of(budget, Balance(scope, *FOREVER))
        scope = balance_scope(budget, run)
    span = span_of(budget.window, at_ms, budget.timezone)
    budget = topped_up(budget, span, read_top_ups(connection, at_ms, scope))
    table = schema.balances
    query = select(table).where(
        table.c.scope == scope, table.c.start_ms == span.start_ms, table.c.end_ms == span.end_ms
    )
    row = connection.execute(query).first()
    return Standing.of(budget, balance_from(row) if row else compute_balance(connection, scope, span))


def stored_standings(connection: Connection, at_ms: int) -> list[Standing]:
    """Every stored budget. One for each value of a label also stands once for every value that has spent,
    and for each key and agent that has lacked the label in this window.
    """
    stored = read_budgets(connection)
    budgets, index = dict.fromkeys(stored), BudgetIndex(stored)
    table = schema.balances
    current = select(table).where(table.c.end_ms > at_ms, ~table.c.scope.startswith(run_scope("")))
    balances = {
        (each.scope, each.start_ms, each.end_ms): each
        for each in map(balance_from, connection.execute(current))
    }
    lacking = sorted({scope for scope, _, _ in balances if scope.unlabelled})
    top_ups = read_top_ups(connection, at_ms)
    for budget in (each for each in stored if each.scope.is_for_each_value):
        topped = (Scope(scope).base for scope, *_ in top_ups if Scope(scope).label == budget.scope.label)
        for scope in (*value_scopes(connection, budget.scope.label), *topped):
            budgets |= dict.fromkeys(covering([scope], index.candidates([scope])))
        own = (each for each in lacking if each.for_each_value() == budget.scope)
        budgets |= dict.fromkeys(replace(budget, scope=each) for each in own)
    missing: dict[Span, set[Scope]] = {}
    for budget in (each for each in budgets if each.scope.label and not each.scope.model):
        span = span_of(budget.window, at_ms, budget.timezone)
        if budget.window != "per_run" and (budget.scope, *span) not in balances:
            missing.setdefault(span, set()).add(budget.scope)
    for span, scopes in missing.items():
        if len(scopes) > _MOST_READ_APART:
            balances |= {
                (each.scope, *span): each for each in compute_label_balances(connection, scopes, span)
            }

    def standing_of(budget: Budget) -> Standing:
        span = span_of(budget.window, at_ms, budget.timezone)
        if (balance := balances.get((budget.scope, *span))) and budget.window != "per_run":
            return Standing.of(topped_up(budget, span, top_ups), balance)
        return standing(connection, budget, at_ms)

    return list(map(standing_of, budgets))


def standings(connection: Connection, account: Account, at_ms: int) -> list[Standing]:
    """Every budget over an account."""
    if not (over := budgets_binding(connection, account)):
        return []
    scopes = {"keys": [scope for _, scope in over]}
    top_ups = top_ups_from(connection.execute(_TOP_UPS, scopes))
    balances = {tuple(row[:3]): balance_from(row) for row in connection.execute(_BALANCES, scopes)}
    found = []
    for budget, scope in over:
        span = span_of(budget.window, at_ms, budget.timezone)
        balance = balances.get((scope, *span)) or compute_balance(connection, scope, span)
        found.append(Standing.of(topped_up(budget, span, top_ups), balance))
    return found


def budgets_binding(connection: Connection, account: Account) -> list[tuple[Budget, Scope]]:
    """Every budget over an account, with the scope of its balance. No balance is read."""
    runs = connection.execute(_RUNS, {"keys": [each.run for each in account.lineage]}).all()
    own_limits = {row.id: limits_from(row.own_limits) for row in runs}
    is_key = any(row.engine is None for row in runs if row.id == account.run)
    stored = connection.execute(_BUDGETS, {"keys": account.scopes}).mappings()
    return budgets_over(account, [budget_from(dict(row)) for row in stored], own_limits, is_key)


def limits_from(text: str | None) -> OwnLimits:
    return dict(json.loads(text)) if text else {}


def account_of(connection: Connection, run: str) -> Account:
    """A run's account as it was when the run began."""
    row = connection.execute(select(schema.runs).where(schema.runs.c.id == run)).one()
    budgets = tuple(budget_from(budget, stored=False) for budget in json.loads(row.budgets))
    parent = account_of(connection, row.parent) if row.parent else None
    return Account(run, row.agent, row.provider, row.labels, budgets, parent=parent)
