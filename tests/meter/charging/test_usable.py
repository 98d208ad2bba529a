"""What is said to be usable is what a cached conversation can really spend."""

from ledger.queries.usable import usable_nanos
from ledger.rules.usable import tightest
from ledger.transactions.top_ups import top_up
from ledger.transactions.transaction import locked
from supervisor.output.refusals import room_to_resume, suggested_top_up
from tests.meter.caching_provider import DOLLAR, CachedConversation


async def test_the_figures_foretell_where_a_cached_conversation_ends(rig):
    conversation = CachedConversation(rig, rig.run(nanos=DOLLAR))
    await conversation.until_refused()
    spent = await conversation.spent()
    told = [tightest(each.standings, each.next_call) for each in rig.heard.standings]
    assert 0.7 * DOLLAR < spent < 0.8 * DOLLAR
    for really_left, usable in enumerate(reversed(told[1:])):
        assert abs(usable.calls_left - really_left) <= 1
        assert abs(usable.spent + usable.usable - spent) < 0.03 * DOLLAR
    # The first call costs ten times as much as the later ones, and must not be taken for their measure.
    assert len(told) - 2 <= told[0].calls_left <= 1.2 * len(told)


async def test_the_advised_top_up_pays_for_about_ten_more_calls(rig):
    conversation = CachedConversation(rig, rig.run(nanos=DOLLAR))
    await conversation.until_refused()
    before, [refusal] = len(rig.upstream.seen), rig.refusals
    with locked(rig.database) as transaction:
        top_up(transaction, refusal.standing, suggested_top_up(refusal))
    await conversation.until_refused()
    assert 9 <= len(rig.upstream.seen) - before <= 12


async def test_a_threshold_counts_from_what_is_usable(rig):
    await CachedConversation(rig, rig.run(nanos=DOLLAR)).until_refused()
    threshold, *_ = rig.events
    assert (threshold.kind, threshold.detail) == ("threshold", "80")
    assert 0.6 * DOLLAR < threshold.standing.spent < 0.66 * DOLLAR


async def test_the_calls_left_allow_for_a_conversation_that_grows_quickly(rig):
    await CachedConversation(rig, rig.run(nanos=DOLLAR), words_a_step=6_000).until_refused()
    told = [tightest(each.standings, each.next_call).calls_left for each in rig.heard.standings]
    assert len(told) > 6
    assert all(abs(said - really) <= 1 for really, said in enumerate(reversed(told[1:]))), told


async def test_the_ledger_alone_gives_the_same_usable_money(rig):
    conversation = CachedConversation(rig, rig.run(nanos=DOLLAR))
    for _ in range(3):
        await conversation.step()
    read = rig.heard.standings[-1]
    with rig.database.read() as connection:
        usable = usable_nanos(connection, read.standings[0])
    assert usable == tightest(read.standings, read.next_call).usable < read.standings[0].room - 0.1 * DOLLAR


async def test_the_room_to_resume_pays_for_about_ten_calls_after_the_cache_has_expired(rig):
    conversation = CachedConversation(rig, rig.run(nanos=DOLLAR // 2))
    await conversation.until_refused()
    before, [refusal] = len(rig.upstream.seen), rig.refusals
    conversation.run = rig.run(nanos=room_to_resume(refusal))
    conversation.forget()
    await conversation.until_refused()
    assert 9 <= len(rig.upstream.seen) - before <= 13
