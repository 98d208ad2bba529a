"""The host: how it comes and goes, and the commands that talk to it."""

import json
import os
import re
import signal
import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from supervisor.config.registry import registry
from supervisor.config.state.home import Home
from supervisor.host.client import Client
from tests.supervisor.conftest import PATIENCE_SECONDS, alive
from tests.supervisor.operating import (
    IMPATIENT,
    address,
    calls,
    cli,
    cli_json,
    control,
    fetch,
    frozen,
    logged,
    register,
    serve,
    state_folder,
    states,
)
from tests.supervisor.scripted_agent import command, script

DEAF = [["ignore", "EOF", "SIGTERM"]]


@pytest.fixture(autouse=True)
def ends_background_hosts(tallygate):
    yield
    tallygate.homes.add(str(state_folder()))


def shown(name="coder"):
    return cli_json("agent", "show", name)


def test_an_operators_day_in_a_long_folder_with_spaces_and_accents(tallygate, until, tmp_path, monkeypatch):
    home = tmp_path / ("état d'été 100% " * 6) / ("très long " * 12 + "!")
    monkeypatch.setenv("TALLYGATE_HOME", str(home))
    agent = register("josé", load=True)
    assert tallygate("agent", "start", "josé", "--detach", code=0).stdout == "josé: running\n"
    host = address()
    assert stat.S_IMODE(os.stat(host["socket"]).st_mode) == 0o600
    assert cli("agent", "send", "josé", "-", "--wait", input="héllo").stdout == "héllo\n"
    cli("agent", "send", "josé", script(["stop", "refusal"]), "--wait", code=1)
    assert cli("agent", "pause", "josé").stdout == "josé: paused\n"
    assert "agent resume josé" in cli("agent", "send", "josé", "hi", code=4).stderr
    cli("agent", "resume", "josé")
    assert cli("agent", "send", "josé", script(["wait_cancel"])).stdout == ""
    assert "is in a turn" in cli("agent", "send", "josé", "hi", code=4).stderr
    assert "is cancelled" in cli("agent", "cancel", "josé").stderr
    assert "is busy with josé" in tallygate("serve", "--listen", "127.0.0.1:0", code=4).stderr
    cli("agent", "stop", "josé")
    assert "session/load" in cli("agent", "start", "josé").stderr
    cli("agent", "stop", "josé")
    assert cli("agent", "start", "josé", "--new-session").stderr == ""
    host = address()
    cli("agent", "stop", "josé")

    until(lambda: not alive(host["pid"]))
    assert address() is None
    assert not Path(host["socket"]).parent.exists()
    assert (home / "host.log").read_text() == ""
    assert agent.record().state == "stopped"


@pytest.mark.usefixtures("first_use")
def test_commands_at_once_share_one_host(tallygate, until):
    names = ["a", "b", "c", "a"]
    for name in names:
        register(name)
    starts = [tallygate.start("agent", "start", name) for name in names]
    assert sorted(start.wait(PATIENCE_SECONDS) for start in starts) == [0, 0, 0, 4]
    assert {psutil.Process(shown(name)["pid"]).parent().ppid() for name in names} == {address()["pid"]}


def test_serve_takes_over_from_an_idle_host_and_yields_to_none(tallygate, until):
    register()
    background = Client(Home.open()).call("GET", "/v1/host")
    assert background["background"]
    host = serve(tallygate)
    until(lambda: not alive(background["pid"]))
    assert f"process {host.pid}" in tallygate("serve", "--listen", "127.0.0.1:0", code=4).stderr
    cli("agent", "start", "coder")
    assert psutil.Process(shown()["pid"]).parent().ppid() == host.pid


def test_a_command_that_meets_a_leaving_host_starts_the_next(monkeypatch):
    register()
    ensure_host, sent_away = Client._ensure_host, []

    def then_it_leaves(client, deadline):
        ensure_host(client, deadline)
        if not sent_away:
            sent_away.append(address()["pid"])
            assert control("POST", "/v1/host/leave") == (200, {"leaving": True})

    monkeypatch.setattr(Client, "_ensure_host", then_it_leaves)
    assert cli("agent", "start", "coder").stdout == "coder: running\n"
    assert address()["pid"] != sent_away[0]


def test_a_leaving_host_answers_a_command_that_has_already_connected(tallygate, until):
    host, path = serve(tallygate), Path(address()["socket"])
    with socket.socket(socket.AF_UNIX) as early:
        early.connect(str(path))
        host.terminate()
        until(lambda: not path.exists())
        early.sendall(b"GET /v1/host HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert early.recv(100).startswith(b"HTTP/1.1 503")
    assert host.wait(PATIENCE_SECONDS) == 0


def test_a_host_that_cannot_start_says_why():
    register()
    Home.open().rates.write_text('"m.input" = "2,50"')
    assert "prices.toml: m.input: '2,50' is ambiguous" in cli("agent", "start", "coder", code=2).stderr


def test_sigterm_stops_agents_side_by_side_and_drains_their_calls(tallygate, upstream, until, tmp_path):
    host, names = serve(tallygate), ["a", "b", "c"]
    for name in names:
        # None exits until all three have had their input closed.
        meeting = [["touch", tmp_path / name], *(["wait_file", tmp_path / other] for other in names)]
        register(name, {"acp.eof_grace_ms": "1h", "metering.upstream_base_url": upstream.url}, eof=meeting)
        cli("agent", "start", name)
    pids, key = [shown(name)["pid"] for name in names], cli_json("key", "create", "a")["key"]
    cli("agent", "pause", "c")
    upstream.open.clear()
    waiting = tallygate.start("agent", "send", "a", script(["call"]), "--json")
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(fetch, host.url, key=key)
        until(lambda: len(upstream.requests) == 2)
        host.terminate()
        until(lambda: not any(map(alive, pids)))
        assert fetch(host.url, "/readyz", None, None)[0] == 503
        upstream.open.set()
        assert reply.result()[0] == 200
    assert host.wait(PATIENCE_SECONDS) == 0
    assert json.loads(waiting.communicate()[0])["stop_reason"] == "aborted"
    assert {(shown(name)["state"], shown(name)["reason"]) for name in names} == {
        ("stopped", "its host stopped")
    }
    assert [call["basis"] for call in calls()] == ["provider"] * 2
    assert cli_json("report")["total"]["input_tokens"] == upstream.total.input_tokens
    assert address() is None
    cli("verify")


def test_the_next_host_ends_what_a_killed_one_left(tallygate, upstream, until, tmp_path):
    host = serve(tallygate)
    settings = {"metering.upstream_base_url": upstream.url}
    register("deaf", settings, start=[["ignore", "EOF"]])
    register("paused", start=[["ignore", "EOF"]])
    register("parent", start=[["spawn", tmp_path / "tool", "orphan"]])
    names = ["deaf", "paused", "parent"]
    for name in names:
        cli("agent", "start", name)
    cli("agent", "pause", "paused")
    lasting = script(["ignore", "EOF"], ["touch", str(tmp_path / "job")], ["hang"])
    job = cli("run", "--background", "-p", lasting, "--", *command()).stdout.strip()
    upstream.open.clear()
    waiting = tallygate.start("agent", "send", "deaf", script(["call"]), "--wait")
    until(lambda: upstream.requests and (tmp_path / "job").exists())
    pids = [
        shown("deaf")["pid"],
        shown("paused")["pid"],
        *((tmp_path / f).read_text() for f in ("tool", "job")),
    ]

    host.kill()
    host.wait()
    assert "host went away" in waiting.communicate()[1]
    assert all(map(alive, pids))
    assert {(shown(name)["state"], shown(name)["reason"]) for name in names} == {
        ("failed", registry.HOST_DIED)
    }
    assert "host was killed" in cli("job", "wait", job, code=1).stderr

    assert cli("agent", "start", "deaf").stdout == "deaf: running\n"
    assert not any(map(alive, pids))
    assert states(registry.get(Home.open(), "paused"))[-2:] == ["paused", "failed"]
    assert [call["basis"] for call in calls()] == ["hold"]


def test_stop_and_cancel_end_a_killed_hosts_processes_with_no_host(tallygate, until, tmp_path):
    host = serve(tallygate)
    register(start=[["ignore", "EOF"]])
    cli("agent", "start", "coder")
    lasting = script(["ignore", "EOF"], ["touch", str(tmp_path / "job")], ["hang"])
    job = cli("run", "--background", "-p", lasting, "--", *command()).stdout.strip()
    until((tmp_path / "job").exists)
    pids = [shown()["pid"], (tmp_path / "job").read_text()]
    host.kill()
    host.wait()
    assert "have been ended" in cli("agent", "stop", "coder").stdout
    cli("job", "cancel", job)
    assert not any(map(alive, pids))
    assert address()["pid"] == host.pid


@pytest.mark.usefixtures("first_use")
def test_secrets_show_nowhere_and_every_file_is_private(tallygate, upstream, monkeypatch):
    key, token = "sk-made-up-provider-key", 'made-up "token" of the caller'
    tallygate.forks = False
    host = serve(tallygate)
    monkeypatch.setenv("CALLERS", token)
    said = [cli("secret", "set", "STORED", input=key)]
    settings = {"provider.api_key": "secret:STORED", "agent.GIVEN": "secret:CALLERS"}
    register("coder", {"metering.upstream_base_url": upstream.url, **settings})
    leaking = script(["call"], ["dump"], ["stderr", f"{token}\n"], ["say", token[:4]], ["say", token[4:]])
    said += [cli("agent", "start", "coder"), cli("agent", "send", "coder", leaking, "--wait")]
    job = cli("run", "--background", "--name", "coder", "-p", leaking).stdout.strip()
    said += [cli("job", "wait", job), cli("job", "list", "--json")]
    said += [
        cli("agent", *words.split())
        for words in ("show coder", "list --json", "config get coder", "logs coder")
    ]
    agent = psutil.Process(shown()["pid"])
    assert agent.environ()["GIVEN"] == token
    assert key not in str(agent.environ())
    assert upstream.calls[0].key == key

    files = [path for path in state_folder().rglob("*") if path.is_file() and path.name != "secrets.toml"]
    said = [done.stdout + done.stderr for done in said]
    everything = str(
        [said, agent.cmdline(), psutil.Process(host.pid).cmdline(), [*map(Path.read_bytes, files)]]
    )
    assert key not in everything
    assert not re.search(r"made-up \W+token", everything)
    assert "***\n" in said[2]
    assert [path for path in state_folder().rglob("*") if path.stat().st_mode & 0o077] == [host.log]


def test_logs_are_followed_and_ctrl_c_cancels_a_turn(tallygate, until):
    serve(tallygate)
    agent = register()
    follower = tallygate.start("agent", "logs", "coder", "--follow", "--json")
    cli("agent", "start", "coder")
    prompt = script(["stderr", "\x1b[2Joops\n"], ["permission"], ["say", "\n"], ["wait_cancel"])
    sender = tallygate.start("agent", "send", "coder", prompt, "--wait")
    assert sender.stdout.readline() == "no\n"
    sender.send_signal(signal.SIGINT)
    assert sender.wait(PATIENCE_SECONDS) == 130
    assert shown()["state"] == "running"

    lines = [json.loads(follower.stdout.readline())]
    while "Stop reason: aborted" not in lines[-1]["text"]:
        lines.append(json.loads(follower.stdout.readline()))
    assert {line["stream"] for line in lines} == {"engine", "agent-out", "agent-err", "prompt"}
    assert lines[0]["text"] == "State: stopped -> starting"
    assert [line["at"] for line in lines] == sorted(line["at"] for line in lines)
    assert any("execute" in text for text in logged(agent))
    assert "agent-err \\x1b[2Joops" in cli("agent", "logs", "coder").stdout


def test_a_job_has_the_result_of_a_foreground_run(tallygate, upstream, tmp_path, monkeypatch):
    serve(tallygate)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OF_THE_CALLER", "yes")
    cases = [
        ([], script(["call"], ["permission"], ["context", 5, 10]), 0),
        (["--budget", "0 tokens"], "hi", 7),
        ([], script(["say", "half"], ["exit", 3]), 1),
    ]
    for options, prompt, code in cases:
        words = ["run", "--json", "--upstream", upstream.url, *options, "-p", prompt]
        front = tallygate.json(*words, "--", *command(), code=code)
        back = json.loads(cli(*words, "--background", "--", *command(), code=None).stdout)
        if front["run"]:
            job = back["job"]
            back = json.loads(cli("job", "wait", job, "--json", code=code).stdout.replace(job, front["run"]))
        assert back == front
    assert [job["state"] for job in cli_json("job", "list")["jobs"]] == ["done", "done"]

    job = cli("run", "--background", "-p", script(["dump"]), "--", *command()).stdout.strip()
    seen = json.loads(cli("job", "wait", job).stdout)
    assert (seen["cwd"], seen["env"]["OF_THE_CALLER"]) == (str(tmp_path), "yes")


def test_jobs_are_cancelled_timed_out_and_outlive_their_host(tallygate):
    host = serve(tallygate)

    def start(*options):
        return cli("run", "--background", *options, "-p", script(["hang"]), "--", *command()).stdout.strip()

    cancelled, late, last = start(), start("--timeout", "50ms"), start()
    assert "still running" in cli("job", "wait", cancelled, "--timeout", "10ms", code=6).stderr
    cli("job", "cancel", cancelled)
    assert "has ended" in cli("job", "cancel", cancelled, code=4).stderr
    cli("job", "wait", late, code=6)
    assert cli("job", "list").stdout.splitlines()[-1].split()[::3] == [last, "running"]
    host.terminate()
    host.wait(PATIENCE_SECONDS)
    for job in (cancelled, last):
        assert cli_json("job", "wait", job, code=130)["stop_reason"] == "aborted"
    for verb in ("wait", "cancel"):
        cli("job", verb, "../host", code=3)


def test_fifty_agents_with_stuck_ones_among_them(tallygate, upstream, until):
    host = serve(tallygate)
    names = [f"a{number:02}" for number in range(50)]
    stuck = {
        "a00": {"start": DEAF, "new": [["ignore", "stdin"]]},
        "a01": {"start": DEAF, "prompt": [["stderr", "noise " * 20 + "\n", 100_000]] * 100},
        "a02": {"start": DEAF, "prompt": [["hang"]]},
    }
    agents = [
        register(name, {"metering.upstream_base_url": upstream.url, **IMPATIENT}, **stuck.get(name, {}))
        for name in names
    ]

    def each(names, verb, body=None):
        with ThreadPoolExecutor(len(names)) as threads:
            return list(threads.map(lambda name: control("POST", f"/v1/agents/{name}/{verb}", body), names))

    pids = [status["pid"] for _, status in each(names, "start")]
    assert each(list(stuck), "prompts", {"prompt": "x" * 2**21}) == [(202, {"sent": True})] * 3
    answers = each(names[3:], "prompts", {"prompt": script(["call", 2], ["say", "done"]), "wait": True})
    assert [answer[-1]["result"]["text"] for answer in answers] == ["done"] * 47
    assert fetch(host.url, "/healthz", body=None)[0] == 200
    assert [status["state"] for _, status in each(names[:10], "pause")] == ["paused"] * 10
    until(lambda: all(map(frozen, pids[:10])))

    host.terminate()
    assert host.wait(PATIENCE_SECONDS) == 0
    assert not any(map(alive, pids))
    assert {agent.record().state for agent in agents} == {"stopped"}
    total = cli_json("report")["total"]
    assert (total["calls"], total["input_tokens"]) == (94, upstream.total.input_tokens)
    cli("verify")
