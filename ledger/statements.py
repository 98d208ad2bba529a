"""The statements that every batch runs, compiled once, and taking plain tuples."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Dialect, Insert, Table, bindparam
from sqlalchemy.dialects import sqlite
from sqlalchemy.sql.dml import UpdateBase

from ledger import schema
from ledger.usage import Sums


def upsert(dialect: Dialect, table: Table, adding: Sequence[str] = ()) -> Insert:
    """Insert a row; where its key exists, add to the columns named and replace the rest."""
    insert: Any = sqlite.insert
    if dialect.name == "postgresql":
        from sqlalchemy.dialects.postgresql import insert
    statement = insert(table)
    changes = {
        column.name: column + statement.excluded[column.name]
        if column.name in adding
        else statement.excluded[column.name]
        for column in table.c
        if not column.primary_key
    }
    result: Insert = statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)
    return result


class Statement:
    """Its values are in the order of the table's columns; those of a WHERE clause come last."""

    def __init__(self, dialect: Dialect, statement: UpdateBase) -> None:
        self._sql = str(statement.compile(dialect=dialect))

    def run(self, connection: Connection, rows: list[tuple[Any, ...]]) -> int:
        return connection.exec_driver_sql(self._sql, rows).rowcount if rows else 0


class Statements:
    def __init__(self, dialect: Dialect) -> None:
        holds, engines = schema.holds, schema.engines
        self.add_entries = Statement(dialect, schema.entries.insert())
        self.add_holds = Statement(dialect, holds.insert())
        self.drop_holds = Statement(dialect, holds.delete().where(holds.c.call == bindparam("settled")))
        self.add_to_rollups = Statement(dialect, upsert(dialect, schema.rollups, Sums._fields))
        self.save_balances = Statement(dialect, upsert(dialect, schema.balances))
        self.save_engine = Statement(dialect, upsert(dialect, engines))
        self.save_head = Statement(
            dialect, schema.head.update().values(version=bindparam("new"), last_call=bindparam("last"))
        )
