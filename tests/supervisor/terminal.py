"""Run the command on a terminal of its own, where Ctrl-C is a key."""

import os
import re
import select
import subprocess
import sys
import termios
import time

import psutil
import pyte

from tests.supervisor.conftest import PATIENCE_SECONDS, TALLYGATE, end_tree

RETYPE_SECONDS = 0.5
_UNKNOWN_TO_PYTE = re.compile(rb"\x1b\[(?:[<=>][\d;]*[a-zA-Z]|\?[\d;]*(?:[mnu]|\$p))")
_LOG_IN = "import os, sys; os.login_tty(os.dup(0)); os.execvp(sys.argv[1], sys.argv[1:])"


class Terminal:
    def __init__(self, *arguments, env=None, cwd=None, command=TALLYGATE):
        self._ours, theirs = os.openpty()
        self._shown = b""
        self._screen = pyte.Screen(100, 30)
        self._screen.write_process_input = self.type
        self._painter = pyte.ByteStream(self._screen, strict=False)
        self.resize(30, 100)
        self._process = subprocess.Popen(
            [sys.executable, "-S", "-c", _LOG_IN, *command, *arguments],
            stdin=theirs,
            env={**(env or os.environ), "TERM": "xterm"},
            cwd=cwd,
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
        self._screen.resize(rows, columns)

    def type(self, keys):
        os.write(self._ours, keys.encode())

    @property
    def pid(self):
        return self._process.pid

    @property
    def shown(self):
        """All that has been read so far."""
        return self._shown.decode(errors="replace")

    @property
    def screen(self):
        return "\n".join(line.rstrip() for line in self._screen.display)

    @property
    def reads_lines(self):
        return bool(termios.tcgetattr(self._ours)[3] & termios.ICANON)

    def expect(self, pattern):
        while not re.search(pattern, self.shown):
            assert self._read(PATIENCE_SECONDS), self.shown

    def expect_on_screen(self, pattern):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not re.search(pattern, self.screen):
            assert self._read(max(0, deadline - time.monotonic())), self.screen

    def wait_until(self, condition):
        """Go on reading meanwhile, so that the program is never held up by its output."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, self.screen
            self._read(0.05)

    def type_until_on_screen(self, keys, pattern):
        """For a program that ignores a key while it is busy, or wants it twice."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not re.search(pattern, self.screen):
            assert time.monotonic() < deadline, self.screen
            if not self.reads_lines:
                self.type(keys)
            again = time.monotonic() + RETYPE_SECONDS
            while not re.search(pattern, self.screen) and (left := again - time.monotonic()) > 0:
                self._read(left)

    def type_until_it_ends(self, keys):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._process.poll() is None:
            assert time.monotonic() < deadline, self.screen
            if not self.reads_lines:
                self.type(keys)
            again = time.monotonic() + RETYPE_SECONDS
            while self._process.poll() is None and (left := again - time.monotonic()) > 0:
                self._read(left)

    def _read(self, wait_s):
        try:
            chunk = os.read(self._ours, 65_536) if select.select([self._ours], [], [], wait_s)[0] else b""
        except OSError:
            chunk = b""
        self._shown += chunk
        self._painter.feed(_UNKNOWN_TO_PYTE.sub(b"", chunk))
        return chunk

    def wait(self):
        return self._process.wait(PATIENCE_SECONDS)
