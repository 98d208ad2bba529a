"""A webhook's URL that is itself a credential never reaches the ledger."""

import pytest

from supervisor.config.registry import budgets
from supervisor.config.state import secrets
from supervisor.config.state.home import Home
from supervisor.config.state.webhook_urls import has_token
from tests.supervisor.operating import cli, state_folder

URL = "https://hooks.example/services/T0000000/B0000000/madeUpToken"
BUDGET = '[agents.dev]\n[[budgets]]\nlimit = "$5"\nagent = "dev"\n'
WAYS = [
    (("budget", "set", "$5", "--agent", "dev", "--webhook", URL), ""),
    (("agent", "config", "set", "dev", "budget.webhook", URL), ""),
    (("apply", "-"), f'{BUDGET}webhook = "{URL}"'),
    (("apply", "-"), f'[defaults]\n"budget.webhook" = "{URL}"\n{BUDGET}'),
]


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (URL, True),
        ("https://chat.example/api/webhooks/123456789/made-up", True),
        ("https://chat.example/hooks/abcdefghijklmnopqrstuvwxyz", True),
        ("https://chat.example/v1/messages?key=a", True),
        ("https://ana:a@alerts.example/", True),
        ("https://eo1a2b3c4d.m.example/", True),
        ("http://alerts.internal:9093/api/v2/tallygate", False),
        ("http://127.0.0.1:45678/", False),
        ("secret:HOOK_123456", False),
    ],
)
def test_which_urls_have_a_token(url, expected):
    assert has_token(url) is expected


@pytest.mark.parametrize(("command", "text"), WAYS)
def test_it_becomes_a_stored_secret(command, text):
    cli("apply", "-", input=BUDGET)
    said = cli(*command, input=text)
    [standing] = budgets.all_standings(home := Home.open())
    assert secrets.resolve(secrets.reference_in(standing.budget.webhook), {}, home.secrets) == URL
    files = b"".join(path.read_bytes() for path in state_folder().rglob("*") if path.is_file())
    assert "madeUpToken" not in said.stdout + said.stderr + files.decode(errors="replace")
    assert cli("apply", "-", input=text or cli("export").stdout).stdout == "No changes.\n"


def test_a_dry_run_stores_no_secret():
    assert "is not set" not in cli("apply", "-", "--dry-run", input=WAYS[2][1]).stderr
    assert cli("secret", "list").stdout == ""


def test_a_shared_ledger_takes_it_only_by_name(postgres_url, monkeypatch):
    monkeypatch.setenv("TALLYGATE_DATABASE_URL", postgres_url)
    cli("apply", "-", input=BUDGET)
    for command, text in WAYS:
        assert "write secret:ALERTS_WEBHOOK" in cli(*command, input=text, code=2).stderr
    assert "webhook" not in cli("export").stdout
