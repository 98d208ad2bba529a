"""Make SQLAlchemy's engine for a ledger on SQLite or PostgreSQL, with its waits and its durability."""

import os
import socket
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy import URL, Connection, Engine, event
from sqlalchemy.exc import ArgumentError, DisconnectionError

from ledger.errors import InvalidError, TallygateError
from ledger.store.watchdog import Watchdog

LOCK_WAIT_S = 15
CONNECT_WAIT_S = 5
# How long PostgreSQL may take over one statement.
# An engine's are all quick, but a command may read everything.
ENGINE_ANSWER_WAIT_S = 8
COMMAND_ANSWER_WAIT_S = 600


def connect(address: str | Path, watchdog: Watchdog | None = None) -> Engine:
    expected = "TALLYGATE_DATABASE_URL must look like postgresql://user:password@host/database."
    try:
        url = (
            URL.create("sqlite", database=str(address))
            if isinstance(address, Path)
            else sqlalchemy.make_url(address)
        )
    except (ArgumentError, ValueError):
        raise InvalidError(expected) from None
    if url.get_backend_name() == "sqlite" and url.database:
        return _sqlite(Path(url.database))
    if url.get_backend_name() in ("postgres", "postgresql"):
        return _postgres(url, watchdog or Watchdog(COMMAND_ANSWER_WAIT_S))
    raise InvalidError(expected)


def _sqlite(path: Path) -> Engine:
    if not os.path.exists(path):
        # SQLite gives its WAL files the mode of this one. Closing a descriptor drops a process's locks
        # on a file, which is why one that exists is not touched.
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)
        except OSError as error:
            raise TallygateError(
                f"Cannot create the ledger at {path}: {error.strerror}. "
                "Set TALLYGATE_HOME to a folder that you can write to."
            ) from None
    return sqlite_engine(path)


def sqlite_engine(path: Path, uri: str | None = None) -> Engine:
    engine = sqlalchemy.create_engine(
        URL.create("sqlite", database=str(path)),
        connect_args={
            "timeout": LOCK_WAIT_S,
            "isolation_level": None,
            "check_same_thread": False,
            "cached_statements": 512,
            "uri": uri is not None,
        },
        hide_parameters=True,
    )

    @event.listens_for(engine, "do_connect")
    def located(_: object, __: object, arguments: list[Any], ___: object) -> None:
        arguments[0] = uri or arguments[0]

    @event.listens_for(engine, "connect")
    def durable(connection: Any, _: object) -> None:
        connection.execute("PRAGMA synchronous = FULL")
        # Without this, a commit on macOS reaches only the drive's cache.
        connection.execute("PRAGMA fullfsync = ON")

    return engine


def _postgres(url: URL, watchdog: Watchdog) -> Engine:
    defaults = {
        "connect_timeout": str(CONNECT_WAIT_S),
        "tcp_user_timeout": str(ENGINE_ANSWER_WAIT_S * 1000),
        "keepalives_idle": str(ENGINE_ANSWER_WAIT_S),
        "keepalives_interval": "2",
        # An error about the lock names its holder by this.
        "application_name": f"tallygate {os.getpid()} on {socket.gethostname()}",
        "client_encoding": "utf8",
    }
    try:
        engine = sqlalchemy.create_engine(
            url.set(drivername="postgresql+psycopg", query={**defaults, **url.query}),
            isolation_level="READ COMMITTED",
            # A pooler in transaction mode gives each transaction any session, so none may keep a statement.
            connect_args={"prepare_threshold": None},
            hide_parameters=True,
        )
    except ImportError:
        raise InvalidError(
            "PostgreSQL needs the `postgres` extra: install Tallygate as '.[postgres]'."
        ) from None

    @event.listens_for(engine, "connect", insert=True)
    def watched(connection: Any, _: object) -> None:
        watchdog.expect_answer(connection)

    @event.listens_for(engine, "before_cursor_execute")
    def timed(connection: Connection, *_: object) -> None:
        watchdog.expect_answer(connection.connection.driver_connection)

    @event.listens_for(engine, "checkout")
    def alive(connection: Any, *_: object) -> None:
        """A pooled connection may have died or gone silent, and the pool then opens another."""
        watchdog.expect_answer(connection, CONNECT_WAIT_S)
        try:
            engine.dialect.do_ping(connection)
        except engine.dialect.loaded_dbapi.Error as error:
            raise DisconnectionError from error

    return engine
