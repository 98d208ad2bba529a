"""Use all that format 3 added, so that a stored ledger has each of its tables, columns and state files."""

import json
import os
from unittest import mock

from ledger.rules.admission import Bound
from ledger.rules.budgets import Account, Amount
from ledger.rules.commands import EndRun, HoldRequest, PlanUsed, RateLimit, RecordEvent, RecordPlan, Settle
from ledger.rules.details import Details
from ledger.rules.plans import PlanReading, PlanWindow
from ledger.rules.price_download import Download
from ledger.rules.scopes import Scope
from ledger.rules.usage import Charge, Tokens
from ledger.transactions.configuration import store_download
from ledger.transactions.identities import record_identity
from ledger.transactions.runs import set_own_limit
from ledger.transactions.transaction import locked
from supervisor.config.login import saved
from supervisor.config.login.provider import Client
from supervisor.config.state.home import Home
from supervisor.metering.account_defaults_file import account_defaults_in
from tests.fuzz.file_targets import TRANSCRIPTS
from tests.sample_ledger import HOUR_MS, SampleLedger

TEAM = """
[agents.dev]
"upstreams.anthropic.base_url" = "https://api.anthropic.com"
"models.allow" = ["claude-*"]

[[budgets]]
limit = "$20"
label = "team=core"
model = "la*"
overdraft = "$1"
contact = "the platform team"
action = "wait"

[oidc]
issuer = "https://id.example"
audience = "tallygate"

[[oidc.rules]]
claims = { email = "*@example.com" }
agent = "dev"
role = "viewer"
"""
COSTS = 'start_time,amount_value,amount_currency,line_item\n2026-03-18,1.25,usd,"large, input"\n'
SESSIONS = {
    ".claude/projects/shop/s.jsonl": TRANSCRIPTS[0],
    ".codex/sessions/rollout-1.jsonl": TRANSCRIPTS[3],
}
PLAN_LOGIN, SUBJECT = "0123456789abcdef.fedcba9876543210", "https://id.example subject a"
DETAILS = Details(
    session="a-session",
    tool_results={"Read": 9},
    result_counts={"Read": 2},
    earlier_tokens=100,
    server_tokens={"docs": 50},
    program="claude",
    purpose="subagent",
    subagent_type="Explore",
    tool_limit=1,
    next_nanos=(3_000, 2_000, 1_000),
)
GATEWAY = "https://gate.example"
UPSTREAM, DEFAULT_TIER, DAY = "0123abcd", ("service_tier", "priority"), 20_530


def use(home, do):
    """`do` runs a command whose HOME is the folder above `home`. Gives the old secret of a rotated key."""
    user = home.parent
    for name, content in {**SESSIONS, "team.toml": TEAM.encode(), "costs.csv": COSTS.encode()}.items():
        (user / name).parent.mkdir(parents=True, exist_ok=True)
        (user / name).write_bytes(content)
    _make_calls(home)
    do(f"apply {user}/team.toml")
    do("budget add $5 --agent coder")
    do("prices discount openai 10% --from 2026-03-01")
    do("prices set other-model --input 1 --output 2 --cache-write-1h 3")
    do(f"bill {user}/costs.csv")
    do("statement 2026-03")
    do("import")
    do("key create --role lead --label team=core --name lead")
    earlier = json.loads(do("key create dev --name rotated --budget $3 --json"))["key"]
    do("key rotate rotated --grace 1h")
    (program := user / "bin/claude").parent.mkdir()
    program.write_text("#!/bin/sh\n")
    program.chmod(0o755)
    with mock.patch.dict(os.environ, PATH=f"{program.parent}:{os.defpath}", SHELL="/bin/bash"):
        do("init --yes")
    do("config set loop.steps 12")
    token = saved.Token("made-up", 0, 0)
    client = Client("https://id.example", "tallygate", "cli", None, ["openid"], 900)
    saved.save(Home.open(home), saved.Login(GATEWAY, client, "https://id.example/token", "made-up", token))
    account_defaults_in(home / "served-unasked.json").add(UPSTREAM, [DEFAULT_TIER], DAY)
    return earlier


def _make_calls(home):
    with SampleLedger(home / "ledger.db") as sample:
        sample._runs = 50
        # A discount applies only to a call at list prices.
        listed = sample.start()
        charge = Charge("gpt-5", 200, "provider", "ok", Tokens(800, 0), 10**6, "price-data")
        sample.commit(Settle(sample.hold(listed, "gpt-5", nanos=10**6), charge), EndRun(listed.run))
        account = sample.start("claude", provider="anthropic", team="core")
        for used, credential in ((1_000, "subscription"), (2_000, "subscription"), (2_000, "held")):
            rates = (RateLimit(Scope("agent:claude"), 60),)
            ask = HoldRequest(account, "large", Bound(1_000, 10**6, choices=0), "setting")
            ask.credential, ask.rates = credential, rates
            hold = sample.commit(ask).admission.results[ask]
            reading = PlanReading(sample.now_ms, (PlanWindow("5h", used, sample.now_ms + HOUR_MS),), False)
            sample.commit(
                Settle(
                    hold,
                    Charge("large-2026", 200, "provider", "ok", Tokens(900, 100), 10**6, "setting", DETAILS),
                ),
                RecordPlan(account, PLAN_LOGIN, reading),
                PlanUsed(account.run, PLAN_LOGIN, Amount(1_000, 10**6)),
            )
        with locked(sample.database) as transaction:
            set_own_limit(transaction, account.run, "dollars", 10**10, billed=10**9)
        sample.commit(
            RecordEvent(account, "plan", "2000 5h", "block", 1), EndRun(account.run, ending="budget")
        )
        with locked(sample.database) as transaction:
            person = Account("", "dev", "anthropic", '{"person":"a@example.com"}')
            record_identity(transaction, SUBJECT, "a@example.com", person, "viewer")
            model = {"id": "m", "match": {"equals": "m"}, "prices": {"input_mtok": 1, "output_mtok": 2}}
            prices = [{"id": "house", "name": "House", "api_pattern": "house", "models": [model]}]
            store_download(transaction, Download("0.0.1", "2026-03-18", json.dumps(prices)))
