"""Carry one request to its upstream and the reply back, showing the reply to a reader on the way."""

import asyncio
import ssl
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial

import aiohttp
from aiohttp import web
from aiohttp.client_proto import ResponseHandler
from multidict import CIMultiDict
from yarl import URL

from meter.answers import Answer, AnsweredError
from meter.bodies import encoding_of
from meter.encodings import DECODING_ERRORS, Decoder, UndecodableError, decoder_for
from meter.replies import ReplyReader
from meter.upstream import Upstream, end_to_end

CONNECT_WAIT_S = 30
# Shorter than providers keep an idle connection, so that one seldom dies as a call is sent on it.
KEEP_ALIVE_S = 15
MAX_HEADER_BYTES = 2**16
MAX_ERROR_BYTES = 2**20
BUFFER_BYTES = 2**16
_NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    ValueError,
)


class _Connection(ResponseHandler):
    """When a body's chunks are garbled, aiohttp closes the connection but leaves its reader waiting."""

    def connection_lost(self, exc: BaseException | None) -> None:
        body, garbled = self._payload, self.exception()
        super().connection_lost(exc)
        if garbled and body and not body.is_eof() and not body.exception():
            body.set_exception(aiohttp.ClientPayloadError())


def open_session() -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_S)
    handler: type[ResponseHandler] = _Connection
    connector._factory = partial(handler, loop=asyncio.get_running_loop())
    return aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_WAIT_S),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        auto_decompress=False,
        read_bufsize=BUFFER_BYTES,
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
    )


@cache
def _tls() -> ssl.SSLContext:
    """It trusts what SSL_CERT_FILE and SSL_CERT_DIR name, else the system's store."""
    return ssl.create_default_context()


def _undecodable(_: bytes) -> Iterator[bytes]:
    raise UndecodableError


class Relay:
    """One attempt. Whatever way it ends, `sent`, `status` and `whole` say how far it got."""

    def __init__(self, request: web.BaseRequest, reader: ReplyReader | None = None) -> None:
        self.reader = reader
        self.sent = False
        self.status: int | None = None
        self.whole = False
        self.failure = ""
        self.chunks = 0
        self.first_byte_at: float | None = None
        self._request = request
        self._reply: aiohttp.ClientResponse | None = None
        self._unsent: list[bytes] = []
        self._decode: Decoder | None = None

    async def send(
        self,
        session: aiohttp.ClientSession,
        upstream: Upstream,
        url: URL,
        headers: CIMultiDict[str],
        body: bytes,
    ) -> None:
        """aiohttp never sends a POST twice, even on a pooled connection that turns out to be dead."""
        self.sent = True
        try:
            self._reply = await session.request(
                self._request.method,
                url,
                headers=headers,
                data=body or None,
                allow_redirects=False,
                proxy=upstream.proxy,
                ssl=_tls() if url.scheme == "https" else True,
            )
        except _NEVER_SENT as error:
            self.sent = False
            self.failure = str(
                error.os_error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
            )
            raise AnsweredError(Answer.UNREACHABLE) from None
        except (aiohttp.ClientError, OSError) as error:
            self.failure = type(error).__name__
            raise AnsweredError(Answer.BROKEN) from None
        self.status = self._reply.status

    async def error_text(self) -> str:
        """Read the start of the reply ahead of relaying it."""
        assert self._reply
        size = 0
        while size < MAX_ERROR_BYTES and (chunk := await self._next()):
            self._unsent.append(chunk)
            size += len(chunk)
        text = b"".join(self._unsent)
        if decode := decoder_for(encoding_of(self._reply.headers.get("Content-Encoding"))):
            try:
                text = next(decode(text), b"")
            except DECODING_ERRORS:
                return ""
        return text[:MAX_ERROR_BYTES].decode(errors="replace")

    async def relay(self, hides_usage: bool = False) -> web.StreamResponse:
        """The server writes the end of the reply, so the caller can settle before the client has it."""
        reply, reader = self._reply, self.reader
        assert reply
        headers = end_to_end(reply.headers)
        # To leave an event out of a stream, it must be passed on decoded, and with no stated length.
        edits = hides_usage and reply.status == 200
        if reader and (encoding := encoding_of(headers.get("Content-Encoding"))):
            decode = decoder_for(encoding)
            self._decode, edits = decode or _undecodable, edits and decode is not None
        if reader and edits:
            reader.hides_usage = True
            headers.popall("Content-Length", None)
            headers.popall("Content-Encoding", None)

        content = reply.content
        if content.is_eof() and not content.exception() and not (edits and self._decode):
            self.first_byte_at = time.monotonic()
            body = b"".join((*self._unsent, content.read_nowait()))
            self.whole = True
            if reader:
                passed = b"".join((*self._read(reader, body, edits), reader.finish(whole=True)))
                body = passed if edits else body
            return web.Response(status=reply.status, reason=reply.reason, headers=headers, body=body)

        response = web.StreamResponse(status=reply.status, reason=reply.reason, headers=headers)
        try:
            await self._stream(response, reader, edits)
        finally:
            rest = reader.finish(self.whole) if reader else b""
        await self._write(response, rest)
        if not self.whole and self._request.transport:
            # Ending the body properly would hide from the client that it is cut short.
            self._request.transport.close()
        return response

    def close(self) -> None:
        if self._reply is not None:
            if self.whole:
                self._reply.release()
            else:
                self._reply.close()

    async def _stream(self, response: web.StreamResponse, reader: ReplyReader | None, edits: bool) -> None:
        with suppress(ConnectionError):
            await response.prepare(self._request)
        while chunk := self._unsent.pop(0) if self._unsent else await self._next():
            if not self.chunks:
                self.first_byte_at = time.monotonic()
            self.chunks += 1
            if reader is None:
                await self._write(response, chunk)
            elif self._decode is None:
                await self._write(response, reader.feed(chunk))
            else:
                for piece in self._read(reader, chunk, edits):
                    await self._write(response, piece)
        self.whole = not self.failure

    def _read(self, reader: ReplyReader, chunk: bytes, edits: bool) -> Iterator[bytes]:
        """Show the reader a chunk that may be encoded. Gives what to pass on."""
        try:
            for piece in self._decode(chunk) if self._decode else (chunk,):
                passed = reader.feed(piece)
                if edits:
                    yield passed
        except DECODING_ERRORS:
            self._decode = _undecodable
            reader.skip(chunk)
            if edits:
                self.failure = "undecodable"
        if not edits:
            yield chunk

    async def _next(self) -> bytes:
        assert self._reply
        content = self._reply.content
        try:
            return await content.readany()
        except (aiohttp.ClientError, OSError, aiohttp.http.HttpProcessingError) as error:
            self.failure = type(error).__name__
            # The reader raises before giving up what had arrived, which may hold the usage.
            return content._read_nowait(-1)

    async def _write(self, response: web.StreamResponse, data: bytes) -> None:
        """A client that has gone is no reason to stop reading: the call decides that."""
        if data and self._request.transport:
            try:  # noqa: SIM105 (this runs for every event, and `suppress` is slower)
                await response.write(data)
            except ConnectionError:
                pass
