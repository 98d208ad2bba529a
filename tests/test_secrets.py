"""Plant keys and a marker, use every feature and failure, and look for them everywhere."""

import json
import os
import socket
import sqlite3
import stat
import sys
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from fnmatch import fnmatch
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from tests.meter import samples
from tests.supervisor import conftest, scripted_agent
from tests.supervisor.scripted_agent import script

tallygate = conftest.tallygate

STORED_KEY = "sk-stored-4f1c9a7be2d05836"
EXPORTED_KEY = "sk-exported-91b7c3e60a5d"
TYPED_KEY = "sk-typed-07d2e8c4b6f1a953"
SECRET = "hush-6a0e5d19c7b3f482"
HOOK = "hook-d83b52a6f09e"
MARKER = "marker-2c7e90b4a1f6"
PLACES = {
    STORED_KEY: [],
    EXPORTED_KEY: [],
    TYPED_KEY: [],
    HOOK: [],
    # What a wrapped or metered program prints itself is passed on untouched.
    SECRET: ["stdout wrap", "stdout exec"],
    MARKER: [
        *("file *.log", "file jobs/*.json", "stdout agent logs", "stdout job *", "proxy answer"),
        *("stdout run", "stdout agent send", "stdout wrap", "stdout exec"),
    ],
}
CALL = ["call", 1, {"messages": [{"role": "user", "content": MARKER}], "user": MARKER}, True]
CARELESS = [
    *(CALL, ["say", MARKER], ["dump"], ["stderr", f"{MARKER}\nKTESIO_USAGE {MARKER}\n"]),
    *(["stderr", SECRET[:9]], ["say", STORED_KEY[:9]], CALL, ["stderr", SECRET[9:]], ["say", STORED_KEY[9:]]),
    *(["stdout", f"{MARKER} {SECRET}\n"], ["permission", MARKER], ["stderr", f"\n{STORED_KEY}"]),
]


class Search:
    """Remembers every place where a planted text was seen, and every file that others could use."""

    def __init__(self, home):
        self.home, self.planted = home, set(PLACES)
        self.found, self.looked, self.exposed = defaultdict(set), set(), set()

    def note(self, place, data):
        self.looked.add(place)
        for text in list(self.planted):
            if (text.encode() if isinstance(data, bytes) else text) in data:
                self.found[text].add(place)

    def look_around(self):
        for folder, _, names in os.walk(self.home):
            for path in (Path(folder), *(Path(folder, name) for name in names)):
                with suppress(FileNotFoundError):
                    mode = path.stat().st_mode
                    if mode & 0o077:
                        self.exposed.add(f"{stat.filemode(mode)} {path.relative_to(self.home)}")
                    # A name that starts with a dot is the draft of a file that is being replaced.
                    if stat.S_ISREG(mode) and not fnmatch(str(path), "*/jobs/.*"):
                        self.note(f"file {path.relative_to(self.home)}", path.read_bytes())
        ours = psutil.Process().children(recursive=True)
        # A background host outlives the command that started it.
        with suppress(FileNotFoundError, psutil.Error):
            host = psutil.Process(json.loads((self.home / "host.json").read_bytes())["pid"])
            ours += [host, *host.children(recursive=True)]
        for process in ours:
            with suppress(psutil.Error):
                self.note("arguments", " ".join(process.cmdline()))

    @property
    def leaks(self):
        return {
            (text, place)
            for text, places in self.found.items()
            for place in places
            if place == "file host.log" or not any(fnmatch(place, each) for each in PLACES.get(text, ()))
        }


class Provider(BaseHTTPRequestHandler):
    """Also the webhook. It looks around during each call, when short-lived files and processes are there."""

    def do_POST(self):
        body, search = self.rfile.read(int(self.headers["Content-Length"])), self.server.search
        search.look_around()
        self.server.keys.add(key := self.headers.get("Authorization", "").removeprefix("Bearer "))
        self.server.paths.add(self.path.split("/")[1])
        status, reply = 200, json.dumps(samples.chat_reply(text=MARKER) | {"id": MARKER}).encode()
        if HOOK in self.path:
            search.note("webhook", body)
        elif "/echo/" in self.path:
            status, reply = 400, json.dumps({"error": {"message": f"{key} {body.decode()}"}}).encode()
        elif "/garbled/" in self.path:
            self.wfile.write(f"{key} {MARKER}\r\n\r\n".encode())
            return
        self.wfile.write(b"HTTP/1.0 %d Done\r\nContent-Length: %d\r\n\r\n%s" % (status, len(reply), reply))


@pytest.fixture
def search(tmp_path, monkeypatch):
    monkeypatch.setenv("TALLYGATE_HOME", str(tmp_path / "state"))
    before = os.umask(0)
    yield Search(tmp_path / "state")
    os.umask(before)


@pytest.fixture
def provider(search):
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        server.search, server.keys, server.url = search, set(), f"http://127.0.0.1:{server.server_port}"
        server.paths = set()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def say(tallygate, search):
    """Run a command, search both of its outputs, and give the first."""

    def run(words, *more, code=0, **options):
        done = tallygate(*words.split(), *more, code=code, **options)
        name = " ".join(word for word in words.split()[:2] if word.isalpha())
        search.note(f"stdout {name}", done.stdout)
        search.note(f"stderr {name}", done.stderr)
        return done.stdout

    return run


@pytest.fixture
def settings(provider, search):
    search.home.mkdir(mode=0o700)
    (search.home / "secrets.toml").touch(mode=0o600)
    (search.home / "secrets.toml").write_text(f'SECRET = "{SECRET}"\nHOOK = "{provider.url}/{HOOK}"\n')
    return {
        "metering.upstream_base_url": f"{provider.url}/v1",
        "provider.api_key": "secret:KEY",
        "agent.TOKEN": "secret:SECRET",
        "budget.webhook": "secret:HOOK",
    }


def options(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


def together(*steps):
    with ThreadPoolExecutor(2) as threads:
        return [done.result() for done in [threads.submit(*step) for step in steps]]


def exchange(url, request):
    with socket.create_connection(("127.0.0.1", urlsplit(url).port), conftest.PATIENCE_SECONDS) as connection:
        connection.sendall(request.replace("\n", "\r\nHost: localhost\r\nConnection: close\r\n", 1).encode())
        return connection.makefile("rb").read()


def check(search, *searched):
    search.look_around()
    assert search.leaks == set()
    assert search.exposed == set()
    assert {"arguments", "file ledger.db", "file ledger.db-wal", *searched} <= search.looked


def test_runs_and_their_failures_leak_nothing(say, search, settings, provider, tmp_path):
    say("secret set KEY", input=STORED_KEY)

    def run(code, steps, *more):
        arguments = [*options(settings), *more, "--", *scripted_agent.command()]
        environment = {"EXPORTED": EXPORTED_KEY} if "EXPORTED" in str(more) else {"A_COPY": STORED_KEY}
        return say("run -p -", *arguments, input=script(*steps), code=code, env=environment)

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        answer, *_ = together(
            (run, 0, CARELESS),
            (run, 7, [["say", MARKER], ["call", 99, CALL[2]]], "--budget=3k", "--json"),
            (run, 1, [*CARELESS, ["exit", 3]], "--json"),
            (
                run,
                1,
                [CALL, ["fail", -32603, f"{MARKER} {SECRET}"]],
                "--set=provider.api_key=secret:EXPORTED",
            ),
            (run, 6, [["stderr", MARKER], ["wait_cancel"]], "--timeout=1s"),
            (run, 1, [CALL, ["stop", MARKER]], f"--upstream={provider.url}/echo"),
            (run, 0, [CALL], f"--upstream={provider.url}/garbled"),
            (run, 0, [CALL], f"--upstream=http://127.0.0.1:{deaf.getsockname()[1]}"),
            (run, 2, [CALL], "--set=budget.tokens.daily=secret:KEY"),
        )
    assert MARKER in answer
    assert '"TOKEN": "***"' in answer
    assert {STORED_KEY, EXPORTED_KEY} <= provider.keys
    assert provider.paths == {"v1", "echo", "garbled", HOOK}
    together(
        *((say, f"report --by agent,model,run {form}") for form in ("", "--json", "--csv")),
        *((say, words) for words in ("calls --json", "reconcile", "top --once", "budget events", "verify")),
        (say, "report --html", tmp_path / "report.html"),
        (say, "backup", tmp_path / "backup.db"),
    )
    for name in ("report.html", "backup.db"):
        search.note(name, (tmp_path / name).read_bytes())
    assert not (tmp_path / "backup.db").stat().st_mode & 0o077
    check(search, "webhook")


def test_wrap_exec_and_doctor_leak_nothing(say, search, settings, provider, tallygate, monkeypatch):
    monkeypatch.setenv("EXPORTED", EXPORTED_KEY)
    settings["provider.api_key"] = "secret:EXPORTED"
    prompt = {"sessionId": "s", "prompt": [{"type": "text", "text": script(CALL, ["say", MARKER], ["dump"])}]}
    line = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "session/prompt", "params": prompt}) + "\n"
    for name in ("wrap", "exec"):
        process = tallygate.start(name, *options(settings), "--", *scripted_agent.command())
        print(line, end="", file=process.stdin, flush=True)
        while "stopReason" not in (said := process.stdout.readline()):
            assert said
            search.note(f"stdout {name}", said)
        search.note(f"stderr {name}", process.communicate()[1])
    # The program's whole environment was printed, and the key was not in it.
    assert {"stdout wrap", "stdout exec"} <= search.found[SECRET]
    assert provider.keys == {EXPORTED_KEY}
    say(
        "doctor --json",
        *options(settings),
        "--",
        *scripted_agent.command(prompt=[["call"], ["dump"]]),
        code=0,
    )
    check(search)


def test_a_host_leaks_nothing(say, search, settings, provider, tallygate):
    program, *arguments = scripted_agent.command()
    together(
        (lambda: say("secret set KEY", input=STORED_KEY),),
        *((say, f"agent register {name} --kind acp") for name in ("coder", "typed")),
    )
    own = settings | {"acp.command": program, "acp.args": json.dumps(arguments)}
    for name, given in (("coder", own), ("typed", settings)):
        file = search.home / "agents" / name / "settings.toml"
        file.write_text("".join(f'"{key}" = {json.dumps(value)}\n' for key, value in given.items()))
    say("agent config set typed provider.api_key", TYPED_KEY)

    # No host is serving yet, so the job starts one in the background.
    job = say("run --background --name coder -p -", input=script(*CARELESS)).strip()
    say("agent start coder")
    assert MARKER in say("job wait", job)
    assert MARKER in say("agent send coder - --wait", input=script(*CARELESS))
    issued = json.loads(say("key create typed --json"))["key"]
    search.planted.add(issued)

    url = json.loads((search.home / "host.json").read_bytes())["url"]
    body, head = json.dumps(samples.ask(text=MARKER)), f"HTTP/1.1\nAuthorization: Bearer {issued}\r\n"
    sized = f"Content-Length: {len(body)}\r\n\r\n{body}"
    answer = exchange(url, f"POST /v1/chat/completions {head}{sized}")
    assert MARKER.encode() in answer
    search.note("proxy answer", answer)
    for malformed in (
        f"POST /v1/{MARKER} {head}{MARKER} {STORED_KEY}\r\n\r\n",
        f"POST /v1/chat/completions {head}Content-Encoding: gzip\r\n{sized}",
        f"POST /v1/chat/completions {head}Transfer-Encoding: chunked\r\n\r\n{body}\r\n",
    ):
        assert b" 400 " in exchange(url, malformed)
    for page in ("metrics", "healthz"):
        search.note(page, answer := exchange(url, f"GET /{page} HTTP/1.1\n\r\n"))
        assert b" 200 " in answer

    say("agent send coder - --wait --json", input=script(["stderr", MARKER + SECRET], ["exit", 3]), code=1)
    logs, *_ = together(
        (say, "agent logs coder"),
        *((say, f"agent config get {name}") for name in ("coder", "typed --json", "typed provider.api_key")),
        *((say, words) for words in ("agent show typed --json", "agent show coder", "agent list")),
        *((say, words) for words in ("job list --json", "key list --json", "secret list")),
    )
    assert f"{MARKER}***" in logs
    assert {STORED_KEY, TYPED_KEY} <= provider.keys
    check(search, "file host.log", f"file jobs/{job}.json")


def test_the_search_finds_what_does_leak(say, search):
    """A label is stored and shown, and so are a program's arguments and its stderr."""
    careless = f"import sys; sys.exit('{SECRET}')"
    say("exec", f"--set=labels.note={MARKER}", "--", sys.executable, "-c", careless, code=1)
    say("report --by label:note")
    (search.home / "stray").write_text(STORED_KEY)
    with closing(sqlite3.connect(search.home / "ledger.db")) as ledger:
        ledger.execute("CREATE TABLE stray AS SELECT ?", [TYPED_KEY])
        search.look_around()
    assert search.leaks >= {
        (MARKER, "file ledger.db"),
        (TYPED_KEY, "file ledger.db-wal"),
        (STORED_KEY, "file stray"),
        (SECRET, "stderr exec"),
    }
    assert search.exposed == {"-rw-rw-rw- stray"}
