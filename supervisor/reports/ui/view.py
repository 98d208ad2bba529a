"""What every live page is made from: one reading of the ledger, for one viewer and one address."""

from dataclasses import dataclass, field
from functools import cached_property

from sqlalchemy import Connection

from ledger.queries.breakdowns import Part, scopes_within
from ledger.queries.events import read_events
from ledger.queries.run_states import RunInfo, run_states
from ledger.queries.selection import Selection
from ledger.rules.scopes import Scope
from meter.pricing.prices import Prices
from supervisor.config.state.home import engine_is_running
from supervisor.output.events import named_event_text
from supervisor.reports.budget_table import time_text
from supervisor.reports.query import Query
from supervisor.reports.rendering import Cell
from supervisor.reports.ui.address import Address

MAX_EVENTS = 8


@dataclass(frozen=True)
class Viewer:
    """`visible` is the spend that they may see. Only someone who has signed in has a `name`."""

    visible: Selection = field(default_factory=Selection)
    name: str | None = None
    sign_out_url: str | None = None


@dataclass(frozen=True)
class View:
    connection: Connection
    now_ms: int
    address: Address
    visible: Selection
    prices: Prices | None

    @cached_property
    def part(self) -> Part:
        return self.address.part(self.visible, self.now_ms)

    @property
    def query(self) -> Query:
        return Query(self.part, self.address.timezone)

    @cached_property
    def scopes(self) -> set[Scope]:
        """The agents and labels that the viewer may know of."""
        return scopes_within(self.connection, self.visible)

    def states(self, runs: list[str]) -> dict[str, RunInfo]:
        """Someone else's run may have a call that is the viewer's. Its name and labels are then hidden."""
        states = run_states(self.connection, runs, self.now_ms, engine_is_running)
        return {
            run: each
            if self.visible.has_labels(each.labels)
            else each._replace(labels="{}", key_name=None, parent=None)
            for run, each in states.items()
        }

    def events(self, selection: Selection) -> list[tuple[Cell, str]]:
        """The time of each leads to its run. One about a budget that also counts others is left out."""
        events = list(read_events(self.connection, MAX_EVENTS, selection))
        runs = run_states(self.connection, [each.run for each in events], self.now_ms, engine_is_running)
        return [
            (
                Cell(time_text(self.query, event.at_ms), self.address.to("run", id=event.run)),
                named_event_text(event, runs[event.run].key_name),
            )
            for event in events
            if self.visible.has_labels(runs[event.run].labels)
            and not (self.visible.run and event.standing and event.standing.budget.window != "per_run")
        ]
