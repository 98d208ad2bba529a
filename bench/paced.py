"""CPU for a call as agents really make them: a growing conversation, a rewritten cap and a paced reply."""

import asyncio
import os
from statistics import median

import aiohttp
import psutil
import uvloop
from aiohttp import web

from bench import loads, servers
from tests.load.upstream import serving

AGENTS = 32
STEPS = 6
EVENTS = 200
EVENT_EVERY_S = 0.005


def measure(folder, options):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {int(servers.LOAD_CORE[-1])})
    try:
        uvloop.run(_measure(folder, options.runs))
    finally:
        os.sched_setaffinity(0, cores)


async def _measure(folder, count):
    events, usage, rewritten = list(map(loads.text_event, range(EVENTS))), (26_750, EVENTS), []

    async def paced(request):
        rewritten.append(b'_tokens":%d' % loads.UNAFFORDABLE_CAP not in await request.read())
        await (response := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(request)
        for event in events:
            await asyncio.sleep(EVENT_EVERY_S)
            await response.write(event)
        await response.write_eof(loads.last_events(*usage))
        return response

    talks = [loads.growing(seed, loads.UNAFFORDABLE_CAP, STEPS + 1).requests for seed in range(AGENTS)]
    runs = {"Tallygate": [], "bare relay": [], "floor relay": []}
    async with serving(paced) as url:
        with (
            servers.tallygate_rewriting(folder / "ours", url) as ours,
            servers.bare_relay(folder / "bare", url) as bare,
            servers.floor_relay(folder / "floor", url) as floor,
        ):
            for _ in range(count):
                for own, server in zip(runs.values(), (ours, bare, floor), strict=True):
                    own.append(await _cpu_a_call(server, talks))
            servers.check_ledger(ours, calls := count * AGENTS * (STEPS + 1), usage)
    if sum(rewritten) != calls:
        raise RuntimeError(f"Only {sum(rewritten)} of {calls} caps were rewritten.")
    print("| Contender | CPU a call, ms (range) | Ratio to the bare relay |\n|---|---|---|")
    for name, own in runs.items():
        ratio = median(own) / median(runs["bare relay"])
        print(f"| {name} | {median(own):.2f} ({min(own):.2f} to {max(own):.2f}) | {ratio:.2f} |", flush=True)


async def _cpu_a_call(server, talks):
    """The first call of each conversation is left out."""
    process = psutil.Process(server.pid)

    async def talk(session, requests, delay_s):
        await asyncio.sleep(delay_s)
        for body in requests:
            async with session.post(
                f"{server.url}/v1/chat/completions", data=body, headers=server.headers
            ) as reply:
                async for _ in reply.content.iter_any():
                    pass

    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await asyncio.gather(*(talk(session, each[:1], 0) for each in talks))
        before = sum(process.cpu_times()[:2])
        await asyncio.gather(*(talk(session, each[1:], n / AGENTS) for n, each in enumerate(talks)))
    return (sum(process.cpu_times()[:2]) - before) * 1000 / (AGENTS * STEPS)
