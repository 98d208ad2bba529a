"""Two engines and a random history, against a model that keeps no balances at all."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from ledger.rules.budgets import Account
from ledger.rules.commands import Fetched, Hold, Renew, Settle, Unfetched
from ledger.rules.queue import CLAIM_MS
from ledger.rules.scopes import Scope
from ledger.store import schema
from ledger.store.stored_budgets import standing
from ledger.transactions import corrections
from ledger.transactions.leases import LEASE_MS
from ledger.transactions.top_ups import top_up
from ledger.transactions.transaction import locked
from tests.ledger.rig import NANOS_PER_TOKEN, ask, charge, line

HOUR_MS = 3_600_000
ZONE = "Asia/Kathmandu"
PERIODS = {"daily": "%F", "weekly": "%G %V", "cumulative": "", "per_run": ""}
SCOPES = {"all": {"ann", "bob", "cat"}, "label:team=core": {"ann", "bob"}, "agent:ann": {"ann"}}
# The models that each budget's pattern covers. Every reply names a model that no pattern covers.
PATTERNS = {"": {"dear-1", "dear-2", "m"}, "dear-*": {"dear-1", "dear-2"}, "dear-2": {"dear-2"}}
SCALES = {"tokens": 1, "dollars": NANOS_PER_TOKEN}

sides = st.integers(0, 1)
picks = st.integers(0, 11)
sizes = st.integers(1, 30).map(lambda tens: 10 * tens)
pauses = st.sampled_from([0, 0, 0, 7, 24, 100])
models = st.sampled_from(sorted(PATTERNS[""]))
savings = st.sampled_from([0, 0, 50, 90])
# A plan's call is held as `extra-usage` unless it is known that it cannot be billed.
payers = st.sampled_from(["held", "held", "subscription", "extra-usage", "extra-usage"])
calls = st.lists(st.tuples(sides, sizes, pauses, models, savings, payers), min_size=1, max_size=4)
bills = st.lists(st.sampled_from([30, 0, 100, 150]), min_size=1, max_size=3)
limits = st.tuples(
    st.builds(Scope.for_model, st.sampled_from(list(map(Scope, SCOPES))), st.sampled_from(["", *PATTERNS])),
    st.sampled_from(list(SCALES)),
    st.sampled_from(list(PERIODS)),
    st.integers(10, 90).map(lambda tens: 10 * tens),
    st.sampled_from([0, 40, 200]),
)


@dataclass
class Row:
    """A call, or a change in a run's excess. A hold is all input, but for one token."""

    account: Account
    at_ms: int
    tokens: int
    state: str
    side: int | None = None
    hold: Hold | None = None
    model: str = "m"
    payer: str = "held"


def period(window, at_ms):
    return datetime.fromtimestamp(at_ms // 1000, ZoneInfo(ZONE)).strftime(PERIODS[window])


def is_under(key, account, model, payer):
    scope, unit, _ = key
    counts = unit == "tokens" or payer != "subscription"
    return counts and account.agent in SCOPES[scope.base] and model in PATTERNS[scope.model]


class Model:
    def __init__(self):
        self.rows = []
        self.limits = {}
        self.overdrafts = {}
        self.top_ups = Counter()
        self.told = {}

    def limit(self, key, now_ms):
        return self.limits[key] + self.top_ups[key, period(key[2], now_ms)]

    def figures(self, key, now_ms, run):
        window = key[2]
        rows = [row for row in self.rows if is_under(key, row.account, row.model, row.payer)]
        rows = [row for row in rows if period(window, row.at_ms) == period(window, now_ms)]
        rows = [row for row in rows if window != "per_run" or row.account.run == run]
        held = sum(row.tokens for row in rows if row.state == "held")
        return sum(row.tokens for row in rows) - held, held

    def decide(self, account, tokens, now_ms, model="m", saving=0, payer="held"):
        """Its expected cost must fit the limit, and its worst case the limit and the overdraft."""
        over = [
            (self.limit(key, now_ms) + allowed, *self.figures(key, now_ms, account.run))
            for key in self.limits
            for allowed in (saving, self.overdrafts[key])
            if is_under(key, account, model, payer)
        ]
        if any(spent + tokens > limit for limit, spent, _ in over):
            return "refused"
        return "waits" if any(spent + held + tokens > limit for limit, spent, held in over) else "held"

    def reconcile(self, account, now_ms):
        rows = [row for row in self.rows if row.account is account]
        seen = sum(row.tokens - (row.state in ("held", "lost")) for row in rows if row.state != "excess")
        held = sum(row.tokens - 1 for row in rows if row.state == "held")
        excesses = [row for row in rows if row.state == "excess"]
        booked, told = sum(row.tokens for row in excesses), sum(self.told.get(account, {}).values())
        # An open hold puts a new excess off, and never reverses one. A reversal goes to the windows that
        # paid.
        change = min(max(booked, told - seen), max(0, told - seen + held)) - booked
        self.rows.append(Row(account, now_ms, max(0, change), "excess"))
        for row in reversed(excesses):
            credit = min(row.tokens, max(0, -change))
            row.tokens, change = row.tokens - credit, change + credit


class Ledger(RuleBasedStateMachine):
    def __init__(self, rig):
        super().__init__()
        self.rig, self.model = rig, Model()
        with self.rig.database.engine.begin() as connection:
            for table in set(schema.metadata.sorted_tables) - {schema.head}:
                connection.execute(table.delete())
        self.engines = [self.rig.engine("left"), self.rig.engine("right")]
        self.accounts = [self.start(side) for side in (0, 1)]
        self.budgets = {}

    def start(self, side):
        return [
            self.engines[side].start(agent, {"team": "core"} if agent in SCOPES["label:team=core"] else {})
            for agent in ("ann", ("bob", "cat")[side])
        ]

    def teardown(self):
        self.rig.reset()

    def unsettled(self):
        return [row for row in self.model.rows if row.hold]

    def reconcile(self, rows):
        for account in {row.account for row in rows}:
            self.model.reconcile(account, self.rig.now_ms)

    def lose_holds(self, side):
        lost = [row for row in self.model.rows if (row.side, row.state) == (side, "held")]
        for row in lost:
            row.state = "lost"
        self.reconcile(lost)

    @initialize(limit=limits, side=sides, first=calls)
    def begin(self, limit, side, first):
        self.set_limit((Scope("all"), "tokens", "daily", 900, 0))
        self.set_limit(limit)
        self.hold(side, first)

    @rule(limit=limits)
    def set_limit(self, limit):
        scope, unit, window, tokens, overdraft = limit
        self.budgets[limit[:3]] = self.rig.budget(
            tokens * SCALES[unit], scope, unit, window, timezone=ZONE, overdraft=overdraft * NANOS_PER_TOKEN
        )
        self.model.overdrafts[limit[:3]] = overdraft if unit == "dollars" else 0
        self.model.limits[limit[:3]] = tokens

    @precondition(lambda self: len(self.budgets) > 2)
    @rule(pick=picks)
    def remove_limit(self, pick):
        key = list(self.budgets)[pick % len(self.budgets)]
        with locked(self.rig.database) as transaction:
            assert corrections.remove_budget(transaction, *key)
        del self.budgets[key], self.model.limits[key]
        self.model.top_ups[key, period(key[2], self.rig.now_ms)] = 0

    @rule(pick=picks, tokens=sizes)
    def add_to_limit(self, pick, tokens):
        if shared := [key for key in self.budgets if key[2] != "per_run"]:
            key, now_ms = shared[pick % len(shared)], self.rig.now_ms
            with locked(self.rig.database) as transaction:
                found = standing(transaction.connection, self.budgets[key], now_ms)
                top_up(transaction, found, tokens * SCALES[key[1]])
            self.model.top_ups[key, period(key[2], now_ms)] += tokens

    @rule(side=sides, asked=calls)
    def hold(self, side, asked):
        for which, tokens, hours, model, percent, payer in asked:
            # No earlier waiter keeps its place.
            self.rig.now_ms += CLAIM_MS + hours * HOUR_MS
            account, now_ms = self.accounts[side][which], self.rig.now_ms
            saving = tokens * percent // 100
            command = ask(account, tokens, cache_saving_nanos=saving * NANOS_PER_TOKEN)
            answer = self.engines[side].decide(replace(command, model=model, credential=payer))
            outcome = "waits" if answer is None else "held" if isinstance(answer, Hold) else "refused"
            assert outcome == self.model.decide(account, tokens, now_ms, model, saving, payer)
            if outcome == "held":
                self.model.rows.append(Row(account, now_ms, tokens, "held", side, answer, model, payer))
                self.check_that_no_ceiling_is_passed(account, model, payer)
            elif outcome == "refused":
                self.model.rows.append(Row(account, now_ms, 0, "refused"))
                self.model.reconcile(account, now_ms)

    @rule(side=sides, room=sizes, tokens=sizes, pick=picks, percents=bills)
    def use_a_plan_when_money_is_short(self, side, room, tokens, pick, percents):
        key = (Scope("all"), "dollars", "weekly")
        self.set_limit((Scope("all"), "tokens", "daily", 100_000, 0))
        self.set_limit((*key, sum(self.model.figures(key, self.rig.now_ms, None)) + room, 0))
        self.hold(side, [(0, tokens, 0, "m", 0, payer) for payer in ("subscription", *["extra-usage"] * 3)])
        if self.unsettled():
            self.settle(pick, percents, 0)

    def check_that_no_ceiling_is_passed(self, account, model, payer):
        with self.rig.database.read() as connection:
            for key, budget in self.budgets.items():
                found = standing(connection, budget, self.rig.now_ms, account.run)
                assert found.spent + found.held <= found.budget.ceiling or not is_under(
                    key, account, model, payer
                )

    @rule(side=sides, which=sides, tokens=sizes, each=sizes, most=st.integers(1, 5))
    def hold_with_server_side_tools(self, side, which, tokens, each, most):
        """It is held with some uses of its tools if one fits, and else without them."""
        self.rig.now_ms += CLAIM_MS
        account, now_ms, command = (
            self.accounts[side][which],
            self.rig.now_ms,
            ask(self.accounts[side][which], tokens),
        )

        def at(uses):
            return ask(account, tokens + uses * each).bound._replace(uses=uses)

        command.bound = at(most)._replace(with_uses=at)
        answer = self.engines[side].decide(command)
        fits_one = self.model.decide(account, tokens + each, now_ms) != "refused"
        outcome = "waits" if answer is None else "held" if isinstance(answer, Hold) else "refused"
        assert outcome == self.model.decide(account, tokens + each * fits_one, now_ms)
        if outcome == "held":
            held = tokens + answer.uses * each
            assert (bool(answer.uses), self.model.decide(account, held, now_ms)) == (fits_one, "held")
            self.model.rows.append(Row(account, now_ms, held, "held", side, answer))
        elif outcome == "refused":
            self.model.rows.append(Row(account, now_ms, 0, "refused"))
            self.model.reconcile(account, now_ms)

    @precondition(unsettled)
    @rule(pick=picks, percents=bills, hours=pauses)
    def settle(self, pick, percents, hours):
        self.rig.now_ms += hours * HOUR_MS
        side = self.unsettled()[pick % len(self.unsettled())].side
        rows = [row for row in self.unsettled() if row.side == side][-len(percents) :]
        orders, may_overshoot = [], False
        for number, (row, percent) in enumerate(zip(rows, percents, strict=False), pick):
            is_within_hold = percent <= 100 and row.state == "held"
            row.tokens, row.state = row.tokens * percent // 100, "settled"
            if row.payer == "extra-usage" and number % 2:
                row.payer = "subscription"
            elif row.payer == "subscription" and number % 5 == 0:
                # The provider bills a call although it had said that it would not.
                row.payer, is_within_hold = "extra-usage", False
            orders.append(Settle(row.hold, charge(row.tokens)._replace(credential=row.payer)))
            row.hold, may_overshoot = None, may_overshoot or not is_within_hold
        events = self.engines[side].commit(*orders).posting.events
        assert may_overshoot or not [each for each in events if each.detail == "provider"]
        self.reconcile(rows)

    @precondition(unsettled)
    @rule(limit=limits, pick=picks, percents=bills)
    def settle_under_a_new_limit(self, limit, pick, percents):
        self.set_limit(limit)
        self.settle(pick, percents, 0)

    @precondition(unsettled)
    @rule(pick=picks, percent=st.sampled_from([0, 40, 100]), hours=pauses)
    def answer_in_the_background(self, pick, percent, hours):
        row = self.unsettled()[pick % len(self.unsettled())]
        hold, row.hold, row.state = row.hold, None, "lost"
        reference = str(hold.call)
        self.engines[row.side].commit(
            Unfetched(reference, hold.call), Settle(hold, hold.as_charge("pending"))
        )
        self.reconcile([row])
        self.rig.now_ms += hours * HOUR_MS
        row.tokens, row.state = row.tokens * percent // 100, "settled"
        for engine in self.engines:
            engine.commit(Fetched(reference, charge(row.tokens)))
        self.reconcile([row])

    @precondition(lambda self: any(row.state == "held" for row in self.model.rows))
    @rule(pick=picks)
    def try_again_after_a_rejected_cap(self, pick):
        held = [row for row in self.model.rows if row.state == "held"]
        row, now_ms = held[pick % len(held)], self.rig.now_ms + CLAIM_MS
        tokens, row.tokens = row.tokens // 2 + 1, 0
        if self.model.decide(row.account, tokens, now_ms) != "held" or row.account in self.model.told:
            row.tokens = row.hold.amount.tokens
            return
        self.rig.now_ms = now_ms
        second = self.engines[row.side].hold(row.account, tokens, replaces=row.hold)
        self.model.rows = [each for each in self.model.rows if each is not row]
        self.model.rows.append(Row(row.account, now_ms, tokens, "held", row.side, second))

    @rule(side=sides, which=sides, sequence=st.integers(0, 2), tokens=sizes)
    def self_report(self, side, which, sequence, tokens):
        account = self.accounts[side][which]
        self.engines[side].commit(line(account, sequence, tokens))
        told = self.model.told.setdefault(account, {})
        if sequence not in told:
            told[sequence] = tokens
            self.model.reconcile(account, self.rig.now_ms)

    @precondition(unsettled)
    @rule(side=sides)
    def crash(self, side):
        self.engines[side].die()
        self.engines[side] = self.rig.engine(self.engines[side].owner.machine)
        self.engines[side].commit(Renew(trusts_leases=False))
        self.lose_holds(side)
        for row in self.model.rows:
            row.hold = None if row.side == side else row.hold
        self.accounts[side] = self.start(side)

    @precondition(unsettled)
    @rule(pick=picks, lapses=st.booleans(), percents=st.none() | bills)
    def go_quiet(self, pick, lapses, percents):
        side = self.unsettled()[pick % len(self.unsettled())].side
        self.engines[side].commit(Renew(trusts_leases=False))
        self.rig.now_ms += LEASE_MS + lapses
        if lapses:
            self.lose_holds(side)
        self.engines[1 - side].commit(Renew())
        if percents:
            self.settle(pick, percents, 0)

    @invariant()
    def every_budget_stands_where_the_model_says(self):
        now_ms = self.rig.now_ms
        with self.rig.database.read() as connection:
            for (scope, unit, window), budget in self.budgets.items():
                # Each side's first run is ann's, which every scope covers.
                for run in [each[0].run for each in self.accounts] if window == "per_run" else [None]:
                    found = standing(connection, budget, now_ms, run)
                    spent, held = self.model.figures((scope, unit, window), now_ms, run)
                    assert (found.spent, found.held) == (spent * SCALES[unit], held * SCALES[unit])
                    assert (
                        found.budget.limit == self.model.limit((scope, unit, window), now_ms) * SCALES[unit]
                    )

    @invariant()
    def every_call_is_there_once(self):
        bases = {"settled": "provider", "lost": "hold", "refused": "none"}
        found = [call for call in self.rig.calls() if call.series.tier == "observed"]
        assert [(call.run, call.at_ms, call.series.basis, call.usage.tokens) for call in found] == [
            (row.account.run, row.at_ms, bases[row.state], row.tokens)
            for row in self.model.rows
            if row.state in bases
        ]

    @invariant()
    def verify_is_clean(self):
        assert self.rig.differences() == []


@pytest.mark.timeout(600)
def test_the_ledger_agrees_with_the_model(rig):
    run_state_machine_as_test(
        lambda: Ledger(rig),
        settings=settings(
            derandomize=True,
            database=None,
            deadline=None,
            max_examples=25 if rig.database.sqlite else 8,
            stateful_step_count=20,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
