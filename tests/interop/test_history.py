"""What the real agents write is imported, and comes to the bill that the stand-in kept.

A release whose transcripts have changed shape fails here.
"""

import shutil
from collections import Counter
from decimal import Decimal

import pytest

from tests.interop.billing_provider import SEARCH_DOLLARS, Search
from tests.interop.caching_bill import CachingBill
from tests.interop.sessions import AGAIN, SESSIONS
from tests.interop.user import TALLYGATE

pytestmark = [pytest.mark.timeout(600), pytest.mark.parametrize("name", ["claude", "codex"])]
COUNTS = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens")


@pytest.fixture
async def user(name, tmp_path):
    async with CachingBill().serving(name, tmp_path) as user:
        await user.shell("git", "init", "-q", "-b", "work")
        await user.shell("git", "remote", "add", "origin", "https://example.com/acme/shop.git")
        await user.shell(
            "git", "-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "--allow-empty", "-m."
        )
        yield user


async def work(user, name, start=()):
    """A session with a hook, a search, a sub-agent and a compaction, which is resumed."""
    session = SESSIONS[name](user, start)
    script = user.model.script
    user.model.script = lambda ask: Search() if session.role(ask) == "search" else script(ask)
    await session.unattended()
    assert not any(session.exit_codes)
    return session


async def set_beside_ccusage(user, name, session, record_property):
    """Records its totals beside the bill for each kind of call, which explains any difference."""
    billed = Counter()
    for call in user.model.calls:
        billed[session.role(call.ask)] += call.usage.tokens
    record_property("tokens billed", f"{billed.total()}: {dict(billed)}")
    if ccusage := shutil.which("ccusage"):
        record_property(
            "ccusage", (await user.shell(ccusage, name, "daily", "--offline", "--json")).json["totals"]
        )


async def fork(user, name):
    if name == "claude":
        await user.shell("claude", "--continue", "--fork-session", "-p", AGAIN)
    else:
        await user.shell("codex", "exec", "fork", min(user.home.rglob("rollout-*")).stem[-36:], AGAIN)


async def imported(user, name, *options):
    found = (await user.tallygate("import", "--json", *options)).json[name]
    assert (found["not_understood_lines"], found["waiting_transcripts"]) == ([], 0)
    total = (await user.tallygate("report", "--json")).json["total"]
    assert tuple(total[each] for each in COUNTS) == user.model.total
    return found, Decimal(total["cost_usd"])


async def test_an_import_comes_to_the_bill(user, name, record_property):
    session = await work(user, name)
    await imported(user, name)
    await fork(user, name)
    await imported(user, name)
    _, dollars = await imported(user, name, "--again")
    record_property("billed and imported", f"${user.model.dollars}, ${dollars}")
    await set_beside_ccusage(user, name, session, record_property)
    # Codex keeps no count of its searches.
    unrecorded = user.model.billed["searches"] * SEARCH_DOLLARS if name == "codex" else 0
    assert dollars == user.model.dollars - unrecorded
    runs = (await user.tallygate("report", "--by", "run,label:repo,label:branch", "--json")).out
    assert runs.count("example.com/acme/shop") == runs.count('"work"') == 2


async def test_a_metered_session_is_counted_once(user, name):
    await work(user, name, (*TALLYGATE, "exec", "--"))
    found, _ = await imported(user, name)
    assert (found["total"]["calls"], found["metered_calls"] > 5) == (0, True)
    runs = (await user.tallygate("reconcile", "--check", "--json")).json["rows"]
    assert runs[0]["verdict"] == {"claude": "under-reported", "codex": "agrees"}[name]
    await fork(user, name)
    found, dollars = await imported(user, name)
    assert (found["total"]["calls"], found["bypassed_calls"], dollars) == (1, 0, user.model.dollars)
