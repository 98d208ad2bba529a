"""Real agents at the end of a budget: overdrafts, sub-agents, refusals and waits."""

import asyncio
import json
import time
from decimal import Decimal
from os.path import commonprefix

import pytest
from aiohttp import web

from ledger.rules.usage import Tokens
from supervisor.cli.try_out.stand_in import replies
from supervisor.cli.try_out.stand_in.model import BYTES_PER_TOKEN, Billed, ToolCall
from tests.interop.agents import TASK
from tests.interop.provider import Provider
from tests.interop.user import DONE, TALLYGATE

pytestmark = pytest.mark.timeout(600)

SUBTASK, SUBAGENTS, STEPS = "Do part number", 4, 7
BOTH = pytest.mark.parametrize("name", ["claude", "codex"])


def _as_cached(part):
    """The cache ignores where its marks are, and whether a text is given alone or as a block."""
    part.pop("cache_control", None)
    if "role" in part and isinstance(part.get("content"), str):
        part["content"] = [{"type": "text", "text": part["content"]}]
    # Claude Code's first system block differs in every call, and the provider takes it out.
    return {} if str(part.get("text")).startswith("x-anthropic-billing-header") else part


def _events_of(ask, reply):
    """A reply may be a list of tool calls, which the agent then runs together."""
    contents = reply.content if isinstance(reply.content, list) else [reply.content]
    each = [
        replies.RENDERERS["messages"](
            ask, reply._replace(number=100 * reply.number + index, content=content)
        ).events
        for index, content in enumerate(contents)
    ]
    blocks = [event | {"index": index} for index, events in enumerate(each) for event in events[1:-2]]
    return [each[0][0], *blocks, *each[0][-2:]]


class CachingProvider(Provider):
    """It caches prompts as Anthropic does, and takes `reply_s` over each reply."""

    def __init__(self):
        super().__init__()
        self.reply_s, self.output_tokens, self.prompts, self.times = 0, 150, [], []
        self.open_calls = self.most_open = 0

    async def _answer(self, request):
        raw = await request.read()
        if request.path != "/v1/messages":
            return await super()._answer(request)
        body = json.loads(raw, object_hook=_as_cached)
        prompt = json.dumps([body.get(part) for part in ("tools", "system", "messages")])
        shared = max((len(commonprefix([prompt, each])) for each in self.prompts), default=0)  # noqa: RUF071
        tokens = len(raw) // BYTES_PER_TOKEN
        cached = tokens * shared // len(prompt)
        ask, usage = (
            replies.read("messages", body),
            Tokens(tokens, self.output_tokens, cached, tokens - cached),
        )
        self.calls.append(Billed(ask.model, usage, ask, None, None))
        reply = replies.Reply(len(self.calls), self.script(ask), usage, False)
        events = _events_of(ask, reply)
        events[0]["message"]["usage"] |= {
            "input_tokens": 0,
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": tokens - cached,
        }
        events[-2]["usage"] = {"output_tokens": self.output_tokens}
        self.times.append(time.monotonic())
        self.open_calls += 1
        self.most_open = max(self.most_open, self.open_calls)
        await asyncio.sleep(self.reply_s)
        self.open_calls -= 1
        self.times.append(time.monotonic())
        self.prompts.append(prompt)
        return web.Response(body=replies.event_stream("messages", events), content_type="text/event-stream")


@pytest.fixture
async def user(name, tmp_path):
    async with CachingProvider().serving(name, tmp_path) as user:
        yield user


async def spent_by(user):
    return sum(Decimal(call["cost_usd"] or 0) for call in await user.calls())


@pytest.mark.parametrize("name", ["claude"])
async def test_with_an_overdraft_a_cached_session_uses_its_whole_limit(user, name, record_property):
    user.model_wants([f"seq {number} {number + 1_200}" for number in range(1_000)])
    await user.exec("--budget", "$1", "--set", "budget.overdraft=$1", expect=7)
    record_property("spent", f"${(spent := await spent_by(user))} in {len(user.model.calls)} calls")
    assert Decimal("0.93") <= spent <= 1


@pytest.mark.parametrize("name", ["claude"])
async def test_four_subagents_work_at_once_under_a_dollar(user, name, record_property):
    provider = user.model

    def script(ask):
        if "Bash" not in ask.tools:
            return DONE
        if SUBTASK in json.dumps(ask.body["messages"][0]):
            step = ToolCall("Bash", {"command": f"echo step {ask.tool_results}"})
            return step if ask.tool_results < STEPS else DONE
        parts = [
            {"description": "Help", "prompt": f"{SUBTASK} {n}.", "run_in_background": False}
            for n in range(SUBAGENTS)
        ]
        return DONE if ask.tool_results else [ToolCall("Agent", part) for part in parts]

    provider.script, provider.reply_s = script, 1

    async def seconds_of(session):
        provider.times, provider.prompts, provider.most_open = [], [], 0
        await session
        return provider.times[-1] - provider.times[0]

    bare = await seconds_of(user.shell(*user.agent.command, *user.agent.task))
    metered = await seconds_of(user.exec("--budget", "$1"))
    calls = await user.calls()
    waited = [call for call in calls if call["waited_ms"]]
    record_property("seconds, bare and metered", f"{bare:.1f}, {metered:.1f}")
    record_property("calls", f"{len(calls)}, of which {len(waited)} waited, for ${await spent_by(user)}")
    assert len(calls) >= SUBAGENTS * (STEPS + 1)
    assert provider.most_open >= SUBAGENTS
    assert len(waited) < len(calls) / 4


@BOTH
async def test_a_refusal_is_shown_once_with_its_limit_reset_and_contact(user, name):
    pattern = "claude-*" if name == "claude" else "gpt-*"
    budget = ("$0.01", "--window", "daily", "--label", "person=*", "--model", pattern)
    await user.tallygate("budget", "set", *budget, "--contact", "Dana")
    command = (*user.agent.command, *user.agent.task)
    ended = await user.tallygate("exec", "--set", "labels.person=ana", "--", *command, expect=7)
    shown = ended.out + ended.err
    assert f"the daily budget of $0.01 for person=ana on {pattern} has too little left" in shown
    assert "at 00:00 UTC. Other models can still be used. For more, ask Dana." in shown
    assert [call["outcome"] for call in await user.calls()] == ["refused"]


@BOTH
async def test_an_interactive_session_waits_for_a_top_up_and_goes_on(user, name):
    user.model_wants([])
    user.trust_the_project()
    options = ("--budget", "$0.01", "--set", "budget.breach_action=wait")
    with user.terminal(*TALLYGATE, "exec", *options, "--", name, TASK) as terminal:
        await asyncio.to_thread(terminal.expect_on_screen, "waiting for more budget")
        await user.tallygate("budget", "add", "$2")
        await asyncio.to_thread(terminal.expect_on_screen, DONE)
        await asyncio.to_thread(terminal.type_until_it_ends, "\x03")
        assert await asyncio.to_thread(terminal.wait) == 0
    assert {call["outcome"] for call in await user.calls()} == {"ok"}
