"""A test host in either mode of the fence."""

import shlex
import shutil
import sys

import pytest

from tests.fenced_host import fenced_host

both_modes = pytest.mark.parametrize("mode", ["namespace", "ports"])


def python(code):
    return shlex.join([sys.executable, "-c", f"from socket import *; {code}"])


def blocked(done):
    return {(each["host"], each["port"]): each["count"] for each in done.result["fence"]["blocked"]}


@pytest.fixture
def mode():
    return "namespace"


@pytest.fixture
def host(tmp_path, mode, empty_ledger):
    (state := tmp_path / "state").mkdir(mode=0o700)
    shutil.copy(empty_ledger, state)
    with fenced_host(tmp_path, mode) as host:
        yield host
