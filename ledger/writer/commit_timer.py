"""Decide when the writer starts its next commit.

Much of a commit's cost is fixed: a sync to disk, or a turn at the lock of a distant database. So commands
share a commit: all that come while one is being made go into the next.
"""

import asyncio

# Nobody waits for a settlement, and a client's next call often follows at once. So a settlement is put off
# for this long, or for half as long as a commit takes if that is more.
SETTLEMENT_DELAY_S = 0.003
# Calls that wait for room look this often for room that another engine has freed, but never take the lock
# for more than a third of the time.
POLL_S = 0.02
MAX_DELAY_S = 0.25


class CommitTimer:
    def __init__(self) -> None:
        self.last_commit_s = 0.0
        self._due = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    def commit_now(self) -> None:
        self._due.set()

    def commit_soon(self) -> None:
        """For a settlement."""
        self._commit_within(max(SETTLEMENT_DELAY_S, self.last_commit_s / 2))

    def poll(self) -> None:
        """For calls that wait for room."""
        self._commit_within(max(POLL_S, 2 * self.last_commit_s))

    async def until_due(self) -> None:
        await self._due.wait()

    def begin_commit(self) -> None:
        """All that was queued has been taken."""
        self._due.clear()
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _commit_within(self, wait_s: float) -> None:
        if self._timer is None and not self._due.is_set():
            self._timer = asyncio.get_running_loop().call_later(min(wait_s, MAX_DELAY_S), self._due.set)
