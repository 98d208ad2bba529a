"""Run the commands that show the ledger: in this process, or on a terminal of their own."""

import fcntl
import os
import pty
import struct
import subprocess
import sys
import termios
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import pytest

from supervisor.cli import main

TALLYGATE = (sys.executable, "-m", "supervisor")


def ledger_path():
    return Path(os.environ["TALLYGATE_HOME"]) / "ledger.db"


def shown(capsys, *arguments):
    """The exit code, stdout and stderr."""
    with patch.object(sys, "argv", ["tallygate", *arguments]), pytest.raises(SystemExit) as ended:
        main()
    return ended.value.code, *capsys.readouterr()


class Terminal:
    def __init__(self, descriptor, process):
        self.descriptor, self.process = descriptor, process
        self._written = b""

    def read(self, until=None):
        """All that has been written, once it holds some text or the command has ended."""
        with suppress(OSError):
            while not (until and until.encode() in self._written):
                if not (chunk := os.read(self.descriptor, 65_536)):
                    break
                self._written += chunk
        return self._written.decode(errors="replace")


@contextmanager
def on_terminal(*arguments, **variables):
    """80 columns by 24 lines."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    inherited = {
        name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES", "NO_COLOR")
    }
    environment = inherited | {"TERM": "xterm", "PYTHONUTF8": "1"} | variables
    with subprocess.Popen(
        [*TALLYGATE, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        try:
            yield Terminal(ours, process)
        finally:
            process.kill()
            os.close(ours)
