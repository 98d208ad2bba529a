"""One transaction under the write lock: append entries and holds, and keep the derived figures in step.

From PostgreSQL, all that a batch will need is read along with the lock, because a round trip costs more than
the rows do.
"""

import logging
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from sqlalchemy import Connection, CursorResult, Executable
from sqlalchemy.exc import OperationalError

from ledger.errors import UnwritableError
from ledger.rules.budgets import Account, Amount, Balance
from ledger.rules.commands import Hold
from ledger.rules.details import NO_DETAILS, Details
from ledger.rules.scopes import Scope, run_scopes
from ledger.rules.usage import Series, Sums
from ledger.rules.windows import QUARTER_MS, Span
from ledger.store import schema
from ledger.store.connections import LOCK_WAIT_S
from ledger.store.database import Database, is_locked
from ledger.store.lock_holders import ask_frozen_holder_to_let_go
from ledger.store.rollups import RollupKey, compute_balance, rollup_keys
from ledger.store.scope_index import index_rows
from ledger.store.sql_statements import Row, Statement, WriteChannel, for_keys, inserts
from ledger.store.stored_budgets import balance_row
from ledger.transactions.budget_cache import BudgetCache, Lookup, RunState, View

MAX_REMEMBERED = 10_000
# A wait for the lock is made of short ones, between which it can be interrupted.
LOCK_TRY_MS = 1_000

_SERIES = (
    f"SELECT (SELECT id FROM series WHERE {' AND '.join(f'{name} = ?' for name in Series._fields)}), "
    "(SELECT max(id) FROM series)"
)

log = logging.getLogger("tallygate")


class Transaction:
    def __init__(self, database: Database, connection: Connection, lock_wait_ms: int = LOCK_TRY_MS) -> None:
        self.channel = WriteChannel(database, connection, lock_wait_ms)
        self.cache = BudgetCache(self.channel, self._open_balance)
        self.now_ms = 0
        self.last_call = 0
        # The version of the stored configuration when the transaction began.
        self.configuration = 0
        # Of the holds that the transaction named, those that another engine has not charged meanwhile.
        self.open_holds: set[int] = set()
        self._reads_ahead = not database.sqlite
        self._version = -1
        # Whether another writer may have been at work since the engine last renewed its lease.
        self.others_wrote = True
        self._discard()

    @property
    def connection(self) -> Connection:
        return self.channel.connection

    @contextmanager
    def begin(self, accounts: Collection[Account] = (), holds: Collection[int] = ()) -> Iterator[None]:
        """Lock the ledger, and commit on leaving. One that changed nothing writes nothing."""
        try:
            self._begin(accounts, holds)
            yield
            self.flush()
            if self.changed:
                self._version += 1
                head = Statement(
                    "UPDATE head SET version = ?, last_call = ?", (self._version, self.last_call)
                )
                self.channel.write([head])
            self.channel.commit()
        except BaseException:
            self._discard()
            self.channel.roll_back()
            raise

    def _begin(self, accounts: Collection[Account], holds: Collection[int]) -> None:
        of_holds = for_keys("SELECT call FROM holds WHERE call IN", list(holds))
        ahead = Lookup(accounts, self.now_ms) if self._reads_ahead and accounts else None
        head, found = self.channel.lock([*of_holds, *(ahead.statements if ahead else ())])
        if len(self._series) + len(self.known_events) > MAX_REMEMBERED:
            self._discard()
        elif head.version != self._version or self.cache.size > MAX_REMEMBERED:
            self.cache.forget()
        self.others_wrote |= head.version != self._version
        self._version, self.last_call, self.configuration, self.now_ms = head
        self.cache.now_ms = self.now_ms
        self.changed = False
        self.open_holds = {call for rows in found[: len(of_holds)] for (call,) in rows}
        if ahead:
            self.cache.remember(ahead, found[len(of_holds) :])

    def _discard(self) -> None:
        self.cache.forget()
        self.changed = False
        self.others_wrote = True
        self.known_events: set[tuple[Any, ...]] = set()
        self._series: dict[Series, int] = {}
        self._new_entries: list[Row] = []
        self._new_holds: list[Row] = []
        self._dropped_holds: list[int] = []
        self._new_sums: dict[tuple[str, int, int], list[Sums]] = {}
        self._moved: set[Balance] = set()

    def write(self, statement: Executable, values: dict[str, Any] | None = None) -> CursorResult[Any]:
        """Run a statement now."""
        self.changed = True
        return self.connection.execute(statement, values)

    def write_later(self, *statements: Statement) -> None:
        """Run statements with the next message to the database."""
        self.changed = self.changed or bool(statements)
        self.channel.write(statements)

    def flush(self) -> None:
        """Write what is pending, so that queries in this transaction see it."""
        if not (self._new_entries or self._new_holds or self._dropped_holds or self._moved):
            return
        rollups: dict[RollupKey, Sums] = {}
        for source, many in self._new_sums.items():
            sums = Sums._make(map(sum, zip(*many, strict=True)))
            for key in rollup_keys(*source):
                rollups[key] = rollups[key].plus(sums) if key in rollups else sums
        self.write_later(
            *inserts(schema.entries, self._new_entries),
            *inserts(schema.holds, self._new_holds),
            *for_keys("DELETE FROM holds WHERE call IN", self._dropped_holds),
            *inserts(schema.rollups, [(*key, *sums) for key, sums in rollups.items()], adding=Sums._fields),
            *inserts(schema.balances, list(map(balance_row, self._moved)), adding=()),
        )
        self._new_entries, self._new_holds, self._dropped_holds = [], [], []
        self._new_sums, self._moved = {}, set()

    def next_call(self) -> int:
        self.last_call += 1
        return self.last_call

    def run_state(self, run: str) -> RunState:
        return self.cache.run_state(run)

    def view(self, account: Account, models: Sequence[str] = ()) -> View:
        return self.cache.view(account, models)

    def end_run(self, run: str, was_idle: bool = False, ending: str | None = None) -> None:
        self.flush()
        if was_idle:
            self.write_later(Statement("UPDATE runs SET metered = ? WHERE id = ?", (True, run)))
        self.write_later(
            Statement(
                "UPDATE runs SET ended_ms = ?, lost = ?, ending = ? WHERE id = ? "
                "AND (ended_ms IS NULL OR lost)",
                (self.now_ms, False, ending, run),
            ),
            *for_keys(
                "DELETE FROM balances WHERE scope IN",
                [scope.for_model(each) for scope in run_scopes(run) for each in {"", *self.cache.patterns()}],
            ),
        )
        self.cache.forget()

    def _open_balance(self, scope: Scope, span: Span) -> Balance:
        self.flush()
        # Nothing is admitted to a window that has ended, and the rollups can always give it back.
        self.write_later(
            Statement("DELETE FROM balances WHERE scope = ? AND end_ms <= ?", (scope, self.now_ms))
        )
        balance = compute_balance(self.connection, scope, span)
        self._moved.add(balance)
        return balance

    def touch(self, balance: Balance) -> None:
        self._moved.add(balance)

    def balances_at(self, account: Account, models: Sequence[str], at_ms: int) -> list[Balance]:
        """The balances that a call admitted at this time counts in. They will be saved."""
        found = [each for each in self.view(account, models).balances if each.start_ms <= at_ms < each.end_ms]
        self._moved.update(found)
        return found

    def series_id(self, series: Series) -> int:
        found = self._series.get(series)
        if found is None:
            [[(found, last)]] = self.channel.read([Statement(_SERIES, series)])
            if found is None:
                found = (last or 0) + 1
                self.write_later(
                    *inserts(schema.series, [(found, *series)]),
                    *inserts(schema.series_scopes, index_rows(found, series)),
                )
            self._series[series] = found
        return found

    def add_hold(self, row: Row, account: Account, models: Sequence[str], held: Amount) -> None:
        for balance in self.balances_at(account, models, self.now_ms):
            balance.add_hold(row[0], held)
        self._new_holds.append(row)

    def drop_hold(self, hold: Hold) -> None:
        for balance in self.balances_at(hold.account, hold.models, hold.at_ms):
            balance.add_hold(hold.call, hold.amount.negated())
        self.open_holds.discard(hold.call)
        self._dropped_holds.append(hold.call)

    def append(
        self,
        call: int,
        revision: int,
        at_ms: int,
        run: str,
        series: Series,
        sums: Sums,
        *,
        status: int | None = None,
        sequence: int | None = None,
        overshoot: str | None = None,
        reason: str | None = None,
        details: Details = NO_DETAILS,
    ) -> None:
        series_id = self.series_id(series)
        notes = (status, sequence, overshoot, reason, details.as_text())
        self._new_entries.append((call, revision, at_ms, self.now_ms, run, series_id, *sums, *notes))
        self._new_sums.setdefault((run, at_ms - at_ms % QUARTER_MS, series_id), []).append(sums)
        if sums.tokens and not (state := self.run_state(run)).metered:
            state.metered = True
            self.write_later(Statement("UPDATE runs SET metered = ? WHERE id = ?", (True, run)))


@contextmanager
def locked(database: Database) -> Iterator[Transaction]:
    """One transaction, for a command that changes the ledger without an engine."""
    try:
        with database.engine.connect() as connection, ExitStack() as stack:
            transaction = Transaction(database, connection)
            _wait_for_lock(database, transaction, stack)
            yield transaction
    except OperationalError as error:
        raise UnwritableError(
            f"Cannot write to the ledger at {database}: {database.cause_of(error)}"
        ) from error


def _wait_for_lock(database: Database, transaction: Transaction, stack: ExitStack) -> None:
    deadline, noticed = time.monotonic() + LOCK_WAIT_S, False
    while True:
        try:
            return stack.enter_context(transaction.begin())
        except OperationalError as error:
            if not is_locked(error) or time.monotonic() > deadline:
                raise
            if not (ask_frozen_holder_to_let_go(database.engine) or noticed):
                noticed = True
                log.warning("Waiting for the ledger: %s.", database.cause_of(error))
