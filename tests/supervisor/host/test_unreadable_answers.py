"""A command says so plainly when what answers at a gateway's address is not a gateway."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.supervisor.operating import cli

ANSWERS = {"not UTF-8": b'{"error":{"code":"x","message":"\xff"}}', "deep": b'{"a":' + b"[" * 50_000}


@pytest.mark.parametrize("body", ANSWERS.values(), ids=ANSWERS)
@pytest.mark.parametrize("status", [200, 502])
async def test_an_answer_that_cannot_be_read_is_a_plain_error(monkeypatch, status, body):
    async def answer(_):
        return web.Response(status=status, body=body)

    monkeypatch.setenv("TALLYGATE_KEY", "tgk-madeup")
    async with RawTestServer(answer) as server:
        for command in (["me"], ["key", "list"]):
            done = await asyncio.to_thread(cli, *command, "--url", str(server.make_url("")), code=1)
            assert ("did not answer as" if status == 200 else "answered with status 502") in done.stderr
