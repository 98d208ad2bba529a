"""A ledger on each database, which must verify when its test is over."""

import pytest

from ledger.writer.writer import Writer
from tests.ledger.rig import Rig
from tests.ledger_events import Heard
from tests.verifying import differences_in


@pytest.fixture
def rig(migrated_address):
    rig = Rig(migrated_address)
    try:
        yield rig
        assert differences_in(rig.database) == []
    finally:
        rig.close()


@pytest.fixture
def engine(rig):
    return rig.engine()


@pytest.fixture
async def open_writer(rig):
    """Opens writers that are closed after the test. Each has `heard`, the events that it published."""
    opened = []

    def open_writer(database=None):
        heard = Heard()
        writer = Writer(database or rig.database, rig.owner(), heard)
        writer.heard = heard
        opened.append(writer)
        return writer

    yield open_writer
    for writer in opened:
        await writer.close()
