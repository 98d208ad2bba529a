"""The audit trail."""

import asyncio
import json

import pytest

from ledger.rules.budgets import Budget
from ledger.rules.scopes import EVERYTHING
from ledger.transactions import audit
from ledger.transactions.corrections import set_budget
from ledger.transactions.transaction import locked
from supervisor.config.registry import budgets
from supervisor.config.state.home import Home
from tests.supervisor.operating import cli, cli_json, register


@pytest.fixture(params=["sqlite", "postgres"])
def each_database(request, monkeypatch):
    if request.param == "postgres":
        monkeypatch.setenv("TALLYGATE_DATABASE_URL", request.getfixturevalue("postgres_url"))


def trail(*options):
    return [json.loads(line) for line in cli("audit", "--json", *options).stdout.splitlines()]


def test_a_budgets_changes_are_recorded_without_its_webhook(each_database):
    assert "No change is on record" in cli("audit").stderr
    cli("budget", "set", "$5", "--all", "--webhook", "https://hooks.example/made-up")
    cli("budget", "set", "$7", "--all")
    cli("budget", "set", "$7", "--all")
    cli("budget", "remove", "--all")
    entries = trail()
    assert [
        (each["action"], *(values and values["limit"] for values in (each["before"], each["after"])))
        for each in entries
    ] == [("budget.set", None, "5"), ("budget.set", "5", "7"), ("budget.remove", "7", None)]
    assert {(each["actor"], each["origin"]) for each in entries} == {audit.local_user()}
    assert "made-up" not in json.dumps(entries)
    assert cli("audit").stdout.splitlines()[1].endswith("budget.set all cumulative dollars: limit 5 -> 7")
    assert trail("--until", "2020-01-01") == []


def test_a_keys_life_is_recorded_without_the_key(each_database):
    register("coder", {"metering.upstream_base_url": "https://api.openai.com"})
    made = cli_json("key", "create", "coder", "--name", "ana")
    cli("budget", "set", "$1", "--run", "ana")
    cli("budget", "set", "$2", "--run", "ana")
    for verb in ("suspend", "resume", "revoke"):
        cli("key", verb, "ana")
    entries = [each for each in trail() if made["id"] in each["subject"]]
    assert [each["action"] for each in entries] == [
        *("key.create", "budget.set", "budget.set", "key.suspend", "key.resume", "key.revoke")
    ]
    assert (entries[2]["before"], entries[2]["after"]) == ({"limit": "1"}, {"limit": "2"})
    assert made["key"][4:] not in json.dumps(trail())


async def test_an_actor_follows_the_work_into_a_thread():
    with audit.acting_as(audit.Actor("ana\nforged", "10.0.0.7")):
        await asyncio.to_thread(budgets.store, Home.open(), EVERYTHING, "tokens", "daily", 5, {})
    cli("budget", "set", "$5", "--all")
    assert [each["origin"] for each in trail()] == ["10.0.0.7", audit.local_user().origin]
    assert len(trail("--actor", audit.local_user().name)) == 1
    assert len(cli("audit").stdout.splitlines()) == 2


def test_a_change_that_fails_leaves_no_entry(each_database):
    def fail():
        with Home.open().database() as database, locked(database) as transaction:
            set_budget(transaction, Budget(EVERYTHING, "tokens", "daily", 5))
            transaction.connection.exec_driver_sql("SELECT 1")
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert trail() == []


def test_secrets_and_defaults_are_recorded_without_their_credentials():
    cli("secret", "set", "HELD", input="sk-made-up")
    for amount in ("$5", "$5", "$9"):
        cli("config", "set", "budget.dollars.per_run", amount)
    cli("config", "set", "agent.EDITOR", "made-up")
    cli("config", "unset", "budget.dollars.per_run")
    cli("secret", "remove", "HELD")
    assert [line.split("  ")[2] for line in cli("audit").stdout.splitlines()] == [
        "secret.set HELD",
        "defaults.set user: budget.dollars.per_run none -> $5",
        "defaults.set user: budget.dollars.per_run $5 -> $9",
        "defaults.set user: agent.EDITOR none -> ***",
        "defaults.set user: budget.dollars.per_run $9 -> none",
        "secret.remove HELD",
    ]


def test_a_secret_can_be_replaced_while_the_ledger_is_down(monkeypatch, tmp_path, caplog):
    (broken := tmp_path / "ledger.db").write_text("This is no database. " * 100)
    monkeypatch.setenv("TALLYGATE_DATABASE_URL", f"sqlite:///{broken}")
    said = cli("secret", "set", "HELD", input="sk-made-up").stderr
    assert "not in the audit trail" in said + caplog.text
    assert cli("secret", "list").stdout == "HELD\n"
