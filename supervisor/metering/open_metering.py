"""Connect a run to this engine's proxy and ledger or, if it is nested, to those of its parent."""

from collections.abc import Callable

from aiohttp import web

from ledger.errors import TallygateError
from meter.proxy.events import EventStream
from meter.proxy.run_meter import MeterConfig
from supervisor.config.planning.plan import Plan
from supervisor.metering.configuration import ConfigurationCopy
from supervisor.metering.local_metering import LocalMetering
from supervisor.metering.run_metering import NESTING_PATH, RunMetering
from supervisor.metering.service import MeteringService


def open_metering(
    service: MeteringService | None,
    plan: Plan,
    run: str,
    token: str,
    events: EventStream,
    mask: Callable[[str], str],
) -> tuple[RunMetering, str]:
    """Gives the metering, and the origin of its proxy. The code for nested runs is imported only if used."""
    if plan.parent:
        from supervisor.metering.nested.client import RemoteMetering

        return RemoteMetering(plan.parent, plan, run, token, events), plan.parent.origin
    assert service, "only a nested run does without a ledger"
    config = _live_config(service.configuration, plan, run, events)
    local = LocalMetering(service, token, config, events, plan.settings["budget.breach_action"])
    events.subscribe(service.webhooks.reader(plan.launch.environment))
    service.send_spans(events, plan.launch.environment)

    async def nest(request: web.BaseRequest) -> web.StreamResponse:
        from supervisor.metering.nested.server import serve_child

        return await serve_child(local, mask, request)

    local.meter.pages[NESTING_PATH] = nest
    return local, service.url


def _live_config(
    copy: ConfigurationCopy, plan: Plan, run: str, events: EventStream
) -> Callable[[], MeterConfig]:
    """A registered agent's run follows the changes to its settings. Removing the agent lifts nothing."""
    config = plan.meter_config(run, plan.settings)
    if plan.registered is None or (snapshot := plan.registered.snapshot) is None:
        return lambda: config
    version, saved = snapshot.version, snapshot.agents.get(plan.name)

    def current() -> MeterConfig:
        nonlocal config, version, saved
        if copy.version > version:
            version, newer = copy.version, copy.stored.agents.get(plan.name)
            if newer is not None and newer != saved:
                saved = newer
                try:
                    config = plan.meter_config(run, plan.settings_over(newer))
                except (TallygateError, OSError) as error:
                    events.note(f"{error} The agent's earlier settings still apply.")
        return config

    return current
