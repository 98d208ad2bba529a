"""The `tallygate` command. A subcommand's module is imported only when it runs, to keep start-up quick."""

import atexit
import gc
import importlib
import os
import sys
from collections.abc import Callable
from typing import NamedTuple

import click

from ledger.errors import TallygateError
from supervisor.cli.inputs import refuse_inside_a_fence
from supervisor.cli.restrictions import is_inside_a_run, restricted
from supervisor.output import console
from supervisor.output.advice import without_advice
from supervisor.output.console import discard, note


class Group(NamedTuple):
    folder: str
    title: str


INTERRUPTED = 130
BROKEN_PIPE = 141
# Each command has a module of its name in its group's folder, and this line in the help.
GROUPS = {
    Group("set_up", "Set up once"): {
        "init": "Have a plain claude or codex metered, under a default budget.",
        "import": "Add past sessions of Claude Code and Codex to the ledger.",
        "config": "Set and list your defaults.",
    },
    Group("run", "Run an agent"): {
        "exec": "Meter Claude Code, Codex or any other program.",
        "run": "Run one task in a fresh ACP agent.",
        "wrap": "Stand between an editor and an ACP agent.",
        "agent": "Register, start and prompt long-running agents.",
        "job": "List, wait for and cancel background runs.",
    },
    Group("spend", "See what was spent"): {
        "runs": "List runs, newest first.",
        "status": "Print one line: spent, limit and usable.",
        "explain": "Say where a run's money went.",
        "ui": "Watch spend, budgets and runs in the browser.",
        "top": "Watch them in the terminal.",
        "report": "Show usage and its cost.",
        "statement": "Print a month's billed money, for finance.",
        "calls": "List single model calls.",
        "me": "Show your own usage and budgets at a gateway.",
    },
    Group("limits", "Set limits and prices"): {
        "budget": "Set, top up, list and remove budgets.",
        "prices": "Show, set and update model prices.",
        "secret": "Store values for secret:NAME.",
        "settings": "List every setting.",
    },
    Group("team", "Serve a team"): {
        "serve": "Run the host: the proxy, /metrics and the probes.",
        "login": "Sign in to a team's gateway.",
        "logout": "Sign out of it.",
        "key": "Issue keys for clients that Tallygate does not start.",
        "apply": "Make agents and budgets match a file.",
        "export": "Print agents and budgets as such a file.",
        "audit": "List who changed limits, prices, keys and charges.",
    },
    Group("maintenance", "Check and keep the ledger"): {
        "bill": "Compare the ledger with a provider's bill.",
        "reconcile": "Compare what the proxy saw with what agents reported.",
        "adjust": "Correct the charge for a call.",
        "verify": "Recompute every balance from the entries.",
        "backup": "Copy a live SQLite ledger.",
        "migrate": "Bring a shared ledger to this release's format.",
    },
    Group("try_out", "Try it out"): {
        "demo": "See a budget stop a stand-in agent. Needs no key.",
        "doctor": "Check an agent against a stand-in model.",
    },
}
COMMANDS = {name: group for group, commands in GROUPS.items() for name in commands}
# The others need the state folder, which a fence keeps from the agent.
_INSIDE_A_FENCE = ("exec", "run", "wrap", "status", "me", "settings", "demo")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = f"{__name__}.{COMMANDS[cmd_name].folder}.{cmd_name}"
        if cmd_name not in self.commands:
            # Imports make many objects that last for ever.
            # To search them for garbage slows a start by a tenth.
            gc.disable()
            try:
                importlib.import_module(name)
            finally:
                gc.freeze()
                gc.enable()
            self.commands[cmd_name] = sys.modules[name].command
            restricted(self.commands[cmd_name], cmd_name)
        return self.commands[cmd_name]

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # A reader that has gone has all that it wants. But a check that did not finish has not passed.
            discard(sys.stdout)
            return BROKEN_PIPE if ctx.invoked_subcommand in ("reconcile", "verify", "bill") else 0

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for group, commands in GROUPS.items():
            with formatter.section(group.title):
                formatter.write_dl([(name.ljust(width), text) for name, text in commands.items()])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tallygate", message="tallygate %(version)s")
@click.pass_context
def cli(ctx: click.Context) -> None:
    """Run coding agents under a budget that they cannot pass.

    \b
      tallygate exec --budget '$2' -- claude
      tallygate run --budget '$2' --allow -p "fix the failing test" -- codex-acp
    """
    if ctx.invoked_subcommand not in _INSIDE_A_FENCE:
        refuse_inside_a_fence(f"`tallygate {ctx.invoked_subcommand}`")


def main(after_error: Callable[[], None] = lambda: None) -> None:
    # Python would otherwise search for garbage as it exits, which is slow once prices have been loaded.
    atexit.register(gc.freeze)
    _fill_closed_streams()
    console.note_filter = _fit_for_its_reader
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    code = _exit_code(after_error)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError as error:
            # Keep the interpreter from trying again as it exits.
            discard(stream)
            # A reader that has gone has all that it wants.
            if stream is sys.stdout and not isinstance(error, BrokenPipeError) and not code:
                note(f"Error: {error.strerror}")
                code = 1
    sys.exit(code)


def _fit_for_its_reader(text: str) -> str:
    """Inside a run, a model may read a note, and do as it says."""
    plain = without_advice(text)
    return plain if plain != text and is_inside_a_run() else text


def _fill_closed_streams() -> None:
    """Else the next file or socket that we opened would be taken for that stream."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, "r" if name == "stdin" else "w", closefd=False))


def _exit_code(after_error: Callable[[], None]) -> int:
    try:
        return cli.main(prog_name="tallygate", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        return INTERRUPTED
    except TallygateError as error:
        note(f"Error: {error}")
        after_error()
        return error.exit_code
    except OSError as error:
        note(f"Error: {error.strerror or error}{f': {error.filename}' if error.filename else ''}")
        after_error()
        return 1
    except Exception as error:
        from sqlalchemy.exc import DBAPIError

        from ledger.store.database import cause_of

        if not isinstance(error, DBAPIError):
            raise
        note(f"Error: the ledger cannot be used: {cause_of(error)}")
        after_error()
        return 1
