"""One person's balance takes no more work because other people have many labels."""

from dataclasses import replace

import pytest

from ledger.rules.admission import Bound
from ledger.rules.budgets import labels_text
from ledger.rules.commands import HoldRequest, Settle
from ledger.rules.scopes import label_scope
from ledger.rules.usage import Charge, Tokens
from ledger.rules.windows import span_of
from ledger.store.rollups import compute_balance
from ledger.store.stored_budgets import standing, stored_standings
from tests.ledger.rig import Rig, ask, charge
from tests.sample_ledger import SampleLedger


@pytest.mark.parametrize("window", ["cumulative", "monthly", "hourly"])
def test_sqlite_takes_no_more_steps_for_it(tmp_path, window):
    rig = Rig(tmp_path / "ledger.db")
    engine = rig.engine()

    def steps():
        taken = []
        with rig.database.read() as connection:
            connection.connection.driver_connection.set_progress_handler(lambda: taken.append(1), 1)
            span = span_of(window, rig.now_ms, "Asia/Tokyo")
            assert compute_balance(connection, label_scope("person", "ana"), span).spent_tokens == 10
        return len(taken)

    engine.spend(engine.start(labels={"person": "ana"}), 10)
    alone, other = steps(), engine.start()
    asks = [ask(replace(other, labels=labels_text({"person": "bo", "task": str(n)})), 5) for n in range(300)]
    engine.commit(*(Settle(hold, charge(5)) for hold in engine.commit(*asks).admission.results.values()))
    assert steps() < 2 * alone
    rig.close()


def test_many_balances_read_at_once_are_those_read_one_by_one(migrated_address):
    with SampleLedger(migrated_address) as ledger:
        for number in range(12):
            ledger.call(run := ledger.start(person=f"p{number}"), nanos=number)
            ledger.hold(run, nanos=2 * number)
            ledger.now_ms += 10_800_000 * (number < 11)
        # A subscription's calls count in tokens, and not in dollars.
        for is_settled in (True, False):
            request = HoldRequest(
                run, "large", Bound(7, 500, choices=0), "setting", credential="subscription"
            )
            hold = ledger.commit(request).admission.results[request]
            if is_settled:
                ledger.commit(Settle(hold, Charge("large", 200, "provider", "ok", Tokens(7), 500, "setting")))
        ledger.budget("label:person=*", "tokens", "daily", 10**6)
        ledger.budget("label:person=*", "dollars", "daily", 1_000)
        with ledger.database.read() as connection:
            found = stored_standings(connection, ledger.now_ms)
            assert found == [standing(connection, each.budget, ledger.now_ms) for each in found]
    for unit, expected in (("dollars", (60, 120)), ("tokens", (8_807, 8_007))):
        own = [each for each in found if each.budget.unit == unit]
        assert (sum(each.spent for each in own), sum(each.held for each in own)) == expected
