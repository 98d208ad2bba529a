"""A first day: `init`, the plain agent, its status and its notice, and a top-up from a second terminal."""

import asyncio
import json
import re
import shlex
from decimal import Decimal

import pytest

from supervisor.metering.status.notices import NOTICES, Level
from tests.interop.agents import TASK, write
from tests.interop.billing_provider import BillingProvider
from tests.interop.test_notices import model_works_for_ever, times_told
from tests.interop.user import DONE, TALLYGATE

pytestmark = pytest.mark.timeout(600)
AGAIN = "Carry on."
PROMPT = "ready>"


@pytest.fixture
async def user(name, tmp_path):
    async with BillingProvider().serving(name, tmp_path) as user:
        user.trust_the_project()
        bashrc = f"PS1='{PROMPT} '\nalias tallygate={shlex.quote(shlex.join(TALLYGATE))}\n"
        claude = {"permissions": {"disableAutoMode": "disable", "allow": ["Bash"]}}
        write(user.home, {".bashrc": bashrc, ".claude/settings.json": claude})
        yield user


def in_a_new_terminal(user, command, shown):
    with user.terminal("bash") as terminal:
        terminal.expect(PROMPT)
        terminal.type(f"{command}\r")
        terminal.expect(f"(?s){shown}.*{PROMPT}")


def say(terminal, prompt, shown):
    terminal.type(prompt)
    terminal.expect_on_screen(re.escape(prompt))
    terminal.type_until_on_screen("\r", shown)


@pytest.mark.parametrize("name", ["claude", "codex"])
@pytest.mark.parametrize("action", ["block", "wait"])
async def test_a_plain_agent_shows_its_budget_is_warned_and_goes_on_after_a_top_up(user, name, action):
    model_works_for_ever(user)

    def day():
        in_a_new_terminal(user, "tallygate init --yes --budget '$1.50'", "Installed shims")
        if action == "wait":
            in_a_new_terminal(user, "tallygate config set budget.breach_action wait; echo code=$?", "code=0")
        with user.terminal("bash") as terminal:
            terminal.expect(PROMPT)
            terminal.type(f"{name}\r")
            terminal.expect_on_screen(r"Tallygate: \$0\.00 of \$1\.50 · \$1\.50 usable")
            say(terminal, TASK, "waiting for more budget" if action == "wait" else "Budget exhausted")
            terminal.expect_on_screen(r"Tallygate: \$1\.\d\d of \$1\.50")
            told, billed = times_told(user, Level.LAST_CALLS), user.model.dollars
            # The call that brought the notice was answered, and so were two more.
            assert (told[0], told[-3:]) == (0, [1, 1, 1]), told
            assert billed <= Decimal("1.50")

            user.model.script = lambda _: DONE
            in_a_new_terminal(user, "tallygate budget add '$2'", r"\$3\.50")
            terminal.expect_on_screen(r"Tallygate: \$1\.\d\d of \$3\.50")
            if action == "wait":
                terminal.expect_on_screen(DONE)
                user.model.script = lambda _: "That was all."
            say(terminal, AGAIN, "That was all" if action == "wait" else DONE)
            terminal.type_until_on_screen("\x03", r"Run \d{6}-\w+: \d+ calls")
            terminal.type("echo exit code $?\r")
            terminal.expect_on_screen("exit code 0")

    await asyncio.to_thread(day)
    bodies = [json.dumps(call.ask.body) for call in user.main_calls]
    assert any(
        all(each in body for each in (TASK, "echo step 1", AGAIN, NOTICES[Level.ENOUGH])) for body in bodies
    )
    calls = await user.calls()
    assert len({call["run"] for call in calls}) == 1
    assert sum(Decimal(call["cost_usd"] or 0) for call in calls) == user.model.dollars
