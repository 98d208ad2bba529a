"""The few housekeeping subcommands that call a model are metered through a shim, or are not started."""

import pytest

from tests.interop.agents import write

pytestmark = pytest.mark.timeout(300)
PLUGIN = {
    ".claude-plugin/plugin.json": {"name": "greeter"},
    "evals/greeting/prompt.md": "Say hello.",
    "evals/greeting/graders/polite.md": "---\ntype: llm\n---\nIt says hello.",
}


async def through_shim(user, name, words):
    await user.tallygate("init", "--yes")
    return await user.shell(user.folder / "state/shims" / name, *words.split(), expect=None)


@pytest.mark.parametrize("name", ["claude"])
@pytest.mark.parametrize(
    "words", ["auto-mode critique", "plugin eval . --trust-plugin --ablation none --runs 1"]
)
async def test_a_subcommand_that_calls_a_model_is_metered(at_home, name, words):
    user = at_home
    user.model_wants([])
    write(user.home, {".claude/settings.json": {"autoMode": {"allow": ["Running the tests"]}}})
    write(user.project, PLUGIN)
    ended = await through_shim(user, name, words)
    assert "Not logged in" not in ended.out
    await user.check_the_books()


@pytest.mark.parametrize("name", ["codex"])
async def test_one_that_cannot_be_routed_is_not_started(at_home, name):
    ended = await through_shim(at_home, name, "debug app-server send-message-v2 hello")
    assert (ended.code, at_home.model.calls) == (2, [])
