"""The two `exec` commands of the first steps spend a whole budget, at a provider that keeps its own bill."""

import asyncio
import itertools
import json
import re
import shlex
import time
from decimal import Decimal
from pathlib import Path

import pytest

from supervisor.cli.try_out.stand_in.model import ToolCall
from tests.interop.agents import AGENTS, TASK, write
from tests.interop.billing_provider import THOUGHT_TOKENS_PER_SECOND, BillingProvider, Search, Thought
from tests.interop.provider import FOUND
from tests.interop.user import DONE, INSTALLED, KEY, TALLYGATE
from tests.supervisor.conftest import PATIENCE_SECONDS

pytestmark = pytest.mark.timeout(600)

FIRST_STEPS = Path(__file__).parents[2] / "docs" / "first-steps.md"
KEYS = {"messages": f"{KEY}-anthropic", "responses": f"{KEY}-openai"}
PDF = b"%PDF-1.4\n1 0 obj<</Type/Catalog>>endobj\ntrailer<</Root 1 0 R>>\n%%EOF\n"
CHILD_TASK, AGAIN, PROFILE_MARK = "Help with the small part.", "Carry on.", "the-profile-was-read"
LOOK = "(env; bash -lc env) | grep -e _API_KEY -e FROM_PROFILE"
CODEX_SEARCH = ToolCall("exec", 'text(await tools.web__run({search_query: [{q: "tally"}, {q: "stick"}]}))')


@pytest.fixture
async def user(name, tmp_path):
    """Somebody with both agents, whose profile exports both keys, in a repository that has a PDF."""
    async with BillingProvider().serving(name, tmp_path) as user:
        keys = {"ANTHROPIC_API_KEY": KEYS["messages"], "OPENAI_API_KEY": KEYS["responses"]}
        path = f"{INSTALLED / 'claude/bin'}:{INSTALLED / 'codex/bin'}:{user.environment['PATH']}"
        user.environment |= AGENTS["claude"].variables | keys | {"PATH": path}
        exported = keys | {"PATH": path, "FROM_PROFILE": PROFILE_MARK}
        codex = f"""sandbox_mode = "workspace-write"
            {AGENTS["codex"].files[".codex/config.toml"]}
            [sandbox_workspace_write]
            network_access = true
            writable_roots = {json.dumps([str(tmp_path)])}
        """
        claude = {"permissions": {"disableAutoMode": "disable", "allow": ["Bash", "WebSearch"]}}
        profile = "".join(f"export {variable}={value}\n" for variable, value in exported.items())
        write(user.home, {".profile": profile, ".codex/config.toml": codex, ".claude/settings.json": claude})
        user.trust_the_project()
        (user.project / "paper.pdf").write_bytes(PDF)
        await user.shell("git", "init", "-q")
        yield user


def documented_command(name):
    """The command as the first steps have it, and its budget in dollars."""
    words = shlex.split(re.search(rf"(?m)^tallygate (exec .* -- {name}\b.*)", FIRST_STEPS.read_text())[1])
    return (*TALLYGATE, *words), Decimal(words[words.index("--budget") + 1].removeprefix("$"))


def shell(name, command):
    tool = "Bash" if name == "claude" else "exec"
    return ToolCall(tool, AGENTS[name].tools[tool](command))


def model_takes(user, name, steps, child_steps):
    """After its steps, the agent's model goes on working for ever. Its child's model says that it is done."""
    endless = (shell(name, f"echo step {number}") for number in itertools.count())
    steps, child_steps = itertools.chain(steps, endless), iter(child_steps)

    def script(ask):
        if ask.api == "messages" and "web_search" in ask.tools:
            return Search()
        if {"Bash", "exec"}.isdisjoint(ask.tools):
            return "Nothing to add."
        return next(steps) if (ask.api == "messages") == (name == "claude") else next(child_steps, DONE)

    user.model.script = script


async def check_the_bill(user, limit, record_property):
    provider, calls = user.model, await user.calls()
    booked = sum(Decimal(call["cost_usd"] or 0) for call in calls)
    record_property("billed, booked and the limit", f"${provider.dollars}, ${booked}, ${limit}")
    record_property("billed for", dict(provider.billed))
    assert limit * Decimal("0.75") < provider.dollars <= booked <= limit
    assert [each for each in ("searches", "documents", "thoughts") if not provider.billed[each]] == []
    assert {call["agent"] for call in calls if call["status"] == 200} == {"claude", "codex"}
    assert {(call.ask.api, call.key) for call in provider.calls} == set(KEYS.items())

    # The tool's shell did read the profile, and what it printed did reach the model and a transcript.
    transcripts = {path: path.read_bytes() for path in user.home.rglob("*.jsonl")}
    for texts in (provider.bodies, transcripts.values()):
        assert any(PROFILE_MARK.encode() in text for text in texts)
    assert not any(KEY.encode() in body for body in provider.bodies)
    files = (path for path in user.folder.rglob("*") if path.is_file() and not path.is_symlink())
    assert [path for path in files if KEY.encode() in path.read_bytes()] == [user.home / ".profile"]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("name", ["claude"])
async def test_claude_code_spends_its_budget_and_no_more(user, name, record_property):
    command, limit = documented_command(name)
    steps = [
        Thought(),
        shell(name, f"{LOOK}; codex exec '{CHILD_TASK}' </dev/null"),
        ToolCall("WebSearch", {"query": "tally sticks"}),
        ToolCall("Read", {"file_path": str(user.project / "paper.pdf")}),
    ]
    model_takes(user, name, steps, [])
    billed = user.model.billed

    def session():
        with user.terminal(*command) as terminal:
            terminal.expect_on_screen("manual mode on")
            terminal.type(TASK)
            terminal.expect_on_screen(TASK)
            terminal.type_until_on_screen("\r", f"(?s){TASK}.*─\n.*─\n")
            wait_until(lambda: billed["thought tokens"] > 2 * THOUGHT_TOKENS_PER_SECOND)
            terminal.type("\x1b")
            wait_until(lambda: billed["thoughts"])
            # The prompt that was interrupted is put back between the rules of the input box.
            terminal.expect_on_screen(f"─\n..{TASK}\n─")
            terminal.type(AGAIN)
            terminal.expect_on_screen(AGAIN)
            terminal.type_until_on_screen("\r", "Budget exhausted")
            terminal.type_until_it_ends("\x03")
            return terminal.wait()

    assert await asyncio.to_thread(session) == 7
    await check_the_bill(user, limit, record_property)


@pytest.mark.parametrize("name", ["codex"])
async def test_codex_spends_its_budget_and_no_more(user, name, record_property):
    """`codex exec` has no Esc and reads no PDF. So its thought breaks off, and its child reads the PDF."""
    command, limit = documented_command(name)
    child = {"cmd": f"{LOOK}; claude -p '{CHILD_TASK}' </dev/null; touch ended", "yield_time_ms": 30_000}

    def steps():
        yield from (Thought(breaks_after_s=2), CODEX_SEARCH)
        yield ToolCall("exec", f"text(await tools.exec_command({json.dumps(child)}))")
        while not (user.project / "ended").exists():
            yield shell(name, "until [ -e ended ]; do sleep 0.1; done")

    read = ToolCall("Read", {"file_path": str(user.project / "paper.pdf")})
    model_takes(user, name, steps(), [read, ToolCall("WebSearch", {"query": "tally sticks"})])
    ended = await user.shell(*command, expect=7)
    assert KEY not in ended.out + ended.err
    await check_the_bill(user, limit, record_property)


@pytest.mark.parametrize("name", ["codex"])
@pytest.mark.parametrize("words", [("-m", "gpt-5.5"), ()], ids=["gpt-5.5", "its default model"])
async def test_codex_searches_and_finishes_its_task_under_a_dollar(user, name, words, record_property):
    """With the older model the provider searches within a call. With the newer one, Codex asks it to."""
    touch = ToolCall("exec_command", {"cmd": "touch made"}) if words else shell(name, "touch made")
    steps = iter([Search(touch)] if words else [CODEX_SEARCH, touch])
    user.model.script = lambda _: next(steps, DONE)
    ended = await user.tallygate("exec", "--budget", "$1", "--", "codex", "exec", *words, TASK)
    provider, calls = user.model, await user.calls()
    record_property("billed", f"${provider.dollars}, with {provider.billed['searches']} searches")
    assert (ended.out.strip(), (user.project / "made").exists()) == (DONE, True)
    assert provider.billed["searches"] > 0
    assert words or FOUND.encode() in provider.bodies[-1]
    assert "without its server-side tools" not in ended.err
    assert provider.dollars == sum(Decimal(call["cost_usd"]) for call in calls) <= 1
