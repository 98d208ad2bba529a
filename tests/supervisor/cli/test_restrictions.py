"""Inside a run, a command may read and tighten, but not loosen a limit or reveal a secret."""

import json
import shlex
import sys

import pytest

from supervisor import Engine, PolicyError
from supervisor.config.planning.parents import Parent
from supervisor.output.advice import without_advice
from tests.supervisor.conftest import TALLYGATE
from tests.supervisor.operating import cli, cli_json, register, serve
from tests.supervisor.scripted_agent import command, script

SET_UP = """
budget set $10 --all
budget set $5 --label person=* --action stop
agent register coder
agent register claude
config set fence on
config set plan.stop_at 90%
config set labels.person ana
config set budget.tokens.per_run 1M
agent config set coder budget.breach_action warn
budget set $1 --agent coder --model claude-opus-* --action block
agent config set coder budget.dollars.daily $5
agent config set coder models.deny gpt-*
agent config set coder labels.team core
agent config set coder plan.stop_at 80%
agent config set coder agent.KEPT secret:KEPT
agent register plain
budget set 2M --agent codex --window per_run
budget set $1 --label task=*
budget set $1 --label repo=github.com/acme/shop
"""
REFUSED = """
budget set $11 --all
budget set $9 --all --action warn
budget set $9 --all --tz Asia/Tokyo
budget set $9 --all --thresholds none
budget set $6 --label person=me --action stop
budget set $4 --label person=me
budget set $6 --agent coder --window daily
budget set $100000 --label team=*
budget remove --all
budget set 2M --agent claude --window per_run
agent register codex
agent config set claude fence off
agent config set claude plan.stop_at 100%
agent config set claude labels.person bob
agent config set claude budget.tokens.per_run 2M
agent config set claude upstreams.anthropic.base_url http://127.0.0.1:1
agent config set claude preset none
agent config set claude labels.task new
agent config set claude labels.repo github.com/acme/other
agent config set plain upstreams.bedrock.base_url http://127.0.0.1:1
exec --set upstreams.bedrock.base_url=http://127.0.0.1:1 -- env
config set budget.dollars.per_run $100
config unset budget.dollars.per_run
init --yes --budget $100
init --undo
agent config set coder budget.dollars.daily $6
agent config set coder Budget.Breach-Action warn
agent config unset coder budget.dollars.daily
agent config set coder models.deny o3
agent config set coder plan.stop_at 90%
agent config unset coder plan.stop_at
agent config set coder labels.team other
agent config set coder cost.rate.input 0
agent config set coder acp.command env
agent config set coder agent.SEEN secret:KEPT
agent remove coder
prices set gpt-5 --input 0 --output 0
prices remove gpt-5
prices reprice
prices update --url http://127.0.0.1:1
adjust c1 --cost 0 --reason none
key create coder
key resume coder
secret set KEPT
secret remove KEPT
secret move-key file
apply team.toml
verify --repair
serve --listen 127.0.0.1:0
bill --fetch openai --url http://127.0.0.1:1
doctor --set agent.SEEN=secret:KEPT -- env
exec --set agent.SEEN=secret:KEPT -- env
exec --name coder -- env
exec --upstream http://127.0.0.1:1 --set provider.api_key=secret:KEPT -- env
exec --upstream https://api.openai.com/v1 --set cost.rate.input=0 -- env
"""
ALLOWED = """
config list
config get loop.steps
budget set $9 --all
budget set $9 --all --action stop
budget set $1 --all --window daily
budget set 500k --agent claude --window per_run
budget set $4 --label person=me --action stop
agent config set coder budget.dollars.daily $4
agent config set coder models.deny gpt-*,o3
agent config set coder loop.action block
agent config set coder plan.stop_at 70%
agent config set coder model claude-haiku-4-5
agent config set coder labels.ticket 7
agent config get coder
agent register other
agent config set other acp.command opencode
budget list
budget remove --help
report
verify
export
secret list
key list
"""


@pytest.fixture
def inside(monkeypatch):
    cli("secret", "set", "KEPT", input="made-up-secret")
    cli("secret", "set", "AWS_BEARER_TOKEN_BEDROCK", input="made-up-key")
    for line in SET_UP.strip().splitlines():
        cli(*line.split())
    monkeypatch.setenv(
        "TALLYGATE_PARENT", Parent("run", "http://127.0.0.1:1", "tgr-x", False, []).as_text([])
    )
    # No engine is at that address. One whose ledger is in SQLite leaves a child to read the settings itself.
    monkeypatch.setattr("supervisor.config.planning.configuration.settings_from", lambda *_: None)


def test_what_would_loosen_or_reveal_exits_9_and_changes_nothing(inside):
    before = cli("export").stdout
    for line in REFUSED.strip().splitlines():
        assert "refused inside a run" in cli(*line.split(), code=9).stderr, line
    assert cli("export").stdout == before


def test_reading_and_tightening_go_on_working(inside):
    for line in ALLOWED.strip().splitlines():
        cli(*line.split())
    assert "9" in {each["limit"] for each in cli_json("budget", "list")["budgets"]}


async def test_the_python_interface_cannot_loosen_either(inside):
    async with Engine.open() as engine:
        await engine.register("coder", {"budget.dollars.daily": "$4"})
        with pytest.raises(PolicyError):
            await engine.register("coder", {"budget.dollars.daily": "$6"})
        with pytest.raises(PolicyError):
            await engine.register("codex", {})


def test_an_agents_webhook_does_not_keep_it_from_being_nested(tallygate):
    cli("agent", "register", "coder")
    cli("agent", "config", "set", "coder", "budget.webhook", "http://127.0.0.1:1/T000111/B000222")
    nested = (*TALLYGATE, "exec", "--name", "coder", "--upstream", "http://127.0.0.1:1", "--", "env")
    assert "T000111" not in tallygate("exec", "--", *nested, code=0).stdout


def test_a_run_is_known_without_its_variables(tallygate):
    ours = f"env -u TALLYGATE_PARENT -u TALLYGATE_RUN {shlex.join(TALLYGATE)}"
    steps = (f"{ours} budget set '${amount}' --run last >&2; echo $?" for amount in (2, 0.5))
    assert tallygate("exec", "--budget=$1", "--", "sh", "-c", "; ".join(steps), code=0).stdout == "9\n0\n"


def test_a_job_that_a_run_asks_the_host_for_is_nested_in_it(tallygate, tmp_path):
    serve(tallygate)
    asking = f"""
from tests.supervisor.operating import control, cli
_, job = control("POST", "/v1/jobs", {{"prompt": {script()!r}, "command": {command()!r}}})
print(cli("job", "wait", job["id"], "--json").stdout)
"""
    result = tmp_path / "result"
    job = tallygate.json("exec", "--result", result, "--", sys.executable, "-c", asking)
    assert job["parent"] == json.loads(result.read_text())["run"]


def test_a_run_gives_work_only_to_the_agents_that_it_started(tallygate):
    serve(tallygate)
    for name in ("users", "own"):
        register(name)
    cli("agent", "start", "users")
    asking = f"""
from tests.supervisor.operating import cli
assert "refused inside a run" in cli("agent", "send", "users", {script()!r}, code=9).stderr
cli("agent", "pause", "users")
cli("agent", "resume", "users", code=9)
for words in (["start"], ["pause"], ["resume"]):
    cli("agent", *words, "own")
cli("agent", "send", "own", {script()!r}, "--wait")
"""
    tallygate("exec", "--", sys.executable, "-c", asking, code=0)


def test_a_note_inside_a_run_gives_no_such_advice(tallygate, inside):
    assert "prices set" not in tallygate("prices", "show", "no-such-model", code=3).stderr


@pytest.mark.parametrize(
    "advice",
    [
        " To raise it, run: tallygate budget set '$2.00' --window daily --all",
        " To raise it, run again with: --budget '$2.00'\nOr run: tallygate budget set '$2' --run 1",
        " Check the name, or set cost.rate.input and cost.rate.output.",
        " Give it a larger --budget, or raise a stored one with: tallygate budget set",
        " To run it all the same, add --set metering.on_bypass=warn",
    ],
)
def test_advice_goes_and_the_facts_stay(advice):
    facts = "Budget exhausted: $1.00 spent. It resets at noon."
    assert without_advice(facts + advice) == facts


def test_a_run_is_known_by_its_shims_where_a_sandbox_hides_its_processes(tallygate):
    outer = tallygate.start("exec", "--", "sh", "-c", 'echo "$PATH"; read _')
    path = {"PATH": outer.stdout.readline().strip()}
    tallygate("budget", "remove", "--all", env=path, code=9)
    outer.communicate("\n")
    tallygate("budget", "remove", "--all", env=path, code=3)
