"""`tallygate key`."""

import sys
from collections.abc import Iterable
from typing import Any

import click
from msgspec import to_builtins

from supervisor.cli.inputs import json_option
from supervisor.cli.own_ledger import note_own_ledger
from supervisor.cli.remote import perform, url_option
from supervisor.config.settings.zones import usual_zone
from supervisor.config.state.home import Home
from supervisor.host.address import DEFAULT_LISTEN
from supervisor.host.admin import client, keys
from supervisor.host.admin.operations import Request
from supervisor.host.client import Client
from supervisor.host.sign_on.roles import ROLES
from supervisor.output.console import UNKNOWN, note, say, say_json
from supervisor.output.tables import say_table


@click.group()
def command() -> None:
    """Issue keys for clients that Tallygate does not start. `tallygate serve` takes their calls."""


@command.command()
@click.argument("agent", required=False)
@click.option("--role", help=f"In place of AGENT, a role in the admin API: {', '.join(ROLES)}.")
@click.option("--name", help="What to call the key, such as its holder's name.")
@click.option(
    "--expires",
    metavar="WHEN",
    help="After this long, as in 30d, or at the end of this date. Default: never, or "
    f"{keys.SIGN_ON_KEY_DAYS}d at a gateway with sign-on.",
)
@click.option(
    "--label",
    multiple=True,
    metavar="KEY=VALUE",
    help="A label for its calls, or the one that a lead leads. Repeatable.",
)
@click.option("--budget", metavar="AMOUNT", help="A limit for the key's whole life, such as '$50'.")
@click.option(
    "--url",
    metavar="URL",
    help="Do it at this gateway, with $TALLYGATE_KEY or your login. With neither, it is done here, and "
    "this is only the address that the key's holder is given.",
)
@json_option
def create(url: str | None, as_json: bool, **options: Any) -> None:
    """Print a new key, with the variables for its holder. It uses AGENT's upstreams, budgets and labels."""
    gateway, last_notes = client.usable_gateway(url), []
    if url is None:
        note_own_ledger("For that, add --url with its address.")
        host = Client(home := Home.open()).host()
        url = host["url"] if host and not host["background"] else None
        if url is None and home.ledger_file:
            last_notes = ["No host is serving yet. Run: tallygate serve"]
        elif url is None and options["agent"]:
            last_notes = ["If the gateway is at another address, put that into these variables."]
    elif gateway is None:
        last_notes = [f"The key is in this machine's ledger, because you have no key or login for {url}."]
    base_url = gateway or url or f"http://{DEFAULT_LISTEN}"
    made = perform(keys.CREATE, gateway, keys.CreateKey(tz=usual_zone(), base_url=base_url, **options))
    _show(made, as_json, map("=".join, made.variables.items()), last_notes)


@command.command()
@click.argument("key")
@click.option(
    "--grace", metavar="DURATION", default="0", help="How long the old key still works, as in 1h. Default: 0."
)
@url_option
@json_option
def rotate(key: str, grace: str, url: str | None, as_json: bool) -> None:
    """Print a new secret for a key. It keeps its id, name, labels, spend and limits."""
    rotated = perform(keys.ROTATE, url, keys.RotateKey(key=key, grace=grace))
    _show(rotated, as_json, [rotated.key])


def _show(
    made: keys.NewKey | keys.Rotated, as_json: bool, lines: Iterable[str], notes: Iterable[str] = ()
) -> None:
    if as_json:
        say_json({name: value for name, value in to_builtins(made).items() if name != "notes"})
    else:
        say("\n".join(lines))
    sys.stdout.flush()
    for text in (*made.notes, *notes):
        note(text)


@command.command("list")
@url_option
@json_option
def list_keys(url: str | None, as_json: bool) -> None:
    """List keys by their last characters. A key's id is also its run in reports."""
    listed = perform(keys.LIST, url, Request())
    if as_json:
        say_json(to_builtins(listed))
    elif not listed.keys:
        note("There are no keys. Issue one with: tallygate key create AGENT")
    else:
        headings = ("ID", "AGENT", "NAME", "KEY", "STATE", "LAST USED (UTC)", "EXPIRES", "LABELS")
        say_table(headings, list(map(_row, listed.keys)))


def _row(key: keys.ListedKey) -> list[str]:
    return [
        key.id,
        " ".join(filter(None, [key.agent, key.role and f"({key.role})"])) or UNKNOWN,
        key.name or UNKNOWN,
        key.hint or "signs in",
        key.state,
        (key.last_used_at or ("never" if key.agent else UNKNOWN))[:16].replace("T", " "),
        (key.expires_at or "never")[:10],
        ", ".join(map("=".join, key.labels.items())) or UNKNOWN,
    ]


@command.command()
@click.argument("key")
@url_option
def revoke(key: str, url: str | None) -> None:
    """Revoke a key, from its next call on every host. KEY is its id or name, or an agent that has one key."""
    note(perform(keys.REVOKE, url, keys.NamedKey(key=key)).text)


@command.command()
@click.argument("key")
@url_option
def suspend(key: str, url: str | None) -> None:
    """Stop a key, or somebody who signs in, from the next call on every host, until it is resumed."""
    note(perform(keys.SUSPEND, url, keys.NamedKey(key=key)).text)


@command.command()
@click.argument("key")
@url_option
def resume(key: str, url: str | None) -> None:
    """Let a suspended key spend again."""
    note(perform(keys.RESUME, url, keys.NamedKey(key=key)).text)
