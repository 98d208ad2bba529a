"""What one replica holds: 1,000 people who sign in, each with a budget, at a rising number of calls a second.

The replica has one core. PostgreSQL, the client and the upstream share the other. Calls arrive at random
times, whether or not earlier ones have been answered, and a delay counts from the time a call was due.
After each call its person asks for their budgets, as `tallygate exec` does for its notices and status line.
"""

import asyncio
import itertools
import os
import random
import time
from statistics import mean, median, quantiles
from typing import NamedTuple

import psutil
import uvloop

from bench import loads, servers
from bench.open_load import Client, Upstream
from supervisor.host.team.apply import apply_text
from supervisor.metering.run_metering import BUDGETS_PATH
from tests import postgres
from tests.identity_provider import AUDIENCE, IdentityProvider
from tests.load.hosts import AGENT

PEOPLE = 1_000
CALLS_A_SECOND = (25, 50, 75, 100, 125, 150)
EVENTS = 200
EVENT_EVERY_S = 0.025
REPLY_S = EVENTS * EVENT_EVERY_S
USAGE = (26_750, EVENTS)
# A step is measured for this long, after one reply's time in which its streams build up.
MEASURED_S = 10
# The load rises no further once the median call waits this long.
OVERLOADED_MS = 250
FIRST_CALLS_AT_ONCE = 8
TEAM = """
[oidc]
issuer = "{issuer}"
audience = "{audience}"

[[oidc.rules]]
claims = {{ groups = "staff" }}
agent = "{agent}"
labels = {{ team = "{{department}}" }}

[[budgets]]
limit = "$200"
window = "daily"
label = "person=*"

[[budgets]]
limit = "$1,000,000"
window = "monthly"
all = true
"""


class Person:
    """Their conversation is about 107 KB long, and each call adds a tool call and its result."""

    def __init__(self, number, provider, requests):
        self._name, self._requests = f"person{number}", iter(requests)
        self.token = provider.token(self._name, groups=["staff"], department=f"team{number % 20}")

    def next_request(self):
        return next(self._requests).replace(b'"content":"', b'"content":"%b: ' % self._name.encode(), 1)


class Step(NamedTuple):
    delays_ms: list
    open_streams: float
    # Shares of one core.
    cpu: float
    load_cpu: float
    memory: int


def measure(folder, options):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {int(servers.LOAD_CORE[-1])})
    try:
        with postgres.Cluster() as cluster, IdentityProvider() as provider:
            uvloop.run(_measure(folder, cluster.create_database(), provider))
    finally:
        os.sched_setaffinity(0, cores)


async def _measure(folder, ledger, provider):
    requests = loads.growing().requests
    people = [Person(number, provider, itertools.cycle(requests)) for number in range(PEOPLE)]
    async with Upstream(EVENTS, EVENT_EVERY_S, USAGE) as upstream:
        host = servers.tallygate(folder, upstream.url, ledger)
        team = TEAM.format(issuer=provider.url, audience=AUDIENCE, agent=AGENT)
        apply_text(host.home, team, "team.toml", prune=False, dry_run=False)
        with host:
            replica, client = psutil.Process(host.pid), Client(host.url)
            await _first_calls(client, people, replica)
            upstream.is_paced = True
            ours = await _steps(client, people, replica)
            servers.check_ledger(host, calls := upstream.calls, USAGE)
        direct = await _steps(Client(upstream.url), people, psutil.Process(), list(ours))
    print(
        "| Calls a second | Open streams | Added delay, ms: median | 99th percentile | CPU | Memory, MB | "
        "The other core | Delay with no gateway, ms: median, 99th |\n|---|---|---|---|---|---|---|---|"
    )
    for rate, step in ours.items():
        (middle, high), (least, least_high) = _percentiles(step), _percentiles(direct[rate])
        print(
            f"| {rate} | {step.open_streams:,.0f} | {middle - least:,.1f} | {high - least_high:,.1f} | "
            f"{step.cpu:.0%} | {step.memory / 1e6:.0f} | {step.load_cpu:.0%} | "
            f"{least:.1f}, {least_high:.1f} |"
        )
    print(f"\nThe ledger equals the upstream's count of {calls:,} calls.", flush=True)


async def _first_calls(client, people, replica):
    """Each person's first call records them and opens their balance. The very first loads the prices."""

    async def call_in_turn(some):
        for person in some:
            await client.call(person.token, person.next_request())

    await call_in_turn(people[:1])
    began, cpu_s, memory, rest = (
        time.monotonic(),
        _cpu_s(replica),
        replica.memory_info().rss,
        iter(people[1:]),
    )
    await asyncio.gather(*(call_in_turn(rest) for _ in range(FIRST_CALLS_AT_ONCE)))
    print(
        f"{len(people):,} people made their first calls in {time.monotonic() - began:.1f} s, with "
        f"{(_cpu_s(replica) - cpu_s) * 1000 / len(people):.1f} ms of CPU each. "
        f"Memory rose from {memory / 1e6:.0f} to {replica.memory_info().rss / 1e6:.0f} MB.\n",
        flush=True,
    )


async def _steps(client, people, server, direct_rates=None):
    """People call in turn. With `direct_rates`, the client speaks to the upstream, at just those rates."""
    chance, turns, steps = random.Random(1), itertools.cycle(people), {}

    async def call(person, due_at, delays_ms):
        delays_ms.append(1000 * (await client.call(person.token, person.next_request()) - due_at))
        if not direct_rates:
            await client.send(f"GET {BUDGETS_PATH}", person.token)

    async def arrive(calls, rate, seconds):
        delays_ms, open_streams, began = [], [], time.monotonic()
        for due_at in sorted(began + chance.uniform(0, seconds) for _ in range(round(rate * seconds))):
            await asyncio.sleep(due_at - time.monotonic())
            open_streams.append(client.open_calls)
            # A timer can fire a fraction of a millisecond early.
            calls.create_task(call(next(turns), min(due_at, time.monotonic()), delays_ms))
        return delays_ms, mean(open_streams)

    async with asyncio.TaskGroup() as calls:
        for rate in direct_rates or CALLS_A_SECOND:
            await arrive(calls, rate, REPLY_S)
            began, cpu_s, idle_s = time.monotonic(), _cpu_s(server), _idle_s()
            delays_ms, open_streams = await arrive(calls, rate, MEASURED_S)
            took_s = time.monotonic() - began
            shares = (_cpu_s(server) - cpu_s) / took_s, 1 - (_idle_s() - idle_s) / took_s
            steps[rate] = Step(delays_ms, open_streams, *shares, server.memory_info().rss)
            if not direct_rates and (not delays_ms or median(delays_ms) > OVERLOADED_MS):
                break
    client.close()
    return steps


def _percentiles(step):
    return median(step.delays_ms), quantiles(step.delays_ms, n=100, method="inclusive")[-1]


def _cpu_s(process):
    return sum(process.cpu_times()[:2])


def _idle_s():
    times = psutil.cpu_times(percpu=True)[int(servers.LOAD_CORE[-1])]
    return times.idle + times.iowait
