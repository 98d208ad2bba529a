"""A label that a call adds in its header brings no more money."""

import sys
from urllib.parse import urlsplit

import pytest

from tests.supervisor.operating import cli, cli_json, fetch, serve

PROGRAM = """
import os
from tests.supervisor.host.test_call_labels import is_ever_refused
print(is_ever_refused(os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"], "task"))
"""


def is_ever_refused(url, key, label):
    """Each call gives the label a new value, and fits in the budget by itself."""
    path = f"{urlsplit(url).path}/chat/completions"
    statuses = [fetch(url, path, key, headers={"x-tallygate-labels": f"{label}={n}"})[0] for n in range(12)]
    assert statuses[0] == 200
    return 402 in statuses


@pytest.fixture(autouse=True)
def budgets(tallygate, upstream):
    upstream.output_tokens = 1_000
    for label in ("person", "task"):
        cli("budget", "set", "6k tokens", "--label", f"{label}=*")


def test_an_agent_stays_in_the_balance_of_its_unlabelled_runs(tallygate, upstream):
    cli("budget", "remove", "--label", "person=*")
    done = tallygate("exec", "--upstream", upstream.url, "--", sys.executable, "-c", PROGRAM, code=7)
    assert done.stdout == "True\n"
    cli("adjust", "c1", "--output-tokens", "1", "--reason", "A correction reaches the same balances.")
    cli("verify")


@pytest.mark.parametrize(("label", "other"), [("person", "task"), ("task", "person")])
def test_the_holder_of_a_key_may_name_a_task_but_not_become_another_person(tallygate, upstream, label, other):
    cli("budget", "remove", "--label", f"{other}=*")
    cli("agent", "register", "dev")
    cli("agent", "config", "set", "dev", "metering.upstream_base_url", upstream.url)
    key = cli_json("key", "create", "dev")["key"]
    url = serve(tallygate).url
    assert is_ever_refused(url, key, label) == (label == "person")
    cli("adjust", "c1", "--output-tokens", "1", "--reason", "A correction reaches the same balances.")
    cli("verify")
