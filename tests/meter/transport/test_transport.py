"""What the proxy does to bytes, headers and keys on their way, and whom it serves."""

import asyncio
import base64
import gzip
import io
import socket
import tracemalloc
import zlib
from contextlib import AsyncExitStack, suppress

import aiohttp
import brotli
import pytest
from yarl import URL

from ledger.rules.key_format import KEY_PREFIX
from ledger.rules.usage import Tokens
from meter.charging import prompts
from meter.proxy.server import ListenerOptions
from meter.transport import bodies
from meter.transport.upstream import Upstream
from meter.wire.encodings import zstd
from tests.meter.rig import EVENTS, KEY, as_bytes, streamed, until, whole
from tests.meter.samples import CHAT, DONE, GEMINI, MESSAGES, ask, chat_chunk, chat_events, chat_reply, sse

PACK = {
    "identity": bytes,
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": lambda data: brotli.compress(data, quality=1),
    "zstd": zstd.compress,
}


async def raw(rig, head, body=b""):
    """Send what a well-behaved client would not. Gives the reply's head."""
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(rig.url).port)
    try:
        writer.write(head.encode("latin-1") + b"\r\nHost: localhost\r\n\r\n" + body)
        return await reader.readuntil(b"\r\n\r\n")
    finally:
        writer.close()


@pytest.mark.parametrize("encoding", PACK)
async def test_an_encoded_call_is_relayed_as_it_came(rig, encoding):
    run, headers = rig.run(), {"Content-Encoding": encoding}
    sent, answer = (PACK[encoding](as_bytes(body)) for body in (ask(), chat_reply(text="x" * 10**6)))
    for rig.upstream.script in (
        whole(answer, headers=headers),
        streamed(answer[:9], answer[9:], headers=headers),
    ):
        reply = await run.send(CHAT, sent, headers=headers)
        assert (reply.body, reply.headers["Content-Encoding"]) == (answer, encoding)
        assert (rig.upstream.seen[-1].body, rig.upstream.seen[-1].headers["Content-Encoding"]) == (
            sent,
            encoding,
        )
    assert [call.usage for call in await run.calls()] == [Tokens(100, 20)] * 2


@pytest.mark.parametrize("encoding", PACK)
async def test_an_encoded_call_that_we_edit_is_relayed_decoded(rig, encoding):
    run, headers, events = rig.run(tokens=50_000), {"Content-Encoding": encoding}, chat_events()
    rig.upstream.script = whole(PACK[encoding](sse(*events) + DONE), headers=EVENTS | headers)
    reply = await run.send(CHAT, PACK[encoding](as_bytes(ask(stream=True))), headers=headers)
    (seen,) = rig.upstream.seen
    assert (seen.json["max_tokens"], seen.headers.get("Content-Encoding")) == (16_384, None)
    assert (reply.body, reply.headers.get("Content-Encoding")) == (sse(*events[:-1]) + DONE, None)
    assert (await run.only_call()).usage == Tokens(100, 20)


async def test_an_encoded_rejection_is_read_and_relayed_as_it_came(rig):
    error = gzip.compress(b'{"error": "stream_options is unknown"}')
    rig.upstream.script = whole(error, 400, {"Content-Encoding": "gzip"})
    reply = await rig.run().send(CHAT, ask(stream=True))
    assert (reply.body, len(rig.upstream.seen)) == (error, 2)


async def test_a_stream_that_we_fail_to_decode_is_cut_rather_than_emptied(rig):
    rig.upstream.script = whole(b"not gzip", headers={"Content-Encoding": "gzip"})
    with pytest.raises(aiohttp.ClientPayloadError):
        await rig.run().send(CHAT, ask(stream=True))


@pytest.mark.parametrize(("encoding", "status"), [("gzip", 400), ("br", 400), ("zstd", 400), ("lzma", 415)])
async def test_a_request_that_cannot_be_decoded(rig, encoding, status):
    reply = await rig.run().send(CHAT, ask(), headers={"Content-Encoding": encoding})
    assert (reply.status, rig.upstream.seen) == (status, [])


@pytest.mark.parametrize("encoding", ["gzip", "br", "zstd"])
async def test_a_body_that_unpacks_past_the_limit(rig, encoding):
    packed = PACK[encoding](bytes(64 * 2**20 + 1))
    reply = await rig.run().send(CHAT, packed, headers={"Content-Encoding": encoding})
    assert (reply.refusal, rig.upstream.seen) == ((413, "request_too_large"), [])


async def test_a_body_past_the_limit(rig, monkeypatch):
    run = rig.run()
    assert b" 413 " in await raw(rig, f"POST /r/{run.token}{CHAT} HTTP/1.1\r\nContent-Length: {2**26 + 1}")
    monkeypatch.setattr(bodies, "MAX_BODY_BYTES", 2**20)
    async with rig.client.post(run.url + CHAT, data=io.BytesIO(bytes(2**21)), chunked=True) as reply:
        assert (reply.status, rig.upstream.seen) == (413, [])


async def test_a_client_that_expects_100_continue(rig):
    assert (await rig.run().send(CHAT, ask(), expect100=True)).status == 200
    assert (rig.upstream.seen[0].json, rig.upstream.seen[0].headers.get("Expect")) == (ask(), None)


@pytest.mark.parametrize("script", [whole, streamed])
async def test_repeated_headers_pass_and_hop_by_hop_ones_do_not(rig, script):
    hops = [("Connection", "X-Hop"), ("X-Hop", "1"), ("Keep-Alive", "timeout=5"), ("Proxy-Authenticate", "x")]
    cookies = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")]
    rig.upstream.script, run = script(b"{}", headers=[*hops, *cookies]), rig.run()
    ours = [
        ("anthropic-beta", "a"),
        ("anthropic-beta", "b"),
        ("Proxy-Authorization", "x"),
        ("TE", "trailers"),
    ]
    unasked = ("Accept", "Accept-Encoding", "User-Agent", "Content-Type")
    for _ in range(2):
        reply = await run.send(CHAT, ask(), headers=[*hops, *ours], skip_auto_headers=unasked)
    seen = rig.upstream.seen[1].headers
    assert sorted(name for name, _ in seen.items()) == [
        "Authorization",
        "Content-Length",
        "Host",
        "anthropic-beta",
        "anthropic-beta",
    ]
    assert (seen.getall("anthropic-beta"), f"http://{seen['Host']}") == (["a", "b"], rig.upstream_url)
    assert reply.headers.getall("Set-Cookie") == ["a=1", "b=2"]
    assert [name for name, _ in hops if name in reply.headers] == []


async def test_headers_that_are_not_utf_8_do_not_fail_a_call(rig):
    async def latin(request):
        request.transport.write(
            b"HTTP/1.1 200 Tr\xe8s bien\r\nX-Name: Ren\xe9\r\nContent-Length: 2\r\n\r\n{}"
        )
        await asyncio.Event().wait()

    rig.upstream.script = latin
    head = f"POST /r/{rig.run().token}{CHAT} HTTP/1.1\r\nX-Name: René\r\nContent-Length: 2"
    assert (await raw(rig, head, b"{}")).startswith(b"HTTP/1.1 200 ")


@pytest.mark.parametrize("path", [CHAT, MESSAGES])
async def test_each_event_is_relayed_before_the_next_is_sent(rig, path):
    events, gates = [sse(chat_chunk(text)) for text in "abc"], [asyncio.Event() for _ in range(3)]
    rig.upstream.script = streamed(*(step for pair in zip(gates, events, strict=True) for step in pair))
    async with rig.run().open(path, ask(stream=True)) as reply:
        for gate, event in zip(gates, events, strict=True):
            gate.set()
            assert await reply.content.readexactly(len(event)) == event


async def test_a_slow_client_slows_the_upstream_and_a_stream_takes_constant_memory(rig):
    run, event, count, written = rig.run(), sse(chat_chunk("x" * 2**16)), 1_500, []
    rig.upstream.script = streamed(*[event, written.append] * count, sse(*chat_events()))
    await rig.prices.prepare(run.meter.config().prices, "gpt-4o")
    tracemalloc.start()
    try:
        async with run.open(CHAT, ask(stream=True)) as reply:
            (exchange,) = rig.proxy._open
            connection = exchange.http.protocol
            await until(lambda: connection.writing_paused and not rig.upstream.seen[0].transport.is_closing())
            await until(lambda: rig.upstream.seen[0].transport.get_protocol().writing_paused)
            assert len(written) < count / 2
            received = sum([len(chunk) async for chunk in reply.content.iter_any()])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < received / 8
    assert received > count * len(event)
    assert (await run.only_call()).usage == Tokens(100, 20)


async def test_one_upstream_connection_carries_replies_with_and_without_bodies(rig):
    run, rig.upstream.script = rig.run(), whole(chat_reply())
    for method in ("POST", "POST", "HEAD", "POST", "HEAD", "GET", "POST"):
        reply = await (run.send(CHAT, ask()) if method == "POST" else run.send("/v1/models", method=method))
        assert (reply.status, reply.body) == (200, b"" if method == "HEAD" else as_bytes(chat_reply()))
    assert len({seen.transport for seen in rig.upstream.seen}) == 1
    assert [call.usage for call in await run.calls()] == [Tokens(100, 20)] * 4


async def test_open_streams_keep_a_bounded_share_of_their_requests(rig, monkeypatch):
    size, count, run, end = 2**20, 24, rig.run(), asyncio.Event()
    monkeypatch.setattr(prompts, "MAX_AWAITED_BYTES", 3 * size)
    rig.upstream.script = streamed(sse(chat_chunk("a")), end)
    body = as_bytes(ask(stream=True, model="unlisted", user="x" * size))
    await rig.prices.prepare(run.meter.config().prices, "unlisted")
    async with AsyncExitStack() as stack:
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        for _ in range(count):
            await stack.enter_async_context(run.open(CHAT, body))
        ours = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/meter/*")])
        assert size < sum(trace.size for trace in ours.traces) < 4 * size
    # The estimate for a cut stream needs only the size.
    assert [call.usage.input_tokens for call in await run.calls()] == [-(-len(body) // 3)] * count


async def test_a_redirect_is_relayed(rig):
    run, target = rig.run(), f"{rig.upstream_url}/elsewhere"
    rig.upstream.script = whole(b"", 307, {"Location": target})
    reply = await run.send(CHAT, ask())
    assert (reply.status, reply.headers["Location"], len(rig.upstream.seen)) == (307, target, 1)
    assert (await run.only_call()).series.basis == "none"


@pytest.mark.parametrize(
    ("base", "path", "sent"),
    [
        ("/v1", "/v1/models", "/v1/models"),
        ("/v1/", "/models?a=%2F&a=b+c", "/v1/models?a=%2F&a=b+c"),
        ("/v1beta", "/v1beta/models", "/v1beta/models"),
        ("/v1", "/v1beta/models", "/v1/v1beta/models"),
        ("/api?api-version=1", "/a%2Fb?x=2", "/api/a%2Fb?x=2&api-version=1"),
        ("", "//other.invalid/x", "//other.invalid/x"),
        ("", "/@other.invalid", "/@other.invalid"),
    ],
)
async def test_the_path_is_appended_as_it_came(rig, base, path, sent):
    await rig.run(upstream=Upstream(rig.upstream_url + base, KEY)).send(path, method="GET")
    assert rig.upstream.seen[0].path == sent


async def test_a_path_that_climbs_is_refused(rig):
    token = rig.run().token
    for path in (
        "/../x",
        "/a/..",
        "/%2e%2E/x",
        "/%252e%252e/x",
        "/..%2fx",
        "/a\\..\\x",
        "/..;/x",
        "/a#/models",
    ):
        assert b" 400 " in await raw(rig, f"GET /r/{token}{path} HTTP/1.1"), path
    assert b" 400 " in await raw(rig, f"CONNECT {URL(rig.upstream_url).authority} HTTP/1.1")
    assert rig.upstream.seen == []


@pytest.mark.parametrize(
    ("headers", "refusal"),
    [
        ({"Host": "other.invalid"}, (403, "foreign_request")),
        ({"Host": "127.0.0.1.other.invalid:80"}, (403, "foreign_request")),
        ({"Origin": "http://localhost"}, (403, "foreign_request")),
        ({"Upgrade": "WebSocket", "Connection": "Upgrade"}, (426, "websocket_unmetered")),
        ({"Host": "localhost:1"}, (200, None)),
        ({"Host": "[::1]:1"}, (200, None)),
    ],
)
async def test_whom_the_proxy_serves(rig, headers, refusal):
    assert (await rig.run().send("/v1/responses", method="GET", headers=headers)).refusal == refusal
    assert len(rig.upstream.seen) == (refusal[0] == 200)


async def test_a_call_needs_a_run_token_or_an_issued_key(rig):
    run, key = rig.run(), f"{KEY_PREFIX}made-up"

    async def find_key(presented, _):
        return run.meter if presented == key else None

    listener = socket.create_server(("127.0.0.1", 0))
    await rig.proxy.listen(listener, ListenerOptions(find_key=find_key))
    rig.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    for path, given, status in ((f"/r/wrong{CHAT}", key, 401), (CHAT, f"{key}x", 401), (CHAT, key, 200)):
        async with rig.client.post(rig.url + path, json=ask(), headers={"x-api-key": given}) as reply:
            assert reply.status == status
    assert [seen.headers["x-api-key"] for seen in rig.upstream.seen] == [KEY]


def credentials(seen):
    names = ("Authorization", "x-api-key", "api-key", "x-goog-api-key")
    return {name: seen.headers[name] for name in names if name in seen.headers} | dict(URL(seen.path).query)


@pytest.mark.parametrize("place", ["Authorization", "x-api-key", "api-key", "x-goog-api-key", "key"])
async def test_the_token_is_swapped_for_the_key_and_another_credential_passes(rig, place):
    form = "Bearer {}" if place == "Authorization" else "{}"
    keyed, keyless = rig.run(), rig.run(upstream=Upstream(rig.upstream_url))
    for run, given, sent in (
        (keyed, keyed.token, KEY),
        (keyed, "own", "own"),
        (keyless, keyless.token, None),
    ):
        query, headers = (f"?key={given}", {}) if place == "key" else ("", {place: form.format(given)})
        await run.send(CHAT + query, ask(), headers=headers)
        assert credentials(rig.upstream.seen[-1]) == ({place: form.format(sent)} if sent else {})


@pytest.mark.parametrize(
    ("path", "signed"),
    [
        (CHAT, {"Authorization": f"Bearer {KEY}"}),
        (MESSAGES, {"x-api-key": KEY}),
        (GEMINI, {"x-goog-api-key": KEY}),
    ],
)
async def test_the_token_goes_nowhere_else_and_the_key_goes_in_its_usual_place(rig, path, signed):
    run = rig.run()
    headers = {"Referer": run.url, "X-Gateway-Auth": f"Bearer {run.token}"}
    await run.send(f"{path}?api_key={run.token}", ask(), headers=headers)
    (seen,) = rig.upstream.seen
    assert (credentials(seen), seen.path) == (signed, path)
    assert not {"Referer", "X-Gateway-Auth"} & set(seen.headers)


async def test_an_untrusted_certificate_gets_no_call(rig):
    url, _ = await rig.upstream.listen_securely()
    run = rig.run(upstream=Upstream(url, KEY))
    assert ((await run.send(CHAT, ask())).refusal, rig.upstream.seen) == ((502, "upstream_unreachable"), [])
    assert (await run.only_call()).series.basis == "none"
    assert "certificate" in rig.notes[0]
    assert "SSL_CERT_FILE" in rig.notes[0]


@pytest.mark.parametrize(
    ("variable", "no_proxy", "allows", "status"),
    [
        ("HTTPS_PROXY", "", True, 200),
        ("ALL_PROXY", "", True, 200),
        ("HTTPS_PROXY", "", False, 502),
        ("HTTPS_PROXY", "127.0.0.1", False, 200),
        ("all_proxy", "example.com, 127.0.0.0/8", False, 200),
    ],
)
async def test_a_forward_proxy(rig, secure_url, monkeypatch, variable, no_proxy, allows, status):
    heads, tunnels = [], []

    async def pipe(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(2**16):
                writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        tunnels.append((asyncio.current_task(), writer))
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(
            b"HTTP/1.1 200 OK\r\n\r\n" if allows else b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n"
        )
        if allows:
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", URL(secure_url).port)
            await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    server = await asyncio.start_server(tunnel, "127.0.0.1", 0)
    monkeypatch.setenv(variable, f"http://user:word@127.0.0.1:{server.sockets[0].getsockname()[1]}")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    run, rig.upstream.script = rig.run(upstream=Upstream(secure_url, KEY)), whole(chat_reply())
    reply = await run.send(CHAT, ask())
    server.close()
    for task, writer in tunnels:
        writer.close()
        await task
    assert (reply.status, (await run.only_call()).series.basis) == (
        status,
        "provider" if status == 200 else "none",
    )
    assert len(heads) == (not no_proxy)
    for head in heads:
        assert head.startswith(f"CONNECT {URL(secure_url).authority} ".encode())
        assert (base64.b64encode(b"user:word") in head, KEY.encode() in head) == (True, False)
    assert not any("Proxy-Authorization" in seen.headers for seen in rig.upstream.seen)
    assert "word" not in str(rig.notes)


@pytest.mark.parametrize(
    ("method", "path"), [("DELETE", "/v1/files/file-1"), ("POST", "/v1/fine_tuning/jobs")]
)
async def test_only_listed_routes_get_the_held_key(rig, method, path):
    run = rig.run()
    assert ((await run.send(path, method=method)).refusal, rig.upstream.seen) == (
        (403, "route_not_allowed"),
        [],
    )
    assert ((await run.only_call()).status, "metering.pass_routes" in rig.notes[0]) == (403, True)
    await run.send("/v1/files", method="GET")
    listed = Upstream(rig.upstream_url, KEY, pass_routes=(f"{method} /v1/fi*",))
    assert (await rig.run(upstream=listed, tokens=9).send(path, method=method)).status == 200
    assert list(map(credentials, rig.upstream.seen)) == [{}, {"Authorization": f"Bearer {KEY}"}]


async def test_large_bodies_take_turns_and_small_calls_pass_them(rig, monkeypatch):
    monkeypatch.setattr(bodies, "ROOM_BYTES", 3 * 2**20)
    run, body = rig.run(), as_bytes(ask(text="x" * 2**21))
    _, first = await asyncio.open_connection("127.0.0.1", URL(rig.url).port)
    head = f"POST /r/{run.token}{CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    first.write(head.encode() + body[:-1])
    await until(lambda: rig.proxy.open_calls == 1)
    second = asyncio.create_task(run.send(CHAT, body))
    await until(lambda: rig.proxy.open_calls == 2)
    assert ((await run.send(CHAT, ask())).status, len(rig.upstream.seen)) == (200, 1)
    first.write(body[-1:])
    assert (await second).status == 200
    await until(lambda: len(rig.upstream.seen) == 3)
    first.close()
