"""An upstream that bills honestly, obeys caps and remembers what it billed."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

from aiohttp import web


class Upstream:
    """A reply is `output_tokens` long, or as long as its cap if that is None or more."""

    def __init__(self, output_tokens, delay_s):
        self.bills = []
        self._output_tokens, self._delay_s = output_tokens, delay_s

    async def answer(self, request):
        try:
            body = await request.read()
        except ConnectionError:
            return web.Response(status=400)
        asked = json.loads(body)
        cap = asked.get("max_tokens") or asked.get("max_completion_tokens")
        usage = {
            "prompt_tokens": len(body) // 4,
            "completion_tokens": min(filter(None, (cap, self._output_tokens))),
        }
        self.bills.append(tuple(usage.values()))
        await asyncio.sleep(self._delay_s())
        if not asked.get("stream"):
            return web.json_response({"model": asked["model"], "choices": [], "usage": usage})
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with suppress(ConnectionError):
            await response.prepare(request)
            await response.write(b'data: {"choices":[{"delta":{"content":"ok"}}]}\n\n')
            await asyncio.sleep(self._delay_s())
            await response.write_eof(
                b"data: %b\n\ndata: [DONE]\n\n" % json.dumps({"choices": [], "usage": usage}).encode()
            )
        return response


@asynccontextmanager
async def serving(handler):
    """Gives the base URL."""
    runner = web.ServerRunner(web.Server(handler, access_log=None), shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    finally:
        await runner.cleanup()
