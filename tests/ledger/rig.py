"""A ledger with a clock that the test turns, and engines that commit one batch at a time."""

import asyncio
from datetime import datetime

from ledger.queries.calls import calls
from ledger.queries.events import read_events
from ledger.queries.selection import Selection
from ledger.rules.admission import UNKNOWN_OUTPUT_TOKENS, Bound
from ledger.rules.budgets import Account, Budget, labels_text
from ledger.rules.commands import HoldRequest, Owner, Reported, Settle, StartRun
from ledger.rules.scopes import Scope
from ledger.rules.usage import Charge, Sums, Tokens
from ledger.store.database import Database
from ledger.store.stored_budgets import standing
from ledger.transactions import corrections
from ledger.transactions.transaction import locked
from ledger.transactions.verify import differences
from ledger.writer.committer import Committer

# Every token costs this, in or out, so that dollars and tokens tell the same story.
NANOS_PER_TOKEN = 1_000
DOLLAR = 10**9


def ms(moment):
    return int(datetime.fromisoformat(moment).timestamp()) * 1000


def bound(input_tokens, cap=UNKNOWN_OUTPUT_TOKENS, **fields):
    nanos = (input_tokens * NANOS_PER_TOKEN, NANOS_PER_TOKEN * 10**6)
    return Bound(input_tokens, *nanos, wanted_cap=cap, **fields)


def ask(account, tokens, replaces=None, **fields):
    """A call that holds exactly `tokens`, or does not go."""
    return HoldRequest(account, "m", bound(tokens - 1, 1, **fields), "setting", replaces)


def charge(input_tokens, output_tokens=0, cached_tokens=0):
    usage = Tokens(input_tokens, output_tokens, cached_tokens)
    return Charge("m", 200, "provider", "ok", usage, usage.tokens * NANOS_PER_TOKEN, "setting")


def line(account, sequence, input_tokens, output_tokens=0, cached_tokens=0, model="m", priced=True):
    parts = (input_tokens + output_tokens, cached_tokens, output_tokens)
    costs = (tokens * NANOS_PER_TOKEN * priced for tokens in parts)
    sums = Sums(1, input_tokens, output_tokens, cached_tokens, 0, *costs)
    return Reported(account, sequence, model, sums, "setting" if priced else None)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


class Engine:
    def __init__(self, rig, owner):
        self.rig, self.owner = rig, owner
        self.committer = Committer(rig.database, owner)

    def commit(self, *orders):
        return self.committer.commit(orders)

    def start(self, agent="coder", labels=(), budgets=(), **fields):
        account = self.rig.account(agent, labels, budgets, **fields)
        self.commit(StartRun(account, True))
        return account

    def decide(self, order):
        """The answer to an ask, or None if it has to wait."""
        return self.commit(order).admission.results.get(order)

    def hold(self, account, tokens, **fields):
        return self.decide(ask(account, tokens, **fields))

    def settle(self, hold, *counts):
        return self.commit(Settle(hold, charge(*counts)))

    def spend(self, account, tokens):
        return self.settle(self.hold(account, tokens), tokens)

    def die(self):
        self.rig.dead.add(self.owner.process)
        self.committer.close()


class Rig:
    def __init__(self, address):
        self.address = address
        self._engines = []
        self.reset()
        self.database = Database(address, lambda: self.now_ms)

    def reset(self):
        """Close the engines, and start the clock and the names again. The ledger keeps its rows."""
        while self._engines:
            self._engines.pop().committer.close()
        self.now_ms = ms("2026-03-10T12:00Z")
        self.dead = set()
        self._names = 0

    def close(self):
        self.reset()
        self.database.close()

    def _name(self, kind):
        self._names += 1
        return f"{kind}{self._names}"

    def owner(self, machine="here"):
        name = self._name("engine")
        return Owner(name, machine, name, lambda process: process not in self.dead)

    def engine(self, machine="here"):
        self._engines.append(Engine(self, self.owner(machine)))
        return self._engines[-1]

    def account(self, agent="coder", labels=(), budgets=(), **fields):
        return Account(self._name("run"), agent, "acme", labels_text(dict(labels)), tuple(budgets), **fields)

    def budget(self, limit, scope="all", unit="tokens", window="cumulative", **fields):
        budget = Budget(Scope(scope), unit, window, limit, **fields)
        with locked(self.database) as transaction:
            corrections.set_budget(transaction, budget)
        return budget

    def figures(self, budget=None, run=None):
        """(spent, held) under a budget; by default, the tokens of everything."""
        budget = budget or Budget(Scope("all"), "tokens", "cumulative", 0)
        with self.database.read() as connection:
            found = standing(connection, budget, self.now_ms, run)
        return found.spent, found.held

    def calls(self):
        with self.database.read() as connection:
            return list(calls(connection, Selection()))

    def events(self, *kinds):
        with self.database.read() as connection:
            return [event for event in read_events(connection) if event.kind in kinds]

    def differences(self):
        with self.database.read() as connection:
            return list(differences(connection))

    def query(self, statement):
        with self.database.read() as connection:
            return connection.execute(statement).all()
