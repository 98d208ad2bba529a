"""Write, and lay out again, a small state folder and ledger as a release stored them.

`python -m tests.compatibility.stored format-N` writes a new one. Those that are committed never change.
"""

import json
import os
import re
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock

from ledger.rules.budgets import Account, Budget
from ledger.rules.commands import BadLines, RecordEvent, Settle, StartRun, Unfetched
from ledger.rules.details import Details
from ledger.rules.scopes import Scope
from ledger.rules.usage import Charge, Tokens
from supervisor.config.state import encryption_keys
from tests import fork_server
from tests.compatibility import later_features
from tests.sample_ledger import SampleLedger
from tests.supervisor import scripted_agent

HERE = Path(__file__).parent
QUESTIONS = (
    "report --by agent,model,provider,run,day,label:team",
    "calls",
    "reconcile",
    "budget list",
    "budget events",
    "key list",
    "job list",
    "agent list",
    "agent show coder",
    "agent config get coder",
    "agent logs coder",
    "prices show house-model",
)
# Formats before 3 were not asked these.
LATER_QUESTIONS = (
    "audit",
    "runs --until 2026-03",
    "statement 2026-03",
    "report --by session,credential",
    "config list",
    "prices discount",
)
# They depend on the day, or on where the folder is.
CHANGING = ("home", "source", "file", "duration_ms")
KEPT = (
    *("*.toml", "served-unasked.json", "shims/*", "jobs/*.json"),
    *("agents/*/.registered", "agents/*/state.json", "agents/*/agent.log"),
)


def tallygate(home, *arguments, ledger=None, input=None):
    variables = os.environ | {"TALLYGATE_HOME": str(home), "TALLYGATE_DATABASE_URL": ledger or ""}
    done = fork_server.run([*fork_server.COMMAND, *arguments], variables, input)
    assert done.returncode == 0, done.stderr
    return done.stdout


def answers(home, ledger=None, questions=QUESTIONS):
    """What each question gives with --json, as a list of documents."""

    def steady(pairs):
        return {name: None if name in CHANGING else value for name, value in pairs}

    found = {}
    for question in questions:
        text = tallygate(home, *question.split(), "--json", ledger=ledger)
        texts = text.splitlines() if question.startswith(("calls", "agent logs", "audit", "runs")) else [text]
        found[question] = [json.loads(each, object_pairs_hook=steady) for each in texts]
    return found


def lay_out(stored, home):
    shutil.copytree(stored / "state", home, dirs_exist_ok=True)
    (home / "secrets.toml").chmod(0o600)
    (home / "agents/coder/home").mkdir()
    if (stored / "keys").exists():
        shutil.copytree(stored / "keys", encryption_keys.folder())
    with closing(sqlite3.connect(home / "ledger.db")) as connection:
        connection.executescript((stored / "ledger.sql").read_text())


def _use(home):
    def do(text, *more, **options):
        return tallygate(home, *text.split(), *more, **options).strip()

    with SampleLedger(home / "ledger.db") as sample:
        sample.budget("label:team=core", "tokens", "cumulative", 5_000, action="warn")
        sample.every_verdict()
        account = sample.start(
            budgets=[Budget(Scope("agent:builder"), "dollars", "per_run", 10**8, stored=False)], team="core"
        )
        sample.adjust(sample.call(account, (9_000, 500, 4_000, 1_000)), (8_000, 400), 7_000_001)
        sample.call(account, basis="estimate", outcome="cut")
        sample.call(account, nanos=10**9)
        waiting = Charge("large", 200, "hold", "pending", Tokens(1_000), 1_000, "setting")
        hold = sample.hold(account)
        sample.commit(Settle(hold, waiting), Unfetched("a-response", hold.call), BadLines(account.run, 2))
        sample.context(account, 50_000)
        sample.budget("label:person=*", "dollars", "cumulative", 10**10)
        inner = Account("260318-00000000ff", "helper", "anthropic", '{"person":"a"}', parent=account)
        sample.commit(StartRun(inner, True), RecordEvent(inner, "loop", "10 steps", "warn"))
        details = Details(
            "req_1", "0123abcd", "priority", 20, (100, 200, 300, 300, 100), {"web_searches": 100}
        )
        details = details._replace(
            session="s", conversation=1, tool_results={"Read": 9}, cache_miss=("expired", 2_000, 50)
        )
        charge = Charge("large", 200, "provider", "ok", Tokens(900, 100), 1_000, "setting", details)
        sample.commit(Settle(sample.hold(inner), charge))

    agent = scripted_agent.command(
        load=True, prompt=[["usage", 1_200, 300], ["context", 1_500, 9_000], ["say", "Done."]]
    )
    do("secret set GATEWAY_KEY", input="made-up")
    do("prices set house-model --input 1.5 --output 6 --cached 0.15")
    do("agent register coder")
    settings = {
        "acp.command": agent[0],
        "acp.args": json.dumps(agent[1:]),
        "model": "house-model",
        "labels.team": "docs",
    }
    settings |= {
        "metering.upstream_base_url": "https://gateway.example/v1",
        "provider.api_key": "secret:GATEWAY_KEY",
    }
    for pair in (settings | {"budget.dollars.cumulative": "$25"}).items():
        do("agent config set coder", *pair)
    for step in (
        "agent memory attach coder",
        "agent start coder",
        "agent send coder hello --wait",
        "agent stop coder",
    ):
        do(step)
    do("job wait", do("run --background --name coder -p hello"))
    do("key revoke", json.loads(do("key create coder --json"))["id"])
    do("key create coder --name laptop --label person=a --expires 2099-01-01")
    do("key suspend laptop")
    key = json.loads(do("key create coder --json"))["key"]
    do("agent config set coder acp.command my-agent")
    do("agent config set coder acp.args acp")
    earlier_key = later_features.use(home, do)
    with SampleLedger(home / "ledger.db") as sample:
        sample._runs = 100
        # This hold is left open, as by an engine that was killed.
        sample.hold(sample.start())
    return key, earlier_key


def write(stored):
    def anonymous(text):
        for own, usual in (
            (folder, "/home/user"),
            (sys.prefix, "/opt/venv"),
            (HERE.parents[1], "/opt/source"),
        ):
            text = text.replace(str(own), usual)
        return re.sub(r'"machine": "[^"]*"', '"machine": "a machine"', text)

    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, clear=True):
        os.environ.update(
            HOME=folder, PATH=os.defpath, PYTHON_KEYRING_BACKEND="keyring.backends.fail.Keyring"
        )
        home = Path(folder, "state")
        home.mkdir(mode=0o700)
        key, earlier_key = _use(home)
        with closing(sqlite3.connect(home / "ledger.db")) as connection, connection:
            connection.execute("UPDATE engines SET machine = 'a machine'")
            connection.execute("UPDATE audit SET actor = 'user', origin = 'a machine'")
            (stored / "ledger.sql").write_text(anonymous("\n".join(connection.iterdump())) + "\n")
        kept = [path for pattern in KEPT for path in home.glob(pattern)]
        for path in (*kept, *(Path(folder, name) for name in later_features.SESSIONS)):
            copy = stored / ("" if path in kept else "user") / path.relative_to(folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(anonymous(path.read_text()))
        shutil.copytree(encryption_keys.folder(), stored / "keys")
        found = answers(home, None, (*QUESTIONS, *LATER_QUESTIONS))
        (stored / "answers.json").write_text(anonymous(json.dumps(found, indent=1)) + "\n")
        (stored / "made-up-key.txt").write_text(f"{key}\n")
        (stored / "made-up-rotated-key.txt").write_text(f"{earlier_key}\n")


if __name__ == "__main__":
    (HERE / sys.argv[1]).mkdir()
    write(HERE / sys.argv[1])
