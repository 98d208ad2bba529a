"""What the runs of one engine share."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Self

from supervisor.config.planning import markers
from supervisor.config.state.home import Home
from supervisor.metering.service import MeteringService
from supervisor.process import processes


class Runtime:
    def __init__(self, home: Home) -> None:
        self.home = home
        # It is None if the engine is inside a run, whose engine then meters its runs.
        self.metering: MeteringService | None = None
        # The processes of the agents that a terminal's signals do not reach.
        self.trees: set[processes.Tree] = set()
        # Done once the user interrupts a second time, to skip the remaining waits.
        self.hurried: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._launching = asyncio.Lock()
        self._next_launch = 0.0

    @classmethod
    @asynccontextmanager
    async def open(
        cls, home: Home, may_nest: bool = False, prepare: Callable[["Runtime"], None] = lambda _: None
    ) -> AsyncIterator[Self]:
        """With `may_nest`, it opens no ledger inside a run. `prepare` is called before any is written."""
        runtime = cls(home)
        async with AsyncExitStack() as stack:
            if not (may_nest and markers.marker()):
                runtime.metering = await stack.enter_async_context(
                    MeteringService.open(home, runtime.hurried)
                )
            prepare(runtime)
            if runtime.metering:
                await runtime.metering.start()
            yield runtime

    def hurry(self) -> None:
        if not self.hurried.done():
            self.hurried.set_result(None)

    @asynccontextmanager
    async def launching(self) -> AsyncIterator[None]:
        """Start processes one at a time, with pauses, because each start blocks the proxy's event loop."""
        async with self._launching:
            await asyncio.sleep(self._next_launch - time.monotonic())
            began = time.monotonic()
            yield
            self._next_launch = 2 * time.monotonic() - began
