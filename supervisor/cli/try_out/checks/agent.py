"""Try an agent against the stand-in model, in a temporary ledger, and say what would keep it from working."""

import asyncio
import re
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from supervisor.cli.try_out.checks import plain_program
from supervisor.cli.try_out.checks.fence import fence_text
from supervisor.cli.try_out.checks.history import unrecorded
from supervisor.cli.try_out.stand_in.model import StandInModel
from supervisor.config.planning.configuration import Configuration
from supervisor.config.planning.environment import isolated, pays_for_a_model
from supervisor.config.planning.launch import Launch
from supervisor.config.planning.plan import Plan
from supervisor.config.presets import Preset, Use
from supervisor.config.registry.stored_prices import stored_prices
from supervisor.config.state.home import Home
from supervisor.output.usage import plural
from supervisor.process.logs import read_log
from supervisor.runs.acp.results import Result
from supervisor.runs.runtime import Runtime
from supervisor.runs.summaries import LOG_ADVICE
from supervisor.runs.task import TaskRun

PROMPT = "Reply with one word, and use no tools."
MADE_UP_KEY = "tallygate-doctor-made-up-key"
SHOWN_LINES = 8
SHOWN_CHARACTERS = 300
_MODEL_KEY = re.compile(r"API_?KEY|AUTH_TOKEN", re.IGNORECASE)
_BEFORE_THE_TURN = re.compile(r"stage: (initialize|new-session);|category: process-start")

CheckState = Literal["ok", "failed", "skipped"]


class Check(NamedTuple):
    name: str
    state: CheckState
    finding: str
    fix: str | None = None


class AgentCheck(NamedTuple):
    """`stderr` is the end of what the agent wrote there, if a check failed."""

    checks: list[Check]
    notes: list[str]
    stderr: list[str]

    @property
    def healthy(self) -> bool:
        return all(check.state == "ok" for check in self.checks)


async def examine(
    home: Home, launch: Launch, timeout_s: float, interrupt: asyncio.Event, tries_fence: bool = True
) -> AgentCheck | None:
    """None if interrupted. Wrong settings raise, as they would for a run."""
    real = Configuration(home, launch)
    is_plain = plain_program.is_plain(real)
    use: Use = "program" if is_plain else "unattended"
    with tempfile.TemporaryDirectory(prefix="tallygate-doctor-") as name:
        folder = Path(name)
        if real.upstream:
            # A preset may refuse the real upstream, though it takes the stand-in.
            Plan(home, launch, use).invocation("http://127.0.0.1", MADE_UP_KEY, folder)
        async with StandInModel() as model, Runtime.open(Home(folder, folder / "ledger.db")) as runtime:
            attempt = plain_program.try_program if is_plain else _try
            result = await attempt(
                runtime,
                _plan_for_stand_in(home, real, model.url, use, folder / "agent"),
                timeout_s,
                interrupt,
            )
            fence = [await fence_text(runtime)] if tries_fence else []
        if interrupt.is_set():
            return None
        log = folder / "logs" / f"{result.run}.log"
        stderr = [
            line.text[:SHOWN_CHARACTERS] for line in read_log(log) if line.stream == "agent-err" and line.text
        ]
    # The temporary log is gone.
    reasons = (note for note in result.notes if LOG_ADVICE in note or note.startswith("The time limit"))
    reason = next(reasons, "").partition(LOG_ADVICE)[0]
    models = sorted({call.model for call in model.calls})
    handshake = _start(result, reason) if is_plain else _handshake(result, reason)
    if handshake.state == "ok" or is_plain:
        routing = _routing(result, reason, len(model.calls), real.preset)
    else:
        routing = Check("proxy", "skipped", "There was no handshake.")
    checks = [handshake, routing, _pricing(models, await asyncio.to_thread(_unpriced, home, real, models))]
    failed = any(check.state == "failed" for check in checks[:2])
    return AgentCheck(checks, [*_notes(real), *fence], stderr[-SHOWN_LINES:] if failed else [])


def _plan_for_stand_in(home: Home, real: Configuration, url: str, use: Use, folder: Path) -> Plan:
    """The real plan, but for its upstream, its keys and its budgets, and with every tool denied.

    `folder` does not exist yet. The agent may be given it in the place of its own.
    """
    keys = [each.upstream.key for each in real.destinations if each.upstream.key]
    settings = {name: text for name, text in real.launch.settings.items() if not name.startswith("budget.")}
    settings |= {
        "metering.upstream_base_url": url,
        "provider.api_key": MADE_UP_KEY,
        "provider.own_login": "false",
        "metering.on_bypass": "warn",
        "acp.permission": "reject",
    }
    for each in filter(lambda each: each.is_named, real.destinations):
        settings |= {f"upstreams.{each.name}.base_url": url, f"upstreams.{each.name}.api_key": MADE_UP_KEY}
    for name, value in real.settings.group("agent").items():
        if any(key in value for key in keys) or (_MODEL_KEY.search(name) and "{run_token}" not in value):
            settings[f"agent.{name}"] = MADE_UP_KEY
    if real.preset:
        # The stand-in model does not speak as a cloud does.
        kind, preset = real.main.kind if real.main else None, real.preset
        settings["preset"] = preset.name if kind is None or kind.is_cloud else preset.name_for(kind)
    environment = {
        name: value
        for name, value in real.launch.environment.items()
        if not (pays_for_a_model(name, value) or any(key in value for key in keys))
    }
    command = real.launch.command
    if real.preset and use == "program":
        command = plain_program.with_prompt(real.preset, command, PROMPT)
    if real.preset:
        folder.mkdir()
        is_isolated = real.registered and real.settings["home.isolate"]
        its_home = isolated(real.registered.home) if real.registered and is_isolated else {}
        theirs = environment | its_home | real.settings.group("agent")
        command, variables = unrecorded(real.preset, command, use == "program", theirs, folder)
        settings |= {f"agent.{name}": value for name, value in variables.items()}
    launch = replace(
        real.launch, command=command, settings=settings, environment=environment, is_against_stand_in=True
    )
    return Plan(home, launch, use)


async def _try(runtime: Runtime, plan: Plan, timeout_s: float, interrupt: asyncio.Event) -> Result:
    task_run = TaskRun(runtime, plan, lambda _: None)
    work = asyncio.create_task(task_run.perform(PROMPT, lambda _: None))
    interrupted = asyncio.create_task(interrupt.wait())
    try:
        await asyncio.wait([work, interrupted], timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
    finally:
        interrupted.cancel()
        task_run.abort("interrupt" if interrupt.is_set() else "timeout")
        await asyncio.wait([work, interrupted])
    return work.result()


def _handshake(result: Result, reason: str) -> Check:
    if not _BEFORE_THE_TURN.search(result.diagnostic or ""):
        return Check("handshake", "ok", "The agent speaks ACP and opened a session.")
    return Check(
        "handshake",
        "failed",
        f"{reason} {result.diagnostic}",
        "Give the command that starts the agent's ACP server, such as `opencode acp` or `gemini --acp`. "
        "If it is only slow, raise --timeout and acp.handshake_timeout_ms.",
    )


def _start(result: Result, reason: str) -> Check:
    if result.stop_reason == "completed":
        return Check("start", "ok", "The program answered a prompt and exited.")
    return Check(
        "start",
        "failed",
        f"The program did not answer a prompt. {reason} {result.diagnostic}",
        "Read what it wrote, below. If it is only slow, raise --timeout.",
    )


def _routing(result: Result, reason: str, calls: int, preset: Preset | None) -> Check:
    ending = f" The turn did not complete. {reason} {result.diagnostic}" if result.diagnostic else ""
    if calls and any("bypassed" in note for note in result.notes):
        finding = f"{plural(calls, 'call')} reached the proxy, but the agent reported more usage than that."
    elif calls:
        return Check("proxy", "ok", f"{plural(calls, 'call')} reached the proxy.{ending}")
    else:
        finding = f"No model call reached the proxy, so a budget cannot hold this agent back.{ending}"
    if preset:
        fix = (
            f"The agent's own configuration, login or arguments outrank the {preset.name} preset. "
            "Remove the other provider there, or give it a clean home with --set home.isolate=true"
        )
    else:
        fix = (
            "Put {proxy_url} and {run_token} where the agent reads its endpoint and key, such as "
            "--set 'agent.MY_URL={proxy_url}' --set 'agent.MY_KEY={run_token}', or in its arguments. "
            "If the command starts a known agent, name it with --set preset=NAME"
        )
    return Check("proxy", "failed", finding, fix)


def _unpriced(home: Home, real: Configuration, models: Sequence[str]) -> list[str]:
    """By the real upstream's prices and the user's stored rates."""
    prices, price_list = stored_prices(home), real.meter_config("", real.settings).prices
    return [model for model in models if prices.quote(price_list, model).card is None]


def _pricing(models: Sequence[str], unpriced: Sequence[str]) -> Check:
    if not models:
        return Check("price", "skipped", "No call named a model.")
    if not unpriced:
        return Check(
            "price", "ok", f"There is a price for {', '.join(name or '(unnamed)' for name in models)}."
        )
    commands = [f"tallygate prices set {shlex.quote(name)} --input N --output N" for name in unpriced if name]
    return Check(
        "price",
        "failed",
        f"There is no price for {', '.join(name or '(unnamed)' for name in unpriced)}, "
        "so a dollar budget would refuse its calls.",
        ", or run: ".join(["Choose another `model`, or set cost.rate.input and cost.rate.output", *commands]),
    )


def _notes(real: Configuration) -> list[str]:
    notes = [f"Preset: {real.preset.name}." if real.preset else "No preset applies to this command."]
    if not (real.preset and real.preset.facts.notices):
        notes.append("Tallygate has no way to tell this agent's model that its budget is nearly used up.")
    if real.upstream:
        name = ", and ".join(each.provider for each in real.destinations)
        missing = [note for note in real.notes if note.startswith(("There is no key", "The key in"))]
        return [*notes, f"A real run's upstream is {name}. It was not called.", *missing]
    keys = "".join(f", or export {variable}" for variable in real.key_variables)
    return [*notes, f"A real run would have no upstream, and so no proxy. Give --upstream URL{keys}."]
