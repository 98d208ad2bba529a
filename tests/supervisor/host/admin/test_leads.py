"""How far a lead may go."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ledger.errors import NotFoundError, PolicyError
from ledger.transactions import audit
from supervisor.config.registry import top_ups
from supervisor.config.state.home import Home
from supervisor.host.admin import budgets, keys
from supervisor.host.admin.leads import Lead
from supervisor.host.admin.operations import Request
from supervisor.host.sign_on.roles import Caller
from tests.supervisor.operating import cli, cli_json

LEAD = Caller("lee", "id", "lead", ("team", "core"))
TEAM = """
[defaults]
"metering.upstream_base_url" = "https://api.anthropic.com"
[agents.dev]
[agents.research]
[[budgets]]
limit = "$100"
window = "monthly"
label = "team=core"
[[budgets]]
limit = "$10"
window = "daily"
label = "person=*"
"""


@pytest.fixture(autouse=True)
def team(clean_environment):
    cli("apply", "-", input=TEAM)
    for name, person, team in [
        ("a", "ana", "core"),
        ("b", "bo", "sales"),
        ("c1", "cy", "core"),
        ("c2", "cy", "sales"),
    ]:
        cli("key", "create", "dev", "--name", name, "--label", f"person={person}", "--label", f"team={team}")
    cli("key", "create", "--role", "lead", "--name", "peer", "--label", "team=core")


def do(operation, **fields):
    if operation is keys.CREATE:
        fields["base_url"] = "https://gate.example.com"
    with audit.acting_as(audit.Actor(LEAD.name, "test")):
        return operation.perform(Home.open(), LEAD, operation.request(**fields))


def refused(operation, cause, **fields):
    before = cli("audit").stdout
    with pytest.raises((PolicyError, NotFoundError), match=cause):
        do(operation, **fields)
    assert cli("audit").stdout == before


def test_only_the_labels_own_budgets():
    others = ["person=bo", "person=cy", "person=nobody", "person=*", "team=sales", "team=*", "repo=shop"]
    for scope in [{"all": True}, {"agent": "dev"}, {"model": "gpt-*"}, *({"label": each} for each in others)]:
        refused(budgets.SET, "only the budgets of team=core", amount="$1", **scope)
        refused(budgets.ADD, "only the budgets of team=core", amount="$1", **scope)
        refused(budgets.REMOVE, "only the budgets of team=core", **scope)
    refused(budgets.SET, "No key of team=core", amount="$1", run="b")
    refused(budgets.ADD, "by its label", amount="$1", run="a")
    for term in ({"action": "warn"}, {"tz": "Asia/Tokyo"}, {"webhook": "secret:HOOK"}, {"overdraft": "$50"}):
        refused(budgets.SET, "Only an admin", amount="$1", label="person=ana", **term)
    listed = {each["scope"] for each in budgets.LIST.perform(Home.open(), LEAD, Request()).budgets}
    assert listed - {"label:person=ana"} == {"label:person=*", "label:team=core"}


def test_a_persons_limit_stays_within_the_teams():
    ana = {"label": "person=ana", "window": "daily"}
    assert do(budgets.ADD, amount="$60", **ana).budget["limit"] == "70"
    refused(budgets.ADD, "limit above you", amount="$60", **ana)
    refused(budgets.SET, "limit above you", amount="$101", **ana)
    refused(budgets.SET, "limit above you", amount="$101", run="a")
    do(budgets.SET, amount="$20", **ana)
    do(budgets.SET, amount="$5", run="a")
    do(budgets.REMOVE, **ana)

    cli("budget", "set", "$100", "--label", "team=core", "--window", "monthly", "--action", "warn")
    refused(budgets.ADD, "Ask an admin to set one", amount="$1", **ana)
    refused(keys.CREATE, "Ask an admin to set one", agent="dev", budget="$1")
    do(budgets.SET, amount="$1", **ana)
    refused(budgets.REMOVE, "Ask an admin to set one", **ana)


def test_a_lead_changes_only_those_budgets_of_the_team_that_they_added():
    core = {"label": "team=core", "window": "monthly"}
    refused(budgets.SET, "limit above you", amount="$101", **core)
    refused(budgets.ADD, "limit above you", amount="$1", **core)
    refused(budgets.REMOVE, "limit above you", **core)
    refused(budgets.SET, "limit above you", amount="$1", **core)
    daily = core | {"window": "daily"}
    do(budgets.SET, amount="$1", **daily)
    do(budgets.SET, amount="$50", **daily)
    refused(budgets.ADD, "limit above you", amount="$60", **daily)
    do(budgets.REMOVE, **daily)
    do(budgets.SET, amount="$9", model="claude-opus-*", **core)
    cli("budget", "set", "$200", "--label", "team=*", "--window", "monthly")
    refused(budgets.SET, "limit above you", amount="$200", **core)


def test_with_no_budget_above_a_lead_cannot_make_one_or_issue_keys():
    cli("budget", "remove", "--label", "team=core")
    refused(budgets.SET, "Ask an admin to set one", amount="$1,000,000", label="team=core")
    refused(keys.CREATE, "Ask an admin to set one", agent="dev")


def test_a_lead_cannot_get_around_an_admins_suspension_or_claim_a_stranger():
    cli("key", "suspend", "a")
    do(keys.SUSPEND, key="a")
    refused(keys.RESUME, "Somebody else", key="a")
    refused(keys.REVOKE, "Somebody else", key="a")
    refused(keys.CREATE, "is suspended", agent="dev", label=["person=ana"])
    cli("apply", "-", input='[oidc]\nissuer = "https://login.example.com"\naudience = "tallygate"')
    refused(keys.CREATE, "has not signed in", agent="dev", label=["person=dee"])


def test_only_the_labels_own_keys():
    do(keys.CREATE, agent="dev", name="d", label=["person=dee"])
    assert {key.name: key.labels.get("team") for key in do(keys.LIST).keys} == dict.fromkeys(
        ("a", "c1", "peer", "d"), "core"
    )
    refused(keys.CREATE, "Only an admin", role="lead", label=["team=core"])
    refused(keys.CREATE, "No agent research", agent="research")
    refused(keys.CREATE, "only the labels", agent="dev", label=["team=sales"])
    refused(keys.CREATE, "also spends outside", agent="dev", label=["person=bo"])
    for operation in (keys.ROTATE, keys.SUSPEND, keys.RESUME, keys.REVOKE):
        refused(operation, "No key of team=core", key="b")
        refused(operation, "has a role", key="peer")
        do(operation, key="D")


@pytest.mark.parametrize(
    ("operation", "rival"), [(budgets.ADD, ("add", "$60")), (budgets.SET, ("set", "$5", "--window", "daily"))]
)
def test_a_change_that_comes_just_before_a_leads_own_counts_in_its_check(monkeypatch, operation, rival):
    """The rival change is made once the lead's request has read the ledger, and before it has the lock."""
    if operation is budgets.SET:
        # Lowering this needs no room above, but raising it from the rival's figure does.
        with audit.acting_as(audit.Actor("peer", "test")):
            cli("budget", "set", "$500", "--window", "daily", "--label", "person=ana")
    read = Lead.of

    def overtaken(home, caller):
        lead = read(home, caller)
        if lead:
            with audit.acting_as(audit.Actor("peer", "test")):
                cli("budget", *rival, "--label", "person=ana")
        return lead

    monkeypatch.setattr(Lead, "of", overtaken)
    amount = "$60" if operation is budgets.ADD else "$400"
    with pytest.raises(PolicyError, match="limit above you"):
        do(operation, amount=amount, window="daily", label="person=ana")


def test_of_top_ups_at_the_same_moment_only_those_that_fit_are_made(monkeypatch):
    together, add = threading.Barrier(3), top_ups.add_to_budget
    monkeypatch.setattr(top_ups, "add_to_budget", lambda *given: (together.wait(60), add(*given))[1])
    with ThreadPoolExecutor(3) as pool:
        tries = [pool.submit(do, budgets.ADD, amount="$40", label="person=ana") for _ in range(3)]
    assert sorted(isinstance(each.exception(), PolicyError) for each in tries) == [False, False, True]
    assert "top-up of $80.00" in cli("budget", "list").stdout


def test_a_key_with_no_budget_of_its_own_does_not_raise_a_shared_one():
    cli("budget", "set", "$1", "--window", "daily", "--all")
    before = cli("audit").stdout
    assert "--window daily --all" in cli("budget", "add", "$5", "--run", "a", code=2).stderr
    assert cli("audit").stdout == before
    # Without the label, a key has a balance to itself under the budget for each person.
    cli("key", "create", "dev", "--name", "bare")
    assert "with no person label" in cli("budget", "add", "$5", "--run", "bare").stdout


def test_only_an_admin_undoes_an_admins_budget_for_one_person():
    ana = {"label": "person=ana", "window": "daily"}
    cli("budget", "set", "$2", "--window", "daily", "--label", "person=ana")
    refused(budgets.REMOVE, "Somebody else set", **ana)
    refused(budgets.ADD, "Somebody else set", amount="$1", **ana)
    for amount in ("$1", "$3"):
        refused(budgets.SET, "Somebody else set", amount=amount, **ana)
    cli("budget", "set", "$0", "--run", "a")
    refused(budgets.SET, "Somebody else set", amount="$1", run="a")


def test_a_person_is_found_in_any_letter_case():
    for operation in (budgets.ADD, budgets.SET):
        assert do(operation, amount="$1", label="person=Ana").budget["scope"] == "label:person=ana"
    do(budgets.REMOVE, label="person=ANA")
    refused(budgets.ADD, "only the budgets of team=core", amount="$1", label="person=Bo")


SIGN_ON = """
[oidc]
issuer = "https://login.example.com"
audience = "tallygate"
[[oidc.rules]]
claims.groups = "core"
agent = "dev"
"""


def test_under_sign_on_a_key_expires_unless_an_admin_says_otherwise():
    said = cli("apply", "-", input=SIGN_ON).stderr
    assert "will not end them: a, b, c1, c2, peer." in said
    assert "a key lasts 90 days" in cli("key", "create", "dev", "--name", "laptop").stderr
    cli("key", "create", "dev", "--name", "service", "--expires", "never")
    do(keys.CREATE, agent="dev", name="from-lead")
    do(keys.CREATE, agent="dev", name="short", expires="7d")
    for expires in ("never", "91d"):
        with pytest.raises(PolicyError, match="more than 90 days"):
            do(keys.CREATE, agent="dev", expires=expires)
    expiring = {key["name"] for key in cli_json("key", "list")["keys"] if key["expires_at"]}
    assert expiring == {"laptop", "from-lead", "short"}


def test_an_admins_top_up_of_a_misspelt_person_gets_a_note():
    assert "Did you mean person=ana?" in cli("budget", "add", "$1", "--label", "person=Ana").stderr
    assert cli("budget", "add", "$1", "--label", "person=ana").stderr == ""
