"""Serve issued keys: each is a run of a registered agent that Tallygate did not start."""

import asyncio
import json
import logging
from collections.abc import Callable
from contextlib import suppress

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from ledger.errors import TallygateError
from ledger.rules.commands import Suspend
from ledger.store.stored_configuration import configuration_version
from ledger.transactions.key_rotation import retired_key
from ledger.transactions.keys import Key, agents_with_live_keys, find_key
from meter.charging.proxy_replies import ProxyReply, ProxyReplyError
from meter.proxy.events import EventStream, Halt, RunEvent
from meter.proxy.run_meter import MeterConfig, RunMeter
from meter.transport.credentials import JWT_PREFIX
from supervisor.config.planning.configuration import Configuration
from supervisor.config.planning.meter_config import meter_config_of
from supervisor.config.registry.issued_keys import names_upstream
from supervisor.host.served_agents import ServedAgents
from supervisor.host.sign_on.callers import Callers
from supervisor.metering.local_metering import LocalMetering
from supervisor.metering.note_printer import NotePrinter
from supervisor.metering.run_metering import SETTLE_WAIT_S
from supervisor.metering.service import MeteringService

# Strangers' keys must not take the threads and connections that the engine needs.
LOOKUPS_AT_ONCE = 2

log = logging.getLogger("tallygate")


class Gateway:
    def __init__(self, metering: MeteringService) -> None:
        self._metering = metering
        self.callers = Callers(metering)
        self._agents = ServedAgents(metering)
        # The key that each secret opens, and the version of the configuration under which it was found.
        self._keys: dict[str, tuple[Key, int]] = {}
        # By run, agent and labels, since the rules of sign-on may give one holder others at any time.
        self._meters: dict[tuple[str, str, str | None], RunMeter] = {}
        # They outlast a key that cannot be served, so that its error is logged only once.
        self._streams: dict[str, EventStream] = {}
        self._lookups = asyncio.Semaphore(LOOKUPS_AT_ONCE)
        self._closed = False

    async def find(self, presented: str, afresh: bool) -> RunMeter | None:
        """The meter's settings are those of the copy of the configuration at the moment that this returns."""
        key, version = self._keys.get(presented, (None, None))
        if presented.startswith(JWT_PREFIX):
            key = await self.callers.remembered(presented, afresh)
            if not (key and self._can_serve(key)):
                key, _ = await self.callers.signed_in(presented)
        elif afresh or version != self._metering.configuration.version or not (key and self._can_serve(key)):
            key = await self._look_up(presented)
        if key is None:
            return None
        if not key.agent:
            raise ProxyReplyError(ProxyReply.NO_AGENT)
        meter = self._meter_for(key)
        meter.labelled.reserved = self.callers.reserved_labels
        if self._closed:
            # A key outlives its host, so its client should try again.
            raise ProxyReplyError(ProxyReply.LEAVING)
        return meter

    async def agent_faults(self) -> dict[str, list[str]] | None:
        """For each agent in use, what keeps this replica from serving it. None if the ledger cannot be read.

        An agent is in use if it has a live key or a sign-on rule names it. If none is, they all count.
        """
        metering, copy = self._metering, self._metering.configuration
        if await copy.refresh():
            with suppress(SQLAlchemyError):
                names = await metering.read(
                    lambda connection: agents_with_live_keys(connection, metering.database.now_ms(connection))
                )
                oidc = self.callers.oidc_in_copy()
                wanted = {*names, *(rule.agent for rule in (oidc.rules if oidc else ()) if rule.agent)}
                served = [name for name, given in copy.stored.agents.items() if names_upstream(given)]
                return {
                    name: list(self._agents.faults(name)) for name in served if name in wanted or not wanted
                }
        return None

    async def drain(self) -> None:
        self._closed = True
        await asyncio.gather(*(meter.finish_calls(SETTLE_WAIT_S) for meter in self._meters.values()))

    async def _look_up(self, presented: str) -> Key | None:
        copy = self._metering.configuration

        def read(connection: Connection) -> tuple[Key | None, bool, int]:
            now_ms = self._metering.database.now_ms(connection)
            current = find_key(connection, presented)
            key = current or retired_key(connection, presented, now_ms)
            live = key if key and key.is_live(now_ms) else None
            return live, current is not None, configuration_version(connection)

        while True:
            try:
                async with self._lookups:
                    key, is_current, version = await self._metering.read(read)
            except SQLAlchemyError:
                raise ProxyReplyError(ProxyReply.UNWRITABLE) from None
            if key is None or version == copy.version:
                break
            if not await copy.refresh():
                raise ProxyReplyError(ProxyReply.UNWRITABLE)
        # A rotated secret is looked up at each call, since the ledger's clock decides when its grace ends.
        if key and is_current:
            self._keys[presented] = key, version
        else:
            self._keys.pop(presented, None)
        return key

    def _can_serve(self, key: Key) -> bool:
        try:
            self._agents.get(key.agent)
        except (TallygateError, OSError):
            return False
        return True

    def _meter_for(self, key: Key) -> RunMeter:
        """Settings that this replica cannot use refuse the call: the earlier ones may lack a new ban."""
        events = self._streams.get(key.run) or self._stream_for(key)
        try:
            configuration = self._agents.get(key.agent)
        except (TallygateError, OSError) as error:
            events.note(str(error))
            raise ProxyReplyError(ProxyReply.UNROUTED) from None
        if (place := (key.run, key.agent, key.labels)) not in self._meters:
            self._metering.streams[key.run] = events
            config = self._live_config(key, configuration, events)
            self._meters[place] = LocalMetering(self._metering, "", config, events, "warn").meter
            self._meters[place].labelled.is_key = True
        return self._meters[place]

    def _live_config(
        self, key: Key, made_from: Configuration, events: EventStream
    ) -> Callable[[], MeterConfig]:
        def make(configuration: Configuration) -> MeterConfig:
            for text in configuration.notes:
                events.note(text)
            settings = configuration.settings
            labels = configuration.labels(settings) | json.loads(key.labels or "{}")
            return meter_config_of(key.run, key.agent, settings, configuration.destinations, labels)

        config = make(made_from)

        def current() -> MeterConfig:
            nonlocal config, made_from
            # The calls that are open still need settings when new ones are refused.
            with suppress(TallygateError, OSError):
                if (newest := self._agents.get(key.agent)) is not made_from:
                    config, made_from = make(newest), newest
            return config

        return current

    def _stream_for(self, key: Key) -> EventStream:
        """A key has no process to act on. Its notes go to the host's log, and a pause suspends it."""
        events = self._streams[key.run] = EventStream()
        prefix = f"{key.agent} (key {key.run}{f', {key.name}' if key.name else ''})"

        def suspend(event: RunEvent) -> None:
            match event:
                case Halt(action="pause" | "stop") if event.ends_with_room or event.cause == "policy":
                    self._metering.writer.submit(Suspend(key.run))
                    events.note(
                        f"The key is suspended. To let it spend again, run: tallygate key resume {key.run}"
                    )

        fields = {"agent": key.agent, "run": key.run, "key_name": key.name}
        events.subscribe(NotePrinter(lambda text: log.warning("%s: %s", prefix, text, extra=fields)).read)
        events.subscribe(self._metering.webhooks.reader({}, key.name))
        events.subscribe(suspend)
        self._metering.send_spans(events, {})
        return events
