"""Opening, migrating and copying a ledger."""

import os
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from threading import Event

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from ledger.errors import InvalidError, TallygateError, UnwritableError, WrongStateError
from ledger.store import database, schema
from ledger.store.database import Database
from ledger.transactions import transaction
from ledger.transactions.transaction import locked
from tests.ledger.rig import Rig

ROOT = Path(__file__).parents[3]
OPEN_ON_CUE = """
import sys
import alembic.command
from ledger.store.database import Database
from ledger.store.connections import connect
connect(sys.argv[1])
print(flush=True)
sys.stdin.read()
Database(sys.argv[1]).close()
"""


def url_of(address):
    return f"sqlite:///{address}" if isinstance(address, Path) else address


def test_the_migrations_give_the_schema(rig):
    with rig.database.read() as connection:
        options = {"include_object": partial(schema.exists_in, connection.dialect.name)}
        assert compare_metadata(MigrationContext.configure(connection, opts=options), schema.metadata) == []


def test_the_root_alembic_ini_makes_a_ledger(ledger_address):
    environment = os.environ | {"TALLYGATE_DATABASE_URL": url_of(ledger_address)}
    for command in (["upgrade", "head"], ["check"]):
        subprocess.run([sys.executable, "-m", "alembic", *command], cwd=ROOT, env=environment, check=True)
    with closing(Rig(ledger_address)) as rig:
        engine = rig.engine()
        engine.spend(engine.start(), 5)
        assert rig.figures() == (5, 0)
        with rig.database.engine.begin() as connection:
            connection.exec_driver_sql(f"INSERT INTO engines VALUES ('live', 'elsewhere', '1', {2**60}, 1)")
        again = [sys.executable, "-m", "alembic", "upgrade", "head"]
        refused = subprocess.run(again, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert "An engine is using this ledger" in refused.stderr


def test_processes_that_open_a_new_ledger_at_once_migrate_it_once(ledger_address):
    command = [sys.executable, "-c", OPEN_ON_CUE, url_of(ledger_address)]
    children = [
        subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(3)
    ]
    for child in children:
        with child.stdout:
            child.stdout.readline()
    for child in children:
        child.stdin.close()
    assert [child.wait() for child in children] == [0, 0, 0]
    with closing(Rig(ledger_address)) as rig:
        assert rig.query(schema.head.select()) == [(1, 0, 0, 0)]


def test_a_ledger_from_a_newer_release_is_refused_untouched(ledger_address):
    with Database(ledger_address) as opened, opened.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")

    def contents():
        if isinstance(ledger_address, Path):
            return {path.name: path.read_bytes() for path in ledger_address.parent.iterdir()}
        engine = database.connect(ledger_address)
        with engine.connect() as connection:
            rows = connection.exec_driver_sql("SELECT xmin::text, version_num FROM alembic_version").all()
        engine.dispose()
        return rows

    before = contents()
    with pytest.raises(WrongStateError, match="newer release"):
        Database(ledger_address)
    assert contents() == before


def test_a_sqlite_ledger_is_private_and_durable(tmp_path):
    path = tmp_path / "odd %s?name" / "ledger.db"
    with Database(path) as opened, opened.engine.connect() as connection:
        pragmas = [
            connection.exec_driver_sql(f"PRAGMA {n}").scalar() for n in ("journal_mode", "synchronous")
        ]
        modes = {stat.S_IMODE(each.stat().st_mode) for each in path.parent.iterdir()}
    assert (pragmas, modes, stat.S_IMODE(path.parent.stat().st_mode)) == (["wal", 2], {0o600}, 0o700)


def test_the_time_on_postgresql_is_the_servers(postgres_url, monkeypatch):
    with Database(postgres_url) as opened:
        before_ms = time.time_ns() // 10**6
        monkeypatch.setattr(database, "time", None)
        with locked(opened) as transaction:
            assert before_ms <= transaction.now_ms <= time.time_ns() // 10**6 + 1


@pytest.mark.parametrize("address", ["nonsense", "mysql://127.0.0.1/x", "sqlite://", "postgresql://h:port/x"])
def test_a_bad_url_is_explained(address):
    with pytest.raises(InvalidError, match="must look like"):
        Database(address)


@pytest.mark.parametrize("name", ["notes", "notes/ledger.db", "."])
def test_a_path_that_can_hold_no_ledger_is_explained(tmp_path, name):
    (tmp_path / "notes").write_text("not a database\n" * 100)
    with pytest.raises(TallygateError, match=r"Cannot (open|create) the ledger"):
        Database(tmp_path / name)


def test_a_missing_database_is_explained_without_its_password(postgres_cluster):
    with pytest.raises(TallygateError, match="does not exist") as failure:
        Database(postgres_cluster.url("absent").replace("@", ":made-up@"))
    assert "made-up" not in str(failure.value)


def test_a_command_on_a_locked_ledger_is_explained(ledger_address, monkeypatch):
    Database(ledger_address).close()
    monkeypatch.setattr(transaction, "LOCK_WAIT_S", 0.05)
    with Database(ledger_address) as opened, locked(opened):
        with (
            pytest.raises(UnwritableError, match=f"locked by (process|tallygate) {os.getpid()} "),
            locked(opened),
        ):
            pass
        with opened.read() as connection:
            assert connection.execute(schema.head.select()).all() == [(1, 0, 0, 0)]


def test_a_backup_of_a_live_ledger_is_whole(tmp_path):
    copies = [tmp_path / f"copy{number}.db" for number in range(3)]
    done = Event()
    with closing(Rig(tmp_path / "ledger.db")) as rig, ThreadPoolExecutor(1) as thread:
        rig.budget(10**9)
        engine = rig.engine()
        account = engine.start()
        engine.spend(account, 10)

        def keep_spending():
            while not done.is_set():
                engine.spend(account, 10)

        spending = thread.submit(keep_spending)
        try:
            for copy in copies:
                rig.database.backup(copy)
        finally:
            done.set()
        spending.result()
        with pytest.raises(WrongStateError, match="already exists"):
            rig.database.backup(copies[0])
        with pytest.raises(InvalidError, match="Cannot create"):
            rig.database.backup(tmp_path / "absent" / "copy.db")
    for copy in copies:
        with closing(Rig(copy)) as restored:
            assert restored.differences() == []
            assert restored.figures()[0] == 10 * len(restored.calls()) > 0


def test_a_postgresql_ledger_is_left_to_pg_dump(postgres_url, tmp_path):
    with Database(postgres_url) as opened, pytest.raises(InvalidError, match="pg_dump"):
        opened.backup(tmp_path / "copy.db")
