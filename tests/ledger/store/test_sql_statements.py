"""Values reach either database as they are."""

import pytest
from sqlalchemy.exc import DataError

from ledger.store.database import Database
from ledger.store.sql_statements import Statement
from ledger.transactions.transaction import locked
from tests.sample_ledger import SampleLedger

AWKWARD = "it's \\' \\\\ 100% %s %b ? \"ü\"; --"


def test_an_awkward_label_is_stored_whole(ledger_address):
    with SampleLedger(ledger_address) as sample:
        sample.budget("label:person=*", "dollars", "monthly", 10**12)
        run = sample.start(person=AWKWARD)
        sample.call(run, nanos=7)
        with locked(sample.database) as transaction:
            [(_, balance)] = transaction.view(run).limits
        assert (balance.scope, balance.spent_nanos) == (f"label:person={AWKWARD}", 7)


def test_each_kind_of_value_comes_back(ledger_address):
    values = (AWKWARD, "", None, -1, 2**63 - 1, True)
    with Database(ledger_address) as database, locked(database) as transaction:
        found = transaction.channel.read([Statement("SELECT ?, ?, ?, 0-?, ?, ?", values)])
        assert found == [[(AWKWARD, "", None, 1, 2**63 - 1, True)]]
        if not database.sqlite:
            with pytest.raises(DataError):
                transaction.channel.read([Statement("SELECT ?", ("cut\0short",))])
