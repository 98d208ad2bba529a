"""`tallygate budget`."""

import sys
from collections.abc import Callable
from typing import Any

import click
from msgspec import structs

from ledger.queries.events import read_events
from ledger.queries.run_reports import key_names
from ledger.queries.selection import Selection
from ledger.rules.budgets import ACTIONS, UNITS
from ledger.rules.windows import WINDOWS
from supervisor.cli.inputs import json_option, parse_option
from supervisor.cli.remote import perform, print_from, url_option
from supervisor.config.registry.live_runs import SeveralRunsError
from supervisor.config.settings import defaults, settings, values
from supervisor.config.state.home import Home
from supervisor.host.admin import budgets, printouts
from supervisor.host.admin.operations import Operation, Request
from supervisor.output.console import note, printable, say, say_json, say_long_json
from supervisor.output.events import event_json
from supervisor.output.spool import Spool
from supervisor.output.tables import note_lines, say_table

_WINDOW_HELP = f"One of {', '.join(WINDOWS)}."


class _Amount(click.types.StringParamType):
    def get_missing_message(self, param: click.Parameter, ctx: click.Context | None = None) -> str:
        return "Put dollars in single quotes, as in '$2', because a shell reads $2 as a variable."


def _scope_options(function: Callable[..., None]) -> Callable[..., None]:
    options = (
        click.option("--agent", metavar="NAME", help="The budget of one agent."),
        click.option(
            "--label",
            metavar="KEY=VALUE",
            help="The budget that all agents with this label share. KEY=* gives each value its own.",
        ),
        click.option("--all", is_flag=True, help="The budget over everything."),
        click.option(
            "--model",
            metavar="PATTERN",
            help="Only calls to these models, such as 'claude-opus-*'. It may go with --agent or --label.",
        ),
    )
    for option in reversed(options):
        function = option(function)
    return function


@click.group()
def command() -> None:
    """Stored budgets. Each binds every engine on the ledger from its next call.

    \b
      tallygate budget set '$50' --window monthly --label team=core --tz Europe/Berlin
    """


@command.command("set")
@click.argument("amount", type=_Amount())
@click.option("--window", help=f"{_WINDOW_HELP} Default: cumulative.")
@click.option(
    "--run", metavar="RUN", help="The limit of one run that is still going, or `last` for the live one."
)
@click.option("--action", help=f"On a breach: {', '.join(ACTIONS)}. Default: block.")
@click.option("--tz", metavar="ZONE", help="The zone of a calendar window. Default: $TALLYGATE_TZ, or UTC.")
@click.option("--thresholds", metavar="PERCENTS", help="When to raise an event, or none. Default: 80,100.")
@click.option("--webhook", metavar="URL", help="Where to post events: a URL, secret:NAME, or none.")
@click.option(
    "--overdraft", metavar="DOLLARS", help="What an unexpected cache miss may use beyond the limit."
)
@click.option("--contact", metavar="TEXT", help="Whom a refusal tells people to ask, or none.")
@_scope_options
@url_option
def set_budget(url: str | None, **options: Any) -> None:
    """Set or change a budget. AMOUNT is like '$50' or '2M tokens'. Options left out stay as they were."""
    _change(budgets.SET, url, budgets.SetBudget(**options))


@command.command()
@click.argument("amount", type=_Amount())
@click.option("--run", metavar="RUN", help="The live run or the key to top up. Default: the one live run.")
@click.option("--window", help=f"{_WINDOW_HELP} Needed if the scope has several.")
@_scope_options
@url_option
def add(url: str | None, **options: Any) -> None:
    """Top up the live run, or a stored budget until its window ends. AMOUNT is like '$2' or '50k tokens'.

    \b
      tallygate budget add '$2'
      tallygate budget add '$5' --label person=ana
    """
    _change(budgets.ADD, url, budgets.AddToBudget(**options))


def _change(
    operation: Operation[Any, budgets.BudgetChanged], url: str | None, request: budgets.Scoped
) -> None:
    """If several runs are live, a user at a terminal is asked which one is meant."""
    try:
        changed = perform(operation, url, request)
    except SeveralRunsError as error:
        if not (sys.stdin.isatty() and sys.stderr.isatty()):
            raise
        for number, each in enumerate(error.runs, 1):
            click.echo(printable(f"{number:3}  {each}"), err=True)
        number = click.prompt("Which run", type=click.IntRange(1, len(error.runs)), err=True)
        changed = perform(operation, url, structs.replace(request, run=error.runs[number - 1].run))
    say(changed.text)
    note_lines(changed.notes)


@command.command()
@click.option("--window", help=f"{_WINDOW_HELP} Needed if the scope has several.")
@click.option("--unit", type=click.Choice(UNITS, case_sensitive=False), help="Needed if the window has both.")
@_scope_options
@url_option
def remove(url: str | None, **options: Any) -> None:
    """Remove a budget. What was spent stays in the ledger."""
    _change(budgets.REMOVE, url, budgets.RemoveBudget(**options))


@command.command("list")
@url_option
@json_option
def list_budgets(url: str | None, as_json: bool) -> None:
    """Show each budget's limit, what is spent, held and left, and its next reset."""
    listed = perform(budgets.LIST, url, Request())
    if as_json:
        say_json({"budgets": listed.budgets})
    elif not listed.budgets:
        note("No budget is stored. Set one with: tallygate budget set '$50' --window monthly --all")
    else:
        headings = ("BUDGET", "LIMIT", "SPENT", "HELD", "LEFT", "NEXT RESET")
        say_table(headings, listed.table, headings[1:5])
        for text in listed.remarks:
            say(text)
    if not (as_json or url is not None) and (limits := _default_limits()):
        note(f"Your defaults also set limits: {', '.join(limits)}. See: tallygate config list")


def _default_limits() -> list[str]:
    saved = defaults.read(Home.open())
    return [f"{key} is {text}" for key, text in saved.items() if settings.limit_in(key)]


@command.command()
@click.option("--label", multiple=True, metavar="KEY=VALUE", help="Only the events of runs with this label.")
@url_option
@json_option
def events(label: tuple[str, ...], url: str | None, as_json: bool) -> None:
    """List the events of budgets, loops and fences, oldest first."""
    if url is not None:
        print_from(url, printouts.EVENTS, "json" if as_json else "text", label=label)
        return
    pairs = tuple(parse_option("--label", values.label_pair, each) for each in label)
    selection = Selection(labels=pairs) if pairs else None
    with Home.open().database(only_reads=True) as database, database.read() as connection:
        names = key_names(connection)
        found = Spool(
            event_json(event, names.get(event.run)) for event in read_events(connection, selection=selection)
        )
    if as_json:
        say_long_json({}, "events", found)
        return
    if not found.count:
        note("No budget, loop or fence has raised an event.")
    for event in found:
        say(f"{event['at']} {event['event']:9} {event['text']} (run {event['run']})")
