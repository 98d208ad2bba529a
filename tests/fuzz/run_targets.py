"""What must hold of all that a live run reads: nested runs, hooks, plans' usage and odd requests."""

import asyncio
import io
import json
import secrets
from contextlib import chdir, redirect_stdout, suppress
from functools import cache
from unittest import mock

import aiohttp
import msgspec
from multidict import CIMultiDict

from ledger.rules.plans import PlanReading, share_left, stop_of
from meter.charging.proxy_replies import ProxyReplyError
from meter.dialects import plans, route_of
from meter.proxy.events import EventStream
from meter.transport.ambiguous_requests import check_body, check_head
from meter.transport.upstream import TOKEN_PREFIX
from meter.wire.json_values import parse
from meter.wire.multipart import form_values
from supervisor.config.planning.meter_config import meter_config_of
from supervisor.config.settings.settings import Settings
from supervisor.config.state.home import Home
from supervisor.metering.local_metering import LocalMetering
from supervisor.metering.nested import server
from supervisor.metering.service import MeteringService
from supervisor.metering.status import codex_footer, hook
from tests.fuzz.harness import NOW_MS, Target, check_storable, scratch
from tests.fuzz.seeds import JSON_WORDS, VALUE_WORDS, encoded, words_in


class _Child:
    """Stands in for a nested run's socket. It sends a message once the one before has been carried out."""

    def __init__(self, lines):
        self._lines, self.failures, self.is_idle = lines, [], asyncio.Event()

    async def __aiter__(self):
        for line in self._lines:
            self.is_idle.clear()
            yield aiohttp.WSMessage(aiohttp.WSMsgType.BINARY, line, None)
            await self.is_idle.wait()

    async def send_bytes(self, _):
        pass


class _Link(server._Link):
    async def serve(self, socket):
        self._socket = socket
        await super().serve(socket)

    async def _answer(self, request):
        try:
            await super()._answer(request)
        except Exception as error:
            self._socket.failures.append(error)
        self._socket.is_idle.set()


def _new_run():
    return f"260318-{secrets.token_hex(5)}", TOKEN_PREFIX + secrets.token_hex(24)


async def _serve_child(data):
    hurried = asyncio.get_running_loop().create_future()
    async with MeteringService.open(_nesting_home(), hurried) as metering:
        run, token = _new_run()
        config = meter_config_of(run, "outer", Settings({}, str), [], {})
        parent = LocalMetering(metering, token, lambda: config, EventStream(), "block")
        # Inside a fence, no address that an input names is called.
        parent.started("namespace")
        run, token = _new_run()
        child = _Child(data.replace(b"RUN", run.encode()).replace(b"TOKEN", token.encode()).split(b"\n"))
        await _Link(parent, str).serve(child)
        await parent.end()
        await metering.writer.flush(patient=False)
        if child.failures:
            raise child.failures[0]
        assert not parent.children
        assert not metering.writer.failure


@cache
def _nesting_home():
    return Home.open(scratch() / "nested")


def check_nested(data):
    """Each line is a child's message. None makes the parent fail, or keeps it from writing its ledger."""
    asyncio.run(_serve_child(data))


def output_of(program, data):
    with (
        mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(data))),
        mock.patch.dict("os.environ", {"TALLYGATE_SHIMS": "."}),
        mock.patch.object(hook, "ask", return_value={"notice": "Finish."}),
        chdir(scratch()),
        redirect_stdout(io.StringIO()) as output,
    ):
        program.main()
    return [json.loads(line) for line in output.getvalue().splitlines()]


def check_hooks(data):
    """The hook and Codex's footer print only JSON, and never fail."""
    # The hook reads the file that its input names, which must be in the scratch folder.
    if b"/" not in data and b"u002" not in data:
        assert len(output_of(hook, data)) <= 1
    assert all("id" in answer for answer in output_of(codex_footer, data))


def check_plans(data):
    """The input is a usage route's answer, and a reply's headers. A reading is in range and can be stored."""
    headers = {key: str(value) for key, value in (parse(data) or {}).items()}
    readings = [plans.reading_from(data, is_chatgpt, NOW_MS) for is_chatgpt in (False, True)]
    for reading in filter(None, (*readings, plans.reading_in(headers, NOW_MS))):
        assert msgspec.json.decode(msgspec.json.encode(reading), type=PlanReading) == reading
        for window in reading.windows:
            check_storable(window.name)
            assert 0 <= window.used <= plans.MAX_USED
            assert 0 <= window.resets_ms < 2**53
        stop_of(reading, 5_000, NOW_MS)
        assert share_left(reading, 5_000, NOW_MS) >= 0


def check_requests(data):
    """The input is a query, a header and a body. JSON that passes means the same to any reader."""
    query, header, body = [*data.split(b"\n", 2), b"", b""][:3]
    name, _, value = header.decode(errors="surrogateescape").partition(": ")
    assert all(type(each) is str for each in form_values(value, body, "model"))
    for path in ("/v1/chat/completions", "/v1/models/m:generateContent"):
        route, text = route_of("POST", path), query.decode(errors="surrogateescape")
        # The proxy answers both with a refusal.
        with suppress(ProxyReplyError, RecursionError):
            check_head("POST", route, CIMultiDict({name: value}), text)
            if (document := parse(body)) is not None:
                check_body(route, text, body, document)
                last_wins, first_wins = (
                    json.loads(
                        body.decode("utf-8-sig", "replace"), object_pairs_hook=kind, parse_constant=str
                    )
                    for kind in (dict, lambda pairs: dict(reversed(pairs)))
                )
                assert first_wins == last_wins


_ENTER = {"type": "Enter", "number": 0, "run": "RUN", "token": "TOKEN", "agent": "inner", "upstreams": {}}
_SETTINGS = {"budget.dollars.per_run": "$1", "labels.a": "b", "cost.rate.input": "1", "model": "m"}
NESTED = [
    b"\n".join(encoded(_ENTER | {"settings": given}, {"type": "BeforeStart"}, *more))
    for given, more in (
        (_SETTINGS, [{"type": "UsedUp", "number": 1}, {"type": "GetCoverage", "number": 2}]),
        ({}, [{"type": "Context", "fill": ["", "s", 1, 2, "0.5", "USD"]}, {"type": "GetSummary"}]),
        ({}, [{"type": "Report", "lines": [[0, [9, 2, 3, 1], "m"]]}, {"type": "GetSummary", "number": 1}]),
        ({}, [{"type": "TriedModelHost", "host": "a"}, {"type": "FinishCalls", "wait_s": 0.5}]),
        ({}, [{"type": "End", "was_idle": False, "ending": "failed"}, {"type": "HasRoom", "number": 1}]),
    )
]
_THREAD = {"name": "a", "model": {"display_name": "m", "reasoning_level": "low"}, "workspace": {"cwd": "a"}}
HOOKS = encoded(
    {"hook_event_name": "UserPromptSubmit", "session_id": "s", "transcript_path": "a.jsonl"},
    {"hook_event_name": "Stop"},
    {"id": 0, "method": "initialize"},
    {"id": 1, "method": "resources/read", "params": {"_meta": {codex_footer._STATE: {"thread": _THREAD}}}},
)
_RESET_S = NOW_MS // 1000 + 60
PLANS = encoded(
    {"five_hour": {"utilization": 5.5, "resets_at": "2026-04-01T00:00:00Z"}, "extra_usage": None},
    {"rate_limit": {"primary_window": {"used_percent": 5, "limit_window_seconds": 60, "reset_at": _RESET_S}}},
    {"anthropic-ratelimit-unified-5h-utilization": "0.5", "anthropic-ratelimit-unified-5h-reset": _RESET_S},
    {"x-codex-a-primary-used-percent": "5", "x-codex-a-primary-window-minutes": "299"},
)
REQUESTS = [
    b'alt=sse&model=m\nContent-Type: application/json\n{"model":"m","n":1,"a":{"b":":","b":":"}}',
    b'\nContent-Type: multipart/form-data; boundary="b"\n--b\r\n'
    b'Content-Disposition: form-data; name="model"\r\n\r\nm\r\n--b--\r\n',
]
TARGETS = {
    "nested": Target(check_nested, NESTED, words_in(NESTED, *JSON_WORDS, *VALUE_WORDS)),
    "hooks": Target(check_hooks, HOOKS, words_in(HOOKS, *JSON_WORDS)),
    "plans": Target(check_plans, PLANS, words_in(PLANS, *JSON_WORDS)),
    "requests": Target(
        check_requests, REQUESTS, words_in(REQUESTS, b"\\u003a", b"name*=", b"*0*=", b"a''", *JSON_WORDS)
    ),
}
