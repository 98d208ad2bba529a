"""Who each run or key is, and whether it is still at work."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, select

from ledger.queries.selection import Selection
from ledger.store import schema
from ledger.store.live_engines import IsRunning


class RunInfo(NamedTuple):
    """A key's `state` is `active`, `suspended`, `expired` or `revoked`. A run's is as `RunReport.ending`."""

    run: str
    agent: str
    labels: str
    started_ms: int
    parent: str | None
    is_key: bool
    key_name: str | None
    is_metered: bool
    state: str


def run_states(
    connection: Connection, ids: Sequence[str], now_ms: int, is_running: IsRunning
) -> dict[str, RunInfo]:
    """The run of a dead engine is `lost` here at once. The ledger ends it only when another engine writes."""
    runs, engines, keys = schema.runs, schema.engines, schema.keys
    query = select(runs, keys.c.name, engines.c.machine, engines.c.process, engines.c.lease_until_ms)
    query = query.outerjoin(keys, keys.c.run == runs.c.id).outerjoin(engines, engines.c.id == runs.c.engine)
    found = {}
    for row in connection.execute(query.where(runs.c.id.in_(ids))):
        if row.engine is None:
            is_expired = row.expires_ms is not None and row.expires_ms <= now_ms
            state = "expired" if is_expired else "suspended" if row.suspended else "active"
            state = state if row.ended_ms is None else "revoked"
        elif row.ended_ms is not None:
            state = "lost" if row.lost else row.ending or "ended"
        elif row.machine is None:
            state = "running"
        else:
            is_alive = is_running(row.machine, row.process)
            is_alive = (row.lease_until_ms or 0) >= now_ms if is_alive is None else is_alive
            state = "running" if is_alive else "lost"
        facts = (row.agent, row.labels, row.started_ms, row.parent, row.engine is None, row.name, row.metered)
        found[row.id] = RunInfo(row.id, *facts, state)
    return found


def suspended_keys(connection: Connection, now_ms: int) -> list[str]:
    """Those that could spend again if they were resumed."""
    runs = schema.runs.c
    is_live = runs.ended_ms.is_(None) & (runs.expires_ms.is_(None) | (runs.expires_ms > now_ms))
    return list(connection.scalars(select(runs.id).where(is_live, runs.suspended).order_by(runs.started_ms)))


def has_runs(connection: Connection, selection: Selection) -> bool:
    return connection.scalar(select(schema.runs.c.id).where(*selection.of_runs()).limit(1)) is not None
