"""`tallygate doctor`."""

import asyncio
import os
import sys
from dataclasses import replace

import click

from ledger.errors import InvalidError, NotFoundError
from supervisor.cli import INTERRUPTED
from supervisor.cli.inputs import current_folder, parse_option
from supervisor.cli.run_options import run_loop, settings_from
from supervisor.cli.try_out.checks.agent import AgentCheck, Check, examine
from supervisor.cli.try_out.checks.machine import examine_machine, installed_agents
from supervisor.config.planning import markers
from supervisor.config.planning.launch import Launch
from supervisor.config.registry import registry
from supervisor.config.settings import settings, values
from supervisor.config.state.home import Home
from supervisor.output.console import note, printable, say, say_json
from supervisor.runs.signals import on_interrupt

USAGE = (
    "Run `tallygate doctor` for this machine and its installed agents, `tallygate doctor NAME` for a "
    "registered agent, or `tallygate doctor -- COMMAND`."
)


class _Doctor(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Click drops the `--`, which is all that tells a one-word command from a name."""
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])


@click.command(cls=_Doctor)
@click.argument("names", nargs=-1, metavar="[NAME] [-- COMMAND...]")
@click.option("--set", "pairs", multiple=True, metavar="KEY=VALUE", help="A setting to try. Repeatable.")
@click.option("--upstream", metavar="URL", help="The endpoint that a real run would use. It is not called.")
@click.option("--timeout", default="3m", metavar="DURATION", help="Give up after this long. Default: 3m.")
@click.option("--json", "as_json", is_flag=True, help="Print the checks as JSON.")
@click.pass_context
def command(
    ctx: click.Context,
    names: tuple[str, ...],
    pairs: tuple[str, ...],
    upstream: str | None,
    timeout: str,
    as_json: bool,
) -> int:
    """Check an agent against a stand-in model: how it starts, its route to the proxy and its model's price.

    With no agent named, it checks this machine and every known agent that is installed.
    Neither the real upstream nor its key is used. Exits 1 if a check fails.

    \b
      tallygate doctor
      tallygate doctor coder
      tallygate doctor -- claude
      tallygate doctor -- opencode acp
    """
    home, words = Home.open(), ctx.meta["command"]
    if len(names) > 1:
        raise InvalidError(USAGE)
    if names and not words and registry.lookup(home, values.name(names[0])) is None:
        raise NotFoundError(f"There is no agent {names[0]}. {USAGE}")
    given = settings_from(pairs) | ({} if upstream is None else {"metering.upstream_base_url": upstream})
    launch = Launch(
        words, next(iter(names), None), settings.checked(given), markers.outside(os.environ), current_folder()
    )
    timeout_s = parse_option("--timeout", values.duration_s, timeout)

    async def examined() -> int:
        interrupt = asyncio.Event()
        on_interrupt(interrupt.set)
        if not (names or words):
            return await _everything(home, launch, timeout_s, interrupt, as_json)
        if (found := await examine(home, launch, timeout_s, interrupt)) is None:
            return INTERRUPTED
        if as_json:
            say_json(_document(found))
        else:
            _show(found)
        return 0 if found.healthy else 1

    return run_loop(examined())


async def _everything(
    home: Home, launch: Launch, timeout_s: float, interrupt: asyncio.Event, as_json: bool
) -> int:
    """Each part is shown as soon as it has been checked."""
    machine, agents = await examine_machine(home, launch.environment), {}
    programs = installed_agents(launch.environment.get("PATH"))
    if not programs:
        machine.notes.append("No known agent is on the PATH. To check another: tallygate doctor -- COMMAND")
    if not as_json:
        say("This machine")
        _show(machine)
    for program in programs:
        try:
            found = await examine(home, replace(launch, command=[program]), timeout_s, interrupt, False)
        except InvalidError as error:
            found = AgentCheck([Check("settings", "failed", str(error))], [], [])
        if found is None:
            return INTERRUPTED
        agents[program] = found
        if not as_json:
            say(f"\n{program}")
            _show(found)
    if as_json:
        say_json(
            {"machine": _document(machine), "agents": {n: _document(each) for n, each in agents.items()}}
        )
    return 0 if all(each.healthy for each in (machine, *agents.values())) else 1


def _document(found: AgentCheck) -> dict[str, object]:
    return {**found._asdict(), "checks": [check._asdict() for check in found.checks]}


def _show(found: AgentCheck) -> None:
    for check in found.checks:
        say(printable(f"{check.state:8}{check.name:11}{check.finding}"))
        if check.fix:
            say(printable(f"{'':8}{'fix':11}{check.fix}"))
    # The notes go to stderr, and must follow their checks in a log of both.
    sys.stdout.flush()
    for text in found.notes:
        note(text)
    if found.stderr:
        note("\n  ".join(["The agent's stderr ended with:", *found.stderr]))
