"""Dead engines' holds, and the entries that later correct a charge."""

import pytest
from sqlalchemy import select

from ledger.errors import InvalidError, NotFoundError
from ledger.rules.budgets import Budget
from ledger.rules.commands import Fetched, Renew, Settle, Unfetched
from ledger.rules.scopes import Scope
from ledger.rules.usage import Tokens
from ledger.rules.windows import DAY_MS
from ledger.store import schema
from ledger.transactions import corrections
from ledger.transactions.leases import LEASE_MS
from ledger.transactions.transaction import locked
from tests.ledger.rig import charge, line


def standing_calls(rig):
    return [(call.series.basis, call.usage.tokens) for call in rig.calls()]


def unended(rig):
    return len(rig.query(select(schema.runs).where(schema.runs.c.ended_ms.is_(None))))


def taken_hold(rig, engine, tokens, **fields):
    hold = engine.hold(engine.start(**fields), tokens)
    rig.now_ms += LEASE_MS + 1
    rig.engine("there").commit(Renew())
    assert standing_calls(rig) == [("hold", tokens)]
    return hold


def adjust(rig, call, corrected):
    with locked(rig.database) as transaction:
        return corrections.adjust(transaction, call, corrected, "the invoice")


def test_the_next_engine_on_a_machine_charges_a_dead_ones_holds_at_once(rig, engine):
    account, budget = engine.start(), rig.budget(100)
    engine.hold(account, 30)
    engine.hold(account, 40)
    engine.die()
    for _ in range(2):
        rig.engine().commit(Renew())
        assert standing_calls(rig) == [("hold", 30), ("hold", 40)]
    assert (rig.figures(budget), unended(rig)) == ((70, 0), 0)


def test_a_dead_engines_run_ends_when_it_was_last_heard_from(rig, engine):
    engine.start()
    rig.now_ms += 5_000
    engine.commit(Renew())
    engine.die()
    rig.now_ms += 3 * 86_400_000
    rig.engine().commit(Renew())
    with rig.database.read() as connection:
        run = connection.execute(schema.runs.select()).one()
    assert (run.ended_ms - run.started_ms, run.ending) == (5_000, "lost")


def test_another_machine_waits_for_the_lease_to_end(rig, engine):
    engine.hold(engine.start(), 30)
    engine.die()
    other = rig.engine("there")
    rig.now_ms += LEASE_MS
    other.commit(Renew())
    rig.now_ms += 1
    other.commit(Renew(trusts_leases=False))
    assert rig.figures() == (0, 30)
    other.commit(Renew())
    assert (rig.figures(), unended(rig)) == ((30, 0), 0)


def test_a_live_engines_holds_are_never_taken(rig, engine):
    engine.hold(engine.start(), 30)
    neighbour, stranger = rig.engine(), rig.engine("there")
    for _ in range(3):
        rig.now_ms += LEASE_MS - 1
        stranger.commit(Renew())
        engine.commit(Renew())
    rig.now_ms += DAY_MS
    neighbour.commit(Renew())
    assert rig.figures() == (0, 30)


def test_a_late_settlement_corrects_the_charge_by_new_entries(rig, engine):
    daily = rig.budget(100, window="daily")
    hold = taken_hold(rig, engine, 90)
    before = rig.query(select(schema.entries))
    rig.now_ms += DAY_MS
    fresh = engine.hold(hold.account, 50)
    engine.commit(Settle(hold, charge(20)), Settle(fresh, charge(5)))
    assert standing_calls(rig) == [("provider", 20), ("provider", 5)]
    assert (rig.figures(), rig.figures(daily)) == ((25, 0), (5, 0))
    assert set(before) < set(rig.query(select(schema.entries)))


def test_a_second_attempt_cancels_a_charge_made_at_the_first_ones_hold(rig, engine):
    hold = taken_hold(rig, engine, 90)
    engine.hold(hold.account, 50, replaces=hold)
    assert rig.figures() == (0, 50)


def test_a_correction_answers_to_the_runs_own_budget(rig, engine):
    hold = taken_hold(rig, engine, 50, budgets=[Budget(Scope("all"), "tokens", "per_run", 100, stored=False)])
    events = adjust(rig, hold.call, charge(101))
    assert [event.detail for event in events] == ["80", "100", "provider"]


@pytest.mark.parametrize("basis", ["provider", "hold"])
def test_an_operators_figures_outlast_a_late_settlement(rig, engine, basis):
    hold = taken_hold(rig, engine, 90)
    adjust(rig, hold.call, charge(40))
    adjust(rig, hold.call, charge(30)._replace(basis=basis))
    engine.settle(hold, 20)
    assert (standing_calls(rig), rig.figures()) == ([(basis, 30)], (30, 0))
    assert rig.calls()[0].reason == "the invoice"


def test_an_adjustment_is_reconciled_with_the_runs_lines(rig, engine):
    account = engine.start()
    engine.spend(account, 50)
    engine.commit(line(account, 0, 40))
    adjust(rig, 1, charge(10))
    assert rig.figures() == (40, 0)


def test_only_a_settled_observed_call_can_be_adjusted(rig, engine):
    account = engine.start()
    engine.spend(account, 50)
    engine.hold(account, 5)
    engine.commit(line(account, 0, 400))
    with locked(rig.database) as transaction:
        standing, series, at_ms = corrections.charge_of(transaction, 1)
        assert (standing, series.provider, at_ms) == (charge(50), "acme", rig.now_ms)
        with pytest.raises(InvalidError, match="self-reported"):
            corrections.charge_of(transaction, 3)
        for call in (2, 4, 99, 10**30):
            with pytest.raises(NotFoundError, match="tallygate calls"):
                corrections.charge_of(transaction, call)


def test_adjusted_input_must_still_hold_its_cached_part():
    assert corrections.adjusted_usage(Tokens(10, 5, 8), {"input_tokens": 8}) == Tokens(8, 5, 8)
    with pytest.raises(InvalidError):
        corrections.adjusted_usage(Tokens(10, 5, 8), {"input_tokens": 7})


def test_a_background_response_is_charged_at_its_hold_until_its_first_fetch(rig, engine):
    pending = charge(90)._replace(basis="hold", outcome="pending")
    hold = engine.hold(engine.start(), 90)
    engine.commit(Settle(hold, pending), Unfetched("reply", hold.call))
    engine.commit(Fetched("another", charge(1)))
    assert standing_calls(rig) == [("hold", 90)]
    rig.engine().commit(Fetched("reply", charge(20)), Fetched("reply", charge(21)))
    engine.commit(Fetched("reply", charge(22)))
    assert (standing_calls(rig), rig.figures()) == ([("provider", 20)], (20, 0))
