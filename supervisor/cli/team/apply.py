"""`tallygate apply`."""

from pathlib import Path

import click
from msgspec import to_builtins

from ledger.errors import InvalidError
from supervisor.cli.inputs import json_option, read_stdin
from supervisor.cli.remote import perform, url_option
from supervisor.config.settings import values
from supervisor.config.state import toml_files
from supervisor.host.admin.configuration import APPLY, Applied, Apply
from supervisor.output.console import printable, say, say_json
from supervisor.output.tables import note_lines
from supervisor.output.usage import plural

_SIGNS = {"add": "+", "change": "~", "remove": "-"}


@click.command()
@click.argument("file")
@click.option("--dry-run", is_flag=True, help="Only show what would change.")
@click.option(
    "--prune",
    is_flag=True,
    help="Also remove the agents, settings, budgets, rates, discounts and [oidc] that the file lacks.",
)
@url_option
@json_option
def command(file: str, dry_run: bool, prune: bool, url: str | None, as_json: bool) -> None:
    """Make agents and budgets match a team's FILE. On any error, nothing is changed.

    `tallygate export` writes such a file. With -, it is read from stdin.
    """
    path = Path("stdin") if file == "-" else values.path(file)
    if file != "-" and not path.exists():
        raise InvalidError(f"There is no file {path}. To start one, run: tallygate export")
    text = read_stdin("file", toml_files.MAX_FILE_BYTES) if file == "-" else toml_files.text_of(path)
    outcome = perform(APPLY, url, Apply(text=text, source=str(path), prune=prune, dry_run=dry_run))
    say_json(to_builtins(outcome)) if as_json else _show(outcome)


def _show(outcome: Applied) -> None:
    made, kept = outcome.changes, outcome.kept
    for change in made:
        say(printable(f"{_SIGNS[change.kind]} {change.text}"))
    verb = "would be made" if outcome.dry_run else "made"
    say(f"{plural(len(made), 'change')} {verb}." if made else "No changes.")
    heading = ["These are not in the file, and are kept. To remove them, add --prune."] if kept else []
    note_lines([*outcome.notes, *heading, *(f"  {text}" for text in kept)])
