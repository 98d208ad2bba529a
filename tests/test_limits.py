"""Sizes on both sides of a limit, and what fuzzing has found."""

import gzip
import json

import pytest

from ledger.errors import InvalidError
from meter.charging import prompts, replies
from meter.dialects import CHAT as CHAT_DIALECT
from meter.transport import bodies
from meter.transport.client import MAX_HEADER_BYTES
from meter.wire import encodings, json_values, sse
from meter.wire.json_values import MAX_VALUES, has_too_many_values
from supervisor.cli.inputs import MAX_PROMPT_BYTES
from supervisor.cli.limits.secret import MAX_SECRET_BYTES
from supervisor.config.settings import settings, values
from supervisor.config.state import toml_files
from supervisor.process.lines import MAX_LINE_BYTES
from supervisor.runs.acp import messages
from supervisor.runs.conversation import MAX_PROMPT_CHARACTERS
from tests.fuzz import __main__ as fuzzing
from tests.fuzz.targets import TARGETS
from tests.meter import conftest as meter_fixtures
from tests.meter.rig import streamed, whole
from tests.meter.samples import CHAT, ask, chat_reply
from tests.supervisor import conftest, scripted_agent

rig, tallygate = meter_fixtures.rig, conftest.tallygate

USAGE = b'"usage":{"prompt_tokens":100,"completion_tokens":20}'
both_sides = pytest.mark.parametrize("past", [False, True])


def padded(form, size):
    return form % (b"x" * (size - len(form) + 2))


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda size: {"body": padded(b'{"model":"m","user":"%s"}', size)}, bodies.MAX_BODY_BYTES),
        (lambda size: {"body": b'{"input":[%s0]}' % (b"0," * (size - 2))}, MAX_VALUES),
        (lambda size: {"body": ask(text=[{"type": "image_url"}] * size)}, prompts.MAX_IMAGES),
    ],
    ids=["bytes", "values", "images"],
)
async def test_the_largest_request_and_a_larger_one(rig, make, limit):
    rig.upstream.script, run = whole(chat_reply()), rig.run()
    assert [(await run.send(CHAT, **make(size))).status for size in (limit, limit + 1)] == [200, 413]
    assert len(rig.upstream.seen) == 1


@both_sides
async def test_a_long_header(rig, past):
    header = {"X-Long": "x" * (MAX_HEADER_BYTES + (1 if past else -10))}
    rig.upstream.script = whole(chat_reply(), headers=header)
    async with rig.run().open(CHAT, ask(), max_field_size=2 * MAX_HEADER_BYTES) as reply:
        assert reply.status == (502 if past else 200)
    if past:
        assert (await rig.run().send(CHAT, ask(), headers=header)).status == 400


@pytest.mark.parametrize(("depth", "refusal"), [(500, (200, None)), (100_000, (402, "route_unmeterable"))])
async def test_deep_nesting_is_metered_or_refused(rig, depth, refusal):
    rig.upstream.script, run = whole(chat_reply()), rig.run(tokens=20_000)
    reply = await run.send(CHAT, b'{"model":"m","max_tokens":99999,"a":%s}' % (b"[" * depth + b"]" * depth))
    assert reply.refusal == refusal
    assert len(rig.upstream.seen) == (reply.status == 200)
    assert all(b'"max_tokens":99999' not in seen.body for seen in rig.upstream.seen)


@both_sides
@pytest.mark.parametrize(
    ("module", "name", "form"),
    [
        (replies, "MAX_DOCUMENT_BYTES", b'{"a":"%s",' + USAGE + b"}"),
        (sse, "MAX_EVENT_BYTES", b'data: {"a":"%s",' + USAGE + b"}\n\n"),
    ],
    ids=["document", "event"],
)
async def test_a_reply_too_large_to_read_is_relayed_and_estimated(rig, monkeypatch, module, name, form, past):
    monkeypatch.setattr(module, name, 2**21)
    body = padded(form, 2**23 if past else 2**21)
    rig.upstream.script, run = streamed(body), rig.run()
    assert (await run.send(CHAT, ask())).body == body
    assert (await run.only_call()).series.basis == ("estimate" if past else "provider")


@both_sides
def test_a_reply_or_an_acp_line_of_too_many_values_is_not_parsed(monkeypatch, past):
    monkeypatch.setattr(replies, "MAX_REPLY_VALUES", 100)
    reader = replies.ReplyReader(CHAT_DIALECT)
    reader.feed(b'{"a":[%s0],%s}' % (b"0," * (95 + past), USAGE))
    reader.finish(whole=True)
    assert reader.reading.final != past
    line = messages.read_line(b'{"method":"a","params":[%s0]}' % (b"0," * (MAX_VALUES - 3 + past)))
    assert len(line.messages) == (not past)


@both_sides
@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_an_event_of_many_lines(end, past):
    reader = replies.ReplyReader(CHAT_DIALECT)
    reader.feed((b"data:" + end) * (sse.MAX_EVENT_LINES - 2 + past) + b"data: {%s}" % USAGE + end * 2)
    assert reader.reading.final != past


@both_sides
async def test_a_reply_that_unpacks_too_far_is_relayed_and_estimated(rig, monkeypatch, past):
    monkeypatch.setattr(encodings, "MAX_UNPACKED_BYTES", 2**20)
    body = gzip.compress(padded(b'{"a":"%s",' + USAGE + b"}", 2**20 + past))
    rig.upstream.script, run = whole(body, headers={"Content-Encoding": "gzip"}), rig.run()
    assert (await run.send(CHAT, ask())).body == body
    assert (await run.only_call()).series.basis == ("estimate" if past else "provider")


@pytest.mark.parametrize("text", [",", "[{", '",', "\\", '\\",'])
def test_text_holds_no_values(text):
    body = json.dumps([text * 100] * 1_500).encode()
    assert [has_too_many_values(body, most) for most in (1_499, 1_500)] == [True, False]


def test_images_within_images_are_digested_once(monkeypatch):
    dump, written = prompts.dump, []
    monkeypatch.setattr(prompts, "dump", lambda document: written.append(dump(document)) or written[-1])
    body = padded(
        b'{"messages":' + b'[{"type":"image","a":1,"content":' * 50 + b'"%s"' + b"}]" * 50 + b"}", 10**5
    )
    document = json_values.parse(body)
    assert prompts.prompt_of(body, document, CHAT_DIALECT.describe(document, CHAT), 1, 1).marks == 50
    assert sum(map(len, written)) < 2 * len(body)


@pytest.mark.parametrize(
    ("size", "code", "said"),
    [
        (MAX_PROMPT_CHARACTERS, 0, ""),
        (MAX_PROMPT_CHARACTERS + 1, 2, "longer than 8,388,608 characters"),
        (MAX_PROMPT_BYTES + 1, 2, "larger than 33,554,432 bytes"),
    ],
)
def test_the_longest_prompt_and_longer_ones(tallygate, size, code, said):
    agent = scripted_agent.command(prompt=[["say", "Hi"]])
    assert said in tallygate("run", "-p", "-", "--", *agent, input="x" * size, code=code).stderr


def test_a_turn_that_lost_a_line_fails_even_if_it_is_answered(tallygate):
    answer = json.dumps({"id": 2, "result": {"stopReason": "end_turn"}})
    agent = scripted_agent.command(prompt=[["stdout", "x", MAX_LINE_BYTES], ["stdout", f"xxx\n{answer}\n"]])
    assert "more than 64 MiB" in tallygate("run", "-p", "Hi", "--", *agent, code=1).stderr


@both_sides
def test_the_longest_secret(tallygate, past):
    tallygate("secret", "set", "A", input="x" * (MAX_SECRET_BYTES + past), code=2 * past)


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda size: {f"labels.k{number}": "a" for number in range(size)}, settings.MAX_LABELS),
        (lambda size: {"labels.k": "é" * size}, values.MAX_LABEL_CHARACTERS),
        (lambda size: {"labels." + "k" * size: "a"}, 64),
        (lambda size: {"budget.tokens.daily": str(size)}, values.MAX_TOKENS),
        (lambda size: {"budget.dollars.daily": str(size)}, 10**9),
        (lambda size: {"cost.rate.input": f"${size} per 1M tokens"}, values.MAX_RATE_DOLLARS),
        (lambda size: {"restarts.backoff_ms": f"{size}s"}, values.MAX_DURATION_S),
        (lambda size: {"restarts.limit": "0" * size}, values.MAX_NUMBER_CHARACTERS),
        (lambda size: {"budget.webhook": "http://" + ("a." * size)[:size]}, values.MAX_HOST_CHARACTERS),
    ],
)
def test_the_largest_setting_and_a_larger_one(make, limit):
    assert settings.checked(make(limit)) == make(limit)
    with pytest.raises(InvalidError):
        settings.checked(make(limit + 1))


def test_the_largest_settings_file_and_a_larger_one(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_bytes(padded(b'a = "%s"\n', toml_files.MAX_FILE_BYTES))
    assert list(toml_files.read_values(path)) == ["a"]
    with pytest.raises(InvalidError, match="would be larger than 1,048,576 bytes"):
        toml_files.write_values(path, {"b": "1"})
    path.write_bytes(padded(b'a = "%s"\n', toml_files.MAX_FILE_BYTES + 1))
    with pytest.raises(InvalidError, match="is larger than 1,048,576 bytes"):
        toml_files.read_values(path)


@pytest.mark.parametrize("name", fuzzing.NAMES)
def test_the_seeds_of_a_fuzz_target_pass_its_checks(name):
    assert TARGETS[name].seeds
    for seed in TARGETS[name].seeds:
        TARGETS[name].check(seed)


def test_an_edit_keeps_a_huge_number_valid_json():
    body = b'{"max_tokens":9,"a":[1e999,-1e999,0.1]}'
    edited = CHAT_DIALECT.with_cap(body, CHAT_DIALECT.describe({}, CHAT), ("max_tokens",), 5)
    assert edited == b'{"max_tokens":5,"a":[1e999,-1e999,0.1]}'


@pytest.mark.parametrize(
    "text",
    [
        "a." * toml_files.MAX_KEY_PARTS + "a = 1",
        "[" + "'a' . " * 50_000 + "a]",
        "a = " + "{b.b.b.b.b.b.b.b.b.b = " * 200 + "1" + "}" * 200,
        "a = " + "9" * 5_000,
        "a = 0x" + "f" * 5_000,
    ],
    ids=["deep key", "deep table", "deep value", "long number", "long hexadecimal number"],
)
def test_a_settings_file_that_is_too_much_for_the_parser(tmp_path, text):
    (path := tmp_path / "settings.toml").write_text("a." * (toml_files.MAX_KEY_PARTS - 1) + "a = 1")
    assert list(toml_files.read_values(path).values()) == ["1"]
    path.write_text(text)
    with pytest.raises(InvalidError, match=r"settings\.toml"):
        toml_files.read_values(path)


def test_a_settings_file_that_can_be_read_but_not_edited(tmp_path):
    (path := tmp_path / "settings.toml").write_text("a = " + "[" * 150 + "]" * 150)
    with pytest.raises(InvalidError, match="cannot be edited"):
        toml_files.write_values(path, {"b": "1"})


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_hiding_usage_keeps_a_spare_blank_line_wherever_the_stream_is_cut(end):
    before = b"data: a" + end * 3
    stream = before + b"data: {%s}" % USAGE + end * 2
    for at in range(len(stream)):
        reader = replies.ReplyReader(CHAT_DIALECT, hides_usage=True)
        assert reader.feed(stream[:at]) + reader.feed(stream[at:]) + reader.finish(whole=True) == before
