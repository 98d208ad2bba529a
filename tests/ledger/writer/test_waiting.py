"""Calls that would fit but for other holds take turns."""

from ledger.rules.commands import EndRun, Hold, Settle
from ledger.rules.queue import CLAIM_MS, SLACK_MS
from ledger.writer.hold_requests import MAX_WAIT_MS, NOTICED_WAIT_MS
from tests.ledger.rig import ask, charge


def test_a_later_call_does_not_take_the_room_that_an_earlier_one_waits_for(rig, engine):
    account, other = engine.start(), engine.start("other")
    rig.budget(100, "agent:coder")
    first = engine.hold(account, 60)
    large, small, unrelated = ask(account, 90), ask(account, 20), ask(other, 20)
    batch = engine.commit(large, small, unrelated)
    assert (batch.admission.waiting, list(batch.admission.results)) == ([large, small], [unrelated])

    batch = engine.commit(large, small, Settle(first, charge(5)))
    assert batch.admission.waiting == [small]
    batch = engine.commit(small, Settle(batch.admission.results[large], charge(5)))
    assert isinstance(batch.admission.results[small], Hold)
    assert rig.events("breach") == []


def test_engines_take_turns_with_each_other(rig):
    one, two = rig.engine(), rig.engine("there")
    account = one.start()
    rig.budget(100)
    first = two.hold(account, 60)
    large, small = ask(account, 70), ask(account, 35)
    assert one.decide(large) is None
    rig.now_ms += SLACK_MS
    for _ in range(6):
        assert two.decide(small) is None
        rig.now_ms += CLAIM_MS // 2
        assert one.decide(large) is None
    two.settle(first, 0)
    assert two.decide(small) is None
    assert isinstance(one.decide(large), Hold)
    assert two.decide(small) is None


def test_a_waiter_that_has_gone_soon_loses_its_place(rig):
    one, two = rig.engine(), rig.engine()
    account = one.start()
    rig.budget(100)
    two.hold(account, 60)
    assert one.hold(account, 70) is None
    rig.now_ms += CLAIM_MS
    assert isinstance(two.hold(account, 40), Hold)


def test_a_wait_ends_after_two_minutes_and_is_no_breach(rig, engine):
    account = engine.start()
    rig.budget(100)
    engine.hold(account, 60)
    waiter = ask(account, 60)
    for step_ms, answer in [(0, None), (MAX_WAIT_MS - 1, None), (1, "crowded")]:
        rig.now_ms += step_ms
        assert engine.decide(waiter) == answer
    assert MAX_WAIT_MS == 120_000
    assert [(call.status, call.series.basis) for call in rig.calls()] == [(503, "none")]
    assert rig.events("breach") == []


def test_a_waiter_is_refused_once_settled_spend_leaves_it_no_room(rig, engine):
    account = engine.start()
    rig.budget(100)
    first, waiter = engine.hold(account, 60), ask(account, 60)
    assert engine.decide(waiter) is None
    engine.settle(first, 41)
    assert engine.decide(waiter).reason == "exhausted"


def test_a_second_attempt_takes_over_the_first_ones_room(rig, engine):
    account = engine.start()
    rig.budget(100)
    second = engine.hold(account, 80, replaces=engine.hold(account, 90))
    assert rig.figures() == (0, 80)
    engine.settle(second, 70)
    assert [call.usage.tokens for call in rig.calls()] == [70]


def test_a_second_attempt_that_waits_gives_its_hold_up_once(rig, engine):
    account = engine.start()
    rig.budget(100)
    engine.hold(account, 50)
    retry = ask(account, 60, replaces=engine.hold(account, 40))
    assert [engine.decide(retry), engine.decide(retry)] == [None, None]
    assert rig.figures() == (0, 50)


def test_a_second_attempt_after_the_run_has_ended_still_leaves_one_call(rig, engine):
    account = engine.start()
    first = engine.hold(account, 50)
    engine.commit(EndRun(account.run))
    assert engine.hold(account, 50, replaces=first) == "ended"
    assert ([call.series.basis for call in rig.calls()], rig.figures()) == (["none"], (0, 0))


def test_small_calls_pass_a_large_one_as_long_as_they_cannot_starve_it(rig, engine):
    account = engine.start()
    rig.budget(100)
    first, large = engine.hold(account, 60), ask(account, 80)
    small = [ask(account, 10) for _ in range(3)]
    assert engine.commit(large, *small).admission.waiting == [large, small[2]]
    assert engine.commit(large, small[2], Settle(first, charge(0))).admission.waiting == [small[2]]


def test_a_wait_is_told_once_and_names_who_holds_the_room(rig):
    ours, theirs = rig.engine(), rig.engine("there")
    account, other = ours.start(), theirs.start("other")
    rig.budget(100)
    hold, waiter, told = theirs.hold(other, 60), ask(account, 60), []
    for _ in range(3):
        told += ours.commit(waiter).admission.crowdings
        rig.now_ms += NOTICED_WAIT_MS
    assert [crowding.holders for _, crowding in told] == [[(other.run, "other", 60)]]
    theirs.settle(hold, 1)
    assert ours.decide(waiter).waited_ms == 3 * NOTICED_WAIT_MS
