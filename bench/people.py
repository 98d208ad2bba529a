"""Budgets for each person, as people and the labels of their calls multiply."""

import time
from dataclasses import replace
from statistics import median

from ledger.rules.admission import Bound
from ledger.rules.budgets import labels_text
from ledger.rules.commands import HoldRequest, Settle
from ledger.rules.usage import Charge, Tokens
from ledger.store.stored_budgets import stored_standings
from ledger.transactions.verify import differences
from supervisor.reports.ui.pages import Pages
from supervisor.reports.ui.view import Viewer
from tests.sample_ledger import DOLLAR, SampleLedger

PEOPLE = 60
CALLS_EACH = 100
TASKS = (1, 100)


def measure(folder, options):
    few, many = (_times(folder / f"{tasks}.db", tasks, options.runs) for tasks in TASKS)
    print(f"| {PEOPLE} people | ms, {TASKS[0]} task each | ms, {TASKS[1]} tasks each | Ratio |")
    print("|---|---|---|---|")
    for name in few:
        print(f"| {name} | {few[name]:.1f} | {many[name]:.1f} | {many[name] / few[name]:.1f} |")


def _times(path, tasks, runs):
    with SampleLedger(path) as sample:
        sample.budget("label:person=*", "dollars", "monthly", 100 * DOLLAR)
        for person in range(PEOPLE):
            _work(sample, f"p{person}", tasks)
        database, pages = sample.database, Pages(sample.database, "UTC")
        newcomers = (f"new{number}" for number in range(runs))

        def read(query):
            with database.read() as connection:
                list(query(connection))

        works = {
            "`budget list`": lambda: read(lambda connection: stored_standings(connection, sample.now_ms)),
            "A new person's first call": lambda: sample.call(sample.start(person=next(newcomers))),
            "The overview of `ui`": lambda: pages.page("", [], Viewer()),
            "`verify`": lambda: read(differences),
        }
        return {name: median(_ms(work) for _ in range(runs)) for name, work in works.items()}


def _work(sample, person, tasks):
    run = sample.start(person=person)
    labels = (labels_text({"person": person, "task": str(call % tasks)}) for call in range(CALLS_EACH))
    accounts = (replace(run, labels=each) for each in labels)
    asks = [HoldRequest(account, "large", Bound(1_000, 1_000, choices=0), "setting") for account in accounts]
    charge = Charge("large", 200, "provider", "ok", Tokens(900, 100), 1_000, "setting")
    sample.commit(*(Settle(hold, charge) for hold in sample.commit(*asks).admission.results.values()))


def _ms(work):
    """Processor time, which other programs on the machine disturb less than they do the clock's."""
    began = time.process_time()
    work()
    return (time.process_time() - began) * 1000
