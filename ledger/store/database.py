"""An open ledger: its consistent views, its clock, its backup, and the causes of its failures."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from ledger.errors import InvalidError, TallygateError, WrongStateError
from ledger.store.connections import COMMAND_ANSWER_WAIT_S, connect, sqlite_engine
from ledger.store.formats import latest_revision, migrate, revision_of
from ledger.store.live_engines import IsRunning, live_engines
from ledger.store.lock_holders import holder_text
from ledger.store.syncing import sync
from ledger.store.watchdog import Watchdog

# PostgreSQL ends a writer that goes silent while it holds the lock, so a frozen host cannot stall others.
SILENT_WRITER_S = 3
POSTGRES_NOW_MS = "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)"
DISK_FULL = "the disk is full"
_NEARLY_FULL_BYTES = 2**20


class Database:
    """An open ledger. `clock` replaces the database's own, which is otherwise the only one trusted.

    With `only_reads`, a SQLite ledger opens even where nothing can be written, as in a backup.
    A ledger of an earlier format is migrated, unless an engine is at work on it. One in PostgreSQL may be
    other people's too, so it also needs `migrates_shared`.
    """

    def __init__(
        self,
        address: str | Path,
        clock: Callable[[], int] | None = None,
        *,
        only_reads: bool = False,
        migrates_shared: bool = False,
        is_running: IsRunning = lambda machine, process: None,
    ) -> None:
        self.watchdog = Watchdog(COMMAND_ANSWER_WAIT_S)
        self.engine = connect(address, self.watchdog)
        self.sqlite = self.engine.dialect.name == "sqlite"
        self._clock = clock
        self._copies = ExitStack()
        self.format = int(latest_revision())
        # The format that the ledger had when it was opened; None if it was new.
        self.earlier_format: int | None = self.format
        try:
            if only_reads and self.sqlite and not self._is_writable():
                self._open_unwritable()
            else:
                self._migrate(self.sqlite or migrates_shared, is_running)
        except BaseException as error:
            cause = self.cause_of(error)
            self.close()
            if isinstance(error, DBAPIError):
                raise TallygateError(f"Cannot open the ledger at {self}: {cause}") from error
            raise

    def __str__(self) -> str:
        url = self.engine.url
        if self.sqlite:
            return str(url.database)
        return url.set(drivername="postgresql", query={}).render_as_string(hide_password=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.engine.dispose()
        self.watchdog.close()
        self._copies.close()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """One consistent view. It neither waits for writers nor delays them."""
        with self.engine.connect() as connection:
            connection.exec_driver_sql(
                "BEGIN" if self.sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"
            )
            yield connection

    def now_ms(self, connection: Connection) -> int:
        if self._clock or self.sqlite:
            return self.time_from(None)
        return int(connection.exec_driver_sql(f"SELECT {POSTGRES_NOW_MS}").scalar_one())

    def time_from(self, servers_ms: int | None) -> int:
        """The time now, given the server's if there is a server."""
        return self._clock() if self._clock else servers_ms or time.time_ns() // 1_000_000

    def cause_of(self, error: BaseException) -> str:
        """As `cause_of`, with what the driver leaves out: who has the lock, or that the disk is full."""
        cause = cause_of(error)
        if is_locked(error) and (holder := holder_text(self.engine)):
            return f"it is locked by {holder}"
        if self.sqlite and isinstance(error, DBAPIError) and ("is full" in cause or self._disk_is_full()):
            return DISK_FULL
        if self.sqlite and isinstance(error, DBAPIError) and not self._is_writable():
            return f"{cause} (it or its folder is read-only)"
        return cause

    def backup(self, target: Path) -> None:
        """Copy a SQLite ledger as of one moment, while engines go on writing."""
        if not self.sqlite:
            raise InvalidError("This ledger is in PostgreSQL. Back it up with pg_dump.")
        try:
            target.touch(mode=0o600, exist_ok=False)
        except FileExistsError:
            raise WrongStateError(f"{target} already exists. Choose another name, or remove it.") from None
        except OSError as error:
            raise InvalidError(f"Cannot create {target}: {error.strerror}. Choose another place.") from None
        try:
            with self.engine.connect() as connection:
                connection.exec_driver_sql("VACUUM INTO ?", (str(target.absolute()),))
            with target.open("rb") as copy:
                sync(copy.fileno())
        except BaseException as error:
            target.unlink()
            if isinstance(error, DBAPIError | OSError):
                raise TallygateError(f"Cannot copy the ledger to {target}: {cause_of(error)}") from error
            raise

    def _disk_is_full(self) -> bool:
        try:
            return shutil.disk_usage(Path(str(self)).parent).free < _NEARLY_FULL_BYTES
        except OSError:
            return False

    def _is_writable(self) -> bool:
        path = Path(str(self))
        return all(os.access(each, os.W_OK) for each in (path, path.parent)) and not self._disk_is_full()

    def _open_unwritable(self) -> None:
        """SQLite writes an index beside a ledger even to read it, unless it is told that nothing changes."""
        path = Path(str(self)).absolute()
        log_file = path.with_name(f"{path.name}-wal")
        options = "mode=ro" if log_file.exists() else "mode=ro&immutable=1"
        self.engine = sqlite_engine(path, f"{path.as_uri()}?{options}")
        with suppress(DBAPIError), self.engine.connect() as connection:
            if revision_of(connection, str(self)) == latest_revision():
                return
        # It is of an earlier format, or its log must be replayed, and only a copy can be changed.
        self.engine.dispose()
        folder = Path(self._copies.enter_context(tempfile.TemporaryDirectory(prefix="tallygate-")))
        for file in filter(Path.exists, (path, log_file)):
            shutil.copyfile(file, folder / file.name)
        self.engine = sqlite_engine(folder / path.name)
        self._migrate(True, lambda machine, process: False)

    def _migrate(self, may_upgrade: bool, is_running: IsRunning) -> None:
        with self.engine.connect() as connection:
            self.earlier_format = migrate(
                connection,
                str(self),
                may_upgrade,
                lambda: live_engines(connection, self.now_ms(connection), is_running),
            )


def is_locked(error: BaseException) -> bool:
    """Whether a statement gave up waiting for a lock."""
    cause = getattr(error, "orig", None)
    is_busy = str(getattr(cause, "sqlite_errorname", "")).startswith("SQLITE_BUSY")
    return is_busy or getattr(cause, "sqlstate", None) == "55P03"


def cause_of(error: BaseException) -> str:
    """The driver's own first line, without the statement or its values."""
    cause = error.orig if isinstance(error, DBAPIError) else error
    return str(cause).strip().partition("\n")[0] or type(cause).__name__
