"""Start the command by forking a process that has already imported it.

Most of a short command's time goes into imports. A fork is still a process of its own, with its own session,
streams, variables, signals and exit. But /proc shows the server's arguments and variables for it, and it
cannot show what a command imports. A test of those things must start a new interpreter, with `subprocess`.
"""

import atexit
import gc
import importlib
import json
import os
import re
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "supervisor"]
_STREAMS = ("stdin", "stdout", "stderr")
# The interpreter and its libraries read these as they load, and other processes read the last two in /proc.
_FIXED_AT_START = re.compile(r"PYTHON[A-Z]+|LANG|LC_.*|LD_.*|SSL_.*|TALLYGATE_(PARENT|RUN)")
_NOT_IMPORTED = {"__main__", "migrations", "patches", "isolation", "for_api"}
# The source imports these only when it needs them.
_LIBRARIES = (
    *("alembic.command", "alembic.config", "sqlalchemy.dialects.sqlite", "sqlalchemy.dialects.postgresql"),
    *("psycopg", "cryptography.fernet", "keyring", "tomlkit", "uvloop"),
)


def _fixed(variables):
    found = {name: value for name, value in variables.items() if _FIXED_AT_START.fullmatch(name)}
    return {"PYTHONPATH": str(ROOT)} | found


# The server has only these.
VARIABLES = _fixed(os.environ)


def start(command, env, **options):
    """As `subprocess.Popen`, in a new session. It forks unless the command needs a new interpreter."""
    can_fork = (
        sys.platform == "linux"
        and command[: len(COMMAND)] == COMMAND
        and _fixed(env) == VARIABLES
        and options.keys() <= {*_STREAMS, "text", "cwd"}
    )
    if can_fork:
        return Fork(command, env, **options)
    return subprocess.Popen(command, env=env, **{"start_new_session": True, **options})


def run(command, env, input=None):
    """As `subprocess.run`, with the output captured as text."""
    with start(command, env, text=True, **dict.fromkeys(_STREAMS, subprocess.PIPE)) as process:
        try:
            out, err = process.communicate(input)
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, out, err)


def _in_thread(function, *arguments):
    future = Future()

    def call():
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future


class Fork:
    """It has as much of the interface of `subprocess.Popen` as the tests use. No stream may be a terminal."""

    def __init__(self, command, env, text=False, cwd=None, **streams):
        self.args, self._talk = command, None
        line, servers_end = socket.socketpair()
        with ExitStack() as theirs:
            theirs.enter_context(servers_end)
            descriptors = [self._open(name, streams.get(name), text, theirs) for name in _STREAMS]
            socket.send_fds(_server(), [b"."], [servers_end.fileno(), *descriptors])
        umask = int(re.search(r"Umask:\s*(\d+)", Path("/proc/self/status").read_text())[1], 8)
        with line:
            request = [command[len(COMMAND) :], dict(env), os.path.abspath(cwd or "."), umask]
            line.sendall(json.dumps(request).encode() + b"\n")
            self._answers = line.makefile()
        self.pid = int(self._answers.readline())
        self._exit = _in_thread(self._read_exit_code)

    def _open(self, name, given, text, theirs):
        """Set the attribute for our end of a stream, and give the descriptor of the command's end."""
        setattr(self, name, None)
        if given == subprocess.PIPE:
            reader, writer = os.pipe()
            ours, descriptor, mode = (writer, reader, "w") if name == "stdin" else (reader, writer, "r")
            setattr(self, name, os.fdopen(ours, mode if text else f"{mode}b"))
        elif given == subprocess.DEVNULL:
            descriptor = os.open(os.devnull, os.O_RDWR)
        elif given is None:
            return _STREAMS.index(name)
        else:
            return given if isinstance(given, int) else given.fileno()
        theirs.callback(os.close, descriptor)
        return descriptor

    def _read_exit_code(self):
        with self._answers:
            return int(self._answers.readline())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for stream in filter(None, (self.stdout, self.stderr, self.stdin)):
            with suppress(BrokenPipeError):
                stream.close()
        self.wait()

    def poll(self):
        return self._exit.result() if self._exit.done() else None

    returncode = property(poll)

    def wait(self, timeout=None):
        if wait([self._exit], timeout).not_done:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def communicate(self, input=None, timeout=None):
        self._talk = self._talk or [
            _in_thread(self._send, input),
            *(_in_thread(each.read if each else lambda: None) for each in (self.stdout, self.stderr)),
        ]
        if wait([*self._talk, self._exit], timeout).not_done:
            raise subprocess.TimeoutExpired(self.args, timeout)
        _, out, err = (each.result() for each in self._talk)
        return out, err

    def _send(self, input):
        if self.stdin and not self.stdin.closed:
            with suppress(BrokenPipeError), self.stdin:
                if input:
                    self.stdin.write(input)

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@cache
def _server():
    """Gives the socket for requests. The server ends when that closes."""
    ours, theirs = socket.socketpair()
    with theirs:
        # A fork keeps the server's `sys.stdout` and `sys.stderr`, so they must be made for pipes.
        process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            env=VARIABLES,
            stdin=theirs,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    assert process.stdout.readline(), process.stderr.read().decode()
    atexit.register(process.communicate)
    atexit.register(ours.close)
    return ours


def _import_everything():
    for package in ("ledger", "meter", "supervisor"):
        for file in sorted((ROOT / package).rglob("*.py")):
            parts = file.relative_to(ROOT).with_suffix("").parts
            if not _NOT_IMPORTED & set(parts):
                importlib.import_module(".".join(parts).removesuffix(".__init__"))
    for name in _LIBRARIES:
        with suppress(ImportError):
            importlib.import_module(name)


def _serve():
    """Returns only in a fork, which by then has the command's streams, folder, variables and arguments."""
    requests, running = socket.socket(fileno=os.dup(0)), {}
    while True:
        for ready in select.select([requests, *running], [], [])[0]:
            if ready is not requests:
                pid, line = running.pop(ready)
                os.close(ready)
                code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
                with suppress(OSError), line:
                    line.sendall(b"%d\n" % code)
                continue
            if not (descriptors := socket.recv_fds(requests, 1, 4)[1]):
                os._exit(0)
            line, streams = socket.socket(fileno=descriptors[0]), descriptors[1:]
            if not (pid := os.fork()):
                requests.close()
                for watched, (_, others_line) in running.items():
                    os.close(watched)
                    others_line.close()
                _become_the_command(line, streams)
                return
            running[os.pidfd_open(pid)] = pid, line
            for descriptor in streams:
                os.close(descriptor)


def _become_the_command(line, streams):
    os.setsid()
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    with line, line.makefile() as request:
        sys.argv[1:], variables, folder, umask = json.loads(request.readline())
        line.sendall(b"%d\n" % os.getpid())
    os.environ.clear()
    os.environ.update(variables)
    time.tzset()
    os.chdir(folder)
    os.umask(umask)


def _exit_quickly(codes):
    """Skip the freeing of every module, which would take longer than most commands."""
    # Where output cannot be written, the interpreter is left to fail in its own way.
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
        if codes:
            os._exit(codes[0])


if __name__ == "__main__":
    exit_codes = []
    # This runs last, after the command's threads have ended and its own exit handlers have run.
    atexit.register(_exit_quickly, exit_codes)
    gc.disable()
    _import_everything()
    # A collection in a fork would write to every object, and so copy all of the server's memory.
    gc.freeze()
    gc.enable()
    print("ready", flush=True)
    _serve()
    try:
        runpy.run_module("supervisor", run_name="__main__", alter_sys=True)
    except SystemExit as ended:
        if isinstance(ended.code, int):
            exit_codes.append(ended.code)
        raise
