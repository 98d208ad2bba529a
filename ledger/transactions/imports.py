"""Enter the calls of agents' transcripts, each once. No balance is touched."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import select

from ledger.rules.budgets import Account
from ledger.rules.details import Details, details_from
from ledger.rules.imports import IMPORTED
from ledger.rules.usage import Series, Sums
from ledger.store import schema
from ledger.store.sql_statements import Statement, for_keys, inserts
from ledger.transactions.posting import Posting, series_in, sums_in
from ledger.transactions.runs import start_run
from ledger.transactions.transaction import Transaction

_KNOWN = "SELECT key, call, tokens, priced FROM imported_calls WHERE key IN"
_CORRECTED = ("reasoning_tokens", "parts", "fees", "price_gaps")
_WIDEN = (
    "UPDATE runs SET started_ms = CASE WHEN ended_ms IS NULL OR started_ms > ? THEN ? ELSE started_ms END, "
    "ended_ms = CASE WHEN ended_ms IS NULL OR ended_ms < ? THEN ? ELSE ended_ms END, ending = ? "
    "WHERE id = ? AND engine = ?"
)


class ImportedCall(NamedTuple):
    """The first three are keys: of the call, of its conversation, and of that conversation's parent."""

    key: int
    conversation: int | None
    forked_from: int | None
    at_ms: int
    run: str
    series: Series
    sums: Sums
    details: Details


def enter(transaction: Transaction, calls: Sequence[ImportedCall]) -> list[ImportedCall]:
    """Gives those that were new. One that is known is corrected if it has grown, or has a price now."""
    keys = {key for call in calls for key in (call.key, call.conversation, call.forked_from) if key}
    found = transaction.channel.read(for_keys(_KNOWN, sorted(keys)))
    known = {row[0]: row for rows in found for row in rows}
    changed, new = {}, []
    _open_runs(transaction, [call for call in calls if call.key not in known])
    for call in calls:
        key, conversation, forked_from, at_ms, run, series, sums, details = call
        tokens, is_priced = sums.tokens, bool(series.priced_by)
        if old := known.get(key):
            if (tokens, is_priced) <= (old[2], bool(old[3])):
                continue
            _correct(transaction, number := old[1], call)
        else:
            number = transaction.next_call()
            if conversation:
                if conversation not in known:
                    # A fork's first call is its parent's first call, and the turns that followed that.
                    opening = min(
                        sums.input_tokens, known[forked_from][2] if forked_from in known else tokens
                    )
                    details = details._replace(earlier_tokens=sums.input_tokens - opening)
                    known[conversation] = changed[conversation] = (conversation, number, opening, False)
                details = details._replace(conversation=known[conversation][1])
            transaction.append(number, 0, at_ms, run, series, sums, details=details)
            new.append(call)
        known[key] = changed[key] = (key, number, tokens, is_priced)
    transaction.write_later(*inserts(schema.imported_calls, sorted(changed.values()), adding=()))
    return new


def _open_runs(transaction: Transaction, calls: Sequence[ImportedCall]) -> None:
    """An imported run lasts from its first call to its last."""
    by_run: dict[str, list[ImportedCall]] = {}
    for call in calls:
        by_run.setdefault(call.run, []).append(call)
    runs = schema.runs.c
    existing = set(transaction.connection.scalars(select(runs.id).where(runs.id.in_(by_run))))
    for run, own in by_run.items():
        if run not in existing:
            first = own[0].series
            start_run(transaction, Account(run, first.agent, first.provider, first.labels), IMPORTED, False)
        start_ms, end_ms = min(call.at_ms for call in own), max(call.at_ms for call in own)
        values = (start_ms, start_ms, end_ms, end_ms, IMPORTED, run, IMPORTED)
        transaction.write_later(Statement(_WIDEN, values))


def _correct(transaction: Transaction, number: int, call: ImportedCall) -> None:
    """Both entries keep the call's kind, which is what holds them apart from billed money."""
    old = Posting(transaction).latest(number)
    assert old is not None
    series, new = series_in(old), call.series
    transaction.append(number, old.revision + 1, old.at_ms, old.run, series, sums_in(old).negated())
    series = series._replace(model=new.model, priced_by=new.priced_by, marks=new.marks)
    before = details_from(old.details)
    details = before._replace(**{name: getattr(call.details, name) for name in _CORRECTED})
    transaction.append(number, old.revision + 2, old.at_ms, old.run, series, call.sums, details=details)


def save_bookmarks(transaction: Transaction, states: Mapping[str, str], unread: Mapping[str, int]) -> None:
    """`unread` has, for each run, how many more of its lines were not understood."""
    transaction.write_later(
        *inserts(schema.transcripts, list(states.items()), adding=()),
        *(
            Statement("UPDATE runs SET bad_lines = bad_lines + ? WHERE id = ?", (count, run))
            for run, count in unread.items()
            if count
        ),
    )
