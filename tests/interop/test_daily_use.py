"""Claude Code and Codex in a home that is lived in: a shell profile, a history, and other sessions."""

import asyncio
import json
from dataclasses import replace

import pytest

from supervisor.cli.try_out.stand_in.model import StandInModel, ToolCall
from tests.interop.agents import CHATGPT_LOGIN, TASK, write
from tests.interop.provider import FOUND
from tests.interop.user import DONE, KEY, TALLYGATE

pytestmark = pytest.mark.timeout(600)
claude_and_codex = pytest.mark.parametrize("name", ["claude", "codex"])
with_adapters = pytest.mark.parametrize("name", ["claude", "claude-agent-acp", "codex", "codex-acp"])
EXEC = (*TALLYGATE, "exec", "--budget", "$5", "--")
READY = "for shortcuts|shift.tab|mode on"
PROFILE = f"""
export ANTHROPIC_API_KEY={KEY} OPENAI_API_KEY={KEY} GROQ_API_KEY={KEY} COPY={KEY}
export ANTHROPIC_BASE_URL=https://api.anthropic.com OPENAI_BASE_URL=https://api.openai.com/v1
export PATH=/usr/bin:/bin FROM_PROFILE=kept
"""


@with_adapters
@pytest.mark.parametrize("options", [[], ["--fence"]], ids=["open", "fenced"])
async def test_tools_see_no_key_that_the_profile_exports(at_home, options):
    user = at_home
    bashrc = f"{PROFILE}export FROM_BASHRC=kept"
    write(user.home, {".profile": PROFILE, ".bashrc": bashrc, "own.sh": f"export OPENAI_API_KEY={KEY}"})
    user.environment |= {"COPY": KEY, "CLAUDE_ENV_FILE": str(user.home / "own.sh")}
    user.model_wants(["env | tee tool.env; bash -lc env | tee login.env"])
    await (user.exec(*options) if user.agent.task else user.run("--allow", *options))
    assert not [call for call in user.model.calls if KEY in json.dumps(call.ask.body)]
    for file in ("tool.env", "login.env"):
        seen = dict(line.partition("=")[::2] for line in (user.project / file).read_text().splitlines())
        key_variable = user.agent.key_variable
        assert seen[key_variable] in seen[key_variable.replace("API_KEY", "BASE_URL")]
        assert "kept" in (seen.get("FROM_BASHRC"), file == "login.env" and seen["FROM_PROFILE"])
        assert seen["PATH"].split(":")[0] == seen["TALLYGATE_SHIMS"]


@pytest.mark.parametrize("name", ["codex"])
async def test_codex_has_one_history(at_home):
    user = at_home
    write(user.home, {".codex/auth.json": {"auth_mode": "apikey", "OPENAI_API_KEY": "the-users-own-login"}})
    user.trust_the_project()
    user.model.script = lambda ask: DONE if "Fourth." in json.dumps(ask.body) else "Go on."
    await user.shell("codex", "exec", "--skip-git-repo-check", "First.")
    for start, prompt in ((EXEC, "Second."), ((), "Third.")):
        await user.shell(*start, "codex", "exec", "--skip-git-repo-check", "resume", "--last", prompt)

    def interactively():
        with user.terminal(
            *EXEC, "codex", "resume", "--last", "--include-non-interactive", "Fourth."
        ) as terminal:
            terminal.expect_on_screen(DONE)
            terminal.type_until_it_ends("\x03")

    await asyncio.to_thread(interactively)
    fullest = max(
        (json.dumps(call.ask.body) for call in user.main_calls), key=lambda each: each.count("Go on.")
    )
    assert all(word in fullest for word in ("First.", "Second.", "Third.", "Fourth."))
    assert [call.key == KEY for call in user.main_calls[:4]] == [False, True, False, True]


@pytest.mark.parametrize("name", ["codex"])
async def test_codex_searches_and_the_search_is_charged(at_home):
    user = at_home
    search = ToolCall("exec", 'text(await tools.web__run({search_query: [{q: "tally sticks"}]}))')
    user.model.script = lambda ask: DONE if ask.tool_results else search
    user.agent = replace(user.agent, command=["codex", "--search"])
    await user.exec("--budget", "$1")
    assert FOUND in json.dumps(user.model.calls[-1].ask.body)
    assert [float(call["cost_usd"]) for call in await user.calls() if not call["input_tokens"]] == [0.01]


@pytest.mark.parametrize("name", ["codex"])
async def test_naming_the_built_in_provider_does_not_go_around_the_meter(at_home):
    write(at_home.home, CHATGPT_LOGIN)
    at_home.agent = replace(at_home.agent, command=["codex", "-c", "model_provider=openai"])
    await at_home.exec("--budget", "$2")
    await at_home.check_the_books()


@pytest.mark.parametrize("name", ["claude"])
async def test_no_cloud_switch_goes_around_the_meter(at_home):
    at_home.environment["CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD"] = "1"
    await at_home.exec("--budget", "$2")
    await at_home.check_the_books()


@claude_and_codex
@pytest.mark.parametrize("is_used", [False, True], ids=["only-opened", "used"])
async def test_a_session_with_no_metered_call_is_a_bypass_only_if_it_was_answered(
    user, name, is_used, tmp_path
):
    """The user's own script of that name sends the agent elsewhere. Another session works beside it."""

    def is_recorded():
        kind = {"claude": b"assistant", "codex": b"token_usage_record"}[name]
        return any(b'"type":"%b"' % kind in each.read_bytes() for each in user.home.rglob("*.jsonl"))

    user.trust_the_project()
    async with StandInModel(lambda _: DONE) as decoy:
        own = f'model_providers.own={{name="own",base_url="{decoy.url}"}}'
        origin = decoy.url.removesuffix("/v1")
        line = {
            "claude": f'ANTHROPIC_AUTH_TOKEN=own ANTHROPIC_BASE_URL={origin} exec "$real" "$@"',
            "codex": f"""exec "$real" "$@" -c '{own}' -c model_provider=own""",
        }
        real = (await user.shell("sh", "-c", f"command -v {name}")).out.strip()
        (script := tmp_path / name).write_text(f"#!/bin/sh\nreal={real}\n{line[name]}\n")
        script.chmod(0o700)
        with user.terminal(*TALLYGATE, "exec", *user.options, "--budget", "$2", "--", script) as terminal:
            await asyncio.to_thread(terminal.expect_on_screen, READY)
            if is_used:
                terminal.type(TASK)
                terminal.expect_on_screen(TASK)
                await asyncio.to_thread(terminal.type_until_on_screen, "\r", DONE)
                # The answer is on the screen a moment before it is in the transcript.
                await asyncio.to_thread(terminal.wait_until, is_recorded)
            else:
                await user.shell(script, *user.agent.task)
            await asyncio.to_thread(terminal.type_until_it_ends, "\x03")
            assert (terminal.wait(), "bypassing" in terminal.shown) == (8 * is_used, is_used)
    assert (f"of {name}" in "".join((await user.tallygate("report"))[1:])) == is_used


@pytest.mark.parametrize("name", ["claude"])
async def test_a_session_cannot_be_sent_to_the_background(at_home):
    at_home.trust_the_project()

    def session():
        with at_home.terminal(*EXEC, "claude") as terminal:
            terminal.expect_on_screen(READY)
            terminal.type("/background")
            terminal.expect_on_screen(r"(?m)^\S\s/background")
            terminal.type_until_on_screen("\r", "Unknown command")

    await asyncio.to_thread(session)


@pytest.mark.parametrize("name", ["claude", "claude-agent-acp", "codex", "codex-acp", "opencode", "hermes"])
async def test_doctor_leaves_nothing_in_the_history(user):
    await user.tallygate("doctor", *user.options, "--", *user.agent.command)
    files = (path for path in user.home.rglob("*") if path.is_file())
    assert [path for path in files if b"Reply with one word" in path.read_bytes()] == []
