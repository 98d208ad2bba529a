"""Run the command on a terminal of its own, where Ctrl-C is a key."""

import os
import re
import select
import subprocess
import sys
import termios

import psutil

from tests.supervisor.conftest import PATIENCE_SECONDS, TALLYGATE, end_tree

_LOG_IN = "import os, sys; os.login_tty(os.dup(0)); os.execv(sys.argv[1], sys.argv[1:])"


class Terminal:
    def __init__(self, *arguments):
        self._ours, theirs = os.openpty()
        self._shown = b""
        self.resize(30, 100)
        self._process = subprocess.Popen(
            [sys.executable, "-S", "-c", _LOG_IN, *TALLYGATE, *arguments],
            stdin=theirs,
            env={**os.environ, "TERM": "xterm"},
        )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process.poll() is None:
            end_tree(psutil.Process(self._process.pid))
        os.close(self._ours)
        self._process.wait()

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._ours, (rows, columns))

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def expect(self, pattern):
        while not re.search(pattern, self._shown.decode(errors="replace")):
            assert select.select([self._ours], [], [], PATIENCE_SECONDS)[0], self._shown
            try:
                chunk = os.read(self._ours, 4096)
            except OSError:
                chunk = b""
            assert chunk, self._shown
            self._shown += chunk

    def wait(self):
        return self._process.wait(PATIENCE_SECONDS)
