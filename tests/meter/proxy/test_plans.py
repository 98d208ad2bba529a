"""Calls on a subscription: what they count in, how extra usage is held, and `plan.stop_at`."""

import asyncio
import time

import pytest
from aiohttp import web

from ledger.queries.plans import current_plans, current_shares
from ledger.rules.budgets import Budget
from ledger.rules.plans import TRUSTED_MS
from ledger.rules.scopes import EVERYTHING
from ledger.store.stored_budgets import standing
from ledger.transactions.corrections import set_budget
from ledger.transactions.transaction import locked
from meter.dialects.plans import reading_from, reading_in
from meter.policy.rules import Policy
from meter.proxy.known_plans import KnownPlans, now_ms
from meter.transport.upstream import Upstream
from supervisor.output.events import event_text
from tests.meter.rig import until
from tests.meter.samples import CLAUDE, MESSAGES, RESPONSES, ask, message, response
from tests.plan_provider import USAGE_ROUTES, PlanState

CENT = 10**7
LOGIN = {"Authorization": "Bearer sk-ant-oat01-made-up"}
CHATGPT = {"Authorization": "Bearer made-up", "chatgpt-account-id": "made-up"}
UNIFIED = "anthropic-ratelimit-unified-"


class Subscriber:
    """Each reply has as many output tokens as its cap allows, up to `writes`."""

    def __init__(self, rig):
        self.rig, self.plan, self.writes, self.served, self.asked = rig, PlanState(), 2_000, 0, 0
        rig.upstream.script = self._answer

    async def _answer(self, request):
        if request.path.endswith(USAGE_ROUTES):
            self.asked += 1
            return self.plan.usage(request.path)
        seen, is_chatgpt = self.rig.upstream.seen[-1], "chatgpt-account-id" in request.headers
        if is_chatgpt and seen.caps:
            return web.json_response({"detail": "Unsupported parameter: max_output_tokens"}, status=400)
        self.served += 1
        usage = {"input_tokens": 10, "output_tokens": min([self.writes, *seen.caps.values()])}
        body = (response(model="gpt-5") if is_chatgpt else message()) | {"usage": usage}
        return web.json_response(body, headers=self.plan.headers(is_chatgpt))

    def run(self, **terms):
        return self.rig.run(upstream=Upstream(self.rig.upstream_url), provider="maker", **terms)

    async def call(self, run, headers=LOGIN):
        if "chatgpt-account-id" in headers:
            reply = await run.send(RESPONSES, {"model": "gpt-5", "input": "Hello"}, headers=headers)
        else:
            reply = await run.send(MESSAGES, ask(CLAUDE, max_tokens=2_000), headers=headers)
        await self.rig.settled()
        return reply.status

    def store(self, cents, window="daily", unit="dollars"):
        self.budget = Budget(EVERYTHING, unit, window, cents * CENT)
        with locked(self.rig.database) as transaction:
            set_budget(transaction, self.budget)

    def spent(self, run):
        with self.rig.database.read() as connection:
            return standing(connection, self.budget, now_ms(), run.id).spent


@pytest.fixture
def user(rig):
    return Subscriber(rig)


async def payers(run):
    return [call.series.credential for call in await run.calls() if call.series.basis != "none"]


@pytest.mark.parametrize("login", [LOGIN, CHATGPT])
@pytest.mark.parametrize("window", ["daily", "per_run"])
async def test_a_plan_works_under_a_stored_budget_of_nothing(user, login, window):
    user.store(0, window)
    run = user.run()
    assert [await user.call(run, login) for _ in range(3)] == [200] * 3
    assert (user.spent(run), user.asked, await payers(run)) == (0, 1, ["subscription"] * 3)


async def test_the_provider_is_not_asked_while_nothing_is_in_the_way(user):
    user.store(100)
    run = user.run(nanos=100 * CENT)
    assert (await user.call(run), user.spent(run), user.asked) == (200, 0, 0)


async def test_a_runs_own_budget_binds_it_whoever_pays(user):
    user.store(1_000, "per_run")
    run = user.run(nanos=6 * CENT)
    assert [await user.call(run) for _ in range(3)] == [200, 200, 402]
    assert sum(call.cost_nanos for call in await run.calls()) <= 6 * CENT


@pytest.mark.parametrize(("login", "cents"), [(LOGIN, 10), (CHATGPT, 135)])
async def test_extra_usage_that_begins_unannounced_passes_no_limit(user, rig, login, cents):
    user.store(cents)
    user.plan.allows_extra, run = True, user.run()
    assert (await user.call(run, login), user.spent(run)) == (200, 0)
    user.plan.used = 100
    statuses = await asyncio.gather(*(user.call(run, login) for _ in range(8)))
    assert set(statuses) == {200, 402}
    assert 0 < user.spent(run) <= cents * CENT
    assert set((await payers(run))[1:]) == {"extra-usage"}
    assert "overshoot" not in [event.kind for event in rig.events]


@pytest.mark.parametrize("login", [LOGIN, CHATGPT])
@pytest.mark.parametrize("change", [{"allows_extra": True}, {"has_usage_route": False}])
async def test_a_call_that_could_be_billed_needs_room(user, login, change):
    user.store(0)
    user.plan = PlanState(**change)
    assert (await user.call(user.run(), login), user.served) == (402, 0)


async def test_an_old_word_that_extra_usage_is_off_is_not_relied_on(user, monkeypatch):
    user.store(0)
    run = user.run()
    assert await user.call(run) == 200
    user.plan.allows_extra, later = True, time.time_ns() + (TRUSTED_MS + 1) * 10**6
    monkeypatch.setattr(time, "time_ns", lambda: later)
    assert (await user.call(run), user.served) == (402, 1)


async def test_a_provider_that_bills_against_its_word_is_recorded(user, rig):
    user.store(1)
    run = user.run()
    await user.call(run)
    user.plan.used, user.plan.allows_extra = 100, True
    assert [await user.call(run), await user.call(run)] == [200, 402]
    assert [event.detail for event in rig.events if event.kind == "overshoot"] == ["provider"]


@pytest.mark.parametrize(
    "headers", [CHATGPT | {"Authorization": "Bearer sk-own"}, LOGIN | {"x-api-key": "own"}]
)
async def test_a_key_that_is_dressed_as_a_login_is_billed(user, headers):
    user.store(1_000)
    run = user.run()
    assert (await user.call(run, headers), await payers(run)) == (200, ["own"])
    assert user.spent(run) > 0


@pytest.mark.parametrize("login", [LOGIN, CHATGPT])
async def test_a_login_with_no_plan_is_billed_from_its_first_call(user, login):
    user.plan.headers = lambda _: {}
    user.plan.usage = lambda _: web.json_response({"extra_usage": None, "rate_limit": None})
    user.store(1_000)
    run = user.run()
    assert [await user.call(run, login) for _ in range(2)] == [200, 200]
    assert (await payers(run), user.asked) == (["extra-usage"] * 2, 1)
    assert user.spent(run) > 0


@pytest.mark.parametrize("has_credits", [False, True])
async def test_a_call_that_takes_no_cap_is_held_whole(user, rig, has_credits):
    user.plan.allows_extra, user.writes = has_credits, 20_000
    assert (await user.call(user.run(nanos=10 * CENT), CHATGPT), user.served) == (402, 0)
    assert await user.call(user.run(nanos=1_000 * CENT), CHATGPT) == 200
    assert [event for event in rig.events if event.kind == "overshoot"] == []


@pytest.mark.parametrize("login", [LOGIN, CHATGPT])
async def test_stop_at_refuses_only_the_runs_that_have_it(user, rig, login):
    run, user.plan.used = user.run(policy=Policy(plan_stop_at=8_000)), 79
    assert await user.call(run, login) == 200
    user.plan.used = 80
    assert [await user.call(run, login) for _ in range(2)] == [200, 402]
    assert await user.call(user.run(), login) == 200
    rig.shared.plans, user.plan.has_usage_route = KnownPlans(rig.database, rig.writer), False
    assert await user.call(user.run(policy=Policy(plan_stop_at=8_000)), login) == 402
    assert (await run.calls())[-1].series.outcome == "refused"


async def test_stop_at_is_one_event_for_the_runs_webhook(user, rig):
    user.plan.used, run = 90, user.run(policy=Policy(webhook="secret:HOOK", plan_stop_at=8_000))
    assert [await user.call(run) for _ in range(2)] == [402, 402]
    await run.calls()
    [event] = rig.events
    assert (event.kind, event.webhook) == ("plan", "secret:HOOK")
    assert "The plan's 5h window has reached plan.stop_at, which is 80%" in event_text(event)


async def test_under_wait_a_call_goes_when_the_window_resets(user, monkeypatch):
    user.plan.used, run = 90, user.run(policy=Policy(breach_action="wait", plan_stop_at=8_000))
    call = asyncio.create_task(user.call(run))
    await until(lambda: run.meter.waiting_calls)
    assert user.served == 0
    later, user.plan = user.plan.reset_s * 10**9, PlanState(0, reset_s=user.plan.reset_s + 18_000)
    monkeypatch.setattr(time, "time_ns", lambda: later)
    assert await call == 200


async def test_a_rise_is_shared_among_the_runs_across_a_renewed_login(user, rig):
    first, second = user.run(), user.run()
    for run, used, token in [(first, 10, "a"), (first, 12, "a"), (second, 15, "b"), (first, 18, "b")]:
        user.plan.used = used
        await user.call(run, {"Authorization": f"Bearer sk-ant-oat01-{token}"})
    with rig.database.read() as connection:
        [plan], shares = current_plans(connection, now_ms()), current_shares(connection, now_ms())
        assert current_plans(connection, 1000 * user.plan.week_reset_s) == []
    assert plan.windows[0] == ("5h", 1_800, 1000 * user.plan.reset_s)
    assert {each.run: each.used for each in shares if each.window == "5h"} == {first.id: 600, second.id: 200}


@pytest.mark.parametrize(
    ("headers", "windows", "allows_extra", "is_extra"),
    [
        ({f"{UNIFIED}overage-in-use": "true", f"{UNIFIED}overage-utilization": "0.5"}, [], True, True),
        (
            {f"{UNIFIED}7d_oi-Utilization": "1.02", f"{UNIFIED}grace-5h-utilization": "1"},
            [("7d_oi", 10_200)],
            False,
            False,
        ),
        ({f"{UNIFIED}status": "rejected", f"{UNIFIED}overage-status": "rejected"}, [], False, False),
        (
            {
                "x-codex-primary-used-percent": "12.5",
                "x-codex-primary-window-minutes": "299",
                "x-codex-secondary-used-percent": "0",
            },
            [("5h", 1_250)],
            False,
            False,
        ),
        (
            {"x-codex-spark-primary-used-percent": "100", "x-codex-credits-unlimited": "1"},
            [("primary_spark", 10_000)],
            True,
            True,
        ),
    ],
)
def test_headers(headers, windows, allows_extra, is_extra):
    reading = reading_in(headers, 0)
    assert [each[:2] for each in reading.windows] == windows
    assert (reading.allows_extra, reading.is_extra) == (allows_extra, is_extra)


@pytest.mark.parametrize("text", ["", "nan", "inf", "-1", "9" * 400, "half", "{}", "[]", '{"error": {}}'])
def test_what_is_not_understood_is_no_reading(text):
    assert reading_in({f"{UNIFIED}5h-utilization": text, "x-codex-primary-used-percent": text}, 0) is None
    assert [reading_from(text.encode(), is_chatgpt, 0) for is_chatgpt in (True, False)] == [None, None]
