"""The commands that people type most do not load what is slow to import and of no use to them."""

import re
import subprocess
import sys

import pytest

from supervisor.config.state.home import Home
from tests.supervisor.conftest import TALLYGATE

NEVER = {
    *("alembic", "cryptography", "jinja2", "keyring", "prometheus_client", "rich.console"),
    *("sqlalchemy.dialects.postgresql", "sqlalchemy.orm", "tomlkit"),
}
FOR_RUNS = {"aiohttp", "genai_prices", "meter.dialects", "supervisor.config.presets"}


def imported(*command):
    done = subprocess.run([sys.executable, "-X", "importtime", *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return set(re.findall(r"\| +([\w.]+)$", done.stderr, re.MULTILINE))


@pytest.mark.parametrize(
    ("command", "needless"),
    [
        ("budget list", FOR_RUNS),
        ("runs", FOR_RUNS | {"psutil"}),
        ("exec -- true", {"genai_prices", "supervisor.host"}),
    ],
)
def test_a_command_imports_only_what_it_needs(command, needless):
    Home.open().database().close()
    found = imported(*TALLYGATE[1:], *command.split())
    assert "sqlalchemy.dialects.sqlite.base" in found
    assert found & (NEVER | needless) == set()


def test_prices_load_while_the_program_starts_and_before_it_calls(upstream):
    command = [sys.executable, "-X", "importtime", *TALLYGATE[1:], "exec", "--upstream", upstream.url, "cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        assert any(line.endswith(" genai_prices\n") for line in run.stderr)
        run.communicate()
    assert run.returncode == 0
