"""Call the host's control API, and start a host in the background where there is none."""

import http.client
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any

from ledger.errors import TallygateError, TimedOutError, WrongStateError
from supervisor.home import Home, open_private, version_of
from supervisor.host.address import LEDGER_HEADER, ledger_mark, read_address

START_WAIT_S = 90.0
GREETING_WAIT_S = 15.0
POLL_S = 0.05
MAX_HOST_LOG_BYTES = 2**20
_ERRORS = {kind.exit_code: kind for kind in TallygateError.__subclasses__()} | {1: TallygateError}


class Client:
    def __init__(self, home: Home) -> None:
        self._home = home

    def host(self) -> dict[str, Any] | None:
        """What the host says of itself; None if none is serving. Asking keeps an idle one from leaving."""
        try:
            return next(self._exchange("GET", "/v1/host", None, GREETING_WAIT_S))
        except _NoHostError:
            return None

    def call(
        self, method: str, path: str, body: Mapping[str, Any] | None = None, starts: bool = True
    ) -> dict[str, Any]:
        return next(self.stream(method, path, body, starts))

    def stream(
        self, method: str, path: str, body: Mapping[str, Any] | None = None, starts: bool = True
    ) -> Iterator[dict[str, Any]]:
        """Each line of the answer."""
        if starts:
            self._ensure_host()
        return self._exchange(method, path, body, None)

    def _exchange(
        self, method: str, path: str, body: Mapping[str, Any] | None, wait_s: float | None
    ) -> Iterator[dict[str, Any]]:
        address = read_address(self._home)
        if address is None:
            raise _NoHostError
        connection = http.client.HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        try:
            connection.sock.settimeout(wait_s)
            connection.sock.connect(address.socket)
            headers = {"Content-Type": "application/json", LEDGER_HEADER: ledger_mark(self._home)}
            connection.request(method, path, None if body is None else json.dumps(body).encode(), headers)
            response = connection.getresponse()
            if response.status == 503:
                raise _NoHostError
            if response.status >= 400:
                error = json.load(response)["error"]
                raise _ERRORS[error["exit_code"]](error["message"])
            yield from map(json.loads, response)
        except TimeoutError:
            raise TimedOutError(f"The host (process {address.pid}) does not answer.") from None
        except (OSError, http.client.HTTPException, ValueError):
            raise _NoHostError from None
        finally:
            connection.close()

    def _ensure_host(self) -> None:
        """Several commands may start one at once.

        All but one of the hosts then find the lock taken, and exit.
        """
        deadline, log = time.monotonic() + START_WAIT_S, self._home.root / "host.log"
        started: subprocess.Popen[bytes] | None = None
        while self.host() is None:
            if time.monotonic() > deadline:
                raise TimedOutError(f"The host did not start. Its log is {log}")
            if started is None or (started.poll() in (0, WrongStateError.exit_code) and self.host() is None):
                # A ledger that cannot be opened is better reported here than through the host's log.
                if started:
                    self._home.database().close()
                if version_of(log)[2] > MAX_HOST_LOG_BYTES:
                    log.replace(log.with_suffix(".log.1"))
                with open_private(log) as output:
                    started = subprocess.Popen(
                        [
                            sys.executable,
                            "-P",
                            "-m",
                            "supervisor",
                            "serve",
                            "--background",
                            "--listen",
                            "127.0.0.1:0",
                        ],
                        env={**os.environ, "TALLYGATE_HOME": str(self._home.root)},
                        stdin=subprocess.DEVNULL,
                        stdout=output,
                        stderr=output,
                        start_new_session=True,
                    )
            elif started.returncode not in (None, 0, WrongStateError.exit_code):
                last_words = (
                    log.read_text(errors="replace").strip().rpartition("\n")[2].removeprefix("Error: ")
                )
                raise TallygateError(f"The host could not start: {last_words}")
            time.sleep(POLL_S)


class _NoHostError(TallygateError):
    def __init__(self) -> None:
        super().__init__("The host went away. See how things stand with: tallygate agent list")
