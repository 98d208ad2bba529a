"""A limit on calls a minute counts the calls that are let go, and no others."""

from dataclasses import replace

from ledger.rules.admission import Refusal
from ledger.rules.commands import Hold, RateLimit, RateLimited, Settle
from ledger.rules.scopes import Scope
from tests.ledger.rig import ask, charge

FIVE = (RateLimit(Scope("agent:coder"), 5),)


def asks(account, count, tokens=1):
    return [replace(ask(account, tokens), rates=FIVE) for _ in range(count)]


def held(batch):
    return [order for order, result in batch.admission.results.items() if isinstance(result, Hold)]


def test_calls_that_waited_for_room_do_not_all_go_at_once(rig, engine):
    rig.budget(1_000)
    account = engine.start()
    blocker, ten = engine.hold(account, 1_000), asks(account, 10)
    assert engine.commit(*ten).admission.waiting == ten
    rig.now_ms += 50_000
    assert held(engine.commit(Settle(blocker, charge(1)), *ten)) == ten[:5]
    rig.now_ms += 59_999
    assert held(engine.commit(*ten[5:])) == []
    rig.now_ms += 1
    assert held(engine.commit(*ten[5:])) == ten[5:]


def test_a_refused_call_takes_no_turn(rig, engine):
    rig.budget(1_000)
    account = engine.start()
    assert [type(engine.decide(each)) for each in asks(account, 5, 2_000)] == [Refusal] * 5
    assert len(held(engine.commit(*asks(account, 5)))) == 5


def test_a_client_that_leaves_takes_no_turn_and_engines_share_the_turns(rig, engine):
    account, other = engine.start(), rig.engine()
    engine.commit(*asks(account, 5))
    leaving = asks(account, 5)
    assert other.commit(*leaving).admission.delayed == leaving
    assert other.commit(*leaving).admission.delayed == []
    rig.now_ms += 60_000
    assert len(held(other.commit(*asks(account, 5)))) == 5


def test_a_call_whose_turn_is_over_a_minute_off_is_turned_away_at_once(rig, engine):
    calls = asks(engine.start(), 11)
    admission = engine.commit(*calls).admission
    assert (admission.waiting, admission.results[calls[10]]) == (calls[5:10], RateLimited(120_000, FIVE[0]))
    assert [call.status for call in rig.calls()] == [429]


def test_a_second_attempt_needs_no_second_turn(engine):
    account = engine.start()
    *_, last = engine.commit(*asks(account, 5)).admission.results.values()
    assert isinstance(engine.decide(replace(ask(account, 1, last), rates=FIVE)), Hold)
