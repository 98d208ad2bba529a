"""When a model is told of its budget."""

import pytest

from ledger.rules.usable import Usable
from supervisor.metering.status import hook
from supervisor.metering.status.notices import NOTICES, Level, Notices
from supervisor.output.advice import without_advice

ENOUGH, LOW, LAST = (NOTICES[each] for each in Level)


def left(percent, calls):
    return Usable("all", "dollars", "per_run", 100, 100 - percent, percent, 0, calls)


@pytest.mark.parametrize(
    "steps",
    [
        [(100, None, None), (21, 9, None), (20, 8, LOW), (15, 4, None), (12, 3, LAST), (0, 0, None)],
        [(70, 3, LAST), (50, 2, None)],
        [(20, 8, LOW), (23, 9, None), (19, 7, None), (9, 3, LAST), (9, 4, None), (7, 3, None)],
        [(9, 3, LAST), (60, 30, ENOUGH), (50, 25, None), (20, 9, LOW)],
        [(9, 3, LAST), (18, 8, None), (9, 3, LAST)],
    ],
    ids=["in order", "a small budget", "figures that waver", "a top-up", "a small top-up"],
)
def test_each_change_is_told_once(steps):
    notices = Notices()
    assert [notices.take("main", left(*step[:2])) for step in steps] == [step[2] for step in steps]


def test_each_conversation_is_told():
    notices = Notices()
    assert [notices.take(each, left(20, 8)) for each in ("main", "helper", "main")] == [LOW, LOW, None]
    assert [notices.take(each, None) for each in ("main", "new")] == [ENOUGH, None]


@pytest.mark.parametrize(("told", "notice"), [([], None), ([ENOUGH, LAST], ENOUGH), ([LOW, ENOUGH], None)])
def test_a_resumed_session_is_told_that_an_earlier_warning_is_over(tmp_path, told, notice):
    (transcript := tmp_path / "session.jsonl").write_text("\n".join(told))
    notices, was_warned = Notices(), hook.was_warned(str(transcript))
    assert [notices.take("main", left(100, None), was_warned) for _ in range(2)] == [notice, None]


@pytest.mark.parametrize("notice", NOTICES.values())
def test_no_notice_says_how_to_raise_a_limit(notice):
    assert without_advice(notice) == notice
    assert not any(word in notice.lower() for word in ("tallygate", "raise", "top"))


@pytest.mark.parametrize("count", [1, 2, 4])
def test_conversations_that_work_at_once_each_have_their_last_calls(count):
    notices, told_at = Notices(), {}
    for calls in range(40, 0, -1):
        if notices.take(f"helper {calls % count}", left(50, calls)) == LAST:
            told_at[calls % count] = calls
    assert sorted(told_at.values()) == list(range(2 * count + 1, 3 * count + 1))


def test_sub_agents_that_are_done_do_not_bring_the_last_notice_forward():
    notices = Notices()
    for each in ("main", "one", "two", "one", "two"):
        notices.take(each, left(90, 30))
    assert [notices.take("main", left(50, calls)) for calls in (6, 5, 4, 3)] == [None, None, None, LAST]
