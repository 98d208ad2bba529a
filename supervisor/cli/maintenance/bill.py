"""`tallygate bill`."""

import os
import time
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from itertools import chain

import click

from ledger.errors import InvalidError
from ledger.transactions.statements import record_checks
from supervisor.cli.inputs import json_option, parse_option
from supervisor.cli.own_ledger import note_own_ledger
from supervisor.cli.query_options import one_format
from supervisor.cli.restrictions import is_inside_a_run
from supervisor.config.settings import values
from supervisor.config.state.home import Home
from supervisor.output.console import note, say_json
from supervisor.output.tables import note_lines
from supervisor.reports.bills import views
from supervisor.reports.bills.cells import DateOrder
from supervisor.reports.bills.compare import compared
from supervisor.reports.bills.exports import Export
from supervisor.reports.bills.fetch import Fetch
from supervisor.reports.bills.json_exports import JsonExport, is_json
from supervisor.reports.bills.lines import PROVIDERS, BillLine, Origin
from supervisor.reports.bills.merge import Overlap, merged
from supervisor.reports.query import span_between
from supervisor.reports.recording import record

USUAL_DAYS = 30
_NO_ROWS = "The bill has no rows. Export it again, for a time in which the account was used."


@click.command("bill")
@click.argument("files", nargs=-1)
@click.option(
    "--fetch",
    "providers",
    multiple=True,
    type=click.Choice(PROVIDERS, case_sensitive=False),
    help="Read this provider's API, with the admin key in OPENAI_ADMIN_KEY or its like.",
)
@click.option("--url", metavar="URL", help="Where to fetch from, in the place of the provider's own host.")
@click.option("--since", metavar="WHEN", help="The first day. With --fetch, the default is 30 days ago.")
@click.option("--until", metavar="WHEN", help="The last day. With --fetch, the default is yesterday.")
@click.option(
    "--key", "keys", multiple=True, metavar="ID", help="Only this key's part of the bill. Repeatable."
)
@click.option(
    "--project", "projects", multiple=True, metavar="ID", help="Only this project's or workspace's part."
)
@click.option(
    "--dates", type=click.Choice(["dmy", "mdy"], case_sensitive=False), help="How to read 03/04/2026."
)
@click.option(
    "--overlap",
    type=click.Choice(["add", "larger"], case_sensitive=False),
    help="For exports of the same days: add them up, or count only the larger.",
)
@click.option("--check", is_flag=True, help="Exit 1 if the gaps add up to more than the tolerance.")
@click.option("--tolerance", default="1%", metavar="AMOUNT", help="Like 1% or '$5'. Default: 1%.")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
def command(
    files: tuple[str, ...],
    providers: tuple[str, ...],
    url: str | None,
    since: str | None,
    until: str | None,
    keys: tuple[str, ...],
    projects: tuple[str, ...],
    dates: DateOrder | None,
    overlap: Overlap | None,
    check: bool,
    tolerance: str,
    as_json: bool,
    as_csv: bool,
) -> int:
    """Compare the ledger with the exports of OpenAI, Anthropic or OpenRouter, and explain each gap.

    \b
      tallygate bill usage.csv cost.csv
      tallygate bill --fetch anthropic --since 2026-03-01
    """
    one_format(json=as_json, csv=as_csv)
    if not (files or providers):
        raise InvalidError("Name a provider's export, or give --fetch PROVIDER.")
    if url is not None and len(providers) != 1:
        raise InvalidError(
            "--url needs one --fetch: it is a provider's address, to which the admin key is sent. To check "
            "a gateway's ledger, run this where that ledger is, or set TALLYGATE_DATABASE_URL."
        )
    note_own_ledger("For that, run it on the gateway's machine, or with its TALLYGATE_DATABASE_URL.")
    allowed, home = parse_option("--tolerance", _tolerance, tolerance), Home.open()
    span = span_between(since, until, time.time_ns() // 10**6, "UTC")
    first, last = (
        datetime.fromtimestamp(min(ms, 2**42) // 1000, UTC).date() for ms in (span.start_ms, span.end_ms - 1)
    )
    exports = [JsonExport(path) if is_json(path) else Export(path, dates) for path in map(values.path, files)]
    sources: list[tuple[Origin, Iterable[BillLine]]] = [(export.origin, export) for export in exports]
    fetches = []
    for provider in providers:
        where = None if url is None else parse_option("--url", values.url, url)
        days = _days_to_fetch(first if since else None, last if until else None)
        fetches.append(Fetch(provider, where, days, os.environ, home.secrets))
        sources += fetches[-1].sources()
    whole = merged(sources, keys, projects, overlap)
    bill = whole.between(first, last)
    bill.check()
    if whole.days and not bill.days:
        days_in = sorted(day for _, day in whole.days)
        raise InvalidError(f"The bill runs from {days_in[0]} to {days_in[-1]}, outside --since and --until.")
    with home.database(only_reads=True) as database:
        rows, notes, checks = compared(database, bill)
    remarks = chain(*(export.notes for export in exports), *(fetch.notes for fetch in fetches))
    notes = [*remarks, *notes] or ([] if bill.days else [_NO_ROWS])
    # An agent could pass off any file as the provider's.
    if any(each.costs for each in checks) and not is_inside_a_run():
        record(home, lambda transaction: record_checks(transaction, checks), "this check")
    within = bool(bill.days) and views.is_within(rows, allowed)
    if as_json:
        say_json(views.document(rows, notes, within))
    else:
        if as_csv or bill.days:
            (views.say_csv if as_csv else views.show)(rows)
        note_lines(notes)
    if check and not within:
        note(f"The check failed: {views.excess_text(rows, allowed, tolerance.strip())}.")
    return int(check and not within)


def _tolerance(text: str) -> views.Tolerance:
    if text.strip().endswith("%"):
        return views.Tolerance(percent=values.rate(text.strip()[:-1]))
    return views.Tolerance(nanos=values.nanos(text))


def _days_to_fetch(first: date | None, last: date | None) -> tuple[date, date]:
    today = datetime.now(UTC).date()
    last = min(last, today) if last else max(today - timedelta(days=1), first or date.min)
    return first or last - timedelta(days=USUAL_DAYS - 1), last
