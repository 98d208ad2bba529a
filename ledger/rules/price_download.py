"""The price data that `prices update` last downloaded, which every engine on the ledger uses."""

from typing import NamedTuple


class Download(NamedTuple):
    """`library` is the version of genai-prices that checked it, and `day` is when it was fetched."""

    library: str
    day: str
    text: str
