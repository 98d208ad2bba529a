"""A writer reads only the budgets that can bind its accounts."""

from ledger.store.stored_budgets import standings
from ledger.transactions.budget_cache import Lookup
from ledger.transactions.transaction import locked
from tests.sample_ledger import DOLLAR, SampleLedger


def test_other_peoples_budgets_are_not_read(tmp_path):
    with SampleLedger(tmp_path / "ledger.db") as sample:
        limits = {"all": 9, "label:person=*": 1, "label:person=ana": 2, "label:person=bo": 3}
        for scope, dollars in (limits | {"model:large label:person=ana": 4}).items():
            sample.budget(scope, "dollars", "monthly", dollars * DOLLAR)
        ana, bo, cy = (sample.start(person=name) for name in ("ana", "bo", "cy"))
        with locked(sample.database) as transaction:
            read = transaction.channel.read(Lookup([ana], 0).statements)
            assert not any("label:person=bo" in row for rows in read for row in rows)
            for account, expected in ((ana, [9, 2, 4]), (bo, [9, 3]), (cy, [9, 1])):
                held_to = [budget for budget, _ in transaction.view(account, ["large"]).limits]
                shown = [each.budget for each in standings(transaction.connection, account, sample.now_ms)]
                assert [budget.limit // DOLLAR for budget in held_to] == expected
                assert shown == held_to
