"""Verify the ledger that a test leaves behind.

SQLAlchemy compiles each statement once for each engine, and that takes longer than most tests do. So one
engine for each kind of database connects to every ledger in turn.
"""

from functools import cache

import sqlalchemy
from sqlalchemy import event

from ledger.transactions.verify import differences


@cache
def _engine(driver):
    return sqlalchemy.create_engine(f"{driver}://", poolclass=sqlalchemy.NullPool)


def differences_in(database):
    """What `tallygate verify` would find in an open ledger."""
    url = database.engine.url
    engine = _engine(url.drivername)

    def connect(dialect, *_):
        arguments, options = dialect.create_connect_args(url)
        return dialect.connect(*arguments, **options)

    event.listen(engine, "do_connect", connect)
    try:
        with engine.connect() as connection:
            connection.exec_driver_sql(
                "BEGIN" if database.sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"
            )
            return list(differences(connection))
    finally:
        event.remove(engine, "do_connect", connect)
