"""A live run publishes how much it can still use."""

import asyncio

from ledger.rules.budgets import Account, Budget
from ledger.rules.scopes import agent_scope
from meter.proxy.events import EventStream, UsableChanged
from meter.proxy.run_meter import MeterConfig
from supervisor.config.registry import budgets
from supervisor.config.state.home import Home
from supervisor.metering.local_metering import LocalMetering
from supervisor.metering.service import MeteringService


async def test_the_tightest_budget_is_published_at_the_start_and_after_a_change_elsewhere(tallygate):
    home, events, changes = Home.open(), EventStream(), asyncio.Queue()
    events.subscribe(lambda event: isinstance(event, UsableChanged) and changes.put_nowait(event.usable))
    budgets.store(home, agent_scope("coder"), "tokens", "daily", 900, {})
    own = Budget(agent_scope("coder"), "tokens", "per_run", 500, stored=False)
    config = MeterConfig(Account("run-1", "coder", budgets=(own,)), None)
    async with MeteringService.open(home, asyncio.Future()) as metering:
        await metering.start()
        account = LocalMetering(metering, "token", lambda: config, events, "block")
        account.started(None)
        first = await changes.get()
        await asyncio.to_thread(budgets.give_run, home, "run-1", "tokens", 2_000)
        second = await changes.get()
        await account.end()
    assert [(each.window, each.usable) for each in (first, second)] == [("per_run", 500), ("daily", 900)]
