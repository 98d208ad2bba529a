"""Fixtures that drive the real command, and a stand-in upstream for it to call."""

import asyncio
import contextlib
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

from supervisor.cli.try_out.stand_in.model import StandInModel
from tests import fork_server

ROOT = Path(__file__).parents[2]
TALLYGATE = [sys.executable, "-m", "supervisor"]
PATIENCE_SECONDS = 90


def alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        before = time.thread_time()
        if value := condition():
            return value
        assert time.monotonic() < deadline, "The condition never came true."
        # A costly condition must leave the processor to whatever it waits for.
        time.sleep(max(0.01, 2 * (time.thread_time() - before)))


@pytest.fixture(autouse=True)
def used_before(clean_environment, empty_ledger):
    """The state folder has an empty ledger, since making one takes longer than most commands do."""
    return Path(shutil.copy(empty_ledger, os.environ["TALLYGATE_HOME"]))


@pytest.fixture
def first_use(used_before):
    """The state folder is empty."""
    used_before.unlink()


@pytest.fixture
def until():
    """`until(condition)` blocks until the condition is true, and gives its value."""
    return wait_until


@pytest.fixture
def soon():
    """`await soon(condition)` is `until` for a test whose event loop must keep running."""
    return lambda condition: asyncio.to_thread(wait_until, condition)


class Command:
    """The real command. `env` adds to the test's environment; None there removes a variable.

    A test that reads the command's arguments or variables from outside must set `forks` to False.
    """

    def __init__(self):
        self.forks = True
        self.started = []
        self.homes = set()

    def start(self, *arguments, env=None, **options):
        """Gives the Popen, with three text pipes unless told otherwise."""
        variables = {
            name: str(text) for name, text in {**os.environ, **(env or {})}.items() if text is not None
        }
        self.homes.add(variables.get("TALLYGATE_HOME"))
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        launch = fork_server.start if self.forks else partial(subprocess.Popen, start_new_session=True)
        process = launch(
            [*TALLYGATE, *map(str, arguments)],
            env={"PYTHONPATH": str(ROOT), **variables},
            **{"text": True, **pipes, **options},
        )
        self.started.append(process)
        return process

    def __call__(self, *arguments, input=None, code=None, **options):
        """Gives the CompletedProcess. It must show no traceback, and exit with `code` if that is given."""
        process = self.start(*arguments, **options)
        out, err = process.communicate(input, timeout=PATIENCE_SECONDS)
        assert "Traceback" not in str(err), err
        assert code in (None, process.returncode), (process.returncode, out, err)
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def json(self, *arguments, code=0, **options):
        return json.loads(self(*arguments, code=code, **options).stdout)


def end_tree(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()


def end_host(home):
    """The pid may be stale, so it counts only if that process was given this state folder."""
    with contextlib.suppress(FileNotFoundError, psutil.Error):
        host = psutil.Process(json.loads((Path(home) / "host.json").read_bytes())["pid"])
        if host.pid != os.getpid() and host.environ().get("TALLYGATE_HOME") == home:
            end_tree(host)


@pytest.fixture
def tallygate(clean_environment):
    command = Command()
    yield command
    for process in command.started:
        # A fork is gone a moment before its exit code arrives.
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.poll() is None:
                end_tree(psutil.Process(process.pid))
        with contextlib.suppress(BrokenPipeError), process:
            pass
    for home in filter(None, command.homes):
        end_host(home)


class Upstream(StandInModel):
    """`requests` has the path and headers of every request. While `open` is clear, replies wait.

    A handler in `instead` answers in the model's place.
    """

    def __init__(self):
        super().__init__()
        self.requests = []
        self.instead = None
        self.open = threading.Event()
        self.open.set()

    async def _answer(self, request):
        await request.read()
        self.requests.append((request.path_qs, request.headers.copy()))
        while not self.open.is_set():
            await asyncio.sleep(0.01)
        return await (self.instead or super()._answer)(request)


@pytest.fixture
def upstream():
    """Served from a thread, so that a test may block. See `url`, `calls`, `total` and `output_tokens`."""
    model, loop = Upstream(), asyncio.new_event_loop()
    loop.run_until_complete(model.__aenter__())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    yield model
    model.open.set()
    asyncio.run_coroutine_threadsafe(model.__aexit__(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
