"""Read how much of a run's budget is usable, as its status line says, from outside the run."""

from sqlalchemy import Connection

from ledger.queries.calls import calls, latest_numbers
from ledger.queries.selection import Selection
from ledger.rules.budgets import Amount, Standing
from ledger.rules.usable import NextCall, usable_of

# Side calls and refusals may have followed the latest main call.
LATEST_CALLS = 20


def usable_nanos(connection: Connection, standing: Standing) -> int | None:
    """None unless it is one run's blocking budget in dollars, and the run's next call can be foreseen."""
    if not (standing.run and standing.budget.unit == "dollars" and standing.budget.blocks):
        return None
    selection = Selection(run=standing.run)
    latest = calls(connection, selection, latest_numbers(connection, selection, LATEST_CALLS))
    foreseen = [each.details.next_nanos for each in latest if each.details.next_nanos]
    if not foreseen:
        return None
    needs, likely, saving = foreseen[-1]
    return usable_of(standing, NextCall(Amount(0, needs), Amount(0, likely), True, saving)).usable
