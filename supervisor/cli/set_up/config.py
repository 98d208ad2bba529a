"""`tallygate config`."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ledger.errors import NotFoundError
from supervisor.cli.inputs import current_folder, json_option
from supervisor.config.settings import defaults, settings
from supervisor.config.state import secrets
from supervisor.config.state.credentials import is_private
from supervisor.config.state.home import Home
from supervisor.output.console import note, say, say_json
from supervisor.output.tables import say_long_table

if TYPE_CHECKING:
    from supervisor.config.planning.sources import Chosen


@click.group()
def command() -> None:
    """Keep your defaults for any setting. `tallygate settings` lists the settings.

    \b
      tallygate config set budget.dollars.per_run '$5'
      tallygate config list
    """


@command.command("set", context_settings={"allow_interspersed_args": False})
@click.argument("key")
@click.argument("value", nargs=-1, required=True)
def set_value(key: str, value: tuple[str, ...]) -> None:
    """Check a value, and store it for the runs that start from now on."""
    words = value[1:] if value[0] == "--" and len(value) > 1 else value
    several_arguments = len(words) > 1 and settings.spelt(key) == "acp.args"
    _write({key: shlex.join(words) if several_arguments else " ".join(words)})


@command.command()
@click.argument("key")
def unset(key: str) -> None:
    """Remove one of your defaults."""
    _write({key: None})


@command.command()
@click.argument("key")
@json_option
def get(key: str, as_json: bool) -> None:
    """Print the value that a run in this folder would have. A credential is masked."""
    key = settings.spelt(key)
    usual = settings.setting_for(key).default
    if chosen := _chosen().get(key):
        entry = _entry(key, chosen)
    elif usual is None:
        raise NotFoundError(f"{key} is not set.")
    else:
        entry = {"value": usual, "source": "built-in", "file": None}
    if as_json:
        say_json({"settings": {key: entry}})
    else:
        say(entry["value"] or "")


@command.command("list")
@json_option
def list_values(as_json: bool) -> None:
    """List what is set for a run in this folder, and where each value comes from."""
    entries = {key: _entry(key, chosen) for key, chosen in sorted(_chosen().items())}
    if as_json:
        say_json({"settings": entries})
    elif entries:
        rows = ([key, *(text or "" for text in each.values())] for key, each in entries.items())
        say_long_table(("SETTING", "VALUE", "SOURCE", "FILE"), rows, ())
    else:
        note("Nothing is set. `tallygate settings` lists the settings, with their built-in values.")


def _write(changes: dict[str, str | None]) -> None:
    # Imported here because the database's library is slow to load.
    from supervisor.config.registry.local_changes import changing_defaults

    with changing_defaults(home := Home.open()):
        defaults.write(home, changes)


def _chosen() -> "dict[str, Chosen]":
    from supervisor.config.planning import sources

    home, notes = Home.open(), list[str]()
    projects = sources.without_budgeted_labels(sources.projects_over([Path(current_folder())]), home, notes)
    user = sources.Source("user", defaults.read(home), defaults.file_of(home))
    for text in notes:
        note(text)
    listed = sources.ordered(preset={}, user=user, agent={}, command={}, projects=projects)
    return sources.choose(listed, lambda name: secrets.resolve(name, os.environ, home.secrets))


def _entry(key: str, chosen: "Chosen") -> dict[str, str | None]:
    value = secrets.MASK if is_private(key, chosen.text) else chosen.text
    return {"value": value, "source": chosen.source.kind, "file": str(chosen.source.file)}
