"""`tallygate backup`."""

import click

from supervisor.cli.output import note
from supervisor.configuration import values
from supervisor.home import Home


@click.command()
@click.argument("file")
def command(file: str) -> None:
    """Copy a SQLite ledger to FILE, as of one moment. Engines can go on writing."""
    target = values.path(file)
    with Home.open().database() as database:
        database.backup(target)
    note(f"Copied the ledger at {database} to {target}")
