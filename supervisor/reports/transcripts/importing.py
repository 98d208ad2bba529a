"""Import whatever is new in the agents' transcripts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from operator import attrgetter
from typing import NamedTuple

import msgspec

from ledger.queries import imports as queries
from ledger.rules.imports import run_of
from ledger.rules.totals import Totals
from ledger.rules.usage import Series, Sums
from ledger.rules.windows import FOREVER, Span
from ledger.store.database import Database
from ledger.transactions import imports
from ledger.transactions.transaction import locked
from supervisor.config.registry.stored_prices import list_prices, stored_prices
from supervisor.config.state.home import Home
from supervisor.reports.transcripts.entries import entry_of
from supervisor.reports.transcripts.matching import CLOCK_SLACK_MS, LONGEST_CALL_MS, Match, matched
from supervisor.reports.transcripts.readers.lines import Bookmark, Lines, was_rewritten
from supervisor.reports.transcripts.readers.places import History
from supervisor.reports.transcripts.readers.source import Transcript
from supervisor.reports.transcripts.rows import Call, Unread
from supervisor.reports.transcripts.valuation import Valuation

# Engines wait while the ledger is locked.
CALLS_AT_ONCE = 4_000
MAX_NAMED_LINES = 1_000


class _State(msgspec.Struct):
    """What is stored of one transcript between imports."""

    bookmarks: dict[str, Bookmark] = {}
    memory: msgspec.Raw = msgspec.Raw(b"{}")
    unread: int = 0


@dataclass
class Imported:
    """What one import found of one agent."""

    history: History
    lines: int = 0
    runs: set[str] = field(default_factory=set)
    total: Totals = field(default_factory=Totals)
    # The calls that the meter had seen; and by run, those of `total` that went around it.
    metered_calls: int = 0
    bypassed: Counter[str] = field(default_factory=Counter)
    # Transcripts whose end waits for the next import.
    waiting: int = 0
    unread_count: int = 0
    unread: list[Unread] = field(default_factory=list)


def import_histories(
    home: Home, histories: Sequence[History], again: bool, progress: Callable[[float], None]
) -> list[Imported]:
    """With `again`, every file is read from its start. `progress` is told the fraction done."""
    with home.database() as database:
        importer = _Importer(home, database, again)
        due = [list(importer.due(each)) for each in histories]
        whole, done = sum(each.new_bytes for some in due for each in some) or 1, 0

        def advance(before: int, read: int) -> None:
            progress((before + read) / whole)

        results = []
        for history, some in zip(histories, due, strict=True):
            results.append(result := Imported(history))
            for each in some:
                importer.take(each, result, partial(advance, done))
                progress((done := done + each.new_bytes) / whole)
            importer.commit(result)
        return results


class _Due(NamedTuple):
    transcript: Transcript
    state: _State
    new_bytes: int


class _Importer:
    def __init__(self, home: Home, database: Database, again: bool) -> None:
        self._home, self._database, self._again = home, database, again
        with database.read() as connection:
            now_ms = database.now_ms(connection)
            self._stored, self._runs = queries.bookmarks(connection), queries.metered_runs(connection)
            # A later call may be under way at the meter, and not yet in the ledger.
            self._settled_ms = queries.oldest_hold_ms(connection, now_ms - LONGEST_CALL_MS) or now_ms
            self._now_ms = now_ms
        self._calls: list[imports.ImportedCall] = []
        self._states: dict[str, str] = {}
        self._unread: Counter[str] = Counter()

    @cached_property
    def _valuation(self) -> Valuation:
        return Valuation(list_prices(self._home), stored_prices(self._home))

    def due(self, history: History) -> Iterator[_Due]:
        for transcript in history.transcripts:
            state = msgspec.json.decode(self._stored.get(transcript.name, "{}"), type=_State)
            marks = [(file, state.bookmarks.get(file.name, Bookmark())) for file in transcript.files]
            changed = [(file, mark) for file, mark in marks if file.size != mark.size]
            # Without a deleted file, the running totals would seem to have its calls beyond those listed.
            again = self._again and state.bookmarks.keys() <= {file.name for file in transcript.files}
            if again or any(mark.offset and was_rewritten(file, mark) for file, mark in changed):
                yield _Due(transcript, _State(unread=state.unread), sum(file.size for file, _ in marks))
            elif changed:
                yield _Due(transcript, state, sum(max(0, file.size - mark.size) for file, mark in changed))

    def take(self, due: _Due, result: Imported, progress: Callable[[int], None]) -> None:
        (transcript, state, _), source, lines = due, result.history.source, Lines(progress)
        unread_before = state.unread if state.bookmarks else 0
        found = source.read(transcript, state.bookmarks, bytes(state.memory), lines)
        if self._may_be_under_way(found.calls):
            result.waiting += 1
            return
        for match in self._matches(found.calls):
            cost = self._valuation.cost(source.provider, match.call)
            self._calls.append(entry_of(source.agent, source.provider, match, cost))
            if len(self._calls) >= CALLS_AT_ONCE:
                self.commit(result)
        # The bookmarks are saved with the last of the calls, so an import that is cut short loses nothing.
        unread = unread_before + sum(1 for each in lines.unread if each.line)
        self._unread[run_of(source.agent, found.session)] += unread - state.unread
        state = _State(state.bookmarks, msgspec.Raw(found.memory), unread)
        self._states[transcript.name] = msgspec.json.encode(state).decode()
        result.lines += lines.count
        result.waiting += bool(lines.unfinished)
        result.unread_count += len(lines.unread)
        result.unread += lines.unread[: MAX_NAMED_LINES - len(result.unread)]

    def _may_be_under_way(self, calls: Sequence[Call]) -> bool:
        last_ms = max((call.at_ms for call in calls), default=0)
        if not self._settled_ms <= last_ms < self._now_ms + LONGEST_CALL_MS:
            return False
        return last_ms >= self._now_ms or any(run.span.end_ms == FOREVER.end_ms for run in self._runs)

    def _matches(self, calls: Sequence[Call]) -> Iterator[Match]:
        sessions = defaultdict(list)
        for call in calls:
            sessions[call.session].append(call)
        for own in sessions.values():
            times = [call.at_ms for call in own]
            span = Span(min(times) - LONGEST_CALL_MS, max(times) + CLOCK_SLACK_MS)
            runs = [
                r for r in self._runs if r.span.start_ms <= span.end_ms and r.span.end_ms >= span.start_ms
            ]
            if not runs:
                yield from map(Match, own)
                continue
            with self._database.read() as connection:
                matches = list(matched(own, queries.metered_calls(connection, runs, span)))
            yield from matches

    def commit(self, result: Imported) -> None:
        if not (self._calls or self._states):
            return
        # Calls are numbered in this order, and a sub-agent's come between those of its session.
        self._calls.sort(key=attrgetter("at_ms"))
        with locked(self._database) as transaction:
            new = imports.enter(transaction, self._calls)
            imports.save_bookmarks(transaction, self._states, self._unread)
        self._calls, self._states, self._unread = [], {}, Counter()
        groups: dict[tuple[str, Series], list[Sums]] = defaultdict(list)
        for call in new:
            groups[call.run, call.series].append(call.sums)
        metered = {run.id for run in self._runs}
        for (run, series), many in groups.items():
            if not series.imported:
                result.metered_calls += len(many)
                continue
            result.total.add(series, Sums._make(map(sum, zip(*many, strict=True))))
            if run in metered:
                result.bypassed[run] += len(many)
            else:
                result.runs.add(run)
