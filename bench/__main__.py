"""Run the benchmarks named, or all but the soak."""

import argparse
import importlib
import resource
import socket
import sys
import tempfile
from pathlib import Path

NAMES = (
    "paced",
    "throughput",
    "streams",
    "sizes",
    "startup",
    "fence",
    "scale",
    "pages",
    "people",
    "history",
    "replica",
    "shared",
    "distance",
    "race",
    "soak",
)

parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
parser.add_argument("--runs", type=int, default=3, help="how many runs each median is taken over")
parser.add_argument("--no-peers", action="store_true", help="leave out nginx, LiteLLM, Portkey and ccusage")
parser.add_argument("--minutes", type=float, default=30, help="the length of the soak")
parser.add_argument("--pace", type=float, default=40, help="the calls a second of the soak, at most")
options = parser.parse_args()
if unknown := set(options.names) - set(NAMES):
    parser.error(f"no such benchmark: {', '.join(unknown)}")
if [name for _, name in socket.if_nameindex()] != ["lo"]:
    sys.exit(
        "The peers call home by default, so this runs only in a loopback-only namespace: use `make bench`."
    )

most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65_536), most))
for name in options.names or NAMES[:-1]:
    print(f"\n## {name}\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        importlib.import_module(f"bench.{name}").measure(Path(folder), options)
