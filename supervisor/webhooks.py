"""Post budget events to their webhooks, in the background, with retries."""

import asyncio
import logging
import secrets
from typing import Any

import aiohttp

MAX_PENDING = 1_000
RETRY_WAITS_S = (0.5, 1, 2, 4, 15, 60, 300)
ATTEMPT_S = 10
CLOSE_WAIT_S = 8

log = logging.getLogger("tallygate")


class Webhooks:
    def __init__(self) -> None:
        self._deliveries: set[asyncio.Task[None]] = set()

    def post(self, url: str, event: dict[str, Any]) -> None:
        if len(self._deliveries) >= MAX_PENDING:
            log.warning("Too many webhook deliveries are pending. This one is dropped: %s", event["text"])
            return
        # The id stays the same across retries, so that the receiver can tell a repeat.
        delivery = asyncio.create_task(self._deliver(url, {"id": secrets.token_hex(8), **event}))
        self._deliveries.add(delivery)
        delivery.add_done_callback(self._deliveries.discard)

    async def close(self) -> None:
        if self._deliveries:
            _, late = await asyncio.wait(self._deliveries, timeout=CLOSE_WAIT_S)
            for delivery in late:
                delivery.cancel()
            await asyncio.gather(*late, return_exceptions=True)

    async def _deliver(self, url: str, event: dict[str, Any]) -> None:
        # A webhook's URL is often its credential, so only the kind of failure is told.
        failure: str | None = "no answer"
        try:
            async with aiohttp.ClientSession(
                timeout=aiohttp.ClientTimeout(ATTEMPT_S), trust_env=True
            ) as session:
                for wait_s in (0, *RETRY_WAITS_S):
                    await asyncio.sleep(wait_s)
                    try:
                        async with session.post(url, json=event, allow_redirects=False) as reply:
                            failure = None if reply.status < 300 else f"status {reply.status}"
                    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
                        failure = type(error).__name__
                    if failure is None:
                        return
        finally:
            if failure:
                log.warning("A webhook did not take this event (%s): %s", failure, event["text"])
