"""The writer on an event loop: parallel calls, cancellation, and orders that cannot be taken."""

import asyncio
import random
import threading
from threading import Event

import pytest

from ledger.errors import UnwritableError
from ledger.rules.commands import Hold, Settle
from ledger.writer import writer as writer_module
from ledger.writer.committer import Committer
from tests.ledger.rig import DOLLAR, NANOS_PER_TOKEN, ask, charge, until

CENT_TOKENS = DOLLAR // 100 // NANOS_PER_TOKEN


async def call(writer, account, held, billed):
    answer = await writer.request_hold(ask(account, held))
    if isinstance(answer, Hold):
        writer.submit(Settle(answer, charge(billed)))
    return answer


@pytest.mark.parametrize("engines", [1, 3])
@pytest.mark.parametrize(("billed_cents", "served"), [(40, 2), (10, 7), (5, 10)])
async def test_ten_parallel_forty_cent_calls_on_a_dollar(
    rig, engine, open_writer, engines, billed_cents, served
):
    account, budget = engine.start(), rig.budget(DOLLAR, unit="dollars")
    writers = [open_writer() for _ in range(engines)]
    answers = await asyncio.gather(
        *(
            call(writers[n % engines], account, 40 * CENT_TOKENS, billed_cents * CENT_TOKENS)
            for n in range(10)
        )
    )
    for writer in writers:
        await writer.flush()
    assert [answer.reason for answer in answers if not isinstance(answer, Hold)] == ["exhausted"] * (
        10 - served
    )
    assert rig.figures(budget) == (served * billed_cents * DOLLAR // 100, 0)
    assert sum(len(writer.heard.refusals) for writer in writers) == 10 - served
    assert sum(event.kind == "breach" for writer in writers for event in writer.heard.events) == (served < 10)


async def test_waiting_calls_go_in_the_order_that_they_came(rig, engine, open_writer):
    account, writer = engine.start(), open_writer()
    rig.budget(100)
    answers = await asyncio.gather(
        *(call(writer, account, held, 0) for held in [90, 80, 55, 100, 51, 60, 52])
    )
    numbers = [hold.call for hold in answers]
    assert numbers == sorted(numbers)


@pytest.mark.parametrize("second_attempt", [False, True])
@pytest.mark.parametrize("point", ["queued", "committing", "committed", "answered", "waiting"])
async def test_a_cancelled_call_leaves_nothing_held(
    rig, engine, open_writer, monkeypatch, point, second_attempt
):
    account, writer = engine.start(), open_writer()
    rig.budget(100)
    first = await writer.request_hold(ask(account, 10)) if second_attempt else None
    blocker = await writer.request_hold(ask(account, 50))
    asked = ask(account, 60 if point == "waiting" else 20, replaces=first)
    reached, released = Event(), Event()
    commit, deliver = Committer.commit, writer._deliver

    def paused_commit(committer, orders):
        batch = commit(committer, orders) if point != "committing" else None
        if asked in orders and point in ("committing", "committed"):
            reached.set()
            released.wait(60)
        return batch or commit(committer, orders)

    def deliver_and_cancel(batch):
        deliver(batch)
        if (point == "answered" and asked in batch.admission.results) or asked in batch.admission.waiting:
            task.cancel()

    monkeypatch.setattr(Committer, "commit", paused_commit)
    monkeypatch.setattr(writer, "_deliver", deliver_and_cancel)
    task = asyncio.create_task(writer.request_hold(asked))
    if point == "queued":
        asyncio.get_running_loop().call_soon(task.cancel)
    elif point in ("committing", "committed"):
        await until(reached.is_set)
        task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    released.set()

    writer.submit(Settle(blocker, charge(7)))
    # What an abandoned call leaves is queued behind the first flush.
    await writer.flush()
    await writer.flush()
    assert (rig.figures(), writer.depth) == ((7, 0), 0)
    was_held = second_attempt or point not in ("queued", "waiting")
    assert sorted(each.series.basis for each in rig.calls()) == ["none"] * was_held + ["provider"]


async def test_closing_turns_waiters_away_and_charges_open_holds(rig, engine, open_writer):
    account, writer = engine.start(), open_writer()
    rig.budget(100)
    await writer.request_hold(ask(account, 60))
    waiter = asyncio.create_task(writer.request_hold(ask(account, 60)))
    await until(lambda: writer.depth)
    await writer.close()
    for turned_away in (waiter, writer.request_hold(ask(account, 1))):
        with pytest.raises(UnwritableError, match="closed"):
            await turned_away
    assert [(each.series.basis, each.usage.tokens) for each in rig.calls()] == [("hold", 60)]


async def test_calls_that_come_during_a_commit_share_the_next(engine, open_writer, monkeypatch):
    monkeypatch.setattr(writer_module, "RENEW_EVERY_S", 3_600)
    account, writer = engine.start(), open_writer()
    await writer.flush()
    sizes, commit, may_commit = [], Committer.commit, threading.Event()

    def held_up(committer, commands):
        sizes.append(len(commands))
        may_commit.wait()
        return commit(committer, commands)

    monkeypatch.setattr(Committer, "commit", held_up)
    calls = [asyncio.create_task(writer.request_hold(ask(account, 1)))]
    await until(lambda: sizes)
    for _ in range(50):
        calls.append(asyncio.create_task(writer.request_hold(ask(account, 1))))
        await asyncio.sleep(0)
    may_commit.set()
    await asyncio.gather(*calls)
    assert sizes == [1, 50]


async def test_a_full_queue_refuses_at_once(engine, open_writer, monkeypatch):
    account, writer = engine.start(), open_writer()
    await writer.flush()
    monkeypatch.setattr(writer_module, "MAX_QUEUE", 2)
    answers = await asyncio.gather(*(call(writer, account, 1, 1) for _ in range(3)), return_exceptions=True)
    assert [type(answer) for answer in answers] == [Hold, Hold, UnwritableError]


async def test_an_order_that_cannot_be_stored_harms_no_other_and_leaves_nothing_held(
    rig, engine, open_writer
):
    account, writer = engine.start(), open_writer()
    holds = [await writer.request_hold(ask(account, tokens)) for tokens in (10, 20, 40, 80)]
    writer.submit(Settle(holds[0], charge(10**30)))
    writer.submit(Settle(holds[1], charge(1)._replace(model="\udc80")))
    writer.submit(Settle(holds[2], charge(3)))
    answers = await asyncio.gather(
        writer.request_hold(ask(account, 10**30, replaces=holds[3])),
        writer.request_hold(ask(rig.account("never-started"), 1)),
        call(writer, account, 500, 100),
        return_exceptions=True,
    )
    await writer.flush()
    assert [type(answer) for answer in answers] == [UnwritableError, UnwritableError, Hold]
    assert (rig.figures(), writer.failure) == ((10 + 20 + 3 + 100, 0), None)


@pytest.mark.parametrize("migrated_address", ["postgres"], indirect=True)
@pytest.mark.parametrize(
    ("model", "charged"), [("a\x00b", 10), (random.Random(0).randbytes(5000).hex(), 1)], ids=["nul", "long"]
)
async def test_a_name_that_postgresql_rejects_does_not_stall_the_writer(
    rig, engine, open_writer, model, charged
):
    """A call whose name cannot be stored is charged at its hold. A long name can be stored."""
    writer = open_writer()
    writer.submit(Settle(await writer.request_hold(ask(engine.start(), 10)), charge(1)._replace(model=model)))
    await writer.flush()
    assert (rig.figures(), writer.failure) == ((charged, 0), None)
