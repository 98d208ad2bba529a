"""`tallygate doctor`, on a small agent whose faults can be chosen."""

import asyncio
import json
import os
import sys

import pytest

from supervisor.cli.try_out.stand_in.model import StandInModel
from tests import fork_server

KEY = "made-up-real-key"
AGENT = """
import json, os, sys, urllib.request
json.dump(dict(os.environ), open(sys.argv[1], "w"))
fault = os.environ.get("FAULT")
if fault == "crash":
    sys.exit("cannot find \\x1b[2Jmy config")
for message in map(json.loads, sys.stdin):
    if fault == "silent":
        continue
    url = os.environ.get(os.environ.get("READS", "OPENAI_BASE_URL"))
    if url and message["method"] == "session/prompt":
        body = json.dumps({"model": os.environ.get("MODEL", "gpt-5"), "messages": []}).encode()
        urllib.request.urlopen(url + "/chat/completions", body).read()
    if fault == "more":
        print('KTESIO_USAGE {"sequence": 0, "input_tokens": 9000, "output_tokens": 900}', file=sys.stderr)
    result = {"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"}
    print(json.dumps({"jsonrpc": "2.0", "id": message.get("id"), "result": result}), flush=True)
"""


@pytest.fixture
def agent(tmp_path):
    (tmp_path / "agent.py").write_text(AGENT)
    return [sys.executable, str(tmp_path / "agent.py"), str(tmp_path / "seen.json")]


@pytest.fixture
def tallygate(tmp_path):
    async def run(*arguments):
        own = {"PATH": os.environ["PATH"], "TALLYGATE_HOME": str(tmp_path / "state"), "MINE": KEY}
        command = [*fork_server.COMMAND, *arguments]
        done = await asyncio.to_thread(fork_server.run, command, fork_server.VARIABLES | own)
        return done.returncode, done.stdout, done.stderr

    return run


@pytest.mark.parametrize(
    ("settings", "states", "advice"),
    [
        ([], "ok ok ok", "Give --upstream URL"),
        (["agent.FAULT=crash"], "failed skipped skipped", "cannot find \\x1b[2Jmy config"),
        (["agent.READS=ODD_URL"], "ok failed skipped", "{proxy_url}"),
        (["agent.READS=ODD_URL", "preset=gemini"], "ok failed skipped", "outrank the gemini preset"),
        (["agent.READS=ODD_URL", "agent.ODD_URL={proxy_url}"], "ok ok ok", "1 call reached"),
        (["agent.FAULT=more"], "ok failed ok", "reported more usage"),
        (["agent.MODEL=my model"], "ok ok failed", "tallygate prices set 'my model' --input"),
        (["agent.MODEL=mine", "cost.rate.input=1", "cost.rate.output=2"], "ok ok ok", "price for mine"),
    ],
)
async def test_each_fault_is_named_with_its_fix(tallygate, agent, settings, states, advice):
    code, out, err = await tallygate("doctor", *(f"--set={each}" for each in settings), "--", *agent)
    assert [line.split()[0] for line in out.splitlines() if line[0] != " "] == states.split()
    assert (code, out.count("   fix   ")) == (states.count("failed"),) * 2
    assert advice in out + err


async def test_a_silent_agent_fails_the_handshake_at_the_time_limit(tallygate, agent):
    code, out, _ = await tallygate(
        "doctor", "--json", "--timeout=1s", "--set=agent.FAULT=silent", "--", *agent
    )
    handshake = json.loads(out)["checks"][0]
    assert (code, handshake["state"]) == (1, "failed")
    assert "time limit" in handshake["finding"]


async def test_a_registered_agent_is_tried_without_its_upstream_key_budget_or_ledger(
    tallygate, agent, tmp_path
):
    await tallygate("agent", "register", "coder", "--kind", "acp")
    await tallygate("prices", "set", "mine", "--input", "1", "--output", "2")
    async with StandInModel() as upstream:
        for key, value in {
            "acp.command": agent[0],
            "acp.args": " ".join(agent[1:]),
            "metering.upstream_base_url": upstream.url,
            "provider.api_key": "secret:MINE",
            "agent.COPY": "secret:MINE",
            "budget.tokens.daily": "1",
        }.items():
            assert (await tallygate("agent", "config", "set", "coder", key, value))[0] == 0
        code, out, err = await tallygate("doctor", "coder", "--set", "agent.MODEL=mine")
    assert code == 0, out + err
    assert not upstream.calls
    assert KEY not in (tmp_path / "seen.json").read_text()
    assert (await tallygate("calls", "--json"))[:2] == (0, "")


@pytest.mark.parametrize(
    ("arguments", "code", "advice"),
    [
        (["opencode", "acp"], 2, "doctor -- COMMAND"),
        (["hermes-acp"], 3, "doctor -- COMMAND"),
        (["--", "no-such-program"], 2, "was not found"),
    ],
)
async def test_a_mistake_says_what_to_type(tallygate, arguments, code, advice):
    ended, _, err = await tallygate("doctor", *arguments)
    assert ended == code
    assert advice in err


async def test_with_no_agent_named_it_checks_the_machine_and_each_installed_agent(
    tallygate, tmp_path, monkeypatch
):
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(folder))
    code, out, err = await tallygate("doctor")
    assert (code, out.split()[:4], "No known agent" in err) == (0, ["This", "machine", "ok", "ledger"], True)
    for name, text in {
        "codex-acp": f"import sys; sys.argv.insert(1, '/dev/null'){AGENT}",
        "claude": "",
    }.items():
        (folder / name).write_text(f"#!{sys.executable}\n{text}")
        (folder / name).chmod(0o700)
    code, out, _ = await tallygate("doctor", "--json")
    states = {
        name: [check["state"] for check in each["checks"]] for name, each in json.loads(out)["agents"].items()
    }
    assert (code, states) == (1, {"claude": ["ok", "failed", "skipped"], "codex-acp": ["ok", "ok", "ok"]})


@pytest.mark.parametrize(("settings", "is_named"), [([], True), (["--set=preset=codex"], False)])
async def test_it_names_an_agent_whose_model_gets_no_notices(tallygate, agent, settings, is_named):
    _, out, err = await tallygate("doctor", *settings, "--", *agent)
    assert "handshake" in out
    assert ("no way to tell this agent's model" in " ".join((out + err).split())) == is_named
