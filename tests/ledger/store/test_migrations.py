"""An upgrade happens whole or not at all, and never under a live engine."""

import os
import time
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import Engine, event

from ledger.errors import WrongStateError
from ledger.queries.events import read_events
from ledger.store.connections import connect
from ledger.store.database import Database
from ledger.store.formats import MIGRATIONS
from supervisor.output.events import event_text
from supervisor.process import processes
from tests.ledger.rig import Rig
from tests.supervisor.operating import cli

# Its cause is one that only formats 1 and 2 stored.
OVERSHOOT = (
    'INSERT INTO events (scope, unit, "window", only_run, start_ms, kind, detail, agent, run, action, at_ms, '
    "\"limit\", spent) VALUES ('all', 'tokens', 'cumulative', '', 0, 'overshoot', 'unbounded', 'coder', "
    "'a-run', 'block', 1, 100, 150)"
)


@pytest.fixture
def first_format(ledger_address):
    engine = connect(ledger_address)
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, "0001")
        connection.exec_driver_sql(OVERSHOOT)
    yield engine
    engine.dispose()


@pytest.mark.parametrize(
    "step", ["series_once", "INSERT INTO _alembic_tmp_series", "DROP TABLE earlier_events"]
)
def test_ctrl_c_is_an_interrupt_and_leaves_the_ledger_as_it_was(ledger_address, first_format, step):
    if "_tmp_" in step and first_format.dialect.name != "sqlite":
        step = "CREATE TABLE series_scopes"

    def interrupt(_, statement, *__):
        if step in statement:
            raise KeyboardInterrupt

    event.listen(Engine, "do_execute", interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            Database(ledger_address, migrates_shared=True)
    finally:
        event.remove(Engine, "do_execute", interrupt)
    with first_format.connect() as connection:
        assert connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() == "0001"

    with Database(ledger_address, migrates_shared=True) as database, database.read() as connection:
        assert list(map(event_text, read_events(connection))) == [
            "The cumulative budget of 100 tokens for everything was passed by a call with no bound: "
            "150 tokens spent."
        ]


@pytest.fixture
def old_ledger(ledger_address, first_format, monkeypatch):
    is_file = isinstance(ledger_address, Path)
    monkeypatch.setenv("TALLYGATE_DATABASE_URL", f"sqlite:///{ledger_address}" if is_file else ledger_address)
    return first_format


def revision_of(engine):
    with engine.connect() as connection:
        return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def test_only_a_ledger_in_sqlite_is_migrated_unasked(old_ledger):
    if old_ledger.dialect.name == "sqlite":
        cli("report")
    else:
        for words in (["report"], ["budget", "set", "$1", "--all"]):
            assert "run: tallygate migrate" in cli(*words, code=4).stderr
        assert revision_of(old_ledger) == "0001"
        assert "from format 1 to format" in cli("migrate").stderr
    assert "already in format" in cli("migrate").stderr


@pytest.mark.parametrize(
    ("is_here", "is_running", "lease_s", "is_live"),
    [
        (True, True, -600, True),
        (True, False, 600, False),
        (False, False, 600, True),
        (False, False, -1, False),
    ],
    ids=["suspended here", "killed here", "at work elsewhere", "silent elsewhere"],
)
def test_no_ledger_is_migrated_under_a_live_engine(old_ledger, is_here, is_running, lease_s, is_live):
    machine = f"its-name {processes.machine()}" if is_here else "elsewhere"
    process = processes.identity() if is_running else f"{os.getpid()} 0.00"
    with old_ledger.begin() as connection:
        lease_ms = int((time.time() + lease_s) * 1000)
        connection.exec_driver_sql(
            f"INSERT INTO engines VALUES ('e', '{machine}', '{process}', {lease_ms}, 1)"
        )
    if is_live:
        assert f"is using it: process {os.getpid()} on" in cli("migrate", code=4).stderr
        cli("report", code=4)
    else:
        cli("migrate")
    assert (revision_of(old_ledger) == "0001") == is_live


def test_an_engine_that_slept_through_a_migration_writes_nothing(ledger_address):
    with closing(Rig(ledger_address)) as rig:
        engine = rig.engine()
        account = engine.start()
        with rig.database.engine.begin() as connection:
            connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
        with pytest.raises(WrongStateError, match="Another release has migrated"):
            engine.spend(account, 5)
        assert rig.calls() == []
