"""The floor for a proxy with durable holds: the bare relay, with only what no such proxy can leave out.

It parses each request, commits one row before the call leaves, and deletes that row afterwards. It reads no
reply, and knows no price or budget.
"""

import asyncio
import sqlite3
import sys
from itertools import count

import orjson
from aiohttp import web

from bench.bare_relay import serve

ledger = sqlite3.connect(sys.argv[3], check_same_thread=False)
ledger.executescript(
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE holds (call PRIMARY KEY)"
)
calls, turn = count(), asyncio.Lock()
held, settled = [], []


def commit(new, ended):
    with ledger:
        ledger.execute("INSERT INTO holds SELECT value FROM json_each(?)", [str(new)])
        ledger.execute("DELETE FROM holds WHERE call IN (SELECT value FROM json_each(?))", [str(ended)])


@web.middleware
async def holding(request, handler):
    """Calls that come during a commit share the next, and a settlement waits for a later call's commit."""
    orjson.loads(await request.read())
    held.append(call := next(calls))
    async with turn:
        if held and held[0] <= call:
            batch = held.copy(), settled.copy()
            held.clear()
            settled.clear()
            await asyncio.get_running_loop().run_in_executor(None, commit, *batch)
    try:
        return await handler(request)
    finally:
        settled.append(call)


serve([holding])
