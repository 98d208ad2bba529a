"""Run the host of a state folder until it is told to exit."""

import asyncio
import gc
import logging
import os
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from aiohttp import web

from ledger.errors import TimedOutError, WrongStateError
from meter.metrics.pages import Metrics
from meter.proxy.run_meter import Page
from meter.proxy.server import ListenerOptions
from supervisor.config.registry import lifecycle, orphans, registry
from supervisor.config.registry.stored_prices import list_prices
from supervisor.config.settings.zones import usual_zone
from supervisor.config.state.home import Home, try_lock
from supervisor.host.address import Address, write_address
from supervisor.host.admin.server import AdminApi
from supervisor.host.client import POLL_S, START_WAIT_S, Client, HostGoneError
from supervisor.host.control_api import Control
from supervisor.host.draining import drain
from supervisor.host.gateway import Gateway
from supervisor.host.jobs import Jobs
from supervisor.host.listeners import Listen, control_socket
from supervisor.host.pages.routes import GatewayPages
from supervisor.host.probes import Probes
from supervisor.host.sign_on.pages import sign_on_pages
from supervisor.reports.ui.pages import Pages
from supervisor.runs.engine import engine_on
from supervisor.runs.signals import interruptible_runtime

YOUNG_OBJECTS = 10_000
COLLECT_EVERY_S = 60
IDLE_S = 3.0
IDLE_POLL_S = 0.25
LAST_ANSWERS_S = 5.0

log = logging.getLogger("tallygate")


def take_lock(home: Home, background: bool) -> BinaryIO:
    """Wait for a host that is starting or leaving. Only a host in the foreground asks an idle one to go."""
    client, deadline = Client(home), time.monotonic() + START_WAIT_S
    while (lock := try_lock(home.root / "host.lock")) is None:
        if client.host():
            if background:
                raise WrongStateError("Another host has this state folder.")
            with suppress(HostGoneError):
                client.call("POST", "/v1/host/leave", starts=False)
        elif time.monotonic() > deadline:
            raise TimedOutError("Another host has this state folder, and does not answer.")
        time.sleep(POLL_S)
    return lock


async def serve(
    home: Home,
    listen: Listen,
    background: bool,
    metrics_token: str | None,
    drain_s: float,
    metrics_labels: Sequence[str] = (),
) -> None:
    """The caller holds the host's lock."""
    async with AsyncExitStack() as stack:
        public = stack.enter_context(listen.bind())
        private = stack.enter_context(control_socket(home))
        address = Address(os.getpid(), private.getsockname(), listen.url(public.getsockname()[1]), background)
        write_address(home, None)
        runtime, leave = await stack.enter_async_context(interruptible_runtime(home))
        metering = runtime.metering
        assert metering
        metering.prices.begin_loading().add_done_callback(lambda _: _tune_garbage_collector())
        stack.callback(asyncio.create_task(_collect_garbage()).cancel)
        gateway = Gateway(metering)
        metrics = Metrics(
            metering.database,
            metering.writer,
            metering.proxy,
            metering.instruments,
            lambda: _states(home),
            lifecycle.STATES,
            metrics_token,
            metrics_labels,
        )
        probes = Probes(metering.writer, leave, gateway.agent_faults)
        pages: dict[str, Page] = {
            "/metrics": metrics.scrape,
            "/healthz": probes.health,
            "/readyz": probes.readiness,
        }
        # Without a token, only the check of the Host header keeps a web page from reading the metrics.
        for_any_host = ["/healthz", "/readyz", *(["/metrics"] if metrics_token else [])]
        pages |= sign_on_pages(home, gateway.callers) | AdminApi(metering, gateway.callers).pages
        live_pages = Pages(metering.database, usual_zone(), list_prices(home))
        pages |= GatewayPages(live_pages, gateway.callers).pages
        stack.callback(gateway.callers.close)

        async with engine_on(runtime) as engine:
            jobs = Jobs(home, engine)
            await asyncio.gather(jobs.clean_up_orphans(), *map(_clean_up_agent, registry.local_agents(home)))
            control = Control(metering, engine, jobs, address, leave)
            runner = web.AppRunner(control.application(), access_log=None, shutdown_timeout=LAST_ANSWERS_S)
            await runner.setup()
            stack.callback(write_address, home, None)
            stack.push_async_callback(runner.cleanup)
            stack.push_async_callback(_hear_last_callers, runner, control, address)
            await web.SockSite(runner, private).start()
            write_address(home, address)
            listener = await metering.proxy.listen(
                public, ListenerOptions(pages, gateway.find, listen.tls, listen.allowed_hosts, for_any_host)
            )
            log.info("Serving the proxy, /metrics, /readyz and /healthz at %s", address.url)

            while not leave.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(leave.wait(), IDLE_POLL_S if background else None)
                if control.working or control.open_requests or metering.webhooks.pending:
                    control.last_request = time.monotonic()
                elif time.monotonic() - control.last_request > IDLE_S:
                    leave.set()
            draining = asyncio.create_task(
                drain(metering.proxy, listener, drain_s, bool(listen.allowed_hosts), runtime.hurried)
            )
        await asyncio.gather(draining, jobs.finished())
        await gateway.drain()


async def _hear_last_callers(runner: web.AppRunner, control: Control, address: Address) -> None:
    """Take no new connections, and wait for the requests of those that were made.

    A command that is told that the host is leaving starts the next one. A command that is cut off must fail,
    because it cannot know whether its request was carried out.
    """
    assert runner.server
    Path(address.socket).unlink(missing_ok=True)
    # A connection that is still in the socket's queue is counted only after a turn of the event loop.
    for _ in range(2):
        await asyncio.sleep(POLL_S / 10)
    deadline = time.monotonic() + LAST_ANSWERS_S
    while len(runner.server.connections) > control.open_requests and time.monotonic() < deadline:
        await asyncio.sleep(POLL_S / 10)


def _tune_garbage_collector() -> None:
    """Make garbage collection rare.

    Modules and price data are permanent, and reference counts free the rest.
    """
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)


async def _collect_garbage() -> None:
    """A broken connection leaves reference cycles in aiohttp, and Python seldom looks for old ones."""
    while True:
        await asyncio.sleep(COLLECT_EVERY_S)
        gc.collect()


async def _clean_up_agent(agent: registry.Registered) -> None:
    if await orphans.clean_up_if_unlocked(agent):
        log.warning("%s is marked failed: %s.", agent.name, registry.HOST_DIED)


def _states(home: Home) -> list[tuple[str, str, int]]:
    records = ((agent.name, agent.record()) for agent in registry.local_agents(home))
    return [(name, record.state, record.restarts) for name, record in records]
