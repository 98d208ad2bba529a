"""A `tallygate serve` process with a state folder of its own, and a key to call it with."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from ledger.rules.budgets import Budget
from ledger.rules.scopes import agent_scope
from ledger.transactions.corrections import set_budget
from ledger.transactions.transaction import locked
from ledger.transactions.verify import differences
from supervisor.config.registry import config, issued_keys, registry
from supervisor.config.state.home import Home
from supervisor.host.address import read_address

AGENT = "load"
START_WAIT_S = 120


class Host:
    """Hosts that are given the same `ledger` (a path or a URL) share it, and the settings of the first."""

    start_process = staticmethod(subprocess.Popen)

    def __init__(self, folder, ledger, settings, prefix=()):
        self._url = f"sqlite:///{ledger}" if isinstance(ledger, Path) else ledger
        self.home = Home.open(folder, self._url)
        self._prefix = list(prefix)
        self.process = self.url = None
        self._variables = {"TALLYGATE_HOME": str(self.home.root), "TALLYGATE_DATABASE_URL": self._url}
        if "provider.api_key" in settings:
            # The ledger has only the name of a secret, so each host must be given its value.
            self._variables["PROVIDER_KEY"] = settings["provider.api_key"]
            settings = settings | {"provider.api_key": "secret:PROVIDER_KEY"}
        if registry.lookup(self.home, AGENT) is None:
            agent = registry.register(self.home, AGENT)
            for key, text in settings.items():
                config.write(self.home, agent, key, text)
        self.run, self.key = issued_keys.issue(self.home, AGENT)
        self.headers = {"Authorization": f"Bearer {self.key}"}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def pid(self):
        return self.process.pid

    @property
    def environment(self):
        return os.environ | self._variables

    def start(self):
        log = self.home.root / "serve.log"
        with log.open("ab") as output:
            self.process = self.start_process(
                [*self._prefix, sys.executable, "-m", "supervisor", "serve", "--listen", "127.0.0.1:0"],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        deadline = time.monotonic() + START_WAIT_S
        while not ((address := read_address(self.home)) and address.pid == self.process.pid):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"The host did not start:\n{log.read_text()}")
            time.sleep(0.02)
        self.url = address.url

    def stop(self):
        """SIGTERM, which drains the ledger."""
        self.process.terminate()
        return self.process.wait(START_WAIT_S)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def set_budget(self, unit, limit):
        with self.home.database() as database, locked(database) as transaction:
            set_budget(transaction, Budget(agent_scope(AGENT), unit, "cumulative", limit))

    def ask(self, *arguments):
        """What the command prints as JSON."""
        command = [sys.executable, "-m", "supervisor", *arguments, "--json"]
        process = self.start_process(
            command, env=self.environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        out, err = process.communicate()
        assert process.returncode == 0, err
        return json.loads(out)

    def differences(self):
        with self.home.database() as database, database.read() as connection:
            return list(differences(connection))
