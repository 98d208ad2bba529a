"""`tallygate explain`."""

from dataclasses import replace
from typing import Any

import click

from ledger.errors import InvalidError
from supervisor.cli.inputs import json_option
from supervisor.cli.query_options import narrowing, opened
from supervisor.cli.remote import print_from, url_option
from supervisor.config.registry.stored_prices import list_prices
from supervisor.config.state.home import Home
from supervisor.host.admin import printouts
from supervisor.output.console import say_json
from supervisor.output.tables import say_lines, say_table
from supervisor.reports.explain import views
from supervisor.reports.explain.advice.wording import HEADING, advice_lines, advice_note
from supervisor.reports.explain.findings import findings, headline, remarks
from supervisor.reports.explain.read import explain, explain_all
from supervisor.reports.figures import doubts


@click.command()
@click.argument("run", required=False)
@click.option("--all", "every_run", is_flag=True, help="Explain all runs together. Narrow them with --since.")
@click.option("--agent", metavar="NAME", help="Take the last run of this agent, or with --all its runs.")
@narrowing
@json_option
@url_option
def command(run: str | None, every_run: bool, as_json: bool, url: str | None, **selected: Any) -> None:
    """Say where a run's money went, what was wasted, and what to change.

    RUN is a run's id, or a key's name or id. The default is the last run.
    """
    if every_run and run is not None:
        raise InvalidError("Give either a run or --all.")
    selected["run"] = "last" if run is None and not every_run else run
    if url is not None:
        print_from(url, printouts.EXPLAIN, "json" if as_json else "text", all=every_run, **selected)
        return
    with opened(**selected) as (database, query), database.read() as connection:
        # The runs inside it may be those of other agents.
        selection = query.selection if every_run else replace(query.selection, agent=None)
        found = (explain_all if every_run else explain)(connection, selection, list_prices(Home.open()))
    caveats = list(doubts(found.total).values())
    if found.is_partial:
        caveats.insert(
            0, f"Only some calls are counted: {replace(query, selection=replace(selection, run=None)).text}."
        )
    if as_json:
        document = views.as_json(found)
        say_json(document | {"notes": [*caveats, *document["notes"]]})
        return
    causes = [f"- {each.text}" for each in findings(found)]
    say_lines(headline(found), *causes, *(["These causes can overlap."] if causes[1:] else []), *caveats)
    for table in views.tables(found):
        say_lines("", table.title)
        say_table(table.headings, table.rows, table.headings[1:])
    say_lines("", *views.context_text(found), *remarks(found))
    if advice := advice_lines(found):
        say_lines("", HEADING, *(f"{n}. {each}" for n, each in enumerate(advice, 1)), advice_note(found))
