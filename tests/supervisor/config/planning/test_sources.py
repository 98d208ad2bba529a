"""Settings come from the user's defaults, the command and a project's file, which may only tighten."""

import os
import subprocess

import pytest

from ledger.errors import InvalidError
from supervisor.config.planning.configuration import Configuration
from supervisor.config.planning.launch import Launch
from supervisor.config.planning.parents import Parent
from supervisor.config.planning.plan import Plan
from supervisor.config.settings.settings import SETTINGS
from supervisor.config.state.home import Home
from tests.supervisor.config.planning.test_shims import program
from tests.supervisor.operating import cli, cli_json, state_folder

DOLLAR, PER_RUN, URL = 10**9, "budget.dollars.per_run", "metering.upstream_base_url"


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "clone" / "src").mkdir(parents=True)
    monkeypatch.chdir(folder)
    return folder.parent / ".tallygate.toml"


def plan(given=None, command="true", **variables):
    launch = Launch([command], None, given or {}, {"PATH": os.environ["PATH"], **variables}, os.getcwd())
    return Plan(Home.open(), launch, "program")


def test_a_default_applies_until_the_command_replaces_it_or_it_is_unset(project):
    cli("config", "set", "Budget.Dollars.Per-Run", "$5")
    assert cli("config", "get", PER_RUN).stdout == "$5\n"
    assert [plan(given).settings[PER_RUN] for given in ({}, {PER_RUN: "9"})] == [5 * DOLLAR, 9 * DOLLAR]
    cli("config", "set", PER_RUN, "lots", code=2)
    assert "The nearest is" in cli("config", "set", "budget.dolars.daily", "1", code=2).stderr
    cli("config", "unset", PER_RUN)
    cli("config", "get", PER_RUN, code=3)
    assert (plan().settings[PER_RUN], cli("config", "get", "loop.steps").stdout) == (None, "10\n")


def test_a_default_that_is_not_understood_stops_the_run_and_can_be_unset(project):
    (state_folder() / "config.toml").write_text('"budget.dollar.per_run" = "$1"\n')
    with pytest.raises(InvalidError, match=r"config\.toml: There is no setting"):
        plan()
    cli("config", "unset", "budget.dollar.per_run")
    assert plan().settings.given == {}


def test_the_list_says_where_each_value_comes_from(project):
    cli("config", "set", PER_RUN, "$5")
    cli("config", "set", "loop.steps", "4")
    project.write_text(f'"{PER_RUN}" = "$3"\n"loop.steps" = 50\n')
    assert cli_json("config", "list")["settings"] == {
        PER_RUN: {"value": "$3", "source": "project", "file": str(project)},
        "loop.steps": {"value": "4", "source": "user", "file": str(state_folder() / "config.toml")},
    }
    assert str(project) in cli("config", "list").stdout


def test_a_default_key_is_encrypted_and_goes_only_to_its_own_upstream(project):
    for key, text in {URL: "http://127.0.0.1:1", "provider.api_key": "made-up", "cost.rate.input": 0}.items():
        cli("config", "set", key, text)
    assert "made-up" not in (state_folder() / "config.toml").read_text() + cli("config", "list").stdout
    assert plan().upstream.key == "made-up"
    other = plan({URL: "http://127.0.0.1:2"})
    assert (other.upstream.key, other.settings["cost.rate.input"]) == (None, None)


def test_neither_a_nested_run_nor_a_gateways_key_takes_the_defaults(project):
    cli("config", "set", PER_RUN, "$5")
    marker = Parent("run", "http://127.0.0.1:2", "tgr-token", False, []).as_text([])
    assert plan(TALLYGATE_PARENT=marker).settings[PER_RUN] is None
    project.write_text(f'"{PER_RUN}" = "$3"')
    assert plan(TALLYGATE_PARENT=marker).settings[PER_RUN] == 3 * DOLLAR
    assert Configuration(Home.open(), Launch((), "a", {}, {}, os.getcwd()), {}).settings[PER_RUN] is None


@pytest.mark.parametrize(
    ("key", "ours", "theirs", "expected"),
    [
        (PER_RUN, None, "$3", 3 * DOLLAR),
        (PER_RUN, "5", "$3", 3 * DOLLAR),
        (PER_RUN, "1", "$3", DOLLAR),
        ("budget.tokens.daily", "1000", "500k", 1000),
        ("budget.breach_action", "stop", "block", "stop"),
        ("budget.breach_action", "warn", "block", "block"),
        ("loop.action", None, "off", "warn"),
        ("loop.steps", None, "500", 10),
        ("plan.stop_at", "80%", "90%", 8_000),
        ("plan.stop_at", "80", "62.5 %", 6_250),
        ("plan.stop_at", None, "100%", 10_000),
        ("rate.calls_per_minute", "5", "6", 5),
        ("models.deny", "o3", "", ("o3",)),
        ("models.deny", "o3", "gpt-*", ("o3", "gpt-*")),
        ("models.allow", "claude-*", "", ("claude-*",)),
        ("models.allow", "claude-*", "*", ("claude-*",)),
        ("models.allow", "claude-*", "claude-haiku-*,gpt-5", ("claude-haiku-*",)),
        ("labels.team", "core", "other", "core"),
        ("labels.team", None, "other", "other"),
    ],
)
def test_a_project_only_tightens(project, key, ours, theirs, expected):
    project.write_text(f'"{key}" = "{theirs}"')
    assert plan({key: ours} if ours else {}).settings[key] == expected


def test_every_other_setting_is_an_error_in_a_project(project):
    allowed = {"budget.tokens.WINDOW", "budget.dollars.WINDOW", "budget.breach_action", "labels.KEY"}
    allowed |= {
        "plan.stop_at",
        "loop.steps",
        "loop.action",
        "rate.calls_per_minute",
        "models.allow",
        "models.deny",
    }
    lines = [f'"{key.replace("NAME", "x")}" = "1"' for key in SETTINGS if key not in allowed]
    lines += ['"budget.breach_action" = "warn"', f'"{PER_RUN}" = "Secret:X"', '"models.deny" = "secret:X"']
    for line in lines:
        project.write_text(line)
        with pytest.raises(InvalidError, match="may only add labels and tighten limits"):
            plan()
    for line in (
        '"labels.repo" = "a"',
        '"labels.branch" = "a"',
        f'[labels]\n"{PER_RUN}" = "1"',
        "budget = $3",
    ):
        project.write_text(line)
        assert str(project) in cli("exec", "--", "true", code=2).stderr


def test_a_clone_cannot_hide_the_file_above_it_or_bring_a_device(project, tmp_path):
    (tmp_path / project.name).write_text(f'"{PER_RUN}" = "$1"\n"labels.team" = "core"')
    project.write_text(f'"{PER_RUN}" = "$100"\n"labels.team" = "other"')
    assert [plan().settings[key] for key in (PER_RUN, "labels.team")] == [DOLLAR, "core"]
    project.unlink()
    os.mkfifo(project)
    with pytest.raises(InvalidError, match="not a regular file"):
        plan()


def test_a_projects_label_opens_no_new_balance(project):
    cli("budget", "set", "$1", "--label", "person=*")
    project.write_text('[labels]\nperson = "new"\nteam = "core"')
    found = plan()
    assert found.labels(found.settings) == {"team": "core"}
    assert any("labels.person" in note and "ignored" in note for note in found.notes)


def test_a_run_is_labelled_with_its_branch(project):
    subprocess.run(["git", "init", "-q", "-b", "fix/login", project.parent], check=True)
    assert plan().usual_labels == {"repo": "clone", "branch": "fix/login"}


@pytest.mark.parametrize(
    ("agent", "variables", "expected"),
    [
        ("claude", {}, ("https://api.anthropic.com", True)),
        ("codex", {}, ("https://chatgpt.com/backend-api/codex", True)),
        ("claude", {"ANTHROPIC_API_KEY": "made-up"}, ("https://api.anthropic.com", False)),
        ("claude", {"ANTHROPIC_BASE_URL": "https://gateway.example"}, None),
    ],
)
def test_under_a_default_budget_a_subscription_pays(project, tmp_path, agent, variables, expected):
    program(tmp_path / agent, "#!/bin/sh\necho Logged in using ChatGPT\n")
    cli("config", "set", PER_RUN, "$5")
    found = plan(command=agent, PATH=str(tmp_path), HOME=str(tmp_path), **variables)
    assert (found.upstream and (found.upstream.base_url, found.own_login)) == expected


def test_a_default_can_choose_the_login_over_an_exported_key(project, tmp_path):
    program(tmp_path / "claude", "#!/bin/sh\n")
    cli("config", "set", "provider.own_login", "true")
    assert plan(command="claude", PATH=str(tmp_path), ANTHROPIC_API_KEY="made-up").own_login
    assert plan(ANTHROPIC_API_KEY="made-up").upstream.key == "made-up"


@pytest.mark.parametrize("words", ["-C clone", "exec --cd=clone/src hello", "-Cclone"])
def test_the_folder_that_codex_is_told_to_work_in_gives_the_limit_and_the_labels(project, tmp_path, words):
    project.write_text(f'"{PER_RUN}" = "$3"\n')
    subprocess.run(["git", "init", "--quiet", "--initial-branch=topic", project.parent], check=True)
    (codex := tmp_path / "codex").touch(0o700)
    launch = Launch([str(codex), *words.split()], None, {}, {}, str(tmp_path))
    found = Plan(Home.open(), launch, "program")
    assert (found.settings[PER_RUN], found.usual_labels["branch"]) == (3 * DOLLAR, "topic")
    assert found.cwd == tmp_path


@pytest.mark.parametrize(("action", "dollars"), [("block", 50), ("warn", 10)])
def test_a_registered_agents_higher_limit_takes_the_place_of_the_default(project, action, dollars):
    cli("config", "set", PER_RUN, "$10")
    cli("agent", "register", "true")
    cli("budget", "set", "$50", "--agent", "true", "--window", "per_run", "--action", action)
    assert [plan(command=each).settings[PER_RUN] for each in ("true", "env")] == [
        dollars * DOLLAR,
        10 * DOLLAR,
    ]
    project.write_text(f'"{PER_RUN}" = "$3"\n')
    assert plan().settings[PER_RUN] == 3 * DOLLAR
