"""A team's file, its gateway, and what its members are told."""

import itertools
import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.meter.conversing import conversation
from tests.supervisor.conftest import ROOT
from tests.supervisor.operating import CHAT, calls, cli, cli_json, fetch, serve, state_folder
from tests.supervisor.scripted_agent import command, script

TEAM = re.search(r"```toml\n(.*?)```", (ROOT / "docs/teams.md").read_text(), re.DOTALL)[1]
CLAUDE = CHAT | {"model": "claude-haiku-4-5", "max_tokens": 50}


def apply(text, *options, code=0):
    return cli("apply", "-", *options, input=text, code=code)


def test_a_file_is_shown_applied_once_exported_and_pruned():
    assert "+ agent ci" in apply(TEAM, "--dry-run").stdout
    assert cli("export").stdout == ""
    assert "+ the daily budget of $20.00 for label person=*" in apply(TEAM).stdout
    assert apply("\ufeff" + TEAM.replace("\n", "\r\n").replace("$20", "20.00 USD")).stdout == "No changes.\n"
    cli("agent", "config", "set", "ci", "upstreams.anthropic.api_key", "made-up-key")
    cli(
        "budget",
        "set",
        "5M tokens",
        "--all",
        "--webhook",
        "https://hooks.example/made-up",
        "--action",
        "warn",
    )
    exported = cli("export").stdout
    assert "made-up" not in exported
    assert apply(exported, "--prune").stdout == "No changes.\n"
    assert "add --prune" in apply("[agents.ci]").stderr
    assert cli("export").stdout == exported
    apply("[agents.ci]", "--prune")
    assert cli("export").stdout == "[agents.ci]\n"


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        ('[agents.b]\n"models.alow" = "x"', "line 4: There is no setting"),
        ('[agents.b]\n"provider.api_key" = "sk-made-up"', "line 4: provider.api_key holds a credential"),
        ('[[budgets]]\nall = true\nlimit = "5"', "line 5: '5' has no unit"),
        ('[[budgets]]\nlimit = "$5"', "line 3: A budget needs"),
        ("[[budgets]]\nall = true", "line 3: This table needs a value for limit."),
        ('[[budgets]]\nall = true\nAmount = "$5"', "line 5: A budget no longer takes amount. Write limit"),
        ('[[budgets]]\nlimit = "$5"\ntimezone = "UTC"', "line 5: A budget no longer takes timezone."),
        ('[[Budgets]]\nall = true\nLIMIT = "2,50"', "line 5: '2,50' is ambiguous"),
        ('[[budgets]]\nlimit = "$5"\nLimit = "$6"', "line 5: limit is set twice"),
        ('[budgets]\nlimit = "$5"', "line 3: budgets: Expected `array`, got `table`."),
        ("[Agents.b]", "line 3: agents is there twice"),
        ('[[budget]]\nlimit = "$5"', "line 3: 'budget' is not one of"),
        ("[agents.b]\nmodel = ", "line 4"),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_an_error_names_its_line_and_changes_nothing(ending, said, line_end):
    done = apply(f'[agents.a]\nmodel = "m"\n{ending}\n'.replace("\n", line_end), code=2)
    assert said in done.stderr
    assert "sk-made-up" not in done.stderr
    assert cli("export").stdout == ""


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[agents.dev]\n[[budgets]]\nlimit = "$5"\nagent = "Dev"', "has that name. Did you mean dev?"),
        ('[agents.a]\n"labels.team" = "core"\n[[budgets]]\nlimit = "$5"\nlabel = "teem=*"', "mean team=*?"),
        ('[defaults]\nmodel = "m"\n[[budgets]]\nlimit = "$5"\nall = true', "[defaults] has no effect"),
        ('[agents.a]\n"provider.api_key" = "secret:ABSENT"', "tallygate secret set ABSENT"),
        (
            '[[budgets]]\nlimit = "$5"\nall = true\nwebhook = "https://hooks.example/x"',
            "can post to its webhook",
        ),
    ],
)
def test_a_line_that_will_not_do_what_it_seems_to_gets_a_note(text, said):
    assert [said in apply(text, *options).stderr for options in (["--dry-run"], [])] == [True, True]


def test_pruning_says_that_it_revokes_keys():
    assert apply(TEAM).stderr == ""
    cli("key", "create", "dev", "--label", "person=a")
    assert "- agent dev (removing it revokes 1 key)" in apply("[agents.ci]", "--prune", "--dry-run").stdout
    assert cli_json("key", "list")["keys"][0]["state"] == "active"


def test_a_key_or_a_budget_that_misses_the_other_gets_a_note():
    apply(TEAM.partition("[[budgets]]")[0])
    assert "No budget limits this key" in cli("key", "create", "dev", "--name", "early").stderr
    apply(TEAM)
    assert "create it with: --label person=VALUE" in cli("key", "create", "dev", "--label", "Person=a").stderr
    assert "budget" not in cli("key", "create", "dev", "--label", "person=ana").stderr
    assert cli("budget", "set", "$5", "--label", "person=ana").stderr == ""
    assert "Did you mean person=ana?" in cli("budget", "set", "$5", "--label", "person=anna").stderr
    assert "Did you mean person=ana?" in cli("report", "--label", "person=Ana").stderr
    assert "No call has the label teem." in cli("report", "--by", "label:teem").stderr


def test_a_key_as_people_ask_for_it():
    apply(TEAM)
    made = cli_json(
        "key", "create", "ci", "--name", "Ana", "--expires", "Never", "--url", "https://gate.example/"
    )
    assert made["variables"]["ANTHROPIC_BASE_URL"] == "https://gate.example/u/anthropic"
    assert "expires at 2100-01-01 00:00 UTC" in cli("key", "create", "ci", "--expires", "31.12.2099").stderr
    cli("key", "create", "ci", "--name", "ana", code=4)
    cli("key", "create", "ci", "--label", "person=*", code=2)
    cli("key", "create", "ci", "--label", "person=a", "--label", "person=b", code=2)
    cli("key", "suspend", "ANA")
    assert [key["state"] for key in cli_json("key", "list")["keys"]] == ["suspended", "active"]
    assert cli_json("explain", "ana")["run"] == made["id"]
    assert "tallygate key list" in cli("explain", code=3).stderr


@pytest.fixture
def gateway(tallygate, upstream):
    """The team of docs/teams.md, with a key for each of two people."""
    apply(TEAM.replace("https://api.anthropic.com", upstream.url))
    apply('[agents.dev]\n"upstreams.anthropic.api_key" = "secret:ANTHROPIC_API_KEY"')
    cli("secret", "set", "ANTHROPIC_API_KEY", input="made-up-key")
    host = serve(tallygate, env={"TALLYGATE_METRICS_TOKEN": "made-up-scraper"})
    host.keys = {
        name: cli_json(
            "key", "create", "dev", "--name", name, "--label", f"person={name}", "--expires", "90d"
        )
        for name in "ab"
    }
    host.call = lambda name, body=CLAUDE: fetch(
        host.url, "/u/anthropic/v1/messages", host.keys[name]["key"], body
    )
    return host


def test_the_walk_of_the_teams_page(gateway, tallygate, upstream):
    assert gateway.keys["a"]["variables"]["ANTHROPIC_BASE_URL"] == f"{gateway.url}/u/anthropic"
    assert [gateway.call("a")[0], gateway.call("a", CLAUDE | {"model": "claude-opus-4-5"})[0]] == [200, 403]
    mine, theirs = (tallygate.json("me", "--json", env=gateway.keys[name]["variables"]) for name in "ab")
    assert (mine["usage"]["calls"], theirs["usage"]["calls"]) == (1, 0)
    assert [(each["scope"], each["spent"]) for each in theirs["budgets"] if each["window"] == "daily"] == [
        ("label:person=b", "0")
    ]
    assert [cli_json("report", "--label", f"person={name}")["total"]["calls"] for name in "ab"] == [1, 0]
    assert [key["last_used_at"] is None for key in cli_json("key", "list")["keys"]] == [False, True]
    cli("reconcile", "--check")
    cli("key", "suspend", "a")
    assert [gateway.call(name)[0] for name in "ab"] == [403, 200]
    told = tallygate("me", env=gateway.keys["a"]["variables"], code=0).stdout
    assert told.startswith("You are a, with a key of dev")
    assert "Your key is suspended" in told
    cli("key", "resume", "a")
    assert gateway.call("a")[0] == 200
    assert [fetch(gateway.url, "/metrics", key, None)[0] for key in (None, "wrong", "made-up-scraper")] == [
        401,
        401,
        200,
    ]
    assert {call.key for call in upstream.calls} == {"made-up-key"}


def test_a_client_of_the_gateway_exits_as_if_the_limit_were_its_own(gateway, tallygate, tmp_path):
    def client(model, code):
        options = (
            "--upstream",
            gateway.url,
            f"--set=provider.api_key={gateway.keys['a']['key']}",
            "--set=labels.task=x",
        )
        task = script(["call", 1, {"model": model}])
        return tallygate(
            "run", *options, "-p", task, "--", *command(), env={"TALLYGATE_HOME": tmp_path}, code=code
        ).stderr

    assert "that model. In the agent, choose a model that matches: claude-sonnet-*" in client("gpt-5", 9)
    cli("budget", "set", "$0.0001", "--window", "hourly", "--label", "person=a")
    assert "$0.00 spent of the hourly budget of $0.0001 for label person=a. It resets at" in client(
        "claude-haiku-4-5", 7
    )
    assert {call["labels"]["task"] for call in calls()} == {"x"}


def test_a_loop_suspends_a_key_and_reaches_a_chat(gateway, until):
    posted = []

    class Chat(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_error(400)

    with HTTPServer(("127.0.0.1", 0), Chat) as chat:
        threading.Thread(target=chat.serve_forever, daemon=True).start()
        cli("agent", "config", "set", "dev", "budget.webhook", f"http://127.0.0.1:{chat.server_port}/")
        looping = conversation("anthropic", [("Bash", "ls", "same")] * 11, "claude-haiku-4-5")
        assert gateway.call("a", looping)[0] == 403
        until(lambda: "did not take this event (status 400)" in gateway.log.read_text())
        chat.shutdown()
    assert [
        (each["event"], each["allowed_mentions"], each["content"] == each["text"]) for each in posted
    ] == [("loop", {"parse": []}, True)]
    assert posted[0]["text"].endswith("The call came with the key a, which was then suspended.")
    assert cli_json("budget", "events")["events"][0]["key_name"] == "a"
    assert [key["state"] for key in cli_json("key", "list")["keys"]] == ["suspended", "active"]
    assert (
        'tallygate_loop_events_total{agent="dev"} 1'
        in fetch(gateway.url, "/metrics", "made-up-scraper", None)[1]
    )


@pytest.mark.parametrize(("action", "code", "count"), [("off", 0, 15), ("warn", 0, 15), ("stop", 9, 10)])
def test_a_run_in_a_loop(tallygate, upstream, action, code, count):
    options = ("--upstream", upstream.url, f"--set=loop.action={action}", "-p", script(["call", 15]))
    done = tallygate("run", *options, "--", *command(), code=code)
    assert (len(upstream.calls), done.stderr.count("is in a loop")) == (count, action != "off")


def test_a_log_can_be_read(tallygate):
    turn = [["say", "Let me "], ["say", "look."], ["tool"], ["permission"], ["say", " Done."]]
    cli("agent", "register", "coder")
    cli("agent", "config", "set", "coder", "acp.command", sys.executable)
    cli("agent", "config", "set", "coder", "acp.args", json.dumps(command(prompt=turn)[1:]))
    for step in (("start", "coder"), ("send", "coder", "Fix it", "--wait"), ("stop", "coder")):
        tallygate("agent", *step, code=0)
    lines = [line[15:] for line in cli("agent", "logs", "coder", "--readable").stdout.splitlines()]
    shown = [line for line in lines if not line.startswith("note")]
    assert shown == [
        "prompt Fix it",
        "answer Let me look.",
        "tool   A tool",
        "asks   execute",
        "answer no Done.",
    ]
    assert [
        line[15:] for line in cli("agent", "logs", "coder", "--readable", "--tail", "2").stdout.splitlines()
    ] == lines[-2:]


def test_a_key_expires_while_it_is_in_use(gateway, until):
    gateway.keys["c"] = cli_json("key", "create", "ci", "--expires", "2s")
    numbers = itertools.count(1)
    until(lambda: gateway.call("c", CLAUDE | {"max_tokens": next(numbers)})[0] == 401)
    assert cli_json("key", "list")["keys"][-1]["state"] == "expired"


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_a_like_model_must_have_a_price(clean_environment, options):
    team = '[agents.dev]\n[prices."mine"]\nlike = "{}"\n'
    assert (
        "claude-sonet-4-6"
        in cli("apply", "-", *options, input=team.format("claude-sonet-4-6"), code=2).stderr
    )
    assert "dev" not in cli("export").stdout
    cli("apply", "-", *options, input=team.format("claude-sonnet-4-6"))


@pytest.mark.parametrize(
    ("key", "value", "is_shown"),
    [
        ("acp.args", "acp --api-key=made-up-value", False),
        ("acp.args", "--token made-up-value", False),
        ("acp.args", "-k sk-ant-made-up-value-0123456789", False),
        ("agent.UPSTREAM", "sk-proj-made-up-value-0123456789", False),
        ("metering.upstream_base_url", "https://models.example/v1?key=made-up-value", False),
        ("metering.upstream_base_url", "https://models.example/v1?api-version=made-up-value", True),
        ("acp.args", "--api-key={run_token} --model made-up-value", True),
    ],
)
def test_a_credential_among_arguments_or_in_an_address_stays_out_of_the_ledger(key, value, is_shown):
    cli("agent", "register", "coder")
    cli("agent", "config", "set", "coder", key, "--", value)
    text = cli("export").stdout
    assert ("made-up-value" in text, apply(text).stdout) == (is_shown, "No changes.\n")
    assert ("made-up-value" in cli("agent", "config", "get", "coder").stdout) == is_shown
    stored = b"".join(path.read_bytes() for path in state_folder().glob("ledger.db*"))
    assert (b"made-up-value" in stored) == is_shown
    cli("apply", "-", input=f'[agents.other]\n"{key}" = "{value}"\n', code=0 if is_shown else 2)


def test_apply_says_what_changes_in_the_rules_of_sign_on_and_in_a_budgets_terms():
    text = (
        '[[budgets]]\nlimit = "$5"\nall = true\ncontact = "Lee"\n'
        '[oidc]\nissuer = "https://login.example.com"\naudience = "one"\n'
        '[[oidc.rules]]\nclaims.groups = "core"\nrole = "viewer"\n'
    )
    apply(text)
    changed = text.replace("viewer", "admin").replace('"one"', '"two"').replace("Lee", "Kim")
    assert apply(changed, "--dry-run").stdout.splitlines()[:2] == [
        '~ the table [oidc] (audience is now "two"; rules loses {"claims": {"groups": "core"}, "role": '
        '"viewer"}; rules gains {"claims": {"groups": "core"}, "role": "admin"})',
        "~ the cumulative budget of $5.00 for everything (its contact is now Kim)",
    ]
