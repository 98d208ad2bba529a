"""An engine's proxy, ledger writer, prices and webhooks, wired together."""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Self, TypeVar

from sqlalchemy import Connection

from ledger.rules.admission import Refusal, waits_for_top_up
from ledger.rules.budgets import Account, Standing
from ledger.rules.commands import Owner
from ledger.rules.events import Committed, Event, LedgerEvent
from ledger.store.connections import ENGINE_ANSWER_WAIT_S
from ledger.store.database import Database
from ledger.store.stored_budgets import standings
from ledger.writer.writer import Writer
from meter.pricing.prices import Prices
from meter.proxy.events import EventStream
from meter.proxy.instruments import Instruments
from meter.proxy.run_meter import MeterConfig
from meter.proxy.server import Proxy
from meter.proxy.state import ProxyState
from supervisor.config.state.home import Home
from supervisor.metering.account_defaults_file import account_defaults_in
from supervisor.metering.configuration import ConfigurationCopy
from supervisor.metering.span_switch import open_spans
from supervisor.metering.webhooks import Webhooks
from supervisor.output.events import event_text
from supervisor.process import processes
from supervisor.process.waiting import in_abandonable_thread

if TYPE_CHECKING:
    from supervisor.metering.spans import Spans

_T = TypeVar("_T")

log = logging.getLogger("tallygate")


class MeteringService:
    def __init__(
        self, home: Home, database: Database, configuration: ConfigurationCopy, listener: socket.socket
    ) -> None:
        self.home, self.database, self.configuration, self._listener = home, database, configuration, listener
        self.prices = Prices(
            lambda: configuration.rates, lambda: configuration.download, configuration.discount_for
        )
        # Where agents on this machine reach the proxy.
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        # The event streams of the runs that this engine meters, by run.
        self.streams: dict[str, EventStream] = {}
        self.instruments = Instruments()
        self.webhooks = Webhooks(home.secrets)
        self.spans: Spans | None = None
        owner = Owner(secrets.token_hex(8), processes.machine(), processes.identity(), processes.is_alive)
        self.writer = Writer(database, owner, self._route)
        defaults = account_defaults_in(home.root / "served-unasked.json")
        self.proxy = Proxy(
            ProxyState(database, self.writer, self.prices, self.instruments, defaults, configuration)
        )

    @classmethod
    @asynccontextmanager
    async def open(cls, home: Home, hurried: asyncio.Future[None]) -> AsyncIterator[Self]:
        """Nothing has been written yet when this yields. Once `hurried` is done, closing waits for little."""
        async with AsyncExitStack() as stack:
            database = stack.enter_context(await in_abandonable_thread(home.database))
            database.watchdog.deadline_s = ENGINE_ANSWER_WAIT_S
            configuration = await in_abandonable_thread(lambda: ConfigurationCopy(home, database))
            metering = cls(
                home, database, configuration, stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            )
            hurried.add_done_callback(lambda _: metering.writer.hurry())
            if spans := await open_spans():
                metering.spans = spans
                stack.push_async_callback(spans.close)
            stack.push_async_callback(metering.webhooks.close, hurried)
            stack.push_async_callback(metering.writer.close)
            stack.push_async_callback(metering.proxy.close)
            yield metering

    def send_spans(self, events: EventStream, environment: Mapping[str, str]) -> None:
        if self.spans:
            events.subscribe(self.spans.reader(environment))

    async def start(self) -> None:
        await self.proxy.listen(self._listener)
        # The first batch charges the holds of dead engines, which must show before any budget is read.
        await self.writer.flush()

    async def read(self, query: Callable[[Connection], _T]) -> _T:
        def run() -> _T:
            with self.database.read() as connection:
                return query(connection)

        return await asyncio.to_thread(run)

    async def standings(self, account: Account) -> list[Standing]:
        return await self.read(
            lambda connection: standings(connection, account, self.database.now_ms(connection))
        )

    async def used_up(self, config: MeterConfig) -> Refusal | None:
        """The blocking budgets that have no room at all, and under which no call could wait."""
        await self.writer.flush()
        spent = [
            Refusal("exhausted", each)
            for each in await self.standings(config.account)
            if each.budget.blocks and each.room <= 0 and not each.budget.scope.model
            if not (
                config.upstream
                and waits_for_top_up([Refusal("exhausted", each)], config.policy.breach_action)
            )
            if each.budget.counts_plan or not config.has_login
            if not (each.budget.unit == "dollars" and await self._may_be_free(config))
        ]
        return replace(spent[0], others=tuple(spent[1:])) if spent else None

    async def _may_be_free(self, config: MeterConfig) -> bool:
        """Whether the run may use a model that is priced at zero.

        If it uses another, that call is refused.
        """
        for model in {config.model, *self.prices.models_with_user_rates()}:
            await self.prices.prepare(config.prices, model)
            card = self.prices.quote(config.prices, model).card
            if card and not card.dearest(("input_tokens", "output_tokens"), 0):
                return True
        return False

    def _route(self, event: LedgerEvent) -> None:
        """Publish each of the writer's events in the stream of its run."""
        if isinstance(event, Committed):
            self.instruments.commit.observe(event.seconds)
        elif stream := self.streams.get(event.run):
            stream.publish(event)
        elif isinstance(event, Event):
            # The run is another engine's, such as one that died with calls open.
            log.warning("%s", event_text(event))
            self.webhooks.announce(event, os.environ)
