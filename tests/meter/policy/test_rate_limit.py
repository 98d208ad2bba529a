"""The limit on calls a minute, as clients of the proxy meet it."""

import asyncio

from ledger.rules.commands import RateLimit
from ledger.rules.scopes import Scope
from ledger.transactions import rate_limits
from meter.policy.rules import Policy
from supervisor.output.gateway_refusals import gateway_rate_text
from tests.ledger.rig import until
from tests.meter.rig import whole
from tests.meter.samples import CHAT, ask, chat_reply

POLICY = Policy(rates=(RateLimit(Scope("agent:coder"), 2),))


async def test_calls_that_are_refused_or_left_use_no_turns(rig, monkeypatch):
    rig.upstream.script, poor, run = (
        whole(chat_reply()),
        rig.run(tokens=1, policy=POLICY),
        rig.run(policy=POLICY),
    )
    assert [(await poor.send(CHAT, ask())).status for _ in range(3)] == [402] * 3
    assert [(await run.send(CHAT, ask())).status for _ in range(2)] == [200] * 2

    leaving = [asyncio.create_task(run.send(CHAT, ask())) for _ in range(2)]
    await until(lambda: len(rig.heard.delays) == 2)
    for each in leaving:
        each.cancel()
    await until(lambda: not rig.writer._answers)

    # Had those two kept their turns, this one's would be over a minute off, and it would get a 429.
    staying = asyncio.create_task(run.send(CHAT, ask()))
    await until(lambda: len(rig.heard.delays) == 3)
    assert len(rig.upstream.seen) == 2
    monkeypatch.setattr(rate_limits, "MINUTE_MS", 0)
    assert (await staying).status == 200
    assert len(rig.upstream.seen) == 3


async def test_a_persons_refusal_names_the_limit_its_reset_and_whom_to_ask(rig, monkeypatch):
    monkeypatch.setattr(rate_limits, "MAX_DELAY_MS", 0)
    rig.upstream.script = whole(chat_reply())
    run = rig.run(policy=Policy(rates=(RateLimit(Scope("label:person=ana"), 1),), contact="Dana"))
    assert (await run.send(CHAT, ask())).status == 200
    refused = await run.send(CHAT, ask())
    assert (refused.status, refused.headers["x-should-retry"]) == (429, "false")
    assert 0 < int(refused.headers["retry-after"]) <= 60
    reset = refused.headers["x-tallygate-reset"][11:19]
    text = f"1 call a minute for person=ana is used up. It resets at {reset} UTC. For more, ask Dana."
    assert text.encode() in refused.body
    assert "person=ana are limited to 1" in gateway_rate_text(refused.headers)
