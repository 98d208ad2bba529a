"""Fixtures for every test: a clean environment, and a ledger on each database."""

import gc
import os
import shutil
import signal
import tempfile

import pytest

from ledger.store.database import Database
from supervisor.config.state.credentials import is_credential
from tests import postgres
from tests.requirements import SHARED, lacking

# A shell ignores Ctrl-C for what it runs in the background, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Modules and tests last for the whole session, so the garbage collector need never look at them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


def pytest_runtest_setup(item):
    for mark in item.iter_markers("shared_data"):
        if not (SHARED / mark.args[0]).exists():
            lacking(f"../shared/{mark.args[0]} is absent")


@pytest.fixture(scope="session")
def homes(tmp_path_factory):
    """`mktemp` lists its folder to find a free number, which is slow once thousands of tests have run."""
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, homes):
    """No test may reach the developer's ledger, keys, keyring or proxies."""
    for name, value in list(os.environ.items()):
        if name.upper().endswith("_PROXY") or name.startswith("TALLYGATE_TZ") or is_credential(name, value):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TALLYGATE_HOME", tempfile.mkdtemp(dir=homes, prefix=""))
    monkeypatch.setenv("XDG_STATE_HOME", tempfile.mkdtemp(dir=homes, prefix=""))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")


@pytest.fixture(scope="session")
def postgres_cluster():
    if reason := postgres.missing():
        lacking(reason)
    with postgres.Cluster(fsync=False) as cluster:
        yield cluster


@pytest.fixture
def postgres_url(postgres_cluster):
    """The URL of an empty database."""
    url = postgres_cluster.create_database()
    yield url
    postgres_cluster.drop_database(url)


@pytest.fixture(params=["sqlite", "postgres"])
def ledger_address(request, tmp_path):
    """Where a new ledger can be opened: a Path, then a URL."""
    return tmp_path / "ledger.db" if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture(scope="session")
def empty_ledger(tmp_path_factory):
    """A SQLite ledger to copy."""
    Database(path := tmp_path_factory.mktemp("empty") / "ledger.db").close()
    return path


@pytest.fixture(scope="session")
def empty_postgres_ledger(postgres_cluster):
    Database(url := postgres_cluster.create_database()).close()
    return url


@pytest.fixture(params=["sqlite", "postgres"])
def migrated_address(request, tmp_path):
    """As `ledger_address`, with a copy of an empty ledger already there, which saves the migrations."""
    if request.param == "sqlite":
        yield shutil.copy(request.getfixturevalue("empty_ledger"), tmp_path / "ledger.db")
    else:
        cluster = request.getfixturevalue("postgres_cluster")
        yield (url := cluster.create_database(request.getfixturevalue("empty_postgres_ledger")))
        cluster.drop_database(url)
