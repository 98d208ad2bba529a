"""The guarantee, with real processes: no overshoot in a race, and no call lost in a crash."""

import pytest

from tests import fork_server, postgres
from tests.load.chaos import chaos
from tests.load.hosts import Host
from tests.load.race import race


@pytest.fixture(autouse=True)
def forked_hosts(monkeypatch):
    monkeypatch.setattr(Host, "start_process", staticmethod(fork_server.start))


# A hundredth of each limit is more than the largest call needs, so 99% is spent in any order of calls.
@pytest.mark.parametrize(("unit", "limit"), [("tokens", 1_100_000), ("dollars", 5 * 10**9)])
async def test_64_clients_in_3_processes_use_a_budget_up_and_never_pass_it(
    tmp_path, ledger_address, unit, limit
):
    outcome = await race(tmp_path, ledger_address, unit, limit)
    assert 0.99 * limit <= outcome.at_first_refusal <= outcome.billed <= limit
    assert (outcome.in_ledger, outcome.held, outcome.differences) == (outcome.billed, 0, [])


async def test_every_call_is_charged_once_though_engines_are_killed_and_suspended(tmp_path, ledger_address):
    outcome = await chaos(tmp_path, ledger_address, rounds=3, suspensions=2)
    assert outcome.faults == []
    assert outcome.charged_at_hold > 0


@pytest.mark.usefixtures("postgres_cluster")
async def test_service_resumes_after_postgresql_restarts_and_crashes(tmp_path):
    with postgres.Cluster(fsync=False) as own:
        outcome = await chaos(tmp_path, own.create_database(), rounds=0, restart_database=own.restart)
    assert (outcome.faults, outcome.charged_at_hold, outcome.never_sent) == ([], 0, 0)
