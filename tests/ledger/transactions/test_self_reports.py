"""Two tiers, counted once."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import select

from ledger.rules.budgets import Budget
from ledger.rules.commands import ContextFill, EndRun, Settle
from ledger.rules.reconciliation import Source, excess, verdict
from ledger.rules.scopes import Scope
from ledger.rules.usage import Sums
from ledger.store import schema
from ledger.store.rollups import slices
from tests.ledger.rig import DOLLAR, NANOS_PER_TOKEN, ask, charge, line


def billed(rig, account):
    with rig.database.read() as connection:
        found = [each.sums for each in slices(connection, runs=[account.run]) if each.series.billed]
    return Sums(*map(sum, zip(*found, strict=True)))


@pytest.mark.parametrize(
    ("observed", "reported", "expected"),
    [
        (Sums(), Sums(), "unmetered"),
        (Sums(1, 5, 5), Sums(), "observed-only"),
        (Sums(), Sums(1, 5, 5), "self-reported-only"),
        (Sums(1, 5, 5, 3), Sums(2, 5, 5), "agrees"),
        (Sums(1, 5, 5), Sums(1, 5, 4), "under-reported"),
        (Sums(1, 5, 5), Sums(1, 4, 6), "bypassed"),
    ],
)
def test_verdicts(observed, reported, expected):
    assert verdict(observed, reported) == expected


def test_the_excess_goes_to_the_model_that_the_proxy_missed():
    cheap, dear = Source("cheap", "setting"), Source("dear", "setting")
    reported = {cheap: Sums(1, 900, 0, 0, 0, 900), dear: Sums(1, 100, 0, 0, 0, 5000)}
    assert excess({"cheap": Sums(1, 900)}, Sums(), reported) == {dear: reported[dear]}


def test_a_line_that_beats_its_settlement_is_covered_by_the_hold(rig, engine):
    account = engine.start()
    rig.budget(100)
    hold = engine.hold(account, 100)
    assert engine.commit(line(account, 0, 90)).posting.refusals == []
    assert rig.figures() == (0, 100)
    engine.settle(hold, 70)
    assert rig.figures() == (90, 0)


def test_a_hold_that_is_given_up_no_longer_covers_a_line(rig, engine):
    account = engine.start()
    rig.budget(100)
    hold = engine.hold(account, 100)
    engine.commit(line(account, 0, 90))
    assert engine.hold(account, 500, replaces=hold).reason == "exhausted"
    assert rig.figures() == (90, 0)


def test_a_repeated_sequence_counts_once_and_is_flagged_if_it_differs(rig, engine):
    account, other = engine.start(), engine.start()
    engine.commit(line(account, 0, 10), line(account, 0, 10), line(account, 0, 11), line(other, 0, 500))
    rig.engine().commit(line(account, 0, 10), line(account, 0, 10, 1), line(account, 1, 5))
    assert rig.figures() == (515, 0)
    flagged = dict(rig.query(select(schema.runs.c.id, schema.runs.c.conflicting_lines)))
    assert flagged == {account.run: 2, other.run: 0}


@pytest.mark.parametrize(
    ("budget", "priced", "reasons", "breaches"),
    [
        (Budget(Scope("all"), "dollars", "per_run", DOLLAR, stored=False), False, ["unpriced"], 1),
        (Budget(Scope("all"), "dollars", "per_run", DOLLAR, "warn", stored=False), False, [], 1),
        (Budget(Scope("all"), "dollars", "per_run", DOLLAR, stored=False), True, [], 0),
        (Budget(Scope("all"), "tokens", "per_run", 101, stored=False), False, [], 0),
        (Budget(Scope("all"), "tokens", "per_run", 100, stored=False), True, ["exhausted"], 1),
    ],
)
def test_budgets_act_on_lines(rig, engine, budget, priced, reasons, breaches):
    batch = engine.commit(line(engine.start(budgets=[budget]), 0, 100, priced=priced))
    assert [refusal.reason for _, refusal in batch.posting.refusals] == reasons
    assert len(rig.events("breach")) == breaches


def test_context_is_not_spend(rig, engine):
    account = engine.start()
    engine.commit(
        ContextFill(account.run, "s", 10, 100), ContextFill(account.run, "s", 50, 100, "9.5", "USD")
    )
    assert rig.query(select(schema.contexts.c.used)) == [(50,)]
    assert (rig.figures(), rig.calls()) == ((0, 0), [])


counts = st.tuples(st.integers(0, 99), st.integers(0, 99), st.integers(0, 99)).map(
    lambda drawn: (drawn[0] + drawn[2], drawn[1], drawn[2])
)


@settings(
    derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
@given(seen=st.lists(counts, max_size=3), told=st.lists(counts, min_size=1, max_size=4), data=st.data())
def test_a_finished_runs_bill_does_not_depend_on_the_order_of_arrival(rig, engine, seen, told, data):
    account = engine.start()
    lines = [line(account, n, *each, model="mn"[n % 2]) for n, each in enumerate(told)]
    # A call's number comes twice: for its hold, and then for its settlement.
    steps = data.draw(st.permutations([*lines, lines[0], *range(len(seen)), *range(len(seen))]))
    holds, pending = {}, []
    for step in steps:
        if not isinstance(step, int):
            pending.append(step)
        elif step in holds:
            engine.commit(*pending, Settle(holds[step], charge(*seen[step])))
            pending = []
        else:
            asked = ask(account, 300)
            holds[step], pending = engine.commit(*pending, asked).admission.results[asked], []
    engine.commit(*pending, EndRun(account.run))

    ours, theirs = ([sum(each[part] for each in tier) for part in range(3)] for tier in (seen, told))
    inputs, outputs, cached = map(max, ours, theirs)
    cached = min(cached, ours[2] + inputs - ours[0])
    cost = (inputs + outputs) * NANOS_PER_TOKEN
    assert billed(rig, account) == Sums(max(len(seen), len(told)), inputs, outputs, cached, 0, cost)


def test_an_excess_is_reversed_in_the_window_that_it_was_charged_to(rig, engine):
    account, daily = engine.start(), rig.budget(1000, window="daily")
    engine.commit(line(account, 0, 900))
    rig.now_ms += 86_400_000
    engine.spend(account, 900)
    assert (rig.figures(daily), rig.figures()) == ((900, 0), (900, 0))
    assert engine.hold(account, 101).reason == "exhausted"
