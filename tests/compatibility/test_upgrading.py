"""What users of an earlier release meet as they upgrade."""

import sqlite3
from contextlib import closing

from tests.compatibility import stored
from tests.supervisor.operating import cli, cli_json, state_folder


def earlier_agent(*lines):
    stored.lay_out(stored.HERE / "format-2", state_folder())
    path = state_folder() / "agents/coder/settings.toml"
    path.write_text("\n".join(lines))
    return path


def test_an_agent_with_a_removed_preset_gets_its_successor():
    earlier_agent('preset = "claude-code"', '"budget.tokens.daily" = "5k"')
    assert cli_json("agent", "config", "get", "coder")["settings"]["preset"] == "claude"
    assert 5_000 in [each["limit"] for each in cli_json("budget", "list")["budgets"]]
    assert "[agents.coder]" in cli("export").stdout


def test_a_command_that_cannot_migrate_leaves_the_files_of_a_live_earlier_release_alone():
    path = earlier_agent('"provider.api_key" = "sk-made-up-key"')
    files = {each: each.read_text() for each in (path, state_folder() / "secrets.toml")}
    with closing(sqlite3.connect(state_folder() / "ledger.db")) as connection, connection:
        connection.execute(f"INSERT INTO engines VALUES ('live', 'elsewhere', '0 0', {2**60}, 1)")
    for command in ("agent list", "budget list"):
        assert "an earlier release is using it" in cli(*command.split(), code=4).stderr
    assert {each: each.read_text() for each in files} == files
