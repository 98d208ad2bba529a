"""The HTML report as runs multiply, and the live pages on a million entries."""

import os
import subprocess
import sys
import time
from statistics import median
from urllib.parse import parse_qsl

from bench.ledgers import build, build_with_keys
from ledger.rules.budgets import Budget
from ledger.rules.money import NANOS_PER_DOLLAR
from ledger.rules.scopes import EACH_VALUE, EVERYTHING, label_scope
from ledger.store.database import Database
from ledger.transactions.corrections import set_budget
from ledger.transactions.transaction import locked
from supervisor.reports.ui.pages import Pages
from supervisor.reports.ui.view import Viewer

_ADDRESSES = (
    ("UTC", "", "period=this month"),
    ("Europe/Berlin", "", "period=this month"),
    ("Europe/Berlin", "", "period=all"),
    ("UTC", "", "period=30d&label=team=t1"),
    ("UTC", "runs", "period=last month"),
    ("UTC", "runs", "period=all&order=calls&page=20"),
    ("UTC", "runs", "period=all&order=time&model=gpt-5"),
    ("UTC", "budgets", ""),
    ("UTC", "run", "id=run-0099999"),
)


def measure(folder, options):
    print("| Measure | Median ms |\n|---|---|")
    for runs in (10_000, 100_000):
        (home := folder / str(runs)).mkdir()
        build(home / "ledger.db", 10 * runs, calls_a_run=10, people=60)
        _set_budgets(home / "ledger.db")
        command = [sys.executable, "-m", "supervisor", "report", "--html", str(home / "report.html")]
        variables = os.environ | {"TALLYGATE_HOME": str(home)}
        _show(
            f"`report --html` on {runs:,} runs",
            options,
            subprocess.run,
            command,
            env=variables,
            check=True,
            capture_output=True,
        )
    with Database(home / "ledger.db", only_reads=True) as database:
        measure_pages(database, options)
    build_with_keys(folder / "keys.db", 1_000_000, keys=120, people=60)
    _set_budgets(folder / "keys.db")
    with Database(folder / "keys.db", only_reads=True) as database:
        name = "The overview on 1,000,000 entries of 120 keys that share labels"
        _show(name, options, _page, Pages(database, "UTC"), "", "period=this month")


def measure_pages(database, options):
    for timezone, name, query in _ADDRESSES:
        pages = Pages(database, timezone)
        _show(f"`/{name}?{query}` on 1,000,000 entries, in {timezone}", options, _page, pages, name, query)


def _page(pages, name, query):
    status, text = pages.page(name, parse_qsl(query), Viewer())
    assert status == 200, text


def _set_budgets(path):
    with Database(path) as database, locked(database) as transaction:
        set_budget(transaction, Budget(EVERYTHING, "dollars", "monthly", 20_000 * NANOS_PER_DOLLAR))
        for label, window, dollars in (("team", "monthly", 3_000), ("person", "daily", 10)):
            scope = label_scope(label, EACH_VALUE)
            set_budget(transaction, Budget(scope, "dollars", window, dollars * NANOS_PER_DOLLAR))


def _show(name, options, work, *arguments, **keywords):
    times = []
    for _ in range(options.runs):
        began = time.perf_counter()
        work(*arguments, **keywords)
        times.append(time.perf_counter() - began)
    print(f"| {name} | {median(times) * 1000:.0f} |", flush=True)
