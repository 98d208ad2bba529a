"""The most labels that the limits allow can be stored, though they are too long for a usual index."""

import random

from sqlalchemy import func, select

from ledger.rules.commands import Hold
from ledger.rules.plain_text import MAX_LABEL_CHARACTERS
from ledger.store import schema
from meter.policy.labels import MAX_CALL_LABELS
from supervisor.config.settings.settings import MAX_LABELS
from tests.sample_ledger import SampleLedger


def test_each_engine_finds_the_series_that_another_added(ledger_address):
    dice = random.Random(1)
    labels = {
        f"{number:064}": "".join(chr(dice.randrange(0x20000, 0x2A000)) for _ in range(MAX_LABEL_CHARACTERS))
        for number in range(MAX_LABELS + MAX_CALL_LABELS)
    }
    counts = []
    for runs in (0, 1):
        with SampleLedger(ledger_address) as sample:
            sample._runs = runs
            assert isinstance(sample.call(sample.start(**labels)), Hold)
            with sample.database.read() as connection:
                counts.append(connection.scalar(select(func.count()).select_from(schema.series)))
    assert counts[0] == counts[1] > 0
