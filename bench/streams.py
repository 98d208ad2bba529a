"""Memory and CPU with 1,000 slow streams open at once."""

import asyncio
import os
from statistics import median

import aiohttp
import psutil
import uvloop
from aiohttp import web

from bench import loads, servers
from tests.load.upstream import serving

STREAMS = 1_000
EVENTS = 150
EVENT_EVERY_S = 0.1


def measure(folder, options):
    os.sched_setaffinity(0, {int(servers.LOAD_CORE[-1])})
    try:
        uvloop.run(_measure(folder, options.runs))
    finally:
        os.sched_setaffinity(0, {int(servers.LOAD_CORE[-1]), int(servers.PROXY_CORE[-1])})


async def _measure(folder, count):
    events = list(map(loads.text_event, range(EVENTS)))

    async def paced(request):
        await request.read()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for event in events if request.content_length > 200 else ():
            await asyncio.sleep(EVENT_EVERY_S)
            await response.write(event)
        await response.write_eof(loads.last_events(*usage))
        return response

    usage = (100, EVENTS)
    print("| Request | Contender | Peak memory, MB | CPU an event, µs |\n|---|---|---|---|")
    async with serving(paced) as url:
        for size in (1_000, 107_000):
            request = loads.agent(size).requests[0] if size > 1_000 else _short_request(size)
            runs = {"Tallygate": [], "bare relay": []}
            for number in range(count):
                for name, start in (("Tallygate", servers.tallygate), ("bare relay", servers.bare_relay)):
                    with start(folder / f"{name}-{size}-{number}", url) as server:
                        runs[name].append(await _run(server, request))
                        if name == "Tallygate":
                            servers.check_ledger(server, STREAMS + 1, usage)
            for name, own in runs.items():
                memory, cpu = map(median, zip(*own, strict=True))
                print(f"| {size // 1000} KB | {name} | {memory / 1e6:.0f} | {cpu * 1e6:.1f} |", flush=True)


def _short_request(size):
    return loads.compact(
        {"model": loads.MODEL, "stream": True, "messages": [{"role": "user", "content": "a" * size}]}
    )


async def _run(server, request):
    process, peak = psutil.Process(server.pid), 0

    async def stream(session, body, delay_s):
        await asyncio.sleep(delay_s)
        async with session.post(
            f"{server.url}/v1/chat/completions", data=body, headers=server.headers
        ) as reply:
            reply.raise_for_status()
            async for _ in reply.content.iter_any():
                pass

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await stream(session, _short_request(1), 0)
        before = sum(process.cpu_times()[:2])
        streams = asyncio.gather(*(stream(session, request, n / STREAMS) for n in range(STREAMS)))
        while not (await asyncio.wait([streams], timeout=0.1))[0]:
            peak = max(peak, process.memory_info().rss)
        await streams
    return peak, (sum(process.cpu_times()[:2]) - before) / (STREAMS * EVENTS)
