"""What must hold of each parser, whatever bytes it is given."""

import asyncio
import json
import re
import struct
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path

from ledger.errors import InvalidError
from ledger.rules.money import MAX_NANOS
from ledger.rules.usage import Tokens
from meter.charging.prompts import prompt_of
from meter.charging.replies import ReplyReader
from meter.dialects import ANTHROPIC, CHAT, GEMINI, RESPONSES, route_of
from meter.dialects.base import Reading
from meter.dialects.chat import asking_for_usage
from meter.dialects.conversation import request_parts
from meter.policy import conversations
from meter.wire.event_frames import FrameReader
from meter.wire.json_array import ArrayFramer
from meter.wire.json_values import parse, part
from meter.wire.usage_lines import MARKER, UsageLineParser
from supervisor.config.settings import settings, values
from supervisor.config.state import toml_files
from supervisor.host.team.export import team_text
from supervisor.host.team.read import read_team
from supervisor.host.team.team import changes
from supervisor.process.lines import LineFramer
from supervisor.reports import query
from supervisor.runs.acp import messages
from supervisor.runs.acp.turn import Transcript
from supervisor.runs.fence import host_sniffing
from supervisor.runs.fence.dns import DnsServer
from supervisor.runs.fence.rules import Rules
from tests.clouds import CONVERSE_EVENTS, frame
from tests.fuzz import file_targets, gateway_targets, run_targets, seeds
from tests.fuzz.harness import NOW_MS, Target, check_storable, cut, scratch
from tests.meter.conversing import PATHS, conversation

ROUTES = [
    route_of("POST", f"/v1/{path}")
    for path in (
        *("chat/completions", "completions", "responses", "responses/compact", "embeddings", "messages"),
        *("models/gemini-2.5-flash:streamGenerateContent", "models/gemini-embedding-001:embedContent"),
    )
]


def check_reading(reading):
    check_storable(reading.model, reading.response_id, *(each.model for each in reading.passes))
    assert reading.stated_nanos is None or 0 <= reading.stated_nanos <= MAX_NANOS
    assert reading.passes or not reading.final
    for _, usage, details, _ in reading.passes:
        assert all(type(figure) is int and 0 <= figure < 2**53 for figure in (*usage, *details.values()))
        assert max(usage.cached_tokens, usage.cache_write_tokens) <= usage.input_tokens


def read_reply(dialect, hides_usage, chunks):
    reader = ReplyReader(dialect, hides_usage)
    passed = b"".join(map(reader.feed, chunks)) + reader.finish(whole=True)
    assert 0 <= reader.estimated_output_tokens() <= 2 * sum(map(len, chunks))
    check_reading(reader.reading)
    return passed, reader.reading.passes, reader.reading.model, reader.reading.stated_nanos


def check_replies(data):
    """Cutting a reply changes neither its usage nor what is passed on, which is all but the hidden event."""
    pieces = cut(data)
    for dialect in (CHAT, RESPONSES, ANTHROPIC, GEMINI):
        whole = read_reply(dialect, False, [data])
        assert whole[0] == data
        assert read_reply(dialect, False, pieces) == whole
    hidden = read_reply(CHAT, True, [data])
    assert read_reply(CHAT, True, pieces) == hidden
    assert hidden[0] == data or (b'"usage"' in data and len(hidden[0]) < len(data))
    with suppress(ValueError, RecursionError):
        array = json.loads(data.decode(), parse_constant=str)
        if type(array) is list and all(type(item) is dict for item in array):
            framer = ArrayFramer()
            items = [item for piece in pieces for item in framer.feed(piece)]
            assert [json.loads(item.decode(), parse_constant=str) for item in items] == array


def described(route, body):
    document = parse(body)
    request = route.dialect.describe(document, route.path)
    request.fields = frozenset(document)
    return document, request


def is_strict_json(body):
    def refuse(constant):
        raise ValueError(constant)

    try:
        json.loads(body.decode(), parse_constant=refuse)
    except ValueError:
        return False
    return True


def check_dialects(data):
    """Any object can be described and read. An edit sets its own fields, and changes no other."""
    if (original := parse(data)) is None:
        return
    # The proxy answers this with a refusal of the body.
    with suppress(RecursionError):
        for route in ROUTES:
            dialect, reading = route.dialect, Reading()
            dialect.read(reading, original)
            check_reading(reading)
            document, request = described(route, data)
            check_storable(request.model)
            assert min(request.choices, request.thinking_tokens) >= 0
            images = len(request.images)
            assert prompt_of(data, document, request, 1, 1).marks == images + len(request.attachments)
            if dialect.cap_fields:
                check_edits(route, data, request)


def clamped(text):
    return max(-1e308, min(float(text), 1e308))


def check_edits(route, data, request):
    field = route.dialect.cap_fields[0]
    body = route.dialect.with_cap(data, request, (field,), 777)
    if request.omits_usage:
        body = asking_for_usage(body, request)
    _, after = described(route, body)
    assert after.caps[field] == 777
    assert not after.omits_usage
    assert is_strict_json(body) or not is_strict_json(data)
    ours = {field, "stream_options", "generationConfig", "generation_config"}
    # Bytes that are not UTF-8 have no one reading to compare with.
    with suppress(UnicodeDecodeError):
        before, after = (json.loads(each.decode("utf-8-sig"), parse_float=clamped) for each in (data, body))
        for key in (before.keys() | after.keys()) - ours:
            assert repr(after[key]) == repr(before[key])


def check_usage_lines(data):
    """Each line that starts with the marker gives one result, however the stream is cut."""

    def lines_in(chunks):
        parser = UsageLineParser()
        return [line for chunk in chunks for line in parser.feed(chunk)] + parser.finish()

    lines = lines_in([data])
    assert lines_in(cut(data)) == lines
    starts = (line.removeprefix(b"\xef\xbb\xbf").lstrip(b" \t") for line in data.splitlines())
    assert len(lines) == sum(bool(re.match(MARKER + rb"\b", start)) for start in starts)
    for sequence, usage, model in filter(None, lines):
        assert all(type(figure) is int and 0 <= figure < 2**63 for figure in (sequence, *usage))
        assert usage.cached_tokens <= usage.input_tokens
        check_storable(model)


def check_acp(data):
    """Framing loses only long lines, any request can be answered, and a refusal never allows."""
    for limit in (40, 2**20):
        framer = LineFramer(limit)
        chunks = [piece[at : at + limit] for piece in cut(data) for at in range(0, len(piece), limit)]
        framed = b"".join(map(framer.feed, chunks)) + framer.finish()
        lines = re.findall(rb"[^\n]*\n|[^\n]+", data)
        kept = [line for line in lines if len(line) <= limit + 2]
        assert (framed, framer.dropped) == (b"".join(kept), len(lines) - len(kept))
    transcript = Transcript()
    for message in (each for line in data.split(b"\n") for each in messages.read_line(line).messages):
        params = part(message.get("params"))
        transcript.update(part(params.get("update")))
        if context := messages.context_in("run", params):
            check_storable(*(field for field in context if type(field) is str))
        for policy in ("allow", "reject"):
            decision = transcript.decide(policy, params)
            assert policy == "allow" or not decision.allowed
            check_storable(decision.record)
            line = messages.encode(id=messages.id_of(message), result=decision.answer)
            assert line.count(b"\n") == 1
            assert messages.read_line(line).messages[0]["result"] == decision.answer
    assert len(transcript.answer.encode()) <= 3 * len(data)
    assert len(transcript.said.encode()) <= 3 * len(data)


def check_settings_file(data):
    """A file that can be read can be edited, and keeps its other values."""
    path = scratch() / "settings.toml"
    path.write_bytes(data)
    before = toml_files.read_values(path, settings.spelt)
    with suppress(InvalidError):
        settings.checked(dict(list(before.items())[:8]))
    toml_files.write_values(path, {"labels.team": "a"}, settings.spelt)
    try:
        assert toml_files.read_values(path, settings.spelt) == before | {"labels.team": "a"}
    except InvalidError as error:
        raise AssertionError("the edit broke the file") from error


def check_span(zone, text):
    for since, until in ((text, None), (None, text)):
        span = query.span_between(since, until, NOW_MS, zone)
        assert span.start_ms <= span.end_ms
        assert query.Query(query.Selection(span=span), zone).text


def check_number(read, most, text):
    number = read(text)
    assert 0 <= number <= most


def check_settled(read, text):
    """A value that has been read, and is stored so, reads the same again."""
    value = read(text)
    try:
        assert read(value) == value
    except InvalidError as error:
        raise AssertionError("it is refused the second time") from error


READERS = [
    partial(check_number, values.nanos, MAX_NANOS),
    partial(check_number, values.tokens, values.MAX_TOKENS),
    partial(check_number, values.rate, values.MAX_RATE_DOLLARS),
    partial(check_number, values.duration_s, values.MAX_DURATION_S),
    partial(check_number, values.milliseconds, values.MAX_DURATION_S * 1000),
    *(partial(check_settled, read) for read in (values.url, values.base_url, values.label, values.name)),
    *(values.amount, values.switch, values.percentages, values.words, values.path),
    partial(check_span, "UTC"),
    partial(check_span, "Pacific/Apia"),
    lambda text: query.groups([text]),
]


def check_values(data):
    """What is typed is read within its range, or refused with InvalidError. No other error escapes."""
    if b"=" in data:
        with suppress(InvalidError):
            check_settings_file(data)
    # As the command line gives it.
    text = data.decode(errors="surrogateescape")
    for read in READERS:
        with suppress(InvalidError):
            read(text)


def check_frames(data):
    """Bedrock's frames are the same however they are cut, and pass through unchanged."""
    at, pieces, reader = (
        len(data) // 2,
        FrameReader(),
        ReplyReader(route_of("POST", "/model/m/converse-stream").dialect),
    )
    assert pieces.feed(data[:at]) + pieces.feed(data[at:]) == FrameReader().feed(data)
    assert reader.feed(data) + reader.finish(whole=True) == data
    # A random change seldom keeps a frame's checksum right.
    if len(data) > 1:
        prelude = struct.pack(">II", 16 + len(data), min(data[0], len(data)))
        assert (
            len(FrameReader().feed(prelude + struct.pack(">I", zlib.crc32(prelude)) + data + bytes(4))) == 1
        )


def check_fence(data):
    """Whatever a fenced agent sends, a name that is read from it is one that can be shown."""
    answer = asyncio.run(DnsServer(Rules(deny=("*",)), False).answer(data, is_datagram=True))
    assert answer is None or answer[:2] == data[:2]
    asked = host_sniffing.proxy_request_in(data)
    for host in filter(None, (host_sniffing.host_in(data), asked and asked.host)):
        assert host.isprintable()
        Rules(("*.a", "10.0.0.0/8"), ("b:1",)).block_reason(host, 443)
    host_sniffing.is_whole(host_sniffing.for_origin(data))


def check_team(data):
    """A team's file is read or refused with InvalidError, and what `export` would write reads the same."""
    try:
        team = read_team(Path("team.toml"), data.decode(errors="replace"))
    except InvalidError:
        return
    assert list(changes(team, read_team(Path("team.toml"), team_text(team)[0]), "UTC")) == []


def check_conversations(data):
    """Each line is a request. One that comes twice in a row is the same step of one conversation."""
    known = conversations.Conversations()
    for line in data.split(b"\n"):
        if (document := parse(line)) is not None:
            first, again = (known.step(("run",), request_parts(document), "m", 2, 1) for _ in range(2))
            assert first.shape == again.shape
            conversations.answered(again, 1, Tokens(2_000, 1), [], 300, 1)


FRAMES = [b"".join(frame(*each) for each in (*CONVERSE_EVENTS, ("metadata", {"usage": {"inputTokens": 1}})))]
OPENINGS = [
    b"CONNECT a.example:443 HTTP/1.1\r\n\r\n",
    b"GET http://[::1]:80/a HTTP/1.1\r\nHost: A.example\r\nProxy-Connection: x\r\n\r\n",
    b"\x00\x01\x01\x00\x00\x01" + bytes(6) + b"\x01a\x02bc\x00\x00\x01\x00\x01",
    b"\x16\x03\x01\x00\x04\x01\x00\x00\x00",
]
TEAMS = [
    b'[defaults]\n"models.allow" = ["a*"]\n[agents.ci]\n"budget.dollars.daily" = 2\nlabels.a = "b"\n',
    b'[[budgets]]\nlimit = "$2"\nlabel = "a=*"\nwindow = "daily"\nthresholds = [50]\nwebhook = "http://a/"\n',
    b'[[budgets]]\nlimit = "5M"\nmodel = "m*"\noverdraft = "1k"\ncontact = "Ana"\ntz = "Asia/Tokyo"\n',
    b'[prices."m.1"]\ninput = 1\noutput = "$2"\n[discounts.openai]\n"2026-01-01" = "10%"\n',
    gateway_targets.OIDC,
]
CONVERSATIONS = [
    b"\n".join(json.dumps(conversation(dialect, [("a", 1, "b")] * n)).encode() for n in (2, 3, 4))
    for dialect in PATHS
]
TARGETS = {
    "frames": Target(check_frames, FRAMES, [b":event-type", b"chunk", b"metadata"]),
    "fence": Target(check_fence, OPENINGS, [b"CONNECT ", b"http://", b"Host:", b"\r\n"]),
    "team": Target(check_team, TEAMS, [b"[[budgets]]", b"[agents.", b"all = true", b"secret:", b"agent = "]),
    "conversations": Target(
        check_conversations, CONVERSATIONS, seeds.words_in(CONVERSATIONS, *seeds.JSON_WORDS)
    ),
    "replies": Target(check_replies, seeds.REPLIES, seeds.words_in(seeds.REPLIES, *seeds.JSON_WORDS)),
    "dialects": Target(check_dialects, seeds.DOCUMENTS, seeds.words_in(seeds.DOCUMENTS, *seeds.JSON_WORDS)),
    "usage_lines": Target(
        check_usage_lines, seeds.USAGE_LINES, seeds.words_in(seeds.USAGE_LINES, MARKER, *seeds.JSON_WORDS)
    ),
    "acp": Target(check_acp, seeds.ACP, seeds.words_in(seeds.ACP, *seeds.JSON_WORDS)),
    "values": Target(check_values, seeds.VALUES, seeds.VALUE_WORDS),
    **file_targets.TARGETS,
    **gateway_targets.TARGETS,
    **run_targets.TARGETS,
}
