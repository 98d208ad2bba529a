"""`tallygate budget add`, and the options for models, overdrafts and contacts."""

import pytest

from ledger.rules.budgets import Budget
from ledger.rules.commands import EndRun, Hold, Owner, Settle
from ledger.rules.scopes import agent_scope
from ledger.rules.windows import DAY_MS
from supervisor.config.planning.meter_config import meter_config_of
from supervisor.config.settings.settings import Settings
from supervisor.config.state.home import Home
from supervisor.process import processes
from tests.ledger.rig import DOLLAR, Engine, Rig, ask, charge
from tests.supervisor.operating import cli, cli_json, register
from tests.supervisor.terminal import Terminal


@pytest.fixture
def engine(tallygate):
    with Home.open().database() as database, database.read() as connection:
        now_ms = database.now_ms(connection)
    rig = Rig(Home.open().root / "ledger.db")
    rig.now_ms = now_ms
    engine = Engine(rig, Owner("engine", processes.machine(), processes.identity(), processes.is_alive))
    yield engine
    engine.committer.close()
    rig.close()


def own(window="per_run", limit=DOLLAR):
    return [Budget(agent_scope("coder"), "dollars", window, limit, stored=False)]


def limits():
    return {each["scope"]: each["limit"] for each in cli_json("budget", "list")["budgets"]}


@pytest.mark.parametrize("window", ["per_run", "daily"])
@pytest.mark.parametrize("words", [(), ("--run", "last")])
def test_the_live_run_is_topped_up_though_another_started_later(engine, window, words):
    live = engine.start(budgets=own(window))
    engine.rig.now_ms += 1
    engine.commit(EndRun(engine.start("other").run))
    cli("budget", "add", "$1", *words)
    assert "Its limit is $4.00" in cli("budget", "add", "$2", *words).stdout
    assert not isinstance(engine.hold(live, 4_000_001), Hold)
    assert isinstance(engine.hold(live, 4_000_000), Hold)


def test_of_several_live_runs_one_must_be_named(engine):
    first, second = engine.start(budgets=own()), engine.start(budgets=own())
    for words in (("add", "$1"), ("set", "$5", "--run", "last")):
        listed = cli("budget", *words, code=2).stderr
        assert first.run in listed
        assert second.run in listed
    assert f"run {first.run}. Its limit is $2.00" in cli("budget", "add", "$1", "--run", first.run).stdout


def test_a_tighter_stored_budget_is_named_and_left_alone(engine):
    cli("budget", "set", "$2", "--all", "--window", "daily")
    engine.start(budgets=own())
    assert "daily budget of $2.00 for everything, which has only" in cli("budget", "add", "$5").stderr
    assert limits() == {"all": "2"}


def test_one_persons_top_up_is_theirs_alone_and_ends_with_the_window(engine):
    cli("budget", "set", "$1", "--label", "person=*", "--window", "daily")
    cli("budget", "add", "$5", "--label", "person=ana")
    assert limits() == {"label:person=*": "1", "label:person=ana": "6"}
    assert "person=ana" not in cli("export").stdout
    assert '"budget.add"' in cli("audit", "--json").stdout
    ana, ben = (engine.start(labels={"person": name}) for name in ("ana", "ben"))
    assert not isinstance(engine.hold(ben, 2_000_000), Hold)
    engine.spend(ana, 2_000_000)
    engine.rig.now_ms += DAY_MS
    assert not isinstance(engine.hold(ana, 2_000_000), Hold)


def test_a_top_up_goes_with_its_budget_and_is_no_setting(engine):
    register("coder", {"budget.dollars.daily": "$1"})
    cli("budget", "add", "$5", "--agent", "coder")
    assert cli("agent", "config", "get", "coder", "budget.dollars.daily").stdout.strip() == "1"
    cli("budget", "remove", "--agent", "coder")
    cli("budget", "set", "$1", "--agent", "coder", "--window", "daily")
    assert limits() == {"agent:coder": "1"}


def test_setting_a_limit_ends_its_top_up(tallygate):
    cli("budget", "set", "$1", "--all")
    cli("budget", "add", "$500", "--all")
    cli("budget", "set", "$6", "--all")
    assert limits() == {"all": "6"}


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (("add", "$1"), 3, "No run is live"),
        (("add", "$0", "--all", "--window", "daily"), 2, "more than nothing"),
        (("add", "$1", "--all"), 2, "--window daily; --window monthly"),
        (("add", "5k tokens", "--all"), 3, "no such budget in tokens"),
        (("add", "$1", "--label", "person=*"), 2, "person=VALUE"),
        (("set", "$1", "--model", "a, b"), 2, "not one model"),
        (("set", "5k tokens", "--all", "--overdraft", "$1"), 2, "Only a budget in dollars"),
    ],
)
def test_what_cannot_be_done_says_why(tallygate, words, code, said):
    for window in ("daily", "monthly"):
        cli("budget", "set", "$1", "--all", "--window", window)
    assert said in cli("budget", *words, code=code).stderr


def test_the_team_file_keeps_models_overdrafts_and_contacts(tallygate, tmp_path):
    cli("budget", "set", "$9", "--model", "Claude-Opus-*", "--overdraft", "$1", "--contact", "Dana")
    cli("budget", "set", "$2", "--model", "claude-opus-*", "--label", "person=*", "--window", "daily")
    before, file = cli_json("budget", "list"), tmp_path / "team.toml"
    file.write_text(cli("export").stdout)
    cli("budget", "remove", "--model", "claude-opus-*")
    cli("budget", "remove", "--model", "claude-opus-*", "--label", "person=*")
    assert limits() == {}
    cli("apply", file)
    assert cli_json("budget", "list") == before
    assert list(limits()) == ["model:claude-opus-*", "model:claude-opus-* label:person=*"]


def test_a_persons_keys_share_their_calls_a_minute(engine):
    settings = Settings({"rate.calls_per_minute_per_person": "1"}, str)

    def goes(**labels):
        account = engine.start(labels=labels)
        command = ask(account, 10)
        command.rates = meter_config_of(account.run, "coder", settings, [], labels).policy.rates
        return isinstance(engine.decide(command), Hold)

    assert [goes(person="ana"), goes(person="ana"), goes(person="ben")] == [True, False, True]
    assert [goes(), goes()] == [True, True]


def test_at_a_terminal_the_user_is_asked_which_run(engine):
    first = engine.start(budgets=own())
    engine.rig.now_ms += 1
    engine.start(budgets=own())
    with Terminal("budget", "add", "$1") as terminal:
        terminal.expect_on_screen("Which run")
        terminal.type("2\r")
        terminal.expect_on_screen(f"Added .* run {first.run}")


@pytest.mark.parametrize(
    "words",
    [
        ("add", "$1", "--model", "gpt-5"),
        ("set", "$2", "--model", "GPT-5"),
        ("set", "$1", "--model", "gpt-5", "--overdraft", "$1"),
        ("set", "$1", "--model", "gpt-5", "--action", "wait"),
    ],
)
def test_none_of_them_loosens_a_limit_inside_a_run(tallygate, monkeypatch, words):
    cli("budget", "set", "$1", "--model", "gpt-5")
    monkeypatch.setattr("supervisor.cli.restrictions.is_inside_a_run", lambda: True)
    cli("budget", *words, code=9)
    cli("budget", "set", "$0.5", "--model", "gpt-5")


@pytest.mark.parametrize(("on_plan", "whole"), [(0, 10), (9_500_000, 12)])
def test_a_top_up_keeps_the_limit_for_a_plan_apart_from_that_for_billed_money(engine, on_plan, whole):
    cli("budget", "set", "$1", "--all", "--window", "per_run")
    run = engine.start(budgets=own(limit=10 * DOLLAR))

    def hold_on_plan(tokens):
        request = ask(run, tokens)
        request.credential = "subscription"
        return engine.decide(request)

    if on_plan:
        hold = hold_on_plan(on_plan)
        engine.commit(Settle(hold, charge(on_plan)._replace(credential="subscription")))
    cli("budget", "add", "$2")
    room, billed = whole * 1_000_000 - on_plan, 2_500_000 if on_plan else 3_000_000
    assert not isinstance(engine.hold(run, billed + 1), Hold)
    assert not isinstance(hold_on_plan(room + 1), Hold)
    assert isinstance(hold_on_plan(room), Hold)
    cli("budget", "set", "$30", "--run", run.run)
    assert isinstance(engine.hold(run, 15_000_000), Hold)


def test_an_amount_that_the_shell_took_for_a_variable_is_explained(tallygate):
    assert "single quotes" in cli("budget", "add", code=2).stderr
    assert "tokens" not in cli("budget", "add", "1.50", code=2).stderr


def test_the_list_of_budgets_names_the_default_limits(tallygate):
    cli("config", "set", "budget.dollars.per_run", "$3")
    assert "budget.dollars.per_run is $3" in cli("budget", "list").stderr
