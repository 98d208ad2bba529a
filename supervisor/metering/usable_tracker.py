"""Keep track of how much a run can still use, and publish each change."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import replace

from ledger.rules.admission import Refusal
from ledger.rules.budgets import Standing
from ledger.rules.commands import ReadStandings
from ledger.rules.events import Refused, StandingsRead
from ledger.rules.model_names import covers
from ledger.rules.usable import Usable, tightest, usable_of
from ledger.writer.writer import Writer
from meter.proxy.events import RunEvent, UsableChanged, Waiting
from meter.proxy.run_meter import RunMeter
from supervisor.metering.gateway_budgets import GatewayBudgets


class UsableTracker:
    """Each settlement brings the figures with it.

    They are also read once a second, which shows a top-up, a new window, and what other runs have spent.
    """

    def __init__(self, meter: RunMeter, writer: Writer, gateway: GatewayBudgets) -> None:
        self.usable: Usable | None = None
        self._meter, self._writer, self._gateway = meter, writer, gateway
        self._models: tuple[str, ...] = ()
        # Where a budget stood when it had no room for a call, unless a main call has been served since.
        self._refusing: Standing | None = None
        self._timer: asyncio.TimerHandle | None = None

    def read(self, event: RunEvent) -> None:
        refusal = event.refusal if isinstance(event, Refused | Waiting) else None
        if (
            isinstance(refusal, Refusal)
            and refusal.reason == "exhausted"
            and not refusal.standing.budget.scope.model
        ):
            self._refusing = refusal.standing
        if not isinstance(event, StandingsRead):
            return
        if event.next_call and event.next_call is self._meter.next_call:
            self._models, self._refusing = event.models, None
        if event.models != self._models:
            # A side call to another model may be under other budgets. The next reading shows its cost.
            return
        standings = [
            each for each in event.standings if each.budget.counts_plan or not self._meter.is_on_plan
        ]
        standings += (
            each for each in self._gateway.standings if covers(each.budget.scope.model, self._models)
        )
        usable = self._used_up(event.standings) or tightest(standings, self._meter.next_call)
        if usable != self.usable:
            self.usable = usable
            self._meter.events.publish(UsableChanged(usable))

    def _used_up(self, standings: Sequence[Standing]) -> Usable | None:
        """A refusal outweighs the estimate of the next call, until that budget has more room."""
        if refusing := self._refusing:
            for each in standings:
                if (each.budget, each.run) == (refusing.budget, refusing.run) and each.room <= refusing.room:
                    return replace(usable_of(each), usable=0, set_aside=max(0, each.room), calls_left=0)
        return None

    def refresh(self) -> None:
        if not self._writer.failure:
            self._writer.submit(ReadStandings(self._meter.config().account, self._models))

    def start(self) -> None:
        self.refresh()
        # All of an engine's runs read at the same moment, so that they share one batch.
        loop = asyncio.get_running_loop()
        self._timer = loop.call_at(math.floor(loop.time() + 1.5), self.start)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
