"""The option --url, with which a command acts on a gateway and not on this machine's state folder."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click
from msgspec import Struct

from supervisor.cli.own_ledger import note_own_ledger
from supervisor.config.state.home import Home
from supervisor.host.admin.operations import Operation, Printout, Request
from supervisor.host.sign_on.roles import OPERATOR
from supervisor.output.console import note, say
from supervisor.output.tables import terminal_width

_Request = TypeVar("_Request", bound=Request)
_Answer = TypeVar("_Answer", bound=Struct)


def _given_url(context: click.Context, _: click.Parameter, url: str | None) -> str | None:
    if url is None and not context.resilient_parsing:
        note_own_ledger("For that, add --url with its address.")
    return url


url_option = click.option(
    "--url",
    metavar="URL",
    callback=_given_url,
    help="Do it at this gateway, with $TALLYGATE_KEY or your login.",
)


def perform(operation: Operation[_Request, _Answer], url: str | None, request: _Request) -> _Answer:
    if url is None:
        return operation.perform(Home.open(), OPERATOR, request)
    # Imported here because the HTTP library is slow to load.
    from supervisor.host.admin import client

    return client.call(url, operation, request)


def print_from(
    url: str, printout: Printout[Any], form: str, write: Callable[[str], object] | None = None, **options: Any
) -> None:
    """Print what the same command prints at the gateway. The `options` are the command's own."""
    from supervisor.host.admin import client

    given = {"label" if name == "labels" else name: value for name, value in options.items()}
    request = printout.request(format=form, width=terminal_width() if form == "text" else None, **given)
    notes = client.read(url, printout, request, write or (lambda text: say(text, end="")))
    sys.stdout.flush()
    for text in notes:
        note(text)
