"""The baseline: a plain aiohttp application and client session on uvloop, which meters nothing."""

import sys

import aiohttp
import uvloop
from aiohttp import web

UPSTREAM, PORT = sys.argv[1], int(sys.argv[2])
SESSION = web.AppKey("session", aiohttp.ClientSession)
PER_CONNECTION = {"host", "connection", "transfer-encoding", "keep-alive"}


def relayed(headers):
    return [(name, value) for name, value in headers.items() if name.lower() not in PER_CONNECTION]


async def relay(request):
    url, body = UPSTREAM + request.raw_path.removeprefix("/v1"), await request.read()
    async with request.app[SESSION].post(url, data=body, headers=relayed(request.headers)) as reply:
        response = web.StreamResponse(status=reply.status, headers=relayed(reply.headers))
        await response.prepare(request)
        async for chunk in reply.content.iter_any():
            await response.write(chunk)
        return response


async def with_session(application):
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), auto_decompress=False
    ) as session:
        application[SESSION] = session
        yield


def serve(middlewares=()):
    application = web.Application(client_max_size=2**26, middlewares=middlewares)
    application.cleanup_ctx.append(with_session)
    application.router.add_post("/{path:.*}", relay)
    loop = uvloop.new_event_loop()
    web.run_app(
        application, host="127.0.0.1", port=PORT, backlog=2048, access_log=None, print=None, loop=loop
    )


if __name__ == "__main__":
    serve()
