"""Tell which format a ledger is in, and migrate it to this release's."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from sqlalchemy import Connection

from ledger.errors import WrongStateError
from ledger.store.file_locks import wait_for_lock

MIGRATIONS = Path(__file__).with_name("migrations")
UPGRADE_WAIT_S = 600
_MIGRATION_LOCK = 0x7A11_76A7E


def migrate(
    connection: Connection, place: str, may_upgrade: bool, engines_at_work: Callable[[], list[str]]
) -> int | None:
    """Gives the format that the ledger had, or None if it was new. `place` is its file or its address."""
    latest, is_sqlite = latest_revision(), connection.dialect.name == "sqlite"
    # Alembic takes longer to import than most commands take to run, so look first.
    revision = revision_of(connection, place)
    if revision == latest:
        if not is_sqlite or connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal":
            return int(latest)
    elif revision and not may_upgrade:
        raise WrongStateError(
            f"The ledger at {place} is in format {int(revision)}, and this release needs format "
            f"{int(latest)}. Stop every engine of the earlier release, back the database up, and "
            "run: tallygate migrate"
        )
    elif revision:
        # A refusal should not make the engines wait for a lock.
        _refuse_under(engines_at_work(), place, revision)
    with _alone(connection, place):
        if (revision := revision_of(connection, place)) != latest:
            if revision:
                if not is_sqlite:
                    connection.exec_driver_sql("LOCK TABLE head")
                _refuse_under(engines_at_work(), place, revision)
            _upgrade(connection)
        connection.commit()
    return int(revision) if revision else None


def _refuse_under(engines: list[str], place: str, revision: str) -> None:
    if engines:
        raise WrongStateError(
            f"The ledger at {place} is in format {int(revision)}, and cannot be migrated to format "
            f"{int(latest_revision())} while an earlier release is using it: {', '.join(engines)}. Stop "
            "that, or let it finish, and try again. An engine that was killed elsewhere counts for 30 s more."
        )


def revision_of(connection: Connection, place: str) -> str | None:
    if not connection.dialect.has_table(connection, "alembic_version"):
        return None
    revision: str | None = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    if revision is not None and revision not in _known_revisions():
        raise WrongStateError(
            f"The ledger at {place} was written by a newer release of Tallygate, and is left untouched. "
            "Upgrade Tallygate to open it."
        )
    return revision


@contextmanager
def _alone(connection: Connection, place: str) -> Iterator[None]:
    if connection.dialect.name != "sqlite":
        connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{UPGRADE_WAIT_S}s'")
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
        yield
        return
    # A change of journal mode does not wait for SQLite's own locks, so lock the folder around it.
    folder = os.open(Path(place).parent, os.O_RDONLY)
    try:
        wait_for_lock(folder, f"the upgrade of {place}", UPGRADE_WAIT_S)
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        yield
    finally:
        os.close(folder)


def _upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with _interruptible():
        command.upgrade(config, "head")


@contextmanager
def _interruptible() -> Iterator[None]:
    """Ctrl-C closes the connection, so Alembic fails as it tidies up. That must not hide the Ctrl-C."""
    try:
        yield
    except Exception as error:
        earlier = error.__context__
        while isinstance(earlier, Exception):
            earlier = earlier.__context__
        if earlier:
            raise earlier from None
        raise


def latest_revision() -> str:
    return _known_revisions()[-1]


@cache
def _known_revisions() -> list[str]:
    return sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))
