"""`tallygate report`: billed usage, as a table, JSON, CSV or a page of charts."""

from typing import Any

import click

from supervisor.cli.output import say_json
from supervisor.views.documents import report_document, say_report_csv
from supervisor.views.options import one_format, opened, selecting
from supervisor.views.query import groups
from supervisor.views.tables import show_report


@click.command("report")
@click.option(
    "--by",
    metavar="NAMES",
    multiple=True,
    help="Any of agent, model, provider, run, day, week, month and label:KEY. Default: agent,model.",
)
@selecting
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
def command(by: tuple[str, ...], as_json: bool, as_csv: bool, **selected: Any) -> None:
    """Show billed usage.

    \b
      tallygate report --by day,model --since 7d
    """
    one_format(json=as_json, csv=as_csv)
    by = groups(by)
    with opened(**selected) as (database, query):
        if as_json:
            say_json(report_document(database, query, by))
        elif as_csv:
            say_report_csv(database, query, by)
        else:
            show_report(database, query, by)
