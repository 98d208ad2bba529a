"""The prices that the ledger has now, for a command that runs no engine."""

from meter.pricing.prices import Prices
from supervisor.config.registry.stored import read_rates, stored_download
from supervisor.config.state.home import Home


def list_prices(home: Home) -> Prices:
    """The price data alone."""
    download = stored_download(home)
    return Prices(download=lambda: download)


def stored_prices(home: Home) -> Prices:
    """The price data, under the user's own rates."""
    rates, download = read_rates(home), stored_download(home)
    return Prices(lambda: rates, lambda: download)
