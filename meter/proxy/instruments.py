"""What an engine measures of itself. Only a host shows it, so Prometheus's library is not needed here."""

from bisect import bisect_left
from collections.abc import Iterator

_UPSTREAM_BUCKETS = (0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0)
_OWN_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 10.0, 120.0)


class Histogram:
    """`counts` has one for each of the upper `bounds`, and a last one for all that is above them."""

    def __init__(self, name: str, meaning: str, bounds: tuple[float, ...]) -> None:
        self.name, self.meaning, self.bounds = name, meaning, bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total_s = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(self.bounds, seconds)] += 1
        self.total_s += seconds


class Instruments:
    def __init__(self) -> None:
        self.upstream = Histogram(
            "upstream_seconds", "From sending a call to the end of its reply.", _UPSTREAM_BUCKETS
        )
        self.first_byte = Histogram(
            "first_byte_seconds",
            "From sending a call to the first byte of its reply's body.",
            _UPSTREAM_BUCKETS,
        )
        self.overhead = Histogram(
            "overhead_seconds",
            "From receiving a call to sending it on, with its hold and any wait for room.",
            _OWN_BUCKETS,
        )
        self.commit = Histogram(
            "ledger_commit_seconds", "Time to commit one batch to the ledger.", _OWN_BUCKETS
        )

    def __iter__(self) -> Iterator[Histogram]:
        return iter((self.upstream, self.first_byte, self.overhead, self.commit))
