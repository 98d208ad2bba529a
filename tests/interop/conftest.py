"""Run real agents only where they can reach nothing but loopback, each in a home of its own."""

import fcntl
import os
import socket
import struct
from contextlib import suppress
from pathlib import Path

import pytest

from supervisor.cli.try_out.stand_in.model import StandInModel
from tests.interop.agents import AGENTS
from tests.interop.provider import Provider
from tests.interop.user import User

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    others = [name for _, name in socket.if_nameindex() if name != "lo"]
    if others or "INTEROP_AGENTS" not in os.environ:
        pytest.fail("Real agents run only in a namespace with nothing but loopback. Run: make interop", False)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


@pytest.fixture(autouse=True)
def no_placeholders_left():
    """Codex's sandbox makes empty folders in /tmp, and leaves them if it is killed during a command.

    With a /tmp/.git, every later test's project would seem to be inside that repository.
    """
    absent = [
        path for name in (".git", ".agents", ".aws", ".codex") if not (path := Path("/tmp", name)).exists()
    ]
    yield
    for path in absent:
        with suppress(OSError):
            path.rmdir()


def pytest_collection_modifyitems(config, items):
    chosen = os.environ.get("INTEROP_AGENTS", "").split() or AGENTS
    left_out = [
        item
        for item in items
        if "name" in item.fixturenames
        and item.nodeid.startswith("tests/interop/")
        and item.callspec.params["name"] not in chosen
    ]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture
async def user(name, tmp_path):
    async with StandInModel() as model:
        user = User(name, tmp_path, model)
        try:
            yield user
        finally:
            user.end_what_is_left()


@pytest.fixture
async def at_home(name, tmp_path):
    """A user whose agent finds the stand-in at its provider's own address."""
    async with Provider().serving(name, tmp_path) as user:
        yield user


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.getreports("passed"):
        for figure, value in report.user_properties:
            terminalreporter.write_line(f"{report.head_line}: {figure}: {value}")
