"""An upstream's error never gives the agent our credential."""

import asyncio
import gzip
import re
import zlib
from urllib.parse import quote

import aiohttp
import pytest

from meter.transport.masking import Secrets
from meter.transport.relay import MAX_ERROR_BYTES
from meter.transport.reply_body import ReplyBody
from meter.transport.upstream import Upstream
from tests.meter.rig import KEY, as_bytes, streamed, whole
from tests.meter.samples import CHAT, GEMINI, MESSAGES, ask, ask_gemini, chat_chunk, sse

MASK = "*" * len(KEY)


def error(key):
    return as_bytes({"error": {"message": f"Consumer 'api_key:{key}' has been suspended."}})


@pytest.mark.parametrize(
    ("method", "path"), [("POST", GEMINI), ("GET", "/v1/models"), ("GET", "/v1/responses/r")]
)
@pytest.mark.parametrize("encoding", ["identity", "gzip"])
async def test_a_key_is_masked_wherever_an_error_is_cut(rig, method, path, encoding):
    run, body = rig.run(), gzip.compress(error(KEY)) if encoding == "gzip" else error(KEY)

    async def script(request):
        head = (
            f"HTTP/1.1 403 No\r\nContent-Encoding: {encoding}\r\nX-Why: {KEY}\r\nTransfer-Encoding: chunked"
        )
        chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in body)
        request.transport.write(head.encode() + b"\r\nConnection: close\r\n\r\n" + chunks + b"0\r\n\r\n")
        request.transport.close()
        return await whole(b"")(request)

    rig.upstream.script = script
    reply = await run.send(path, ask_gemini(), method)
    assert (reply.status, reply.body, reply.headers["X-Why"]) == (403, error(MASK), MASK)


async def test_a_key_is_masked_however_it_is_escaped(rig):
    key = "made/up+key=="
    run = rig.run(upstream=Upstream(rig.upstream_url, key))
    for spelt in (quote(key, safe=""), r"made\/up+key\u003d\u003D"):
        rig.upstream.script = whole(f"No {spelt}.".encode(), 401)
        assert (await run.send(CHAT, ask())).body.replace(b"*", b"") == b"No ."


async def test_an_error_that_is_too_long_to_check_is_cut(rig):
    rig.upstream.script = whole(b"x" * (MAX_ERROR_BYTES - 12) + KEY.encode() * 10**5, 400)
    assert (await rig.run().send(CHAT, ask())).body == b"x" * (MAX_ERROR_BYTES - 12) + b"*" * 12


async def test_in_a_stream_an_error_is_masked_and_what_the_model_wrote_is_not(rig):
    run = rig.run()
    for event, passed in ((b"data: %b\n\n" % error(KEY), MASK), (sse(chat_chunk(KEY)), KEY)):
        rig.upstream.script = streamed(event)
        reply = await run.send(MESSAGES, ask(stream=True, max_tokens=9))
        assert reply.body == event.replace(KEY.encode(), passed.encode())


def in_chunks(pieces, encoding="identity"):
    async def script(request):
        head = f"HTTP/1.1 200 OK\r\nContent-Encoding: {encoding}\r\nTransfer-Encoding: chunked\r\n\r\n"
        request.transport.write(head.encode())
        for piece in (*pieces, b""):
            request.transport.write(b"%x\r\n%b\r\n" % (len(piece), piece))
            await asyncio.sleep(0)
        request.transport.close()
        return await whole(b"")(request)

    return script


@pytest.mark.parametrize(
    "spelt", [str, lambda key: quote(key, safe=""), lambda key: key.replace("/", "\\u002f")]
)
def test_a_key_in_a_streams_error_is_masked_wherever_the_stream_is_cut(spelt):
    key = "sk-made-up/and/secret"
    stream = b"event: error\ndata: %b\n\n" % error(spelt(key))
    cuts = [[stream[:at], stream[at:]] for at in range(len(stream))]
    for chunks in (*cuts, [bytes([byte]) for byte in stream]):
        secrets = Secrets()
        secrets.add([key])
        passed = b"".join(map(secrets.masked_after_error, chunks))
        # Of the key, only the start that all of a provider's keys share can pass.
        assert len(passed) == len(stream)
        assert re.fullmatch(rb".*api_key:[sk\-made]{0,7}\*+' has been suspended\.\"}}\n\n", passed, re.DOTALL)


async def test_a_stream_whose_error_comes_a_byte_at_a_time_gives_no_key(rig):
    stream = b"event: error\ndata: %b\n\n" % error(KEY)
    rig.upstream.script = in_chunks([bytes([byte]) for byte in stream])
    reply = await rig.run().send(MESSAGES, ask(stream=True, max_tokens=9))
    assert KEY[7:].encode() not in reply.body
    assert reply.body.endswith(b"*' has been suspended.\"}}\n\n")


def gzipped(*events):
    packer = zlib.compressobj(wbits=31)
    return [*(packer.compress(each) + packer.flush(zlib.Z_SYNC_FLUSH) for each in events), packer.flush()]


async def test_a_compressed_stream_ends_before_an_error_that_quotes_the_key(rig):
    ping, secrets = b'event: ping\ndata: {"type":"ping"}\n\n', Secrets()
    harmless, quoting = (gzipped(ping, b"data: %b\n\n" % error(each)) for each in ("other", KEY))
    secrets.add([KEY])
    body = ReplyBody(None, secrets, "gzip", hides_usage=False)
    assert [list(body.feed_encoded(chunk)) for chunk in quoting[:2]] == [quoting[:1], []]

    rig.upstream.script = in_chunks(harmless, "gzip")
    assert (await rig.run().send(MESSAGES, ask(stream=True, max_tokens=9))).body == b"".join(harmless)
    rig.upstream.script = in_chunks(quoting, "gzip")
    with pytest.raises(aiohttp.ClientPayloadError):
        await rig.run().send(MESSAGES, ask(stream=True, max_tokens=9))
