"""Throughput on PostgreSQL, with one engine and with two on one budget. Only the load is pinned here.

The engines, PostgreSQL and the load share this machine's cores, so it also shows where the CPU goes. If all
the cores are in use, it is they that limit the engines, and not the ledger.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from statistics import median

import psutil
from sqlalchemy import select

from bench import loads, servers
from bench.wrk import drive
from ledger.rules.money import NANOS_PER_DOLLAR
from ledger.store import schema
from tests import postgres

# Engines, and the connections of each. Fewer connections make smaller commits, which cost more for a call.
SET_UPS = ((1, 32), (2, 16), (2, 32))
LEFT_NANOS = NANOS_PER_DOLLAR // 10


def measure(folder, options):
    load, rates = loads.small(), []
    print(
        "| Engines | Connections to each | Calls a second | Ratio | Calls a commit | "
        "CPU a call, ms: engines | PostgreSQL | wrk and nginx | Cores in use | "
        "Then, with $0.10 left: spent of it | Overshoot |\n"
        "|---|---|---|---|---|---|---|---|---|---|---|"
    )
    with postgres.Cluster() as cluster:
        for engines, connections in SET_UPS:
            place = folder / f"{engines}-{connections}"
            with ExitStack() as stack:
                url, answered = stack.enter_context(servers.upstream(place / "upstream", load))
                ledger = cluster.create_database()
                hosts = [
                    stack.enter_context(servers.tallygate(place / str(n), url, ledger, ()))
                    for n in range(engines)
                ]
                _drive_all(hosts, load, connections, 4)
                calls, commits, earlier = answered(), _commits(hosts[0]), _cpu_s(hosts, cluster)
                rate = median(_drive_all(hosts, load, connections, 4) for _ in range(options.runs))
                rates.append(rate)
                later, calls = _cpu_s(hosts, cluster), answered() - calls
                commits = _commits(hosts[0]) - commits
                cpu_s = [(after - before) / calls for before, after in zip(earlier, later, strict=True)]
                servers.check_ledger(hosts[0], answered(), load.usage)
                spent = _spend_what_is_left(hosts, load, connections, answered)
            print(
                f"| {engines} | {connections} | {rate:,.0f} | {rate / rates[0]:.2f} | "
                f"{calls / commits:.1f} | "
                f"{' | '.join(f'{each * 1000:.2f}' for each in cpu_s)} | "
                f"{rate * sum(cpu_s):.2f} of {len(os.sched_getaffinity(0))} | {spent / LEFT_NANOS:.1%} | "
                f"{max(0, spent - LEFT_NANOS)} |",
                flush=True,
            )


def _spend_what_is_left(hosts, load, connections, answered):
    """The upstream's own count, at gpt-4o's $2.50 and $10 a million, is the judge of overshoot."""
    call_nanos, before = 2_500 * load.usage[0] + 10_000 * load.usage[1], answered()
    hosts[0].set_budget("dollars", before * call_nanos + LEFT_NANOS)
    while not hosts[0].ask("report")["total"]["refused_calls"]:
        _drive_all(hosts, load, connections, 5, may_fail=True)
    servers.check_ledger(hosts[0], answered(), load.usage)
    return (answered() - before) * call_nanos


def _commits(host):
    with host.home.database() as database, database.read() as connection:
        return connection.scalar(select(schema.head.c.version))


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


def _drive_all(hosts, load, connections, seconds, may_fail=False):
    with ThreadPoolExecutor() as threads:
        runs = threads.map(
            lambda host: drive(host.home.root, host, load, connections, seconds, 3, may_fail), hosts
        )
        return sum(run.per_second for run in runs)
