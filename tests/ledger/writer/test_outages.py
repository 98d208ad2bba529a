"""A ledger that cannot be written: calls are turned away, none is lost, and service resumes by itself."""

import asyncio
from contextlib import asynccontextmanager, contextmanager

import pytest
from sqlalchemy import event, make_url, select
from sqlalchemy.exc import OperationalError

from ledger.errors import UnwritableError
from ledger.rules.commands import BadLines, Hold, Renew, Settle
from ledger.store import schema
from ledger.store.database import Database
from ledger.store.sql_statements import WriteChannel
from ledger.transactions.leases import LEASE_MS
from ledger.transactions.transaction import locked
from ledger.writer import committer
from ledger.writer import writer as writer_module
from tests.ledger.rig import ask, charge, until
from tests.load.distance import Distance

only_sqlite = pytest.mark.parametrize("migrated_address", ["sqlite"], indirect=True)
only_postgres = pytest.mark.parametrize("migrated_address", ["postgres"], indirect=True)


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(committer, "LOCK_WAIT_MS", 20)
    monkeypatch.setattr(writer_module, "RETRY_S", 0.01)
    monkeypatch.setattr(writer_module, "WATCH_S", 0.01)


async def ride_out(rig, writer, outage, cause, monkeypatch):
    account = rig.engine().start()
    rig.budget(1000)
    under_way = await writer.request_hold(ask(account, 100))
    with outage, monkeypatch.context() as patch:
        # A long name needs new pages, which a full disk does not have.
        writer.submit(Settle(under_way, charge(70)._replace(model="m" * 20_000)))
        await until(lambda: cause in (writer.failure or ""))
        patch.setattr(writer_module, "UNWRITABLE_WAIT_S", 0)
        for _ in range(2):
            with pytest.raises(UnwritableError):
                await writer.request_hold(ask(account, 200))
        with pytest.raises(UnwritableError):
            await writer.flush(0.01)
    await until(lambda: writer.failure is None)
    assert isinstance(await writer.request_hold(ask(account, 5)), Hold)
    assert (rig.figures(), [call.usage.tokens for call in rig.calls()]) == ((70, 5), [70])


async def test_a_locked_ledger(rig, open_writer, monkeypatch):
    await ride_out(rig, open_writer(), locked(rig.database), "lock", monkeypatch)


@only_sqlite
async def test_a_full_disk(rig, open_writer, monkeypatch):
    def allow_no_more_pages(connection):
        connection.connection.driver_connection.execute("PRAGMA max_page_count = 1")

    @contextmanager
    def full():
        is_full.append(True)
        yield
        is_full.clear()

    is_full = []
    event.listen(rig.database.engine, "begin", lambda connection: is_full and allow_no_more_pages(connection))
    await ride_out(rig, open_writer(), full(), "full", monkeypatch)


@only_postgres
async def test_a_postgresql_crash(rig, open_writer, postgres_cluster, monkeypatch):
    @contextmanager
    def down():
        postgres_cluster.stop(immediate=True)
        try:
            yield
        finally:
            postgres_cluster.start()

    await ride_out(rig, open_writer(), down(), "refused", monkeypatch)


async def test_after_an_outage_other_engines_get_time_to_renew(rig, open_writer):
    writer, elsewhere = open_writer(), rig.engine("there")
    await writer.flush()
    elsewhere.hold(elsewhere.start(), 30)
    with locked(rig.database):
        writer.submit(Renew())
        await until(lambda: writer.failure)
        writer.submit(Renew())
        rig.now_ms += 2 * LEASE_MS
    await writer.flush()
    assert rig.figures() == (0, 30)


async def test_an_idle_writer_renews_its_lease(rig, open_writer, monkeypatch):
    monkeypatch.setattr(writer_module, "RENEW_EVERY_S", 0.01)
    await open_writer().flush()
    rig.now_ms += LEASE_MS
    await until(lambda: rig.query(select(schema.engines.c.lease_until_ms)) == [(rig.now_ms + LEASE_MS,)])


async def check_counted_once(rig, writer, break_next_commit):
    account = rig.engine().start()
    rig.budget(1000)
    first = await writer.request_hold(ask(account, 100))
    break_next_commit()
    writer.submit(Settle(first, charge(70)))
    writer.submit(BadLines(account.run, 1))
    second = await writer.request_hold(ask(account, 200))
    assert rig.query(select(schema.holds.c.call)) == [(second.call,)]
    assert rig.query(select(schema.runs.c.bad_lines)) == [(1,)]
    assert (rig.figures(), len(rig.calls())) == ((70, 200), 1)


@pytest.mark.parametrize("lands", [True, False])
async def test_a_commit_that_reports_failure_counts_once(rig, open_writer, monkeypatch, lands):
    commit, failures = WriteChannel.commit, []

    def fail_once(channel):
        monkeypatch.setattr(WriteChannel, "commit", commit)
        if lands:
            commit(channel)
        failures.append(lands)
        raise OperationalError("COMMIT", None, OSError("disk I/O error"))

    await check_counted_once(
        rig, open_writer(), lambda: monkeypatch.setattr(WriteChannel, "commit", fail_once)
    )
    assert failures == [lands]


class Relay:
    """Stands before PostgreSQL, and can cut a connection at a COMMIT or at its reply."""

    def __init__(self, port, lands):
        self.armed = False
        self.cuts = 0
        self._port, self._lands = port, lands

    async def _pump(self, reader, writer, cuts_here):
        try:
            while data := await reader.read(65_536):
                if cuts_here and self.armed and b"COMMIT\x00" in data:
                    self.armed = False
                    self.cuts += 1
                    return
                writer.write(data)
        except ConnectionError:
            return
        finally:
            writer.close()

    async def _serve(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        await asyncio.gather(
            self._pump(from_client, to_server, not self._lands),
            self._pump(from_server, to_client, self._lands),
        )

    @asynccontextmanager
    async def listening(self):
        async with await asyncio.start_server(self._serve, "127.0.0.1", 0) as server:
            yield server.sockets[0].getsockname()[1]


@only_postgres
@pytest.mark.parametrize("lands", [True, False])
async def test_a_connection_lost_at_the_commit_counts_once(rig, open_writer, postgres_cluster, lands):
    relay = Relay(postgres_cluster.port, lands)
    async with relay.listening() as port:
        url = make_url(rig.address).set(port=port).render_as_string()
        with await asyncio.to_thread(Database, url, lambda: rig.now_ms) as relayed:
            writer = open_writer(relayed)
            try:
                await check_counted_once(rig, writer, lambda: setattr(relay, "armed", True))
            finally:
                await writer.close()
    assert relay.cuts == 1


@asynccontextmanager
async def at_a_distance(rig, open_writer):
    with Distance(rig.address) as link, await asyncio.to_thread(Database, link.url) as database:
        writer = open_writer(database)
        try:
            yield link, database, writer
        finally:
            await writer.close()


@only_postgres
async def test_a_connection_that_goes_silent_is_replaced(rig, open_writer):
    account = rig.engine().start()
    async with at_a_distance(rig, open_writer) as (link, database, writer):
        await writer.flush()
        database.watchdog.deadline_s = 0.5
        link.silence_open_connections()
        writer.submit(Settle(await writer.request_hold(ask(account, 100)), charge(70)))
    assert [call.usage.tokens for call in rig.calls()] == [70]


@only_postgres
async def test_a_call_is_held_in_two_round_trips_whatever_others_have_written(rig, open_writer, monkeypatch):
    monkeypatch.setattr(writer_module, "RENEW_EVERY_S", 3_600)
    other = rig.engine()
    account = other.start()
    rig.budget(1000)
    async with at_a_distance(rig, open_writer) as (link, _, writer):
        await writer.request_hold(ask(account, 1))
        other.spend(account, 5)
        before = link.round_trips
        await writer.request_hold(ask(account, 1))
        assert link.round_trips - before == 2


def test_the_holds_of_a_silent_engine_are_provisional_and_its_runs_end_until_it_is_back(rig):
    laptop, server = rig.engine("laptop"), rig.engine("server")
    asleep, awake = laptop.start(), server.start()
    rig.budget(100)
    hold = laptop.hold(asleep, 95)
    rig.now_ms += LEASE_MS + 1
    server.commit(Renew())
    refusal = server.hold(awake, 10)
    assert (refusal.standing.spent, refusal.standing.provisional) == (95, 95)
    assert rig.events("threshold", "breach") == []
    open_runs = select(schema.runs.c.id).where(schema.runs.c.ended_ms.is_(None))
    assert rig.query(open_runs) == [(awake.run,)]
    laptop.settle(hold, 2)
    assert (rig.figures(), len(rig.query(open_runs))) == ((2, 0), 2)
    assert isinstance(laptop.hold(asleep, 10), Hold)
