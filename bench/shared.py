"""Throughput on PostgreSQL, with one engine and with two on one budget. Only the load is pinned here.

The engines, PostgreSQL and the load share this machine's cores, so it also shows where the CPU goes. If all
the cores are in use, it is they that limit the engines, and not the ledger.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from statistics import median

import psutil

from bench import loads, servers
from bench.wrk import drive
from ledger.rules.money import NANOS_PER_DOLLAR
from tests import postgres

CONNECTIONS = 32
LEFT_NANOS = NANOS_PER_DOLLAR // 10


def measure(folder, options):
    load = loads.small()
    print(
        "| Engines | Calls a second | CPU a call, ms: engines | PostgreSQL | wrk and nginx | Cores in use | "
        "Then, with $0.10 left: spent of it | Overshoot |\n|---|---|---|---|---|---|---|---|"
    )
    with postgres.Cluster() as cluster:
        for engines in (1, 2):
            with ExitStack() as stack:
                url, answered = stack.enter_context(servers.upstream(folder / f"upstream-{engines}", load))
                ledger = cluster.create_database()
                hosts = [
                    stack.enter_context(servers.tallygate(folder / f"{engines}-{n}", url, ledger, ()))
                    for n in range(engines)
                ]
                _drive_all(hosts, load, 4)
                calls, earlier = answered(), _cpu_s(hosts, cluster)
                rate = median(_drive_all(hosts, load, 4) for _ in range(options.runs))
                later, calls = _cpu_s(hosts, cluster), answered() - calls
                cpu_s = [(after - before) / calls for before, after in zip(earlier, later, strict=True)]
                servers.check_ledger(hosts[0], answered(), load.usage)
                spent = _spend_what_is_left(hosts, load, answered)
            print(
                f"| {engines} | {rate:,.0f} | {' | '.join(f'{each * 1000:.2f}' for each in cpu_s)} | "
                f"{rate * sum(cpu_s):.2f} of {len(os.sched_getaffinity(0))} | {spent / LEFT_NANOS:.1%} | "
                f"{max(0, spent - LEFT_NANOS)} |",
                flush=True,
            )


def _spend_what_is_left(hosts, load, answered):
    """The upstream's own count, at gpt-4o's $2.50 and $10 a million, is the judge of overshoot."""
    call_nanos, before = 2_500 * load.usage[0] + 10_000 * load.usage[1], answered()
    hosts[0].set_budget("dollars", before * call_nanos + LEFT_NANOS)
    while not hosts[0].ask("report")["total"]["refused_calls"]:
        _drive_all(hosts, load, 5)
    servers.check_ledger(hosts[0], answered(), load.usage)
    return (answered() - before) * call_nanos


def _cpu_s(hosts, cluster):
    """What the engines, PostgreSQL and the load have used so far."""
    engines = sum(_with_children_s(psutil.Process(host.pid)) for host in hosts)
    return (
        engines,
        _with_children_s(psutil.Process(cluster.pid)),
        _with_children_s(psutil.Process()) - engines,
    )


def _with_children_s(process):
    """The first four figures are its own times, and those of its children that have ended."""
    seconds = 0
    for each in (process, *process.children()):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(each.cpu_times()[:4])
    return seconds


def _drive_all(hosts, load, seconds):
    with ThreadPoolExecutor() as threads:
        runs = threads.map(
            lambda host: drive(host.home.root, host, load, CONNECTIONS // len(hosts), seconds, 3), hosts
        )
        return sum(run.per_second for run in runs)
