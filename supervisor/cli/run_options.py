"""What `run`, `wrap` and `exec` share: their options, and an event loop to run on."""

import logging
import os
import resource
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from typing import Any, TypeVar

import click

from ledger.errors import InvalidError
from ledger.rules.budgets import Unit
from ledger.rules.money import decimal_text
from supervisor.cli.inputs import current_folder, parse_option
from supervisor.config.planning import markers
from supervisor.config.planning.launch import Launch
from supervisor.config.settings import settings, values
from supervisor.output.console import note

# Everything from the first word that is not ours belongs to the agent's command.
TAKES_COMMAND = {"allow_interspersed_args": False}
_OURS = frozenset({"--budget", "--upstream", "--set", "--fence"})
WANTED_DESCRIPTORS = 65_536

_T = TypeVar("_T")


def launch_options(function: Callable[..., int]) -> Callable[..., int]:
    """Gives the command a `launch` in the place of these options."""

    @click.option("--name", help="The agent that the usage belongs to. Default: its program's name.")
    @click.option(
        "--set",
        "pairs",
        multiple=True,
        metavar="KEY=VALUE",
        help="A setting, for this run alone. Repeatable.",
    )
    @click.option(
        "--fence", is_flag=True, help="Keep the agent from reaching a model except through the meter."
    )
    @click.option("--upstream", metavar="URL", help="The real model endpoint.")
    @click.option(
        "--budget",
        "limits",
        multiple=True,
        metavar="AMOUNT",
        # Read at once: an unquoted $2 vanishes, and the option that is taken in its place would be missed.
        callback=lambda _, __, texts: [parse_option("--budget", values.amount, text) for text in texts],
        help="A limit for this run: '$2' or '500k tokens'.",
    )
    @click.argument("command", nargs=-1, type=click.UNPROCESSED)
    @wraps(function)
    def with_launch(
        name: str | None,
        pairs: tuple[str, ...],
        fence: bool,
        upstream: str | None,
        limits: list[tuple[Unit, int]],
        command: tuple[str, ...],
        **others: Any,
    ) -> int:
        _refuse_stray_options(command)
        given = settings_from(pairs)
        if upstream is not None:
            given["metering.upstream_base_url"] = upstream
        if fence and settings.parsed("fence", given.setdefault("fence", "on")) == "off":
            raise InvalidError(
                "--fence asks for a fence, and --set fence=off for none. Leave out one of them."
            )
        for unit, limit in limits:
            given[f"budget.{unit}.per_run"] = decimal_text(limit) if unit == "dollars" else str(limit)
        return function(
            Launch(
                command, name, settings.checked(given), {**os.environ, **markers.marker()}, current_folder()
            ),
            **others,
        )

    return with_launch


def _refuse_stray_options(command: tuple[str, ...]) -> None:
    """One of ours would go to the agent, and the run would have no budget."""
    if sys.argv[-len(command) - 1 :] == ["--", *command]:
        return
    options = command[: command.index("--")] if "--" in command else command
    if stray := _OURS.intersection(word.partition("=")[0] for word in options):
        raise InvalidError(
            f"{min(stray)} is after the command. Put Tallygate's options first, then -- and the command."
        )


def settings_from(pairs: tuple[str, ...]) -> dict[str, str]:
    given = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise InvalidError("--set takes KEY=VALUE, such as --set model=gpt-5.")
        given[settings.spelt(key)] = text
    return given


timeout_option = click.option(
    "--timeout",
    "timeout_s",
    metavar="DURATION",
    callback=lambda _, __, text: None if text is None else parse_option("--timeout", values.duration_s, text),
    help="End the run after this long: 90s, 10m, 1h30m.",
)


class _Notes(logging.Handler):
    show: Callable[[str], None] = staticmethod(note)

    def emit(self, record: logging.LogRecord) -> None:
        self.show(self.format(record))


_NOTES = _Notes()


@contextmanager
def log_to(show: Callable[[str], None]) -> Iterator[None]:
    """Send the engine's warnings somewhere other than straight to stderr, for a while."""
    _NOTES.show = show
    try:
        yield
    finally:
        _NOTES.show = note


def run_loop(main: Coroutine[Any, Any, _T], level: int = logging.WARNING, stamped: bool = False) -> _T:
    """Raises KeyboardInterrupt if a signal has cancelled `main`."""
    import asyncio

    import uvloop

    _NOTES.setFormatter(logging.Formatter("%(asctime)s %(message)s" if stamped else "%(message)s"))
    logger = logging.getLogger("tallygate")
    logger.addHandler(_NOTES)
    logger.setLevel(level)
    try:
        return uvloop.run(main)
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


def allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, WANTED_DESCRIPTORS)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
