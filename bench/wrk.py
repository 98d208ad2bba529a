"""Drive a server with wrk."""

import json
import subprocess
from typing import NamedTuple

from bench.servers import LOAD_CORE

# Connections go quiet before wrk leaves, so that no call is cut and the ledger can be compared exactly.
_SCRIPT = """
local ffi = require("ffi")
ffi.cdef("typedef struct { long s; long ns; } moment; int clock_gettime(int, moment *);")
local clock = ffi.new("moment")
local function now() ffi.C.clock_gettime(1, clock); return tonumber(clock.s) + tonumber(clock.ns) / 1e9 end
local requests, turn, threads = {}, 0, {}

function setup(thread) table.insert(threads, thread) end
function init(arguments)
    seconds = tonumber(arguments[1])
    for index = 2, #arguments do
        table.insert(requests, wrk.format("POST", nil, nil, io.open(arguments[index]):read("*a")))
    end
end
function delay()
    last = now()
    first = first or last
    return last - first > seconds and 3600000 or 0
end
function request() turn = turn % #requests + 1; return requests[turn] end
function done(summary, latency)
    local errors, thread = summary.errors, threads[1]
    io.write(string.format("[%d, %d, %f, %f]\\n", summary.requests,
        errors.status + errors.read + errors.write,
        thread:get("last") - thread:get("first"), latency:percentile(50) / 1000))
end
"""


class Run(NamedTuple):
    calls: int
    errors: int
    seconds: float
    median_ms: float

    @property
    def per_second(self):
        return self.calls / self.seconds


def drive(folder, server, load, connections, seconds, quiet_s=1, may_fail=False):
    """A refusal is quick, so it must not be counted as a call unless the caller expects it."""
    script, files = folder / "load.lua", [folder / f"request-{n}" for n in range(len(load.requests))]
    script.write_text(_SCRIPT)
    for file, request in zip(files, load.requests, strict=True):
        file.write_bytes(request)
    headers = [
        f"-H{name}: {value}" for name, value in {**server.headers, "Content-Type": "application/json"}.items()
    ]
    options = [
        "-t1",
        f"-c{connections}",
        f"-d{seconds + quiet_s}s",
        "--timeout=120s",
        f"-s{script}",
        *headers,
    ]
    command = [*LOAD_CORE, "wrk", *options, server.url + load.path, "--", str(seconds), *files]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    run = Run(*json.loads(printed.splitlines()[-1]))
    if run.errors and not may_fail:
        raise RuntimeError(f"{run.errors:,} of {run.calls:,} calls to {server.url} failed.")
    return run
