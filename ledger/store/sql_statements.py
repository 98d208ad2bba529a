"""The statements of a write, which take plain tuples and reach a distant database in two messages."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from sqlalchemy import Connection, Dialect, Insert, Table
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError

from ledger.errors import WrongStateError
from ledger.store.database import POSTGRES_NOW_MS, SILENT_WRITER_S, Database
from ledger.store.formats import latest_revision

# Rows go in one statement, not through `executemany`: SQLite's driver gives up the interpreter for every row,
# and each time the event loop takes it there are two thread switches.
ROWS_A_STATEMENT = 40
KEYS_A_STATEMENT = 500
_REVISION = "(SELECT version_num FROM alembic_version)"

Row = tuple[Any, ...]


class Statement(NamedTuple):
    """SQL that both databases take, with a `?` for each value."""

    sql: str
    values: Sequence[Any] = ()


def upsert(dialect: Dialect, table: Table) -> Insert:
    """Insert a row, or replace the one that has its key."""
    insert: Any = sqlite.insert
    if dialect.name == "postgresql":
        from sqlalchemy.dialects.postgresql import insert
    statement = insert(table)
    changes = {column.name: statement.excluded[column.name] for column in table.c if not column.primary_key}
    result: Insert = statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)
    return result


def inserts(table: Table, rows: Sequence[Row], adding: tuple[str, ...] | None = None) -> list[Statement]:
    """With `adding`, a row whose key exists adds to the columns named there, and replaces the others."""
    slices = (rows[start : start + ROWS_A_STATEMENT] for start in range(0, len(rows), ROWS_A_STATEMENT))
    return [Statement(_insert_sql(table, len(some), adding), list(chain(*some))) for some in slices]


@lru_cache(maxsize=512)
def _insert_sql(table: Table, rows: int, adding: tuple[str, ...] | None) -> str:
    values = ", ".join([f"({_marks(len(table.c))})"] * rows)
    sql = f"INSERT INTO {table.name} ({names_of(table)}) VALUES {values}"
    if adding is None:
        return sql
    key = ", ".join(f'"{column.name}"' for column in table.primary_key)
    changes = (
        f'"{name}" = excluded."{name}"' + (f' + {table.name}."{name}"' if name in adding else "")
        for name in (column.name for column in table.c if not column.primary_key)
    )
    return f"{sql} ON CONFLICT ({key}) DO UPDATE SET {', '.join(changes)}"


def names_of(table: Table) -> str:
    return ", ".join(f'"{column.name}"' for column in table.c)


def for_keys(sql: str, keys: Sequence[Any]) -> list[Statement]:
    """`sql` ends in IN."""
    slices = (keys[start : start + KEYS_A_STATEMENT] for start in range(0, len(keys), KEYS_A_STATEMENT))
    return [Statement(f"{sql} ({_marks(len(some))})", some) for some in slices]


def _marks(count: int) -> str:
    return ", ".join("?" * count)


class Head(NamedTuple):
    version: int
    last_call: int
    configuration: int
    now_ms: int


class WriteChannel:
    """A connection that writes the ledger. Writes wait, and go with the next read or with the commit.

    It speaks to the driver directly, because SQLAlchemy costs more than the database does here, and sends
    one statement at a time.
    """

    def __init__(self, database: Database, connection: Connection, lock_wait_ms: int) -> None:
        self._database, self._connection, self._lock_wait_ms = database, connection, lock_wait_ms
        self._unsent: list[Statement] = []
        if database.sqlite:
            self.read([Statement(f"PRAGMA busy_timeout = {lock_wait_ms}")])
        else:
            # The driver would spend a round trip on a BEGIN of its own.
            connection.execution_options(isolation_level="AUTOCOMMIT")

    @property
    def connection(self) -> Connection:
        """For SQLAlchemy's statements, which see all that has been written so far."""
        if self._unsent:
            self.read([])
        return self._connection

    def lock(self, reads: Sequence[Statement]) -> tuple[Head, list[list[Row]]]:
        """Begin a write, and read what it needs in the same message."""
        self._connection.begin()
        if self._database.sqlite:
            opening = [
                "BEGIN IMMEDIATE",
                f"SELECT version, last_call, configuration, NULL, {_REVISION} FROM head",
            ]
        else:
            opening = [
                # A writer must see all that was committed while it waited for the lock.
                "BEGIN ISOLATION LEVEL READ COMMITTED",
                f"SET LOCAL lock_timeout = {self._lock_wait_ms}",
                f"SET LOCAL idle_in_transaction_session_timeout = '{SILENT_WRITER_S}s'",
                f"SELECT version, last_call, configuration, {POSTGRES_NOW_MS}, {_REVISION} "
                "FROM (SELECT * FROM head FOR UPDATE) AS locked",
            ]
        [(version, last_call, configuration, now_ms, revision)], *found = self.read(
            [*map(Statement, opening), *reads]
        )[len(opening) - 1 :]
        if revision != latest_revision():
            # This process was asleep or cut off for so long that a migration took it for dead.
            raise WrongStateError("Another release has migrated the ledger. Upgrade Tallygate here too.")
        return Head(version, last_call, configuration, self._database.time_from(now_ms)), found

    def write(self, statements: Sequence[Statement]) -> None:
        self._unsent += statements

    def read(self, reads: Sequence[Statement]) -> list[list[Row]]:
        """Gives the rows of each."""
        unsent, self._unsent = self._unsent, []
        driver_error = self._connection.dialect.loaded_dbapi.Error
        send = self._each_in_turn if self._database.sqlite else self._all_at_once
        try:
            return send([*unsent, *reads])[len(unsent) :]
        except driver_error as error:
            raise DBAPIError.instance(None, None, error, driver_error) from error
        except KeyboardInterrupt:
            # With an answer still on its way, the connection takes no ROLLBACK. Closing it rolls back.
            self._connection.invalidate()
            raise

    def commit(self) -> None:
        self.read([Statement("COMMIT")])
        self._connection.commit()

    def roll_back(self) -> None:
        self._unsent = []
        self._connection.rollback()

    def _each_in_turn(self, statements: Sequence[Statement]) -> list[list[Row]]:
        cursor: Any = self._connection.connection.cursor()
        return [cursor.execute(*statement).fetchall() for statement in statements]

    def _all_at_once(self, statements: Sequence[Statement]) -> list[list[Row]]:
        """One simple query, and no pipeline: PostgreSQL would not time out a client that froze inside one."""
        import psycopg.adapt

        driver: Any = self._connection.connection.driver_connection
        self._database.watchdog.expect_answer(driver)
        # The driver quotes the values. It would be slow to find their places in so long a text.
        dumper_for, as_text = psycopg.adapt.Transformer(driver).get_dumper, psycopg.adapt.PyFormat.TEXT
        sql = "; ".join(statement.sql for statement in statements).replace("?", "%b").encode()
        values = (value for statement in statements for value in statement.values)
        cursor = psycopg.ClientCursor(driver)
        cursor.execute(sql % tuple(dumper_for(value, as_text).quote(value) for value in values))
        found = [cursor.fetchall() if cursor.description else []]
        while cursor.nextset():
            found.append(cursor.fetchall() if cursor.description else [])
        return found
