"""For a session that we metered, the transcript is a second tier."""

import time

import pytest

from ledger.rules.commands import EndRun, Settle
from ledger.rules.details import Details
from tests.ledger.rig import Rig, charge
from tests.supervisor.reports.transcripts.written import (
    START_MS,
    append,
    codex_opening,
    codex_record,
    reply,
    running_total,
    stamp,
    usage,
)
from tests.supervisor.viewing import ledger_path


@pytest.fixture
def rig():
    rig = Rig(ledger_path())
    rig.now_ms = START_MS
    yield rig
    rig.close()


def meter(rig, *calls):
    """One run of a minute. Each call is its input, its output and its details."""
    engine = rig.engine()
    account = engine.start("coder")
    for *counts, details in calls:
        engine.commit(Settle(engine.hold(account, 10_000), charge(*counts)._replace(details=details)))
    rig.now_ms += 60_000
    engine.commit(EndRun(account.run))
    return account.run


def verdicts(user):
    return [run["verdict"] for run in user.json("reconcile")["rows"]]


@pytest.mark.parametrize(
    "details",
    [Details(request_id="req_1"), Details(request_id="msg_1"), Details(session="one"), Details()],
    ids=["request id", "message id", "session", "no details"],
)
def test_a_metered_call_is_not_counted_again(user, rig, details):
    meter(rig, (1_000, 100, details))
    append(user.claude(), reply(1))
    assert user.imported() == user.imported("--again") == (1, 1_000, 100)
    assert (verdicts(user), rig.figures()) == (["agrees"], (1_100, 0))


def test_codex_is_matched_by_its_session_and_counts(user, rig):
    meter(rig, (1_000, 100, Details("req_x", session="one")), (1_000, 100, Details(session="other")))
    append(user.codex(), *codex_opening("one"), codex_record(1), codex_record(2))
    assert user.imported() == (3, 3_000, 300)


def test_reconcile_shows_what_the_transcript_lacks(user, rig):
    run = meter(rig, (1_000, 100, Details("req_1", session="one")), (777, 7, Details("req_2", session="one")))
    append(user.claude(), reply(1), running_total(1_777, 107))
    assert user.imported() == (2, 1_777, 107)
    assert verdicts(user) == ["under-reported"]
    assert "777" in user.says("reconcile", "--run", run).partition("no partner in the other tier: 1")[2]


def test_reconcile_shows_what_went_around_the_meter(user, rig):
    run = meter(rig, (1_000, 100, Details("req_1", session="one")), (9_000, 900, Details(session="one")))
    append(user.claude(), reply(1), reply(2, counts=usage(555, 5)))
    assert f"1 call went around the meter. See: tallygate reconcile --run {run}" in user.says("import")
    assert "bypassed" in user.says("reconcile", "--check", code=1)
    assert (user.imported(), rig.figures(), rig.differences()) == ((3, 10_555, 1_005), (11_000, 0), [])


def test_a_session_that_went_on_without_us_gets_a_run_for_the_rest(user, rig):
    meter(rig, (1_000, 100, Details("req_1", session="one")), (500, 50, Details(session="one")))
    append(user.claude(), reply(1), running_total(1_500, 150), reply(100), running_total(2_800, 280))
    assert user.imported() == (4, 2_800, 280)
    assert verdicts(user) == ["under-reported", "self-reported-only"]


def test_a_call_that_is_not_yet_settled_waits(user, rig):
    rig.now_ms = int(time.time() * 1000) - 10_000
    engine = rig.engine()
    hold = engine.hold(engine.start(), 10_000)
    append(user.claude(), reply(1, timestamp=stamp(1, rig.now_ms)))
    assert user.json("import")["claude"]["waiting_transcripts"] == 1
    engine.commit(Settle(hold, charge(1_000, 100)._replace(details=Details("req_1"))))
    assert user.imported() == (1, 1_000, 100)
    assert verdicts(user) == ["agrees"]


def test_a_metered_session_that_is_resumed_without_the_meter_begins_with_its_earlier_turns(user, rig):
    meter(rig, (1_000, 100, Details("req_1", session="one")))
    later = reply(2, counts=usage(9_000, 100)) | {"timestamp": stamp(7_200)}
    append(user.claude(), reply(1), later)
    user.imported()
    said = " ".join(user.says("explain").split())
    assert "first prompt (1,000 tokens)" in said
    assert "resumed or forked (8,000 tokens)" in said
