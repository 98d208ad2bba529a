"""Put changes to this machine's secrets and defaults into the audit trail.

They are in files, so the entry follows the change. A ledger that is down must not keep anyone from replacing
a provider's key, so a failure to write the entry is only a warning.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import SQLAlchemyError

from ledger.errors import TallygateError
from ledger.transactions import audit
from ledger.transactions.transaction import locked
from supervisor.config.registry.stored import audited
from supervisor.config.settings import defaults
from supervisor.config.state.home import Home

log = logging.getLogger("tallygate")


def record(
    home: Home, action: str, subject: str, before: audit.Values = None, after: audit.Values = None
) -> None:
    try:
        with home.database() as database, locked(database) as transaction:
            audit.record(transaction, action, subject, before, after)
    except (TallygateError, SQLAlchemyError, OSError):
        log.warning("The change was made, but it is not in the audit trail: the ledger cannot be written.")


@contextmanager
def changing_defaults(home: Home) -> Iterator[None]:
    """Record the user's defaults that differ at the end of the block."""
    before = defaults.as_written(home)
    yield
    after = defaults.as_written(home)
    if changed := sorted(key for key in before | after if before.get(key) != after.get(key)):
        shown = ({key: audited(key, each[key]) for key in changed if key in each} for each in (before, after))
        record(home, "defaults.set", "user", *shown)
