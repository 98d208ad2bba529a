"""Each kind of advice is followed with a real agent, and must save what it promised, to within 15%.

A session is run twice: under Tallygate, which gives the advice, and then with the change that the advice
spells out. The saving is the difference between the stand-in's own two bills.
"""

import json
import re
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import tomlkit

from ledger.queries.calls import calls
from ledger.queries.selection import Selection
from meter.pricing.prices import PriceList, Prices
from supervisor.cli.try_out.stand_in.model import ToolCall
from supervisor.config.presets.templates import merged
from supervisor.config.state.home import Home
from supervisor.reports.explain.advice.advisor import Advisor
from supervisor.reports.explain.advice.replays import SUMMARY_TOKENS
from tests.interop.agents import AGENTS, TASK, write
from tests.interop.prompt_cache import PromptCache
from tests.interop.sessions import SUBTASK
from tests.interop.user import DONE, TALLYGATE

pytestmark = pytest.mark.timeout(900)
BOTH, CLAUDE = (
    pytest.mark.parametrize("name", ["claude", "codex"]),
    pytest.mark.parametrize("name", ["claude"]),
)
SUMMARY = f"<summary>{'gist' * SUMMARY_TOKENS}</summary>"
PAUSE = object()
# The hook for notices would start a process at each step.
EXEC = (*TALLYGATE, "exec", "--set=budget.notices=off", "--")
LARGE_SERVER = [str(Path(__file__).with_name("mcp_server.py")), "60"]


class Session:
    """The model takes the steps that it is given in turn. A sub-agent has steps of its own."""

    def __init__(self, user):
        self.user, self.is_claude = user, user.agent is AGENTS["claude"]
        self.steps, self.subagent_steps, self._count = iter(()), iter(()), 0
        self.shell_tool = "Bash" if self.is_claude else "exec"
        user.model.script = self._reply
        allowed = {"permissions": {"allow": ["Bash", "Read", "WebSearch", "mcp__notes"]}}
        self.configure(allowed if self.is_claude else {"sandbox_mode": "danger-full-access"})

    def _reply(self, ask):
        turns = [json.dumps(turn) for turn in ask.body.get("messages") or ask.body["input"]]
        if re.search("compaction_trigger|CHECKPOINT COMPACTION|detailed summary", "".join(turns[-2:])):
            return SUMMARY
        if "web_search" in ask.tools and self.is_claude:
            return "found " * 4_000
        is_subagent = not any(TASK in turn or "gistgist" in turn for turn in turns)
        while (step := next(self.subagent_steps if is_subagent else self.steps, DONE)) is PAUSE:
            self.user.model.now_s += 600
        return step

    def configure(self, settings):
        file = self.user.home / (".claude/settings.json" if self.is_claude else ".codex/config.toml")
        form = json if self.is_claude else tomlkit
        before = dict(form.loads(file.read_text())) if file.exists() else {}
        write(self.user.home, {str(file.relative_to(self.user.home)): form.dumps(merged(before, settings))})

    def follow(self, how):
        """Do as the sentence says, as a user would."""
        if found := re.fullmatch(r"Export (\w+)=(\S+)\.", how):
            self.user.environment[found[1]] = found[2]
        elif found := re.fullmatch(r"Set (.+) in ~/.claude/settings.json\.", how):
            self.configure(json.loads(f"{{{found[1]}}}"))
        elif found := re.fullmatch(r'Add "(.+)" to permissions.deny in .claude/settings.json\.', how):
            write(self.user.project, {".claude/settings.json": {"permissions": {"deny": [found[1]]}}})
        else:
            found = re.fullmatch(r"Set (.+?)(?: under (\S+))? in ~/.codex/config.toml\.", how)
            self.configure(tomlkit.loads(f"{found[2] or ''}\n{found[1]}").unwrap())

    def text(self, size):
        """The name of a new file of this many bytes."""
        self._count += 1
        file = self.user.project / f"{self._count}.txt"
        file.write_text(f"{f'file {self._count} has words ' * 12:.199}\n" * (size // 200))
        return str(file)

    def shell(self, count, size):
        tool = self.shell_tool
        return [ToolCall(tool, self.user.agent.tools[tool](f"cat {self.text(size)}")) for _ in range(count)]

    def add_server(self, **more):
        server = {"command": sys.executable, "args": ["-IS", *LARGE_SERVER], **more}
        if self.is_claude:
            write(self.user.home, {".claude.json": {"mcpServers": {"notes": server}}})
        else:
            self.configure({"mcp_servers": {"notes": server}})

    async def ask(self, steps, prompt=TASK, resume=False):
        self.steps = iter(steps)
        claude = ("--permission-mode=default", *["--continue"] * resume, "-p")
        codex = ("exec", "--skip-git-repo-check", *["resume", "--last"] * resume)
        words = (*self.user.agent.command, *(claude if self.is_claude else codex), prompt)
        await self.user.shell(*EXEC, *words)
        assert next(self.steps, None) is None

    async def advice(self, kind):
        self.explained = found = (await self.user.tallygate("explain", "--json")).json
        sys.stdout.write(json.dumps(found["advice"], indent=1))
        [advice] = [each for each in found["advice"] if each["kind"] == kind]
        return advice


@pytest.fixture
def session(name, tmp_path):
    @asynccontextmanager
    async def new(label):
        (tmp_path / label).mkdir()
        async with PromptCache().serving(name, tmp_path / label) as user:
            yield Session(user)

    return new


@pytest.fixture
def check(record_property):
    def compare(promised, first, second):
        measured = float(first.user.model.dollars - second.user.model.dollars)
        record_property("saving", f"promised ${float(promised):.3f}, measured ${measured:.3f}")
        usages = [[tuple(call.usage) for call in each.user.model.calls] for each in (first, second)]
        assert float(promised) == pytest.approx(measured, rel=0.15), "\n".join(map(str, usages))

    return compare


@pytest.fixture
def try_setting(session, check):
    async def twice(kind, work, prepare=lambda each: None):
        async with session("first") as first:
            prepare(first)
            await first.ask(work(first))
            advice = await first.advice(kind)
        async with session("again") as again:
            prepare(again)
            again.follow(advice["how"])
            await again.ask(work(again))
        check(advice["saving_usd"], first, again)
        return first, again

    return twice


@BOTH
async def test_compacting_by_itself(name, try_setting):
    _, again = await try_setting("auto-compact", lambda each: each.shell(40, 12_000) + each.shell(15, 200))
    purposes = (await again.user.tallygate("explain", "--json")).json["by_purpose"]
    assert {row["purpose"] for row in purposes} == {None, "compaction"}


@CLAUDE
async def test_compacting_before_a_prompt(name, session, check):
    async def converse(each, prompts):
        each.steps = iter([*each.shell(7, 28_000), DONE, *each.shell(45, 200)])
        lines = [json.dumps({"type": "user", "message": {"role": "user", "content": p}}) for p in prompts]
        # Each prompt is sent when the one before has its result.
        script = """for line; do
            echo "$line"; n=$((n+1))
            until [ "$(grep -c '"type":"result"' out)" -ge $n ]; do sleep 0.2; done
        done"""
        flags = "--input-format=stream-json --output-format=stream-json --verbose --permission-mode=default"
        command = f": > out; {script} | {' '.join(EXEC)} claude -p {flags} >> out"
        await each.user.shell("sh", "-c", command, "sh", *lines)

    async with session("first") as first:
        await converse(first, [TASK, "Go on."])
        advice = await first.advice("compact")
    assert advice["call"] == "c9"
    async with session("again") as again:
        await converse(again, [TASK, re.search(r"/\w+", advice["how"])[0], "Go on."])
    check(advice["saving_usd"], first, again)


@BOTH
async def test_starting_afresh(name, session, check):
    async def two_tasks(each, resume):
        await each.ask(each.shell(6, 28_000))
        each.user.model.now_s += 7_200
        await each.ask(each.shell(8, 200), resume=resume)

    async with session("first") as first:
        await two_tasks(first, resume=True)
        advice = await first.advice("afresh")
    assert first.explained["findings"][0]["cause"] == "earlier-conversation"
    async with session("again") as again:
        await two_tasks(again, resume=False)
    check(advice["saving_usd"], first, again)


@CLAUDE
async def test_a_one_hour_cache(name, session, check):
    def work(each):
        return [*each.shell(4, 20_000), *(step for one in each.shell(3, 2_000) for step in (PAUSE, one))]

    async with session("first") as first:
        await first.ask(work(first))
    # Nobody waited for the pauses, so the recorded calls are given the stand-in's times.
    home = Home.open(first.user.folder / "state")
    prices = Prices()
    advisor = Advisor(lambda provider, model: prices.quote(PriceList(provider), model).card)
    with home.database(only_reads=True) as database, database.read() as connection:
        for call, at_s in zip(calls(connection, Selection()), first.user.model.times, strict=True):
            advisor.add(call._replace(at_ms=at_s * 1_000))
    [advice] = [each for each in advisor.advice() if each.example.kind == "hour-cache"]
    async with session("again") as again:
        again.follow(advice.how)
        await again.ask(work(again))
    check(advice.nanos / 1e9, first, again)


@BOTH
async def test_turning_off_a_server(name, try_setting):
    def prepare(each):
        each.add_server(**{"alwaysLoad": True} if each.is_claude else {"required": True})
        if not each.is_claude:
            # Its newer models are given a server's definitions only when they search for them.
            each.configure({"model": "gpt-5.2"})
            each.shell_tool = "exec_command"

    await try_setting("mcp-server", lambda each: each.shell(20, 200), prepare)


@BOTH
async def test_limiting_what_commands_print(name, try_setting):
    await try_setting("tool-results", lambda each: each.shell(4, 28_000) + each.shell(6, 200))


@CLAUDE
async def test_limiting_what_is_read(name, try_setting):
    def work(each):
        return [ToolCall("Read", {"file_path": each.text(80_000)}) for _ in range(2)] + each.shell(4, 200)

    await try_setting("tool-results", work)


@CLAUDE
async def test_limiting_a_servers_results(name, try_setting):
    def work(each):
        return [ToolCall("mcp__notes__note", {"size": 40_000 + n}) for n in range(3)] + each.shell(4, 200)

    await try_setting("tool-results", work, lambda each: each.add_server(alwaysLoad=True))


@BOTH
async def test_a_cheaper_model_for_subagents(name, try_setting):
    def work(each):
        each.subagent_steps = iter(each.shell(16, 7_000))
        if each.is_claude:
            return [ToolCall("Agent", {"description": "Help", "prompt": SUBTASK, "run_in_background": False})]
        task = {"task_name": "help", "message": SUBTASK, "fork_turns": "none"}
        return [
            ToolCall("collaboration.spawn_agent", task),
            ToolCall("collaboration.wait_agent", {"timeout_ms": 600_000}),
        ]

    first, _ = await try_setting("cheaper-model", work)
    types = first.explained["subagent_types"]
    assert list(types.values()) == ["general-purpose"] * first.is_claude


@CLAUDE
async def test_a_cheaper_model_for_searches(name, try_setting):
    await try_setting(
        "cheaper-model", lambda each: [ToolCall("WebSearch", {"query": f"tally {n}"}) for n in (1, 2)]
    )
