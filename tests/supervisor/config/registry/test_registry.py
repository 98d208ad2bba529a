"""Registered agents, their settings and secrets, and the files that users edit."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from meter.pricing.rates import OwnRates
from supervisor import Engine, InvalidError
from supervisor.config.registry import config, issued_keys, registry
from supervisor.config.registry.stored import read_rates
from supervisor.config.settings import settings
from supervisor.config.state import secrets
from supervisor.config.state.home import Home
from tests.supervisor.operating import cli, cli_json, register, state_folder
from tests.supervisor.scripted_agent import script

EDITED = """# Why it restarts
"restart" = "On-Failure"  # and how
"restarts.limit" = 3
Model = " gpt-5 "
acp.args = ["--name", "café crème"]

[cost.rate]
input = 2.50

[budget]
thresholds = [50, 90]
"""
FORMS = {
    "plain": str.encode,
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM, CRLF, no last newline": lambda text: text.strip().replace("\n", "\r\n").encode("utf-8-sig"),
    "indented": lambda text: text.replace("\n", " \n\t").encode(),
}


def setting(*words, code=0):
    return cli("agent", "config", words[0], "coder", *words[1:], code=code)


def test_register_prints_the_home_once():
    home = cli("agent", "register", "coder", "--kind", "ACP").stdout.strip()
    assert os.path.isdir(home)
    assert "already registered" in cli("agent", "register", "coder", code=4).stderr
    assert cli_json("agent", "show", "coder")["home"] == home
    assert "Set it, and acp.args" in cli("agent", "start", "coder", code=2).stderr
    assert not (state_folder() / "host.lock").exists()


@pytest.mark.parametrize("name", ["../up", "a/b", ".", "", "two words", "x" * 65])
def test_a_name_cannot_leave_its_folder(name):
    assert "is not a name" in cli("agent", "register", name, code=2).stderr


@pytest.mark.parametrize(
    "words",
    ["start", "stop", "pause", "resume", "cancel", "show", "logs", "remove", "memory attach", "config get"],
)
def test_an_unknown_agent_is_not_found(words):
    assert "tallygate agent register nobody" in cli("agent", *words.split(), "nobody", code=3).stderr


@pytest.mark.parametrize(
    "words", ["stop coder", "pause coder", "resume coder", "cancel coder", "send coder hi"]
)
def test_a_stopped_agent_is_in_the_wrong_state_and_no_host_starts(words):
    register()
    assert "its state is stopped" in cli("agent", *words.split(), code=4).stderr
    assert not (state_folder() / "host.lock").exists()


@pytest.mark.parametrize(
    ("key", "words", "stored"),
    [
        ("acp.args", ["--acp"], "--acp"),
        ("acp.args", ["--help"], "--help"),
        ("acp.args", ["--", "-c", "a b"], "-c 'a b'"),
        ("agent.Flags", ["-O2"], "-O2"),
        ("agent.EMPTY", [""], ""),
        ("agent.TEXT", ['a "b"\n\\c é'], 'a "b"\n\\c é'),
        (" ACP.EOF-Grace-ms ", ["5"], "5"),
        ("budget.tokens.daily", ["1.5M"], "1500000"),
        ("budget.dollars.per_run", ["$1,000.50"], "1000.5"),
        ("acp.cwd", ["~/work"], "~/work"),
        ("provider.api_key", ["secret:KEY"], "secret:KEY"),
        ("provider.api_key", ["sk-made-up"], "secret:CODER_PROVIDER_API_KEY"),
        ("agent.GITHUB_TOKEN", ["made-up"], "secret:CODER_AGENT_GITHUB_TOKEN"),
        ("agent.OPENAI_API_KEY", ["dummy"], "***"),
    ],
)
def test_set_get_and_unset(key, words, stored):
    register()
    setting("set", key, *words)
    assert setting("get", key).stdout == stored + "\n"
    assert cli_json("agent", "config", "get", "coder")["settings"][settings.spelt(key)] == stored
    setting("unset", key)
    assert settings.spelt(key) not in cli_json("agent", "config", "get", "coder")["settings"]


def test_get_gives_a_default_or_is_not_found():
    register()
    assert setting("get", "acp.permission").stdout == "reject\n"
    assert "is not set" in setting("get", "model", code=3).stderr
    listed = cli("settings").stdout
    assert all(key in listed for key in settings.SETTINGS)


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        ("acp.comand", "x", "The nearest is acp.command"),
        ("upstream", "x", "The nearest is metering.upstream_base_url"),
        ("budget.token.daily", "5", "The nearest is budget.tokens.daily"),
        ("budget.dollars.daily", "2,50", "ambiguous"),
        ("budget.tokens.daily", "-5", "negative"),
        ("budget.tokens.daily", "secret:LIMIT", "cannot be a secret"),
        ("budget.breach_action", "secret:ACTION", "cannot be a secret"),
        ("budget.timezone", "Mars/Olympus", "not a time zone"),
        ("restart", "always", "never, on-failure"),
        ("acp.args", "'open", "cannot be split"),
        ("acp.args", '["\\u0000"]', "NUL"),
        ("agent.X", "\udcff", "not valid UTF-8"),
        ("agent.A-B", "x", "environment variable"),
        ("metering.upstream_base_url", "api.example", "not an http or https URL"),
    ],
)
def test_a_wrong_setting_is_refused_and_changes_nothing(key, value, said):
    agent = register()
    before = agent.settings()
    assert said in setting("set", key, value, code=2).stderr
    assert agent.settings() == before
    assert cli_json("budget", "list")["budgets"] == []


def test_a_relative_folder_means_the_one_from_here(tmp_path, monkeypatch):
    register()
    monkeypatch.chdir(tmp_path)
    setting("set", "acp.cwd", "project")
    assert setting("get", "acp.cwd").stdout == f"{tmp_path}/project\n"


def test_limits_are_stored_budgets_that_follow_the_agents_terms():
    register("coder", {"budget.timezone": "europe/berlin", "budget.dollars.daily": "$5"})
    setting("set", "budget.breach_action", "Pause")
    setting("set", "budget.thresholds", "")
    (budget,) = cli_json("budget", "list")["budgets"]
    terms = [budget[field] for field in ("scope", "limit", "timezone", "action", "thresholds")]
    assert terms == ["agent:coder", "5", "Europe/Berlin", "pause", []]
    setting("unset", "budget.breach_action")
    assert cli_json("budget", "list")["budgets"][0]["action"] == "block"


@pytest.mark.usefixtures("first_use")
def test_writers_at_once_lose_nothing_and_a_reader_sees_only_whole_settings():
    agent, home, done = register(), Home.open(), threading.Event()
    changes = {f"agent.V{number}": "x" * 500 for number in range(24)}
    changes |= {"budget.tokens.daily": "5", "budget.breach_action": "stop", "budget.tokens.weekly": "6"}

    def read():
        while not done.wait(0.001):
            assert "acp.command" in agent.settings()

    with ThreadPoolExecutor(9) as threads:
        reader = threads.submit(read)
        try:
            list(threads.map(lambda change: config.write(home, agent, *change), changes.items()))
        finally:
            done.set()
        reader.result()
    assert config.read(home, agent).items() >= changes.items()
    assert [budget["action"] for budget in cli_json("budget", "list")["budgets"]] == ["stop", "stop"]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_files_as_editors_save_them(form):
    agent = registry.register(home := Home.open(), "coder")
    agent.settings_file.write_bytes(form(EDITED))
    setting("set", "cost.rate.output", "10")
    setting("set", "model", "other")
    setting("set", "acp.permission", "allow")
    assert {key: settings.parsed(key, text) for key, text in agent.settings().items()} == {
        "restart": "on-failure",
        "restarts.limit": 3,
        "model": "other",
        "acp.args": ["--name", "café crème"],
        "acp.permission": "allow",
        "cost.rate.input": Decimal("2.50"),
        "cost.rate.output": 10,
        "budget.thresholds": (50, 90),
    }
    assert "# and how" in (agent.folder / "settings.toml.imported").read_text()

    home.secrets.touch(mode=0o600)
    home.secrets.write_bytes(form('# keys\nKEY = "sk-made-up "\n'))
    cli("secret", "set", "OTHER", input="\ufeffpässword\r\n")
    assert [secrets.find(name, {}, home.secrets) for name in ("KEY", "OTHER")] == ["sk-made-up", "pässword"]

    home.rates.write_bytes(form('[GPT-4.1]\ninput = 0.1\noutput = "$8"\ncache-write = 1_000\n'))
    cli("prices", "set", "a/b", "--input", "1", "--output", "2")
    assert read_rates(home) == {
        "gpt-4.1": OwnRates(Decimal("0.1"), Decimal(8), None, Decimal(1000)),
        "a/b": OwnRates(Decimal(1), Decimal(2)),
    }


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ('model = "m"'.encode("utf-16"), "not UTF-8"),
        (b"model = gpt", "line 1"),
        ("model = “gpt”".encode(), "straight quotes"),
        (b"restart = never", "quotes around both"),
        (b'model = "a"\nModel = "b"', "sets model twice"),
        (b'modle = "a"', "The nearest is model"),
        (b"#" * (2**20 + 1), "larger than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_settings_file_is_named_and_hides_no_agent(data, said):
    agent = register()
    agent.settings_file.write_bytes(data)
    error = cli("agent", "start", "coder", code=2).stderr
    assert said in error
    assert str(agent.settings_file) in error
    assert "coder" in cli("agent", "list").stdout


def test_a_damaged_state_file_reads_as_a_failure():
    (register().folder / "state.json").write_bytes(b"\0\0")
    assert cli_json("agent", "show", "coder")["state"] == "failed"


def test_secrets_are_stored_listed_and_removed_by_name_alone():
    for words in (["KEY", "sk-made-up"], ["KEY=sk-made-up"]):
        assert "sk-made-up" not in cli("secret", "set", *words, code=2).stderr
    assert "empty" in cli("secret", "set", "KEY", code=2).stderr
    cli("secret", "set", "KEY", input="sk-made-up\n")
    assert cli("secret", "list").stdout == "KEY\n"
    path = Home.open().secrets
    assert secrets.find("KEY", {"KEY": "from the caller"}, path) == "from the caller"
    path.chmod(0o644)
    with pytest.raises(InvalidError, match="chmod 600"):
        secrets.find("KEY", {}, path)
    cli("secret", "remove", "KEY")
    cli("secret", "remove", "KEY", code=3)
    register("coder", {"agent.X": "secret:KEY"})
    assert "tallygate secret set KEY" in cli("agent", "start", "coder", code=2).stderr


async def test_remove_keeps_the_history_the_budgets_and_a_home_with_work_in_it():
    agent = register(
        "coder", {"budget.tokens.daily": "1M", "metering.upstream_base_url": "http://127.0.0.1:1"}
    )
    issued_keys.issue(Home.open(), "coder")
    async with Engine.open() as engine:
        await engine.start("coder")
        await (await engine.send("coder", script(["usage", 10, 5], ["touch", "work"]))).result()
        assert "agent stop coder" in cli("agent", "remove", "coder", code=4).stderr
        assert cli_json("key", "list")["keys"][0]["revoked_at"] is None
    assert str(agent.home) in cli("agent", "remove", "coder").stderr
    assert [path.name for path in agent.folder.rglob("*")] == ["home", "work"]
    assert cli_json("agent", "list")["agents"] == []
    assert cli_json("report", "--agent", "coder")["total"]["input_tokens"] == 10
    assert cli_json("budget", "list")["budgets"][0]["spent"] == 15
    assert cli_json("key", "list")["keys"][0]["revoked_at"]

    cli("agent", "register", "coder")
    assert cli_json("agent", "show", "coder")["session"] is None
    cli("agent", "remove", "coder", "--purge")
    assert not agent.folder.exists()


async def test_list_and_show_keep_context_apart_and_say_why_there_is_no_usage():
    register("coder", {"budget.tokens.per_run": 1000})
    async with Engine.open() as engine:
        await engine.start("coder")
        await (await engine.send("coder", script(["context", 900, 2000, 7]))).result()
        (listed,) = cli_json("agent", "list")["agents"]
        assert (listed["usage"]["input_tokens"], listed["context"]) == (None, {"used": 900, "size": 2000})
        assert "its context is known, but that is never billed" in listed["note"]
        table = cli("agent", "list")
        assert " ".join(table.stdout.split()).endswith("coder running — — 1,000 tokens 900/2,000")
        assert listed["note"] in table.stderr
        assert listed["note"] in cli("agent", "show", "coder").stdout

        await (await engine.send("coder", script(["usage", 100, 50]))).result()
        shown = cli_json("agent", "show", "coder")
        assert (shown["usage"]["input_tokens"], shown["budgets"][0]["left"], shown["note"]) == (
            100,
            850,
            None,
        )
