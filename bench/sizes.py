"""How the time of one call grows with the size of its request, and of its stream."""

from bench import loads, servers
from bench.wrk import drive


def measure(folder, options):
    print("| What grows | Size | Median ms | Against the size before |\n|---|---|---|---|")
    series = {
        "request": [
            (f"{size / 1e6:g} MB", loads.agent(request_bytes=size))
            for size in (107_000, 1_070_000, 10_700_000)
        ],
        "stream": [(f"{events:,} events", loads.agent(events=events)) for events in (2_000, 20_000, 200_000)],
    }
    for growing, steps in series.items():
        before = None
        for size, load in steps:
            place = folder / f"{growing}-{size}".replace(" ", "-")
            with (
                servers.upstream(place / "upstream", load) as (url, answered),
                servers.tallygate(place / "home", url) as host,
            ):
                drive(place, host, load, 1, 2, 2)
                took_ms = drive(place, host, load, 1, 2 * options.runs, 2).median_ms
                servers.check_ledger(host, answered(), load.usage)
            print(
                f"| {growing} | {size} | {took_ms:.1f} | {f'{took_ms / before:.1f}' if before else ''} |",
                flush=True,
            )
            before = took_ms
