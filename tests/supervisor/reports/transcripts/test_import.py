"""An import reads what is new, names what it cannot read, and touches no budget."""

import json
import os

import pytest

from supervisor.reports.transcripts import importing
from supervisor.reports.transcripts.readers import lines
from tests.supervisor.config.planning.test_shims import CLAUDE, program
from tests.supervisor.operating import cli
from tests.supervisor.reports.transcripts.written import CONTENT, append, prompt, reply, usage
from tests.supervisor.viewing import ledger_path, on_terminal


def test_only_whole_new_lines_are_read(user):
    line = json.dumps(reply(2)).encode()
    append(user.claude(), reply(1), line[:50])
    found = user.json("import")["claude"]
    assert (found["lines"], found["waiting_transcripts"], found["not_understood"]) == (1, 1, 0)
    append(user.claude(), line[50:] + b"\n")
    assert [user.json("import")["claude"]["lines"] for _ in range(2)] == [1, 0]
    assert user.imported() == (2, 2_000, 200)


def test_a_rewritten_file_is_read_from_its_start(user):
    append(user.claude(), reply(1), reply(2))
    user.says("import")
    user.claude().unlink()
    append(user.claude(), reply(30), reply(2), reply(4))
    assert user.imported() == (4, 4_000, 400)


def test_an_import_that_is_cut_short_loses_nothing(user, monkeypatch):
    append(user.claude(), *map(reply, range(5)))
    monkeypatch.setattr(importing, "CALLS_AT_ONCE", 2)
    entry_of = importing.entry_of

    def interrupted(agent, provider, match, cost):
        if match.call.id == "msg_3":
            raise KeyboardInterrupt
        return entry_of(agent, provider, match, cost)

    with monkeypatch.context() as patch:
        patch.setattr(importing, "entry_of", interrupted)
        user.says("import", code=130)
    assert user.json("report")["total"]["calls"] == 2
    assert user.imported() == (5, 5_000, 500)


def test_lines_as_they_are_really_saved_are_read(user):
    line = json.dumps(reply(1)).encode()
    odd = (
        reply(2, text="cut \ud83d", gitBranch="a\x00\ud83d"),
        json.dumps(reply(3)).encode().replace(b"words", b"\xff"),
    )
    append(user.claude(), b"\xef\xbb\xbf" + line + b"\r\n", b"\n", *odd, b"\n", {"type": "new-kind"})
    assert user.imported() == (3, 3_000, 300)


def test_lines_that_are_not_understood_are_counted_and_named(user, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 5_000)
    bad = [
        b"{" + CONTENT.encode() + b"\n",
        b"[]\n",
        reply(2, counts={"prompt_tokens": 5}),
        reply(3, counts=usage(-1)),
        reply(4, counts=usage(10**12)),
        reply(5, counts=usage(0, 0)),
        reply(6, timestamp="yesterday"),
        reply(7, type="model-reply"),
        reply(8, text="x" * 10**6),
        {"type": "cost-state", "models": {}},
    ]
    append(user.claude(), reply(1), *bad, reply(9))
    found = user.json("import")["claude"]
    assert sorted(each["line"] for each in found["not_understood_lines"]) == list(range(2, 12))
    assert found["total"]["calls"] == 2
    said = user.says("import", "--again")
    assert f"{user.claude()}:2: It is not JSON." in said
    assert CONTENT not in said
    assert "10 bad usage lines" in user.says("reconcile")


def test_a_model_without_a_price_is_not_free_and_can_be_priced_later(user):
    append(user.claude(), reply(1, model="house-model"))
    assert "tallygate import --again" in user.says("import")
    assert user.json("report")["total"]["cost_usd"] is None
    user.says("prices", "set", "house-model", "--input", "1", "--output", "10")
    assert user.imported("--again") == (1, 1_000, 100)
    total = user.json("report")["total"]
    assert (total["cost_usd"], total["unpriced_calls"]) == ("0.002", 0)


def test_a_call_has_the_price_of_its_day(user):
    days = {1: "2026-03-01T10:00:00Z", 2: "2026-03-20T10:00:00Z"}
    long = usage(300_000, 0)
    append(
        user.claude(),
        *(reply(n, counts=long, model="claude-opus-4-6", timestamp=at) for n, at in days.items()),
    )
    user.says("import")
    # Long prompts cost twice as much until the middle of that month.
    assert [call["cost_usd"] for call in user.rows("calls")] == ["3", "1.5"]


@pytest.mark.usefixtures("first_use")
def test_imported_calls_bind_no_budget_and_store_no_content(user, ledger_address, monkeypatch):
    if isinstance(ledger_address, str):
        monkeypatch.setenv("TALLYGATE_DATABASE_URL", ledger_address)
        user.says("migrate")
    user.says("budget", "set", "--all", "$1", "--window", "cumulative")
    append(user.claude(), prompt(0), reply(1, counts=usage(output=1)))
    user.says("import")
    append(user.claude(), reply(1), reply(2))
    assert user.imported() == (2, 2_000, 200)
    user.says("budget", "set", "--agent", "claude", "5 tokens", "--window", "cumulative")
    user.says("budget", "set", "--label", "repo=shop", "$1", "--window", "cumulative")
    user.says("verify", "--repair")
    assert [float(each["spent"]) for each in user.json("budget", "list")["budgets"]] == [0, 0, 0]
    assert "Budgets over" not in user.says("reconcile", "--check")
    assert "not billed" in user.says("explain", "last")
    for path in ledger_path().parent.glob("ledger.db*"):
        assert CONTENT.encode() not in path.read_bytes()
    assert ledger_path().exists() != isinstance(ledger_address, str)


def test_the_agents_variables_say_where_to_look(user, monkeypatch):
    append(user.home / "elsewhere/projects/p/one.jsonl", reply(1))
    assert f"no transcripts in {user.home / '.claude'}" in user.says("import")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", "~/elsewhere")
    with on_terminal("import") as terminal:
        said = terminal.read()
    assert "Importing" in said
    assert "1 session, 1 call" in said


@pytest.mark.parametrize(("answer", "runs"), [("y", 1), ("n", 0)])
def test_init_offers_it(user, monkeypatch, answer, runs):
    program(user.home / "bin" / "claude", CLAUDE)
    monkeypatch.setenv("PATH", f"{user.home}/bin:{os.defpath}")
    monkeypatch.setenv("SHELL", "/bin/sh")
    append(user.claude(), reply(1))
    assert "past sessions of Claude Code?" in cli("init", input=f"2\nn\n{answer}\n").stdout
    assert len(user.rows("runs")) == runs
