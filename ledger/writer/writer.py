"""An engine's one writer: it gathers commands on the event loop and commits them in batches off it."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy.exc import DataError, DBAPIError, IntegrityError, NoResultFound

from ledger.errors import UnwritableError
from ledger.rules.commands import Command, Hold, HoldRequest, Owner, RecordRefusal, Renew, Settle
from ledger.rules.events import Committed, Crowded, Delayed, LedgerEvent, Refused
from ledger.rules.usage import Charge
from ledger.store.database import DISK_FULL, Database, cause_of, is_locked
from ledger.store.lock_holders import ask_frozen_holder_to_let_go
from ledger.transactions.leases import LEASE_MS
from ledger.writer.batch import Batch
from ledger.writer.commit_timer import CommitTimer
from ledger.writer.committer import Committer
from ledger.writer.hold_requests import HoldResult

MAX_BATCH = 2_000
MAX_QUEUE = 20_000
# How long calls wait on a ledger that cannot be written, before they are turned away.
UNWRITABLE_WAIT_S = 10.0
DRAIN_WAIT_S = 30.0
# What is left of any wait once the user is in a hurry, or nothing can be hoped of waiting.
HURRIED_WAIT_S = 1.0
RENEW_EVERY_S = 5.0
RETRY_S = 0.2
WATCH_S = 0.5
# PostgreSQL's class of errors for a value that is too large, such as for an index.
_PAST_A_LIMIT = "54"

log = logging.getLogger("tallygate")


def _hopeless(error: Exception) -> bool:
    """Whether the fault is in a command, which will then fail however often it is tried."""
    if isinstance(error, DataError | IntegrityError | NoResultFound):
        return True
    if isinstance(error, DBAPIError):
        return str(getattr(error.orig, "sqlstate", "")).startswith(_PAST_A_LIMIT)
    return isinstance(error, ArithmeticError | LookupError | TypeError | ValueError)


class Writer:
    """`publish` is called on the event loop, with what each committed batch has done."""

    def __init__(self, database: Database, owner: Owner, publish: Callable[[LedgerEvent], None]) -> None:
        self._database, self._publish = database, publish
        self._committer = Committer(database, owner)
        self._thread = ThreadPoolExecutor(1, "ledger")
        self._loop = asyncio.get_running_loop()
        self._timer = CommitTimer()
        # A future in the queue is a flush: it is resolved when all that came before it is committed.
        self._queue: deque[Command | asyncio.Future[None]] = deque()
        self._waiting: list[HoldRequest] = []
        self._answers: dict[HoldRequest, asyncio.Future[HoldResult]] = {}
        self._busy_since: float | None = None
        self._failure: str | None = None
        self._trusts_leases_from = 0.0
        self._closing = self._hurried = self._has_worked = False
        self.submit(Renew())
        self._watcher = asyncio.create_task(self._watch())
        self._worker = asyncio.create_task(self._work())

    @property
    def depth(self) -> int:
        return len(self._queue) + len(self._waiting)

    @property
    def failure(self) -> str | None:
        """Why the ledger cannot be written, if it cannot."""
        return self._failure or ("it does not answer" if self._stalled_s() > UNWRITABLE_WAIT_S else None)

    def submit(self, command: Command) -> None:
        """Queue a command. It is tried until it is committed."""
        self._queue.append(command)
        self._has_worked = self._has_worked or not isinstance(command, Renew)
        if not isinstance(command, Settle) or self._waiting:
            self._timer.commit_now()
        elif self._busy_since is None:
            self._timer.commit_soon()

    def hurry(self) -> None:
        """Cut short every flush, now and later."""
        self._hurried = True

    async def between_batches(self, work: Callable[[], None]) -> None:
        """Do something at a moment when this engine has no lock on the ledger, and can take none."""
        if self._worker.done():
            work()
        else:
            await self._loop.run_in_executor(self._thread, work)

    async def request_hold(self, hold_request: HoldRequest) -> HoldResult:
        """Hold a call, once it has room and its turn. The hold is then on disk, and must be settled."""
        if self._closing:
            self._abandon(hold_request, None)
            raise UnwritableError("The ledger is closed.")
        if self.depth >= MAX_QUEUE:
            self._abandon(hold_request, None)
            raise UnwritableError("Too many calls are waiting on the ledger.")
        answer: asyncio.Future[HoldResult] = self._loop.create_future()
        self._answers[hold_request] = answer
        self.submit(hold_request)
        try:
            return await answer
        except asyncio.CancelledError:
            if answer.done() and not answer.cancelled() and not answer.exception():
                self._abandon(hold_request, answer.result())
            raise
        finally:
            del self._answers[hold_request]

    async def flush(self, wait_s: float = DRAIN_WAIT_S, patient: bool = True) -> None:
        """Wait until all that has been queued so far is committed.

        Unless it is `patient`, it does not wait for a ledger that is known to be failing.
        """
        if self._worker.done():
            if any(not isinstance(item, asyncio.Future) for item in self._queue):
                raise UnwritableError("The ledger is closed.")
            return
        reached = self._loop.create_future()
        self._queue.append(reached)
        self._timer.commit_now()
        deadline = time.monotonic() + wait_s
        while not (await asyncio.wait([reached], timeout=min(wait_s, HURRIED_WAIT_S)))[0]:
            is_futile = self._failure == DISK_FULL or (self.failure and not patient)
            if self._hurried or is_futile or time.monotonic() >= deadline:
                raise UnwritableError(f"The ledger cannot be written: {self.failure or 'it is busy'}.")

    async def close(self) -> None:
        """Commit what is queued, turn waiting calls away, and charge any hold that is still open."""
        if self._closing:
            return
        self._closing = True
        self._watcher.cancel()
        for answer in self._answers.values():
            if not answer.done():
                answer.set_exception(UnwritableError("The ledger is closed."))
        try:
            is_worth_waiting = self._has_worked and self._stalled_s() < DRAIN_WAIT_S
            if self._failure and is_worth_waiting and self._failure != DISK_FULL:
                log.warning("Waiting up to %g s to write the last calls to the ledger.", DRAIN_WAIT_S)
            await self.flush(DRAIN_WAIT_S if is_worth_waiting else RETRY_S)
            self.submit(Renew(trusts_leases=False, last=True))
            await self.flush(UNWRITABLE_WAIT_S, patient=False)
        except UnwritableError as error:
            self._database.watchdog.cut_all()
            if self._has_worked:
                log.error("%s Calls that are not settled will be charged at their holds.", error)
        finally:
            self._worker.cancel()
            await asyncio.wait([self._watcher, self._worker])
            await self._loop.run_in_executor(self._thread, self._committer.close)
            self._thread.shutdown()

    async def _work(self) -> None:
        queue, timer = self._queue, self._timer
        while True:
            if queue:
                timer.commit_soon()
            elif self._waiting:
                timer.poll()
            await timer.until_due()
            fresh = [queue.popleft() for _ in range(min(len(queue), MAX_BATCH))]
            if not queue:
                timer.begin_commit()
            commands = [*self._waiting, *(item for item in fresh if not isinstance(item, asyncio.Future))]
            self._waiting = []
            self._busy_since = time.monotonic()
            await self._commit(commands)
            self._busy_since = None
            for item in fresh:
                if isinstance(item, asyncio.Future):
                    item.set_result(None)

    async def _commit(self, commands: list[Command]) -> None:
        while True:
            if not self._committer.in_doubt:
                commands = [
                    command
                    for command in commands
                    if not isinstance(command, HoldRequest) or self._wanted(command)
                ]
            if not commands:
                return
            started = time.monotonic()
            if started < self._trusts_leases_from:
                commands = [o._replace(trusts_leases=False) if isinstance(o, Renew) else o for o in commands]
            try:
                batch = await self._loop.run_in_executor(self._thread, self._committer.commit, commands)
            except Exception as error:
                if _hopeless(error):
                    await self._isolate(commands, error)
                    return
                await self._back_off(error)
            else:
                self._timer.last_commit_s = time.monotonic() - started
                self._publish(Committed(self._timer.last_commit_s))
                self._deliver(batch)
                return

    async def _isolate(self, commands: list[Command], error: Exception) -> None:
        if len(commands) > 1:
            await self._commit(commands[: len(commands) // 2])
            await self._commit(commands[len(commands) // 2 :])
            return
        command = commands[0]
        log.error("The ledger cannot take a command (%s): %s", type(command).__name__, cause_of(error))
        if isinstance(command, HoldRequest) and self._wanted(command):
            self._answers[command].set_exception(UnwritableError(cause_of(error)))
            self._abandon(command, None)
        elif isinstance(command, Settle) and command.charge.outcome != "lost":
            # The hold must still end, and its own figures are known to fit.
            await self._commit([Settle(command.hold, command.hold.as_charge("lost"))])

    async def _back_off(self, error: Exception) -> None:
        # Other engines may have been cut off too. Give them time to renew before their holds are taken.
        self._trusts_leases_from = time.monotonic() + LEASE_MS / 1000
        if not (is_locked(error) and ask_frozen_holder_to_let_go(self._database.engine)):
            cause = await self._loop.run_in_executor(self._thread, self._database.cause_of, error)
            if self._failure is None:
                log.warning("The ledger cannot be written (%s). Trying again.", cause)
            self._failure = cause
        await asyncio.sleep(RETRY_S)

    def _wanted(self, hold_request: HoldRequest) -> bool:
        answer = self._answers.get(hold_request)
        if answer is not None and not answer.done():
            return True
        self._abandon(hold_request, None)
        return False

    def _abandon(self, hold_request: HoldRequest, answer: HoldResult | None) -> None:
        """End whatever hold is left by a call that nobody is waiting for."""
        unsent = Charge(hold_request.model, None, "none", "error")
        if isinstance(answer, Hold):
            self.submit(Settle(answer, unsent))
        elif answer is None and hold_request.replaces:
            # A call gives its hold up when it begins to wait, but its first attempt is still to be entered.
            has_hold = hold_request.since_ms is None
            self.submit(
                Settle(hold_request.replaces, unsent)
                if has_hold
                else RecordRefusal(hold_request.account, unsent)
            )

    def _deliver(self, batch: Batch) -> None:
        if self._failure is not None:
            self._failure = None
            log.warning("The ledger can be written again.")
        admission = batch.admission
        self._waiting += admission.waiting
        events: list[LedgerEvent] = [
            *batch.standings,
            *batch.posting.events,
            *(Refused(run, refusal) for run, refusal in batch.posting.refusals),
            *(Crowded(hold_request.account.run, crowding) for hold_request, crowding in admission.crowdings),
            *(Delayed(hold_request.account.run) for hold_request in admission.delayed),
        ]
        for event in events:
            self._loop.call_soon(self._publish, event)
        for hold_request, answer in admission.results.items():
            future = self._answers.get(hold_request)
            if future is None or future.done():
                self._abandon(hold_request, answer)
            else:
                future.set_result(answer)

    def _stalled_s(self) -> float:
        return 0.0 if self._busy_since is None else time.monotonic() - self._busy_since

    async def _watch(self) -> None:
        """Renew the lease, and turn calls away while a commit keeps failing or hangs."""
        renewed = time.monotonic()
        overdue: set[HoldRequest] = set()
        while True:
            await asyncio.sleep(WATCH_S)
            now = time.monotonic()
            if self._stalled_s() > UNWRITABLE_WAIT_S:
                # A call that has only just come gets one more beat, in case the ledger is back.
                for hold_request, answer in self._answers.items():
                    if hold_request in overdue and not answer.done():
                        answer.set_exception(UnwritableError(self.failure))
                overdue = set(self._answers)
                self._shed()
            elif now - renewed >= RENEW_EVERY_S or (self._failure and self._busy_since is None):
                renewed = now
                self.submit(Renew())

    def _shed(self) -> None:
        """Drop the calls that were turned away, so that a long outage does not fill the queue."""
        commands = list(self._queue)
        self._queue.clear()
        self._queue.extendleft(
            reversed([o for o in commands if not isinstance(o, HoldRequest) or self._wanted(o)])
        )
