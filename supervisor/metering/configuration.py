"""An engine's copy of the configuration that is stored in the ledger.

The copy is not polled. A call's hold is refused if the copy is out of date, and the proxy then refreshes it.
"""

import asyncio

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from ledger.rules.price_download import Download
from ledger.store.database import Database
from ledger.store.stored_configuration import Stored, configuration_version, read_configuration, read_download
from supervisor.config.registry import files
from supervisor.config.registry.stored import import_files
from supervisor.config.settings.discounts import discount_for
from supervisor.config.settings.own_rates import rates_from
from supervisor.config.state.home import Home


class ConfigurationCopy:
    def __init__(self, home: Home, database: Database) -> None:
        """This reads the disk and the ledger, so it is not for the event loop."""
        import_files(home)
        self._database = database
        self._unimported_rates = files.rates_in(home.rates)
        with database.read() as connection:
            self._take(*_read(connection))
        self._reading = asyncio.Lock()
        self._reads_begun = self._last_read = 0
        self._was_read = True

    @property
    def version(self) -> int:
        return self.stored.version

    def discount_for(self, provider: str, model: str, at_ms: int) -> str:
        return discount_for(self.stored.discounts, provider, model, at_ms)

    async def refresh(self) -> bool:
        """Take in all that was committed before now. Gives False if the ledger cannot be read.

        Callers that come at the same time share one read.
        """
        begun = self._reads_begun
        async with self._reading:
            if self._last_read <= begun:
                self._reads_begun += 1
                try:
                    if newer := await asyncio.to_thread(self._newer):
                        self._take(*newer)
                    self._was_read = True
                except SQLAlchemyError:
                    self._was_read = False
                self._last_read = self._reads_begun
            return self._was_read

    def _newer(self) -> tuple[Stored, Download | None] | None:
        with self._database.read() as connection:
            return None if configuration_version(connection) == self.version else _read(connection)

    def _take(self, stored: Stored, download: Download | None) -> None:
        self.download = download
        self.stored, self.rates = stored, rates_from(stored.prices | self._unimported_rates)


def _read(connection: Connection) -> tuple[Stored, Download | None]:
    return read_configuration(connection), read_download(connection)
