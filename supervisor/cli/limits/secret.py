"""`tallygate secret`."""

import os
import sys

import click

from ledger.errors import InvalidError, NotFoundError
from supervisor.cli.inputs import read_stdin
from supervisor.config.state import encryption_keys, secret_file, secrets
from supervisor.config.state.home import Home
from supervisor.output.console import note, say

MAX_SECRET_BYTES = 2**16


@click.group()
def command() -> None:
    """Keep values for `secret:NAME` in an encrypted file."""


@command.command("set")
@click.argument("name")
@click.argument("misplaced", nargs=-1, metavar="")
def set_secret(name: str, misplaced: tuple[str, ...]) -> None:
    """Store a secret. Its value is asked for, or read from stdin."""
    if misplaced or "=" in name:
        raise InvalidError(
            "An argument shows in `ps` and in shell history. Give only the name, and type or pipe the value."
        )
    name = secrets.checked_name(name)
    if sys.stdin.isatty():
        value = click.prompt(f"Value of {name}", hide_input=True, err=True)
    else:
        value = read_stdin("secret", MAX_SECRET_BYTES)
    place = secrets.store(Home.open().secrets, name, value)
    assert place
    _record("secret.set", name)
    note(f"Stored, encrypted with a key in {encryption_keys.text_of(place)}. Use it as secret:{name}")
    if not Home.open().ledger_file:
        note("It is stored only on this machine. Any other replica on the ledger needs it too.")
    if os.environ.get(name, "").strip() not in ("", value.strip()):
        note(f"The variable {name} has another value here, and is used in its place wherever it is set.")


@command.command("list")
def list_secrets() -> None:
    """List the names of the stored secrets."""
    for name in secret_file.names(Home.open().secrets):
        say(name)


@command.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a stored secret."""
    secrets.remove(Home.open().secrets, name)
    _record("secret.remove", name.strip())


def _record(action: str, name: str) -> None:
    # Imported here because the database's library is slow to load.
    from supervisor.config.registry import local_changes

    local_changes.record(Home.open(), action, name)


@command.command("move-key")
@click.argument("store", type=click.Choice(["keyring", "file"], case_sensitive=False))
def move_key(store: encryption_keys.Store) -> None:
    """Move the key that encrypts the secrets. A service that starts before you log in needs it in a file."""
    if not (places := secret_file.move_keys(Home.open().secrets, store)):
        raise NotFoundError("There is no key yet. First store a secret: tallygate secret set NAME")
    for place in places:
        note(f"The key is in {encryption_keys.text_of(place)}.")
