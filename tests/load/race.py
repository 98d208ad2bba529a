"""Many clients in several processes spend one budget until each is refused."""

import asyncio
import random
from contextlib import ExitStack
from typing import NamedTuple

import aiohttp

from tests.load.hosts import Host
from tests.load.upstream import Upstream, serving

CLIENTS = 64
ENGINES = 3
# Nano-dollars for one token: $3 and $15 a million.
INPUT_NANOS, OUTPUT_NANOS = 3_000, 15_000


class Outcome(NamedTuple):
    """Amounts are by the upstream's own bill, in the budget's unit."""

    billed: int
    at_first_refusal: int
    calls: int
    in_ledger: int
    held: int
    differences: list


async def race(folder, ledger, unit, limit):
    chance = random.Random(4)
    upstream = Upstream(1_500, lambda: chance.uniform(0, 0.02))
    refused_at = []

    def billed():
        rates = (INPUT_NANOS, OUTPUT_NANOS) if unit == "dollars" else (1, 1)
        return sum(rates[0] * tokens_in + rates[1] * tokens_out for tokens_in, tokens_out in upstream.bills)

    async def client(session, host):
        while True:
            text = chance.randbytes(chance.randrange(500, 4_000)).hex()
            request = {
                "model": "racer",
                "stream": chance.random() < 0.5,
                "messages": [{"role": "user", "content": text}],
            }
            async with session.post(
                f"{host.url}/chat/completions", json=request, headers=host.headers
            ) as reply:
                await reply.read()
                if reply.status != 200:
                    assert reply.status == 402
                    refused_at.append(billed())
                    return

    async with serving(upstream.answer) as url, aiohttp.ClientSession() as session:
        settings = {"metering.upstream_base_url": url, "cost.rate.input": "3", "cost.rate.output": "15"}
        with ExitStack() as stack:
            hosts = [
                stack.enter_context(Host(folder / f"host-{n}", ledger, settings)) for n in range(ENGINES)
            ]
            hosts[0].set_budget(unit, limit)
            await asyncio.gather(*(client(session, hosts[n % ENGINES]) for n in range(CLIENTS)))
    [budget] = hosts[0].ask("budget", "list")["budgets"]
    in_unit = (lambda text: round(float(text) * 1e9)) if unit == "dollars" else int
    figures = (in_unit(budget["spent"]), in_unit(budget["held"]))
    return Outcome(billed(), refused_at[0], len(upstream.bills), *figures, hosts[0].differences())
