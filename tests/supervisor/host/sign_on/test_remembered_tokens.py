"""A replica remembers a token, and still obeys every change from the next call."""

from sqlalchemy import event

from supervisor.config.state.home import Home
from supervisor.host.gateway import Gateway
from supervisor.runs.runtime import Runtime
from tests.identity_provider import IdentityProvider
from tests.supervisor.host.sign_on.team import TEAM
from tests.supervisor.operating import cli, fetch


async def test_a_call_with_a_known_token_reads_nothing_before_its_hold(upstream, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "sk-made-up")
    with IdentityProvider() as provider:
        cli("apply", "-", input=TEAM.format(upstream=upstream.url, issuer=provider.url))
        async with Runtime.open(Home.open()) as runtime:
            gateway, token, reads = Gateway(runtime.metering), provider.token(groups="core"), []
            meter = await gateway.find(token, False)
            event.listen(runtime.metering.database.engine, "checkout", lambda *_: reads.append(1))
            assert (await gateway.find(token, False), reads) == (meter, [])
            assert (await gateway.find(token, True), reads) == (meter, [1])


def test_each_change_binds_the_next_call_of_a_known_token(gateway, upstream, until):
    token, team = gateway.provider.token(groups="core"), gateway.team

    def status():
        return fetch(gateway.url, key=token)[0]

    assert status() == 200
    gateway.cli("key", "suspend", "ana@example.com")
    assert status() == 403
    gateway.cli("key", "resume", "ana@example.com")
    assert status() == 200
    gateway.cli("apply", "-", input=team.replace('labels.team = "core"', 'labels.team = "moved"'))
    assert status() == 200
    # The agent's removal ends the person's key, and the same rules then give them a new one.
    gateway.cli("apply", "-", "--prune", input=team.replace("dev", "new"))
    gateway.cli("apply", "-", "--prune", input=team)
    assert status() == 200
    gateway.cli("apply", "-", input=team.replace('audience = "tallygate"', 'audience = "other"'))
    assert status() == 401
    gateway.cli("apply", "-", input=team)
    assert fetch(gateway.url, "/tallygate/me", token, None)[0] == 200
    gateway.cli("apply", "-", input=team.replace('groups = "core"', 'groups = "others"'))
    assert fetch(gateway.url, "/tallygate/me", token, None)[0] == 403
    until(lambda: len(gateway.calls()) == 5)
    teams = [call["labels"]["team"] for call in gateway.calls() if call["outcome"] == "ok"]
    assert (teams, len(upstream.calls)) == (["core", "core", "moved", "core"], 4)
