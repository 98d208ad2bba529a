"""An engine's own histograms."""

from prometheus_client import Histogram

from meter.metrics.families import Timings
from meter.proxy.instruments import Instruments


def test_they_give_the_samples_that_the_librarys_histogram_gives():
    instruments = Instruments()
    for ours in instruments:
        theirs = Histogram(f"tallygate_{ours.name}", ours.meaning, buckets=ours.bounds, registry=None)
        for seconds in (0, 0.0007, *ours.bounds, 0.3, 9_999):
            ours.observe(seconds)
            theirs.observe(seconds)
        [expected] = theirs.collect()
        [found] = (each for each in Timings(instruments).collect() if each.name == expected.name)
        assert found.samples == [each for each in expected.samples if not each.name.endswith("_created")]
