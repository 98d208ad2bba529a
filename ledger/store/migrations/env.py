"""Run migrations on the connection that an opening ledger passes in, or on the default ledger."""

import time
from functools import partial

from alembic import context
from sqlalchemy import Connection

from ledger.errors import WrongStateError
from ledger.store.connections import connect
from ledger.store.live_engines import live_engines
from ledger.store.location import ledger_address, state_folder
from ledger.store.schema import exists_in, metadata


def migrate(connection: Connection) -> None:
    exists = partial(exists_in, connection.dialect.name)
    context.configure(connection, target_metadata=metadata, render_as_batch=True, include_object=exists)
    with context.begin_transaction():
        context.run_migrations()


if passed := context.config.attributes.get("connection"):
    migrate(passed)
else:
    with connect(ledger_address(state_folder())).begin() as opened:
        if opened.dialect.name == "sqlite":
            opened.exec_driver_sql("BEGIN IMMEDIATE")
        has_engines = opened.dialect.has_table(opened, "engines")
        if has_engines and live_engines(opened, time.time_ns() // 10**6, lambda machine, process: None):
            raise WrongStateError("An engine is using this ledger. Stop it before you run alembic.")
        migrate(opened)
