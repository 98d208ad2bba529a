"""What people who sign in are told when a command cannot do what they may expect."""

from tests.supervisor.operating import cli

OWN_LEDGER = "this machine's own ledger"


def test_somebody_who_is_signed_in_is_told_what_applies_to_them(gateway):
    assert OWN_LEDGER not in cli("budget", "list").stderr
    gateway.provider.add_user("fin", groups=["auditors"])
    gateway.log_in("fin")
    for command in ("budget set $5 --all", "statement", "key list", "prices discount"):
        assert OWN_LEDGER in cli(*command.split()).stderr
    assert "has only a role" in cli("me", code=9).stderr

    gateway.log_in("ana")
    gateway.cli("key", "create", "dev", "--name", "laptop", "--label", "person=ana@example.com")
    gateway.cli("key", "suspend", "ana@example.com")
    assert "Your key is suspended" in cli("status").stderr
    assert "until you resume each: laptop" in gateway.cli("key", "resume", "ana@example.com").stderr
    gateway.cli("key", "create", "--role", "admin")
    assert OWN_LEDGER not in cli("report", "--url", gateway.url).stderr
