"""A client and an upstream for many paced streams. They use bare sockets, to leave the CPU to the gateway."""

import asyncio
import itertools
import math
import re
import time
from urllib.parse import urlsplit

from bench import loads

_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_END = b"0\r\n\r\n"
# The streams are spread over this many groups, which take turns to get their next event.
_GROUPS = 10
_ANSWER_WAIT_S = 60


def _chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


class Upstream:
    """The first event of a reply goes at once. The others follow together, unless `is_paced`."""

    def __init__(self, events, event_every_s, usage):
        self.calls, self.is_paced = 0, False
        self._chunks = [_chunk(loads.text_event(number)) for number in range(events)]
        self._chunks.append(_chunk(loads.last_events(*usage)) + _END)
        self._turn_s = event_every_s / _GROUPS
        self._groups = [{} for _ in range(_GROUPS)]

    async def __aenter__(self):
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: _Requests(self._answer), "127.0.0.1", 0, backlog=4096)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/v1"
        self._pacing = asyncio.create_task(self._pace())
        return self

    async def __aexit__(self, *_):
        self._pacing.cancel()
        self._server.close()

    def _answer(self, transport):
        self.calls += 1
        chunks = iter(self._chunks)
        transport.write(_HEAD + (next(chunks) if self.is_paced else b"".join(chunks)))
        self._groups[self.calls % _GROUPS][transport] = chunks

    async def _pace(self):
        began = time.monotonic()
        for turn, group in enumerate(itertools.cycle(self._groups)):
            await asyncio.sleep(began + turn * self._turn_s - time.monotonic())
            for transport, chunks in list(group.items()):
                if (chunk := next(chunks, None)) and not transport.is_closing():
                    transport.write(chunk)
                else:
                    del group[transport]


class _Requests(asyncio.Protocol):
    def __init__(self, answer):
        self._answer, self._head, self._unread = answer, b"", 0

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        if not self._unread:
            self._head += data
            if (end := self._head.find(b"\r\n\r\n")) < 0:
                return
            self._unread = int(_LENGTH.search(self._head, 0, end)[1])
            data, self._head = self._head[end + 4 :], b""
        self._unread -= len(data)
        if not self._unread:
            self._answer(self._transport)


class Client:
    """It keeps its connections open, as a load balancer does, and makes a new one whenever none is free."""

    def __init__(self, url):
        self.open_calls = 0
        self._port, self._idle = urlsplit(url).port, []

    async def call(self, token, body):
        """Gives the time at which the first byte of the reply's body came, once the reply has ended."""
        self.open_calls += 1
        first_at = await self.send("POST /v1/chat/completions", token, body)
        self.open_calls -= 1
        return first_at

    async def send(self, request, token, body=b""):
        while self._idle and self._idle[-1].transport.is_closing():
            self._idle.pop()
        if self._idle:
            connection = self._idle.pop()
        else:
            loop = asyncio.get_running_loop()
            _, connection = await loop.create_connection(_Replies, "127.0.0.1", self._port)
        head = (
            f"{request} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {token}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        first_at = await asyncio.wait_for(connection.send(head.encode() + body), _ANSWER_WAIT_S)
        self._idle.append(connection)
        return first_at

    def close(self):
        for connection in self._idle:
            connection.transport.close()


class _Replies(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self._ended = transport, None

    def send(self, request):
        self._ended, self._first_at, self._latest = asyncio.get_running_loop().create_future(), None, b""
        self.transport.write(request)
        return self._ended

    def data_received(self, data):
        if self._first_at is None:
            self._latest += data
            head, _, data = self._latest.partition(b"\r\n\r\n")
            if not data:
                return
            if not head.startswith(b"HTTP/1.1 200"):
                self._fail(f"A call was refused: {self._latest[:1_000]!r}")
                return
            length = _LENGTH.search(head)
            self._first_at, self._unread = time.monotonic(), int(length[1]) if length else math.inf
        self._unread -= len(data)
        self._latest = self._latest[-len(_END) :] + data
        if not self._unread or self._latest.endswith(b"\n" + _END):
            self._ended.set_result(self._first_at)

    def connection_lost(self, _):
        self._fail("A reply was cut.")

    def _fail(self, text):
        if self._ended and not self._ended.done():
            self._ended.set_exception(RuntimeError(text))
