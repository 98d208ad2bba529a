"""`tallygate agent`: the registry, and the lives of its agents."""

import os
import sys
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import click

from ledger.errors import TallygateError, WrongStateError
from supervisor.cli.inputs import current_folder, read_prompt
from supervisor.cli.run import agent_config, agent_views
from supervisor.cli.run.results import show_result
from supervisor.config.registry import lifecycle, registry
from supervisor.config.state.home import Home
from supervisor.host.address import read_address
from supervisor.host.client import Client
from supervisor.output.console import note, say


@click.group(
    commands=[
        agent_config.config,
        agent_config.memory,
        agent_views.list_agents,
        agent_views.show,
        agent_views.logs,
    ]
)
def command() -> None:
    """Register an agent once, keep it running and send it work.

    \b
      tallygate agent register coder --kind acp
      tallygate agent config set coder acp.command opencode
      tallygate agent config set coder acp.args acp
      tallygate agent start coder
      tallygate agent send coder "add a test" --wait
    """


@command.command()
@click.argument("name")
@click.option(
    "--kind",
    type=click.Choice(["acp"], case_sensitive=False),
    default="acp",
    expose_value=False,
    help="The protocol that it speaks.",
)
def register(name: str) -> None:
    """Register an agent, and print its home folder."""
    say(str(registry.register(Home.open(), name).home))


@command.command()
@click.argument("name")
@click.option("--purge", is_flag=True, help="Delete its home folder too, with all that is in it.")
def remove(name: str, purge: bool) -> None:
    """Remove a stopped agent and revoke its keys. Its usage history and stored budgets stay."""
    home = Home.open()
    agent = registry.get(home, name)
    _clean_up_if_orphaned(agent)
    kept = registry.remove(agent, purge)
    note(f"Removed {agent.name}." + (f" Its home is not empty, and is kept: {agent.home}" if kept else ""))


@command.command()
@click.argument("name")
@click.option("--new-session", is_flag=True, help="Do not reopen the saved session.")
@click.option(
    "--detach",
    is_flag=True,
    expose_value=False,
    help="The same as without it: the agent always outlives this command.",
)
def start(name: str, new_session: bool) -> None:
    """Start an agent, and wait for its handshake."""
    from supervisor.config.planning import markers
    from supervisor.config.planning.launch import Launch
    from supervisor.config.planning.plan import Plan

    home = Home.open()
    agent, environment = registry.get(home, name), {**os.environ, **markers.marker()}
    # Check the settings here, so that no host is started for nothing.
    Plan(home, Launch((), name, {}, environment, current_folder()))
    status = Client(home).call(
        "POST", _path(agent, "start"), {"new_session": new_session, "environment": environment}
    )
    for text in status["notes"]:
        note(text)
    _say_state(status)


@command.command()
@click.argument("name")
def stop(name: str) -> None:
    """Cancel any turn, and end the agent's whole process tree."""
    home = Home.open()
    if _clean_up_if_orphaned(agent := registry.get(home, name)):
        say(f"{agent.name}: failed ({registry.HOST_DIED}); its processes have been ended")
    else:
        _say_state(_ask(name, "stop", "stop"))


@command.command()
@click.argument("name")
def pause(name: str) -> None:
    """Freeze the agent's whole process tree."""
    _say_state(_ask(name, "pause", "pause"))


@command.command()
@click.argument("name")
def resume(name: str) -> None:
    """Thaw a paused agent."""
    _say_state(_ask(name, "resume", "resume"))


@command.command()
@click.argument("name")
def cancel(name: str) -> None:
    """End the agent's turn. It keeps running."""
    note(
        "The turn is cancelled."
        if _ask(name, "cancel", "cancel a turn of")["cancelled"]
        else "No turn is under way."
    )


@command.command()
@click.argument("name")
@click.argument("text")
@click.option("--wait", is_flag=True, help="Stream the answer, and exit as `run` does.")
@click.option("--json", "as_json", is_flag=True, help="Wait, and print the result as `run --json` does.")
def send(name: str, text: str, wait: bool, as_json: bool) -> int:
    """Send a prompt. With - for TEXT, it is read from stdin."""
    client, agent = _host_of(name, "prompt")
    body, last = {"prompt": read_prompt(text), "wait": wait or as_json}, "\n"
    sent = False
    try:
        for line in client.stream("POST", _path(agent, "prompts"), body, starts=False):
            sent = True
            if not body["wait"]:
                note(f"Sent. To watch, run: tallygate agent logs {agent.name} --follow")
                return 0
            if "text" in line and not as_json:
                say(last := line["text"], end="")
                sys.stdout.flush()
            elif "result" in line:
                say("", end="" if last.endswith("\n") else "\n")
                return show_result(line["result"], as_json, streamed=True)
    except KeyboardInterrupt:
        # Until the prompt is taken, any turn is somebody else's.
        if sent:
            note("\nCancelling the turn.")
            try:
                client.call("POST", _path(agent, "cancel"), starts=False)
            except TallygateError as error:
                note(str(error))
        raise
    raise TallygateError("The host went away before the turn ended.")


def _path(agent: registry.Registered, verb: str) -> str:
    return f"/v1/agents/{quote(agent.name, safe='')}/{verb}"


def _host_of(name: str, wish: str) -> tuple[Client, registry.Registered]:
    home = Home.open()
    agent = registry.get(home, name)
    record, client = agent.record(), Client(home)
    if record.state in lifecycle.AT_REST:
        raise lifecycle.wrong_state(agent.name, record.state, wish, record.reason)
    if (address := read_address(home)) is None or address.pid != record.owner_pid:
        raise WrongStateError(
            f"Cannot {wish} {agent.name}: process {record.owner_pid} runs it, and is not a host."
        )
    return client, agent


def _ask(name: str, verb: str, wish: str) -> dict[str, Any]:
    client, agent = _host_of(name, wish)
    return client.call("POST", _path(agent, verb), starts=False)


def _clean_up_if_orphaned(agent: registry.Registered) -> bool:
    if not agent.saved_record().orphaned:
        return False
    import asyncio

    from supervisor.config.registry.orphans import clean_up_if_unlocked

    return asyncio.run(clean_up_if_unlocked(agent))


def _say_state(status: Mapping[str, Any]) -> None:
    say(f"{status['name']}: {status['state']}")
