"""Start the upstream and each contender. The contender has one core; the upstream and wrk share the other."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from typing import NamedTuple

from bench.loads import CLAUDE, MODEL
from tests.load.hosts import Host

PROXY_CORE, LOAD_CORE = (["taskset", "-c", str(core)] for core in (sorted(os.sched_getaffinity(0)) * 2)[:2])
START_WAIT_S = 180
KEY = "sk-made-up-for-the-benchmark"
# Only calls through Tallygate have this one, so a peer's own probes are not counted against its ledger.
OUR_KEY = f"{KEY}-of-tallygate"
_NGINX = """
daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    access_log off; keepalive_requests 100000000; client_max_body_size 64m; client_body_buffer_size 1m;
    {body}
}}
"""


class Server(NamedTuple):
    url: str
    headers: dict
    pid: int


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def _process(folder, command, port, headers=None, environment=None):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            command,
            env=os.environ | (environment or {}),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + START_WAIT_S
        while True:
            try:
                socket.create_connection(("127.0.0.1", port)).close()
                break
            except ConnectionError:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command} did not start:\n{(folder / 'log').read_text()}") from None
                time.sleep(0.05)
        yield Server(f"http://127.0.0.1:{port}", headers or {"Authorization": f"Bearer {KEY}"}, process.pid)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _nginx(folder, core, port, body):
    folder.mkdir(parents=True)
    (folder / "nginx.conf").write_text(_NGINX.format(folder=folder, body=body))
    return _process(folder, [*core, "nginx", "-e", "stderr", "-c", str(folder / "nginx.conf")], port)


@contextmanager
def upstream(folder, load):
    """Gives its base URL, and a function that counts the calls that it has had from Tallygate."""
    port = free_port()
    kind = "text/event-stream; ssi on; ssi_types *" if load.reply.startswith(b"data:") else "application/json"
    # nginx serves a file only to a GET, hence the error page. Includes make it send chunks, as providers do.
    body = f"""
    log_format tally 'x';
    map_hash_bucket_size 128;
    map $http_authorization $ours {{ "Bearer {OUR_KEY}" 1; }}
    server {{
        listen 127.0.0.1:{port} backlog=2048; access_log {folder}/calls tally if=$ours;
        location / {{ error_page 418 =200 /reply; return 418; }}
        location = /reply {{ root {folder}; default_type {kind}; }}
    }}"""
    starting = _nginx(folder, LOAD_CORE, port, body)
    (folder / "reply").write_bytes(load.reply)
    with starting as server:
        yield f"{server.url}/v1", lambda: (folder / "calls").stat().st_size // len("x\n")


def nginx(folder, upstream_url):
    port = free_port()
    body = f"""
    upstream model {{ server {upstream_url.split("/")[2]}; keepalive 64; keepalive_requests 100000000; }}
    server {{
        listen 127.0.0.1:{port};
        proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
        location / {{ proxy_pass http://model; }}
    }}"""
    return _nginx(folder, PROXY_CORE, port, body)


def bare_relay(folder, upstream_url):
    port = free_port()
    return _process(
        folder, [*PROXY_CORE, sys.executable, "-m", "bench.bare_relay", upstream_url, str(port)], port
    )


def floor_relay(folder, upstream_url):
    port = free_port()
    arguments = ["bench.floor_relay", upstream_url, str(port), str(folder / "ledger.db")]
    return _process(folder, [*PROXY_CORE, sys.executable, "-m", *arguments], port)


def litellm(folder, upstream_url):
    port = free_port()
    folder.mkdir(parents=True)
    model = {
        "model_name": MODEL,
        "litellm_params": {"model": f"openai/{MODEL}", "api_base": upstream_url, "api_key": KEY},
    }
    claude = {"model": f"anthropic/{CLAUDE}", "api_base": upstream_url.removesuffix("/v1"), "api_key": KEY}
    settings = {
        "model_list": [model, {"model_name": CLAUDE, "litellm_params": claude}],
        "litellm_settings": {"telemetry": False},
        "general_settings": {"master_key": KEY},
    }
    (folder / "config.yaml").write_text(json.dumps(settings))
    command = [
        os.environ["LITELLM"],
        "--config",
        str(folder / "config.yaml"),
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    quiet = {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_TELEMETRY": "False",
        "LITELLM_RUST": "1",
        "LITELLM_LOG": "ERROR",
        "LITELLM_MODE": "PRODUCTION",
    }
    return _process(folder, [*PROXY_CORE, *command], port, environment=quiet)


def litellm_path(server, load):
    """Which of its two paths serves a load, by its own account."""
    headers = server.headers | {"Content-Type": "application/json"}
    with urllib.request.urlopen(
        urllib.request.Request(server.url + load.path, load.requests[0], headers)
    ) as reply:
        return "Rust" if reply.headers.get("x-litellm-rust") else "Python"


def portkey(folder, upstream_url):
    port = free_port()
    headers = {
        "Authorization": f"Bearer {KEY}",
        "x-portkey-provider": "openai",
        "x-portkey-custom-host": upstream_url,
    }
    command = [*PROXY_CORE, "node", os.environ["PORTKEY"], f"--port={port}", "--headless"]
    return _process(folder, command, port, headers, {"NODE_ENV": "production"})


def tallygate(folder, upstream_url, ledger=None, core=PROXY_CORE, more=None):
    """With metering, a stored dollar budget and durable holds, as always."""
    settings = {
        "metering.upstream_base_url": upstream_url,
        "provider.api_key": OUR_KEY,
        "budget.dollars.cumulative": "$10,000,000",
    }
    return Host(folder, ledger or folder / "ledger.db", settings | (more or {}), core)


def tallygate_rewriting(folder, upstream_url):
    """Its budget pays for every reply, but never for `loads.UNAFFORDABLE_CAP`."""
    return tallygate(folder, upstream_url, more={"cost.rate.output": "20,000"})


def check_ledger(host, calls, usage):
    """The ledger must say exactly what the upstream billed."""
    total = host.ask("report")["total"]
    found = (total["calls"], total["input_tokens"], total["output_tokens"], total["estimated_calls"])
    expected = (calls, calls * usage[0], calls * usage[1], 0)
    if found != expected:
        raise RuntimeError(f"The ledger has {found}, and the upstream {expected}.")
