"""What an engine measures of itself, for Prometheus."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, Metric

_UPSTREAM_BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
_OWN_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 10, 120)


class Instruments:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.upstream = self._histogram(
            "upstream", "From sending a call to the end of its reply.", _UPSTREAM_BUCKETS
        )
        self.first_byte = self._histogram(
            "first_byte", "From sending a call to the first byte of its reply's body.", _UPSTREAM_BUCKETS
        )
        self.overhead = self._histogram(
            "overhead",
            "From receiving a call to sending it on, with its hold and any wait for room.",
            _OWN_BUCKETS,
        )
        self.commit = self._histogram(
            "ledger_commit", "Time to commit one batch to the ledger.", _OWN_BUCKETS
        )

    def collect(self) -> Iterator[Metric]:
        """Without the times of creation, which the text format would show as families of their own."""
        for family in self.registry.collect():
            family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
            yield family

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
        return Histogram(f"tallygate_{name}_seconds", meaning, buckets=buckets, registry=self.registry)
