"""Find dead and silent engines, charge their holds, and end their runs."""

from sqlalchemy import ColumnElement, case, select

from ledger.rules.commands import Hold, Owner
from ledger.store import schema
from ledger.store.rollups import series_columns
from ledger.store.sql_statements import Statement, inserts
from ledger.transactions.posting import Posting, account_in, series_in
from ledger.transactions.transaction import Transaction

LEASE_MS = 30_000


def recover_dead(posting: Posting, owner: Owner, trusts_leases: bool) -> None:
    """On this machine an engine is dead when its process is. Elsewhere it is silent when its lease ends."""
    transaction, engines = posting.transaction, schema.engines
    of_interest = engines.c.lease_until_ms.is_not(None) | (engines.c.machine == owner.machine)
    for engine in transaction.connection.execute(select(engines).where(of_interest)).all():
        if engine.id == owner.id:
            continue
        if engine.machine == owner.machine:
            if not owner.is_alive(engine.process):
                if engine.lease_until_ms is not None:
                    _end_runs(posting, engine.id, engine.lease_until_ms - LEASE_MS, ending="lost")
                retire(posting, engine.id)
        elif trusts_leases and engine.lease_until_ms < transaction.now_ms:
            _give_up_on(posting, engine.id, engine.lease_until_ms - LEASE_MS)


def _give_up_on(posting: Posting, engine: str, last_heard_ms: int) -> None:
    """It may only be asleep or cut off, so all of this is undone if it comes back."""
    engines = schema.engines
    _end_runs(posting, engine, last_heard_ms, lost=True)
    posting.transaction.write(engines.update().where(engines.c.id == engine).values(lease_until_ms=None))


def _end_runs(posting: Posting, engine: str, last_heard_ms: int, **values: object) -> None:
    """They end when their engine was last heard from, which may be long before anybody noticed."""
    transaction, runs = posting.transaction, schema.runs
    charge_holds(posting, schema.holds.c.engine == engine)
    ended_ms = case((runs.c.started_ms > last_heard_ms, runs.c.started_ms), else_=last_heard_ms)
    for run in _open_runs(posting, runs.c.engine == engine):
        transaction.end_run(run)
        transaction.write(runs.update().where(runs.c.id == run).values(ended_ms=ended_ms, **values))


def renew_lease(transaction: Transaction, owner: Owner, batch: int) -> None:
    """If others had given up on this engine, its runs open again."""
    if transaction.others_wrote:
        transaction.others_wrote = False
        sql = (
            "UPDATE runs SET lost = ?, ended_ms = NULL WHERE engine = ? AND lost "
            "AND EXISTS (SELECT 1 FROM engines WHERE id = ? AND lease_until_ms IS NULL)"
        )
        transaction.write_later(Statement(sql, (False, owner.id, owner.id)))
    row = (owner.id, owner.machine, owner.process, transaction.now_ms + LEASE_MS, batch)
    transaction.write_later(*inserts(schema.engines, [row], adding=()))


def retire(posting: Posting, engine: str) -> None:
    transaction, engines = posting.transaction, schema.engines
    charge_holds(posting, schema.holds.c.engine == engine)
    for run in _open_runs(posting, schema.runs.c.engine == engine):
        transaction.end_run(run)
    transaction.write(engines.delete().where(engines.c.id == engine))


def _open_runs(posting: Posting, which: ColumnElement[bool]) -> list[str]:
    runs = schema.runs
    return list(
        posting.transaction.connection.scalars(select(runs.c.id).where(runs.c.ended_ms.is_(None), which))
    )


def charge_holds(posting: Posting, which: ColumnElement[bool]) -> None:
    """Charge open calls provisionally, at their holds."""
    transaction, holds = posting.transaction, schema.holds
    transaction.flush()
    query = select(holds, *series_columns()).join(schema.series, schema.series.c.id == holds.c.series)
    for row in transaction.connection.execute(query.where(which).order_by(holds.c.call)).all():
        figures = (row.input_tokens, row.output_tokens, row.cost_nanos, row.priced_by or None)
        account, models = account_in(transaction, row), series_in(row).models
        hold = Hold(row.call, row.at_ms, account, row.model, *figures, row.credential, models=models)
        posting.release(hold)
        posting.charge(hold, hold.as_charge("lost"))
