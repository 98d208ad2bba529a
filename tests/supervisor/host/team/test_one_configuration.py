"""The configuration in the ledger: replicas, a failed apply, old state folders, and rotated keys."""

import json
from decimal import Decimal

import pytest
from sqlalchemy import event

from meter.pricing.price_data import VERSION
from supervisor.config.registry import issued_keys
from supervisor.config.state import secrets
from supervisor.config.state.home import Home
from supervisor.host.gateway import Gateway
from supervisor.host.team import apply as applying
from supervisor.runs.runtime import Runtime
from tests.supervisor.conftest import TALLYGATE
from tests.supervisor.host.team.test_audit import each_database, trail  # noqa: F401
from tests.supervisor.operating import CHAT, calls, cli, cli_json, fetch, register, serve, state_folder
from tests.supervisor.scripted_agent import script

HOUR_MS = 3_600_000
MODEL = {"id": "gpt-5", "match": {"equals": "gpt-5"}, "prices": {"input_mtok": 0, "output_mtok": 2000}}
FEED = json.dumps(
    [{"id": "a", "name": "A", "api_pattern": "-", "model_match": {"starts_with": "gpt"}, "models": [MODEL]}]
)


def apply(text, *options):
    return cli("apply", "-", *options, input=text)


def team(url, *lines):
    return "\n".join(
        ["[agents.dev]", f'metering.upstream_base_url = "{url}"', 'provider.api_key = "secret:HELD"', *lines]
    )


@pytest.mark.usefixtures("first_use")
def test_replicas_with_empty_disks_obey_each_change_at_the_next_call(
    postgres_url, monkeypatch, tallygate, upstream, tmp_path, until
):
    monkeypatch.setenv("TALLYGATE_DATABASE_URL", postgres_url)
    folders = [tmp_path / name for name in "ab"]
    hosts = [
        folder.mkdir() or serve(tallygate, env={"TALLYGATE_HOME": str(folder), "HELD": "sk-made-up"})
        for folder in folders
    ]
    apply(team(upstream.url))
    key = cli_json("key", "create", "dev", "--name", "ana")["key"]

    def statuses(key=key, path="/chat/completions"):
        return [fetch(host.url, path, key)[0] for host in hosts]

    assert statuses() == [200, 200]
    apply(team(upstream.url, 'models.deny = "gpt-5"'))
    assert (statuses(), len(upstream.calls)) == ([403, 403], 2)
    apply(team(upstream.url, "[prices.GPT-5]", "input = 0", "output = 1000"), "--prune")
    assert statuses() == [200, 200]
    until(lambda: [Decimal(call["cost_usd"]) for call in calls()[-2:]] == [Decimal("0.012")] * 2)
    cli("prices", "remove", "gpt-5")
    with monkeypatch.context() as patch:
        patch.setattr("meter.transport.download.download", lambda *_: (200, {}, FEED.encode()))
        cli("prices", "update")
    assert statuses() == [200, 200]
    until(lambda: [Decimal(call["cost_usd"]) for call in calls()[-2:]] == [Decimal("0.024")] * 2)
    apply(team(upstream.url, f'upstreams.second.base_url = "{upstream.url}"'))
    assert statuses(path="/u/second/chat/completions") == [200, 200]
    apply(team(upstream.url).replace("HELD", "ABSENT"))
    assert statuses() == [403, 403]
    assert [fetch(host.url, "/readyz", body=None)[0] for host in hosts] == [503, 503]
    apply(team(upstream.url))
    assert [fetch(host.url, "/readyz", body=None)[0] for host in hosts] == [200, 200]
    assert statuses() == [200, 200]

    second = issued_keys.rotate(Home.open(), "ana", HOUR_MS)[1]
    assert (statuses(), statuses(second)) == ([200, 200], [200, 200])
    third = issued_keys.rotate(Home.open(), "ana", 0)[1]
    assert (statuses(second), statuses(), statuses(third)) == ([401, 401], [401, 401], [200, 200])
    assert len(cli_json("key", "list")["keys"]) == len({call["run"] for call in calls()}) == 1

    apply("[agents.other]", "--prune")
    assert statuses(third) == [401, 401]
    assert not any((folder / "agents").exists() for folder in folders)
    assert not {key, second, third} & set(json.dumps(trail()).split('"'))


def test_a_keys_own_budget_outlasts_its_rotation(tallygate, upstream, until):
    apply(team(upstream.url))
    host = serve(tallygate, env={"HELD": "sk-made-up"})
    key_id, key = issued_keys.issue(Home.open(), "dev", budget=("tokens", 5))
    assert issued_keys.notes_on(Home.open(), key_id) == []
    newer = issued_keys.rotate(Home.open(), key, 1_000)[1]
    assert fetch(host.url, key=newer)[0] == 402
    until(lambda: fetch(host.url, key=key)[0] == 401)


async def test_a_call_reads_no_configuration_unless_that_has_changed(upstream, monkeypatch):
    monkeypatch.setenv("HELD", "sk-made-up")
    apply(team(upstream.url))
    key = issued_keys.issue(Home.open(), "dev")[1]
    async with Runtime.open(Home.open()) as runtime:
        gateway, read = Gateway(runtime.metering), []
        meter = await gateway.find(key, False)
        event.listen(runtime.metering.database.engine, "checkout", lambda *_: read.append(1))
        assert (await gateway.find(key, False), meter.config().upstream.key, read) == (
            meter,
            "sk-made-up",
            [],
        )


async def test_a_replica_is_ready_once_it_has_the_secrets_of_the_agents_in_use(upstream):
    apply(team(upstream.url) + '\n[agents.local]\nacp.command = "x"')
    async with Runtime.open(home := Home.open()) as runtime:
        gateway = Gateway(runtime.metering)
        [[reason]] = (await gateway.agent_faults()).values()
        assert reason.startswith("dev: The secret HELD is not set.")
        secrets.store(home.secrets, "HELD", "sk-made-up")
        issued_keys.issue(home, "dev")
        apply('[agents.new]\nupstreams.anthropic.base_url = "https://api.anthropic.com"')
        assert await gateway.agent_faults() == {"dev": []}
        issued_keys.issue(home, "new")
        assert await gateway.agent_faults() == {
            "dev": [],
            "new": ["new: The secret ANTHROPIC_API_KEY is not set."],
        }


@pytest.mark.usefixtures("each_database")
def test_an_apply_that_fails_at_its_end_changes_nothing(monkeypatch):
    text = "".join(f'[agents.a{n}]\nmodel = "m"\nbudget.dollars.daily = 5\n' for n in range(200))
    edit_agent = applying.edit_agent

    def fail_at_the_last(transaction, name, edits):
        edit_agent(transaction, name, edits)
        if name == "a199":
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(applying, "edit_agent", fail_at_the_last)
        cli("apply", "-", input=text, code=1)
    assert (cli("export").stdout, trail(), list(state_folder().glob("agents/*"))) == ("", [], [])
    assert apply(text).stdout.endswith("600 changes made.\n")


def test_ctrl_c_while_postgres_answers_ends_an_apply_cleanly(postgres_url, monkeypatch, caplog):
    import psycopg

    monkeypatch.setenv("TALLYGATE_DATABASE_URL", postgres_url)
    execute = psycopg.ClientCursor.execute

    def interrupted(cursor, sql, *values):
        if b"INSERT INTO audit" not in sql:
            return execute(cursor, sql, *values)
        cursor.connection.pgconn.send_query(b"SELECT 1")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(psycopg.ClientCursor, "execute", interrupted)
        cli("apply", "-", input="[agents.a]\n[agents.b]", code=130)
    assert (cli("export").stdout, caplog.text) == ("", "")


def test_price_data_that_an_earlier_release_downloaded_is_imported():
    state_folder().mkdir(exist_ok=True)
    (state_folder() / f"price-data-{VERSION}.json").write_text(FEED)
    shown = cli_json("prices", "show", "gpt-5")
    assert ("updated" in shown["source"], shown["rates"][1]["usd"]) == (True, "2000")
    assert [each["action"] for each in trail()] == ["price.update"]


def old_folder(folder, text):
    (folder / "agents/coder").mkdir(parents=True)
    (folder / "agents/coder/settings.toml").write_text(text)


@pytest.mark.usefixtures("first_use")
def test_an_old_state_folder_is_imported_whole_and_no_credential_reaches_the_ledger():
    old_folder(
        state_folder(),
        'Provider.API-Key = "sk-made-up"\nagent.GH_TOKEN = "ghp-made-up"\nagent.USE_AUTH = "true"\n'
        'budget.breach_action = "stop"\nbudget.dollars.daily = 5\n',
    )
    (state_folder() / "prices.toml").write_text("[House]\ninput = 1.50\noutput = 2\n")
    assert cli_json("agent", "config", "get", "coder")["settings"].keys() == {
        *(
            "provider.api_key",
            "agent.GH_TOKEN",
            "agent.USE_AUTH",
            "budget.breach_action",
            "budget.dollars.daily",
        )
    }
    [budget] = cli_json("budget", "list")["budgets"]
    assert (budget["limit"], budget["action"], budget["stored"]) == ("5", "stop", True)
    assert '[prices.house]\ninput = "1.5"\noutput = "2"' in (exported := cli("export").stdout)
    assert apply(exported, "--prune").stdout == "No changes.\n"
    assert sorted(secrets.stored(Home.open().secrets).values()) == ["ghp-made-up", "sk-made-up"]
    assert [
        path for path in state_folder().rglob("*") if path.is_file() and b"made-up" in path.read_bytes()
    ] == []
    assert [each["action"] for each in trail()] == ["agent.set", "budget.set", "price.set"]


def test_a_second_machines_old_files_undo_nothing_in_a_shared_ledger(postgres_url, monkeypatch, caplog):
    monkeypatch.setenv("TALLYGATE_DATABASE_URL", postgres_url)
    apply('[agents.coder]\nmodels.deny = "new"\nbudget.dollars.daily = 5')
    path = state_folder() / "agents/coder/settings.toml"
    path.write_text('models.deny = "old"\nbudget.dollars.daily = 50\nloop.action = "stop"\n')
    given = cli_json("agent", "config", "get", "coder")["settings"]
    assert given == {"models.deny": "new", "budget.dollars.daily": "5", "loop.action": "stop"}
    assert "keeps its own models.deny, budget.dollars.daily" in caplog.text


def test_prices_policies_and_charges_are_audited(tallygate, upstream, until):
    apply(team(upstream.url, 'acp.args = "--profile made-up"'))
    cli("prices", "set", "house", "--input", "1", "--output", "2")
    cli("prices", "set", "house", "--input", "1", "--output", "3")
    cli("prices", "remove", "house")
    cli("agent", "config", "set", "dev", "models.deny", "o3")
    fetch(
        serve(tallygate, env={"HELD": "sk-made-up"}).url,
        key=cli_json("key", "create", "dev")["key"],
        body=CHAT,
    )
    until(calls)
    cli("adjust", calls()[0]["id"], "--cost", "$1", "--reason", "By the invoice")
    cli("agent", "remove", "dev")
    entries = trail()
    assert [each["action"] for each in entries] == [
        *("agent.set", "price.set", "price.set", "price.remove", "agent.set"),
        *("key.create", "charge.adjust", "key.revoke", "agent.remove"),
    ]
    assert [(each["before"], each["after"]) for each in (entries[2], entries[4])] == [
        ({"output": "2"}, {"output": "3"}),
        ({}, {"models.deny": "o3"}),
    ]
    assert entries[6]["after"]["cost_usd"] == "1"
    assert "made-up" not in json.dumps(entries)


@pytest.mark.usefixtures("each_database")
def test_a_nested_run_has_its_registered_agents_settings(tallygate, upstream):
    register("inner", {"labels.team": "core"})
    child = (*TALLYGATE, "run", "--name", "inner", "-p", script(["call"]))
    tallygate("exec", "--name", "outer", "--upstream", upstream.url, "--", *child, code=0)
    assert [(call["agent"], call["labels"]["team"]) for call in calls()] == [("inner", "core")]


def test_the_audit_trail_names_the_key_that_was_changed(upstream):
    apply(team(upstream.url))
    key_id = cli_json("key", "create", "dev", "--name", "laptop")["id"]
    cli("key", "rotate", "laptop", "--grace", "1h")
    cli("key", "revoke", "laptop")
    names = {entry["action"]: entry["key_name"] for entry in trail()}
    assert (names["key.rotate"], names["key.revoke"], names["agent.set"]) == ("laptop", "laptop", None)
    assert f"key.revoke {key_id} (laptop): state" in cli("audit").stdout
