"""Carry one request to its upstream and the reply back, showing the reply to a reader on the way."""

import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from meter.charging.proxy_replies import ProxyReply, ProxyReplyError
from meter.charging.replies import ReplyReader
from meter.transport.bodies import encoding_of
from meter.transport.client import FAILURES, failure_text
from meter.transport.masking import Secrets
from meter.transport.reply_body import ReplyBody
from meter.transport.upstream import end_to_end
from meter.wire.encodings import DECODING_ERRORS, decoder_for

MAX_ERROR_BYTES = 2**20
# More than any credential, so that one which lies across the limit is seen whole.
_MARGIN_BYTES = 2**16


class Relay:
    """One attempt. Whatever way it ends, `sent`, `status` and `whole` say how far it got."""

    def __init__(self, request: web.BaseRequest, reader: ReplyReader | None = None) -> None:
        self.sent = False
        self.status: int | None = None
        self.headers: CIMultiDict[str] = CIMultiDict()
        self.whole = False
        self.failure = ""
        self.chunks = 0
        self.first_byte_at: float | None = None
        self.on_body_sent: Callable[[], None] | None = None
        self.secrets = Secrets()
        self._request, self._reader = request, reader
        self._reply: aiohttp.ClientResponse | None = None
        self._unsent: list[bytes] = []
        self._body: ReplyBody | None = None

    def progress(self, is_done: bool) -> None:
        """For `UpstreamClient.send`."""
        self.sent = True
        if is_done and self.on_body_sent:
            self.on_body_sent()

    async def await_reply(self, sending: Coroutine[Any, Any, aiohttp.ClientResponse]) -> None:
        try:
            reply = self._reply = await sending
        except FAILURES as error:
            self.failure = failure_text(error)
            raise ProxyReplyError(ProxyReply.BROKEN if self.sent else ProxyReply.UNREACHABLE) from None
        self.sent, self.status, self.headers = True, reply.status, end_to_end(reply.headers)
        if reply.status >= 300 and self.secrets:
            # A redirect, too, may repeat the query that it was asked with.
            self.headers = CIMultiDict(
                (
                    name,
                    self.secrets.masked(value.encode(errors="surrogateescape")).decode(
                        errors="surrogateescape"
                    ),
                )
                for name, value in self.headers.items()
            )

    @property
    def is_stranded(self) -> bool:
        """Whether aiohttp closed the connection but left its reader waiting, as it does on garbled chunks."""
        connection = self._reply and self._reply.connection
        return bool(self._reply and connection and connection.closed and not self._reply.content.is_eof())

    def break_off(self) -> None:
        if self._reply and not self._reply.content.exception():
            self._reply.content.set_exception(aiohttp.ClientPayloadError())

    async def error_text(self) -> str:
        return (await self.read_ahead(MAX_ERROR_BYTES))[:MAX_ERROR_BYTES].decode(errors="replace")

    async def read_ahead(self, most: int) -> bytes:
        """The start of the reply, decoded, ahead of relaying it. It stops soon after `most` bytes."""
        size = sum(map(len, self._unsent))
        while size <= most and (chunk := await self._next()):
            self._unsent.append(chunk)
            size += len(chunk)
        received = b"".join(self._unsent)
        if not (decode := decoder_for(encoding_of(self.headers.get("Content-Encoding")))):
            return received
        text = bytearray()
        with suppress(*DECODING_ERRORS):
            for piece in decode(received):
                text += piece
                if len(text) > most:
                    break
        return bytes(text)

    def answer_with(self, body: bytes) -> web.Response:
        """Give the client this in the place of a body that was read ahead."""
        assert self._reply
        self.whole, self.first_byte_at = True, time.monotonic()
        if self._reader:
            self._reader.feed(body)
            self._reader.finish(whole=True)
        for name in ("Content-Length", "Content-Encoding", "ETag"):
            self.headers.popall(name, None)
        return web.Response(status=self._reply.status, headers=self.headers, body=body)

    async def relay(self, hides_usage: bool = False) -> web.StreamResponse:
        """The server writes the end of the reply, so the caller can settle before the client has it."""
        assert self._reply
        head, headers, content, reader = self._reply, self.headers, self._reply.content, self._reader
        if head.status >= 300 and self.secrets:
            text = await self.read_ahead(MAX_ERROR_BYTES + _MARGIN_BYTES)
            masked = self.secrets.masked(text)[:MAX_ERROR_BYTES]
            if masked != text or sum(map(len, self._unsent)) > MAX_ERROR_BYTES:
                return self.answer_with(masked)
        encoding = encoding_of(headers.get("Content-Encoding")) if reader or self.secrets else ""
        body = self._body = ReplyBody(reader, self.secrets, encoding, hides_usage and head.status == 200)
        if body.is_edited:
            headers.popall("Content-Length", None)
            headers.popall("Content-Encoding", None)

        if content.is_eof() and not content.exception() and not encoding:
            self.whole, self.first_byte_at = True, time.monotonic()
            passed = body.feed(b"".join((*self._unsent, content.read_nowait()))) + body.finish(whole=True)
            return web.Response(status=head.status, reason=head.reason, headers=headers, body=passed)

        response = web.StreamResponse(status=head.status, reason=head.reason, headers=headers)
        try:
            await self._stream(response, body, bool(encoding))
        finally:
            rest = body.finish(self.whole)
        if rest:
            with suppress(ConnectionError):
                await response.write(rest)
        if not self.whole and self._request.transport:
            # Ending the body properly would hide from the client that it is cut short.
            self._request.transport.close()
        return response

    def caught_up_reader(self) -> ReplyReader | None:
        """The reader, once it has been shown all that has been passed on."""
        if self._body:
            self._body.catch_up()
        return self._reader

    def close(self) -> None:
        """A connection whose reply has ended is back in the pool already. Any other is closed."""
        if self._reply:
            self._reply.close()

    async def _stream(self, response: web.StreamResponse, body: ReplyBody, is_encoded: bool) -> None:
        """A client's absence is ignored, since it is the caller who decides whether to read on."""
        assert self._reply
        with suppress(ConnectionError):
            await response.prepare(self._request)
        content = self._reply.content
        chunk, self._unsent = b"".join(self._unsent) or await self._next(), []
        if chunk:
            self.first_byte_at = time.monotonic()
        # This loop runs for every event, so it spells out what `suppress` and `_next` do.
        while chunk:
            self.chunks += 1
            for piece in body.feed_encoded(chunk) if is_encoded else (body.feed(chunk),):
                try:
                    if piece:
                        await response.write(piece)
                except ConnectionError:
                    pass
            if body.failure:
                self.failure = body.failure
                break
            try:
                chunk = await content.readany()
            except FAILURES as error:
                self._note_failure(error)
                break
        self.whole = not self.failure

    async def _next(self) -> bytes:
        assert self._reply
        try:
            return await self._reply.content.readany()
        except FAILURES as error:
            self._note_failure(error)
            return b""

    def _note_failure(self, error: BaseException) -> None:
        # The reply keeps the error, whose traceback would keep this relay and all that it has read.
        self.failure, error.__traceback__ = type(error).__name__, None
