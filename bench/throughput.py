"""Calls a second and latency, against a bare relay and the peers."""

from collections import defaultdict
from contextlib import ExitStack
from statistics import median

from bench import loads, servers
from bench.wrk import drive

SECONDS = 2
# LiteLLM finishes few calls, so it needs longer runs, and longer to go quiet.
SLOW = {
    ("LiteLLM", "agent", 32): (8, 12),
    ("LiteLLM", "agent", 1): (3, 1),
    ("LiteLLM", "small", 32): (3, 2),
}


def measure(folder, options):
    relays = {"bare relay": servers.bare_relay, "floor relay": servers.floor_relay}
    contenders = {"Tallygate": servers.tallygate, **relays}
    if not options.no_peers:
        contenders |= {"nginx": servers.nginx, "Portkey": servers.portkey, "LiteLLM": servers.litellm}
    print(
        "| Load | Connections | Contender | Calls a second (range) | Median ms | Tallygate's ratio "
        "|\n|---|---|---|---|---|---|"
    )
    rewriting = {"Tallygate": servers.tallygate_rewriting, **relays}
    chosen = [
        (loads.small(), contenders),
        (loads.growing(), contenders),
        (loads.growing(cap=loads.UNAFFORDABLE_CAP), rewriting),
    ]
    if not options.no_peers:
        chosen.append((loads.small_messages(), {"Tallygate": servers.tallygate, "LiteLLM": servers.litellm}))
    for number, (load, contenders) in enumerate(chosen):
        for connections, runs in _runs(folder / str(number), load, contenders, options.runs).items():
            ours = median(run.per_second for run in runs["Tallygate"])
            for name, own in runs.items():
                rates = [run.per_second for run in own]
                figures = f"{median(rates):,.1f} ({min(rates):,.0f} to {max(rates):,.0f}) | "
                figures += f"{median(run.median_ms for run in own):.2f} | {ours / median(rates):.2f}"
                if errors := sum(run.errors for run in own):
                    figures += f", with {errors:,} errors in {sum(run.calls for run in own):,} calls"
                print(f"| {load.name} | {connections} | {name} | {figures} |", flush=True)


def _runs(folder, load, contenders, count):
    runs = {32: defaultdict(list), 1: defaultdict(list)}
    with ExitStack() as stack:
        url, answered = stack.enter_context(servers.upstream(folder / "upstream", load))
        started = {
            name: stack.enter_context(start(folder / name.replace(" ", "-"), url))
            for name, start in contenders.items()
        }
        labels = {name: name for name in started}
        if "LiteLLM" in started:
            labels["LiteLLM"] += f", {servers.litellm_path(started['LiteLLM'], load)} path"
        # The first round warms up, and is not counted.
        for number, connections in enumerate([4, *[32, 1] * count]):
            for name, server in started.items():
                timing = SLOW.get((name, load.name, connections), (SECONDS, 1)) if number else (2, 1)
                run = drive(folder, server, load, connections, *timing, may_fail=True)
                if name == "Tallygate":
                    servers.check_ledger(server, answered(), load.usage)
                if number:
                    runs[connections][labels[name]].append(run)
    return runs
