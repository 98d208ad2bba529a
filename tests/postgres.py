"""A private PostgreSQL cluster, on a free loopback port and in a temporary folder."""

import glob
import importlib.util
import itertools
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

USER = "tallygate"
WAIT_S = 120
PORT_TRIES = 5


def programs():
    """The folder of the server's programs. Debian keeps them off the PATH."""
    debian = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"), key=lambda p: float(Path(p).parts[-3]))
    found = debian[-1] if debian else shutil.which("initdb")
    return Path(found).resolve().parent if found else None


def missing():
    """Why no cluster can be used here, if none can."""
    if programs() is None:
        return "PostgreSQL is not installed (apt-get install postgresql)"
    if importlib.util.find_spec("psycopg") is None:
        return "psycopg is not installed (pip install '.[postgres]')"
    return None


def identity():
    """PostgreSQL will not run as root."""
    if os.geteuid() != 0:
        return {}
    try:
        user = pwd.getpwnam("postgres")
    except KeyError:
        user = pwd.getpwnam("nobody")
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Cluster:
    """Use it in a `with` block. Without `fsync` it survives its own crash, but not the machine's."""

    def __init__(self, fsync=True):
        self.port = None
        self._fsync = fsync
        self._identity = identity()
        self._names = (f"ledger_{number}" for number in itertools.count())

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="tallygate-postgres-"))
        self._data, self._log = self._folder / "data", self._folder / "log"
        try:
            if self._identity:
                os.chown(self._folder, self._identity["user"], self._identity["group"])
            self._run("initdb", "-U", USER, "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
            for tries_left in reversed(range(PORT_TRIES)):
                self.port = free_port()
                try:
                    self.start()
                    break
                except RuntimeError:
                    # Another process can take the port before the server does.
                    if not tries_left:
                        raise
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        try:
            if (self._data / "postmaster.pid").exists():
                self.stop(immediate=True)
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)

    def start(self):
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "fsync": "on" if self._fsync else "off",
        }
        options = " ".join(f"-c {name}={value}" for name, value in settings.items())
        self._run("pg_ctl", "start", "-w", "-t", WAIT_S, "-l", self._log, "-o", options)

    def stop(self, immediate=False):
        """An immediate stop is a crash: the next start recovers from the write-ahead log."""
        self._run("pg_ctl", "stop", "-w", "-t", WAIT_S, "-m", "immediate" if immediate else "fast")

    def restart(self, immediate=False):
        self.stop(immediate)
        self.start()

    @property
    def pid(self):
        return int((self._data / "postmaster.pid").read_text().split()[0])

    def url(self, database):
        return f"postgresql://{USER}@127.0.0.1:{self.port}/{database}"

    def create_database(self, template="template1"):
        """Gives the URL of a new database. It is empty, or a copy of the one whose URL is `template`."""
        name = next(self._names)
        self._execute(f"CREATE DATABASE {name} TEMPLATE {template.rpartition('/')[2]}")
        return self.url(name)

    def drop_database(self, url):
        self._execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def _execute(self, statement):
        import psycopg

        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def _run(self, program, *arguments):
        done = subprocess.run(
            [programs() / program, "-D", self._data, *map(str, arguments)],
            cwd=self._folder,
            env={"PATH": os.defpath, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            **self._identity,
        )
        if done.returncode:
            log = self._log.read_text()[-2000:] if self._log.exists() else ""
            raise RuntimeError(f"{program} failed: {done.stderr}{log}")
