"""Build a made-up ledger of any size, with the ledger's own code."""

import random
import time

from ledger.rules.budgets import Account, labels_text
from ledger.rules.usage import Charge, Sums
from ledger.rules.windows import DAY_MS
from ledger.store.database import Database
from ledger.transactions.keys import create_key
from ledger.transactions.posting import series_of
from ledger.transactions.runs import start_run
from ledger.transactions.transaction import Transaction

DAYS = 90
AGENTS = [f"agent-{number}" for number in range(20)]
MODELS = ("gpt-4o", "gpt-5", "claude-sonnet-5", "gemini-2.5-flash", "deepseek-chat")


def build(path, entries, calls_a_run=100, people=0):
    """Runs by 20 agents on 5 models, spread over the last 90 days. Each of the `people` uses one agent."""
    chance, end_ms = random.Random(2), time.time_ns() // 10**6
    runs = entries // calls_a_run
    with Database(path) as database, database.engine.connect() as connection:
        transaction = Transaction(database, connection)
        for first in range(0, runs, 200):
            with transaction.begin():
                for number in range(first, min(runs, first + 200)):
                    transaction.now_ms = end_ms - DAYS * DAY_MS * (runs - number) // runs - 600_000
                    account = _account(f"run-{number:07}", chance, people)
                    start_run(transaction, account, "bench", proxied=True)
                    series = series_of(
                        account, Charge(chance.choice(MODELS), 200, "provider", "ok", priced_by="price-data")
                    )
                    for call in range(calls_a_run):
                        _append(transaction, chance, transaction.now_ms + call * 5_000, account.run, series)
                    transaction.end_run(account.run)


def build_with_keys(path, entries, keys, people):
    """The same, by keys that have been in use all that time. A person's keys have the same labels."""
    chance, end_ms = random.Random(2), time.time_ns() // 10**6
    accounts = [_account(f"key-{number}", chance, people) for number in range(keys)]
    charges = [Charge(model, 200, "provider", "ok", priced_by="price-data") for model in MODELS]
    with Database(path) as database, database.engine.connect() as connection:
        transaction = Transaction(database, connection)
        with transaction.begin():
            transaction.now_ms = end_ms - DAYS * DAY_MS
            for account in accounts:
                create_key(transaction, account, account.run, labels=account.labels)
        for first in range(0, entries, 20_000):
            with transaction.begin():
                for number in range(first, min(entries, first + 20_000)):
                    account, at_ms = (
                        chance.choice(accounts),
                        end_ms - DAYS * DAY_MS * (entries - number) // entries,
                    )
                    _append(
                        transaction, chance, at_ms, account.run, series_of(account, chance.choice(charges))
                    )


def _append(transaction, chance, at_ms, run, series):
    tokens = chance.randrange(1_000, 60_000)
    sums = Sums(1, tokens, 300, tokens // 2, 0, tokens * 1_500)
    transaction.append(transaction.next_call(), 0, at_ms, run, series, sums, status=200)


def _account(run, chance, people):
    if not people:
        return Account(run, chance.choice(AGENTS), "made-up")
    person = chance.randrange(people)
    labels = labels_text({"person": f"p{person}", "team": f"t{person % 6}"})
    return Account(run, AGENTS[person % len(AGENTS)], "made-up", labels)
