"""The two interfaces for programs: the Python API and the control API, as docs/embedding.md gives them."""

import json
import re
import subprocess
import sys

import supervisor
from tests.supervisor.conftest import PATIENCE_SECONDS, ROOT
from tests.supervisor.operating import cli_json, control, fetch, register, serve
from tests.supervisor.scripted_agent import command, script

PAGE = (ROOT / "docs" / "embedding.md").read_text()
START, PROMPTS = "POST /v1/agents/coder/start", "POST /v1/agents/coder/prompts"
JOB = {"prompt": "hi", "command": command()}
WRONG = [
    ("GET /nothing", None, 404, "Not Found"),
    ("DELETE /v1/agents/coder", None, 405, "Method Not Allowed"),
    ("GET /v1/agents/nobody", None, 404, "no agent nobody"),
    ("GET /v1/agents/..%2F..%2Fx", None, 400, "not a name"),
    ("GET /v1/jobs/..%2Fhost", None, 404, "no job"),
    ("POST /v1/jobs/none/cancel", None, 404, "no job"),
    ("POST /v1/host/leave", None, 409, "already serves"),
    ("POST /v1/agents/coder/stop", None, 409, "its state is stopped"),
    (PROMPTS, {"prompt": "hi"}, 409, "its state is stopped"),
    (PROMPTS, {}, 400, "empty"),
    (PROMPTS, {"text": "hi"}, 400, "The fields are: prompt, wait"),
    (PROMPTS, {"prompt": 5}, 400, "got `int` - at `$.prompt`"),
    (PROMPTS, {"prompt": "x" * (8 * 2**20 + 1)}, 400, "longer than"),
    *((START, body, 400, "JSON object") for body in (b"{", b"[]", b"\xff", b"[" * 100_000)),
    (START, {"new_session": "yes"}, 400, "Expected `bool"),
    (START, {"environment": {"A": 1}}, 400, "at `$.environment"),
    (START, {"environment": {"A=B": "c"}}, 400, "equals sign"),
    (START, {"environment": {"A": "\ud800"}}, 400, "no program can be given"),
    ("POST /v1/jobs", {"prompt": "hi"}, 400, "command"),
    ("POST /v1/jobs", JOB | {"command": "opencode acp"}, 400, "Expected `array"),
    ("POST /v1/jobs", JOB | {"command": [""]}, 400, "not found"),
    ("POST /v1/jobs", JOB | {"cwd": "/\0"}, 400, "no program can be given"),
    ("POST /v1/jobs", JOB | {"cwd": "/no/such/folder"}, 400, "no folder"),
    ("POST /v1/jobs", JOB | {"timeout_s": -1}, 400, "more than 0"),
    ("POST /v1/jobs", JOB | {"timeout_s": float("nan")}, 400, "more than 0"),
    ("POST /v1/jobs", JOB | {"settings": {"modle": "m"}}, 400, "The nearest is model"),
    ("POST /v1/jobs", JOB | {"settings": {"agent.A": "\ud800"}}, 400, "no program can be given"),
]


def test_the_example_runs(tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    (tmp_path / "example.py").write_text(example)
    agent = command(prompt=[["say", "Done."], ["usage", 100, 20]])
    done = subprocess.run(
        [sys.executable, "example.py", *agent],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert (done.stdout, done.stderr) == ("completed Done. 100\nDone.\ncompleted\nstopped 100\n", "")
    assert cli_json("report")["total"]["input_tokens"] == 200


def test_the_page_has_every_public_name():
    names = [*supervisor.__all__, *(name for name in vars(supervisor.Engine) if not name.startswith("_"))]
    assert [name for name in names if not re.search(rf"`(Engine\.)?{name}\b", PAGE)] == []
    assert [getattr(supervisor, name).__name__ for name in supervisor.__all__] == supervisor.__all__


def test_every_documented_route(tallygate, until):
    host, used = serve(tallygate), set()
    register()

    def ask(route, body=None, job=""):
        used.add(route)
        return control(*route.replace("NAME", "coder").replace("ID", job).split(), body)

    status, started = ask("POST /v1/agents/NAME/start", {"new_session": True, "environment": {}})
    assert (status, started["state"], started["notes"]) == (200, "running", [])
    facts = {"pid": host.pid, "url": host.url, "background": False, "agents": ["coder"], "jobs": 0}
    assert ask("GET /v1/host") == (200, facts)
    assert ask("GET /v1/agents")[1]["agents"] == cli_json("agent", "list")["agents"]
    status, sent, text, last = ask("POST /v1/agents/NAME/prompts", {"prompt": "hi", "wait": True})
    assert (status, sent, text, last["result"]["exit_code"]) == (200, {"sent": True}, {"text": "hi"}, 0)
    assert ask("POST /v1/agents/NAME/prompts", {"prompt": script(["wait_cancel"])}) == (202, {"sent": True})
    assert ask("POST /v1/agents/NAME/cancel") == (200, {"cancelled": True})
    for verb, state in (("pause", "paused"), ("resume", "running"), ("stop", "stopped")):
        assert (
            ask(f"POST /v1/agents/NAME/{verb}")[1]["state"] == ask("GET /v1/agents/NAME")[1]["state"] == state
        )

    job = ask("POST /v1/jobs", JOB | {"prompt": script(["hang"]), "timeout_s": 600})[1]
    assert (job["state"], ask("GET /v1/jobs")[1]) == ("running", {"jobs": [job]})
    ended = ask("POST /v1/jobs/ID/cancel", job=job["id"])[1]
    assert ended == ask("GET /v1/jobs/ID", job=job["id"])[1]
    assert ended["result"]["stop_reason"] == "aborted"
    assert ask("POST /v1/host/leave")[0] == 409
    assert used == set(re.findall(r"^\| `([A-Z]+ /v1\S+)`", PAGE, re.MULTILINE))
    assert fetch(host.url, "/v1/agents", body=None)[0] == 401


def test_a_wrong_request_gets_an_error_and_harms_nothing(tallygate):
    host = serve(tallygate)
    register()
    for route, body, expected, said in WRONG:
        status, answer = control(*route.split(), body)
        assert (status, said in answer["error"]["message"]) == (expected, True), (route, json.dumps(answer))
    status, answer = control(*START.split(), headers={"Tallygate-Ledger": "another"})
    assert (status, answer["error"]["exit_code"]) == (409, 4)
    assert control("GET", "/v1/jobs") == (200, {"jobs": []})
    assert control(*START.split())[1]["state"] == "running"
    assert len(host.log.read_text().splitlines()) == 1
