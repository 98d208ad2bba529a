"""Registered agents: their settings, which are in the ledger, and their folders and last known state here."""

import json
import os
import shutil
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path

from ledger.errors import InvalidError, NotFoundError, WrongStateError
from ledger.rules.budgets import Budget
from ledger.store.stored_configuration import Stored, read_entry
from ledger.transactions.keys import revoke_keys_of
from ledger.transactions.transaction import locked
from supervisor.config.registry import files
from supervisor.config.registry.lifecycle import AT_REST, State
from supervisor.config.registry.stored import import_files, read_stored, store_agent
from supervisor.config.settings import settings, values
from supervisor.config.state.home import Home, try_lock, write_whole
from supervisor.config.state.secrets import reference_in
from supervisor.process import processes

HOST_DIED = "its host was killed"


@dataclass(frozen=True)
class Record:
    """`owner` and `process` identify the engine and the agent's own process, on `machine`."""

    state: State = "stopped"
    reason: str | None = None
    since_ms: int | None = None
    run: str | None = None
    session: str | None = None
    restarts: int = 0
    machine: str | None = None
    owner: str | None = None
    process: str | None = None
    # The run that it was started inside.
    parent: str | None = None

    @property
    def owner_pid(self) -> int | None:
        return int(self.owner.partition(" ")[0]) if self.owner else None

    @property
    def orphaned(self) -> bool:
        owned = self.machine == processes.machine() and processes.is_alive(self.owner or "0 0")
        return self.state not in AT_REST and not owned


@dataclass(frozen=True)
class Registered:
    """With a `snapshot`, its settings are those of that moment. Without one, they are read when asked for."""

    name: str
    state_folder: Home
    snapshot: Stored | None = field(default=None, compare=False, repr=False)

    @property
    def folder(self) -> Path:
        return files.folder_of(self.state_folder, self.name)

    @property
    def home(self) -> Path:
        return self.folder / "home"

    @property
    def settings_file(self) -> Path:
        """It is there only until it has been imported."""
        return files.settings_file(self.state_folder, self.name)

    @property
    def log(self) -> Path:
        return self.folder / "agent.log"

    @property
    def lock(self) -> Path:
        """Held by the engine that runs it."""
        return self.folder / ".lock"

    def settings(self) -> dict[str, str]:
        stored = self.snapshot or read_stored(self.state_folder)
        return stored.agents.get(self.name, {}) | files.settings_in(self.settings_file)

    def own_budgets(self) -> tuple[Budget, ...]:
        """The limits in a settings file that could not be imported. No secret is read for them."""
        given = self.settings().items()
        plain = {key: text for key, text in given if key.startswith("budget.") and not reference_in(text)}
        return settings.Settings(plain, str).budgets(self.name)

    def labels(self) -> dict[str, str]:
        given = self.settings()
        return {key.removeprefix("labels."): given[key].strip() for key in given if key.startswith("labels.")}

    def saved_record(self) -> Record:
        try:
            saved = json.loads((self.folder / "state.json").read_bytes())
        except FileNotFoundError:
            return Record()
        except ValueError:
            return Record("failed", "its state.json is damaged")
        return Record(**{each.name: saved[each.name] for each in fields(Record) if each.name in saved})

    def record(self) -> Record:
        """Its state as it really is, even if the engine that ran it has died."""
        record = self.saved_record()
        # Its engine may have saved a last state and left since the first look.
        if record.orphaned and (record := self.saved_record()).orphaned:
            return replace(record, state="failed", reason=HOST_DIED)
        return record

    def save(self, record: Record) -> None:
        # The proxy shares the caller's event loop, and must not wait for the disk at each change of state.
        write_whole(self.folder / "state.json", json.dumps(asdict(record)).encode(), durable=False)


def unknown(name: str) -> NotFoundError:
    return NotFoundError(f"There is no agent {name}. Register it with: tallygate agent register {name}")


def lookup(home: Home, name: str) -> Registered | None:
    """An agent that is running is found without the ledger, so that it can be stopped while that is down."""
    agent = Registered(values.name(name), home)
    is_running = agent.saved_record().state not in AT_REST
    is_known = is_running or agent.name in read_stored(home).agents or agent.settings_file.exists()
    return agent if is_known else None


def lookup_for_run(
    home: Home, name: str, ask_parent: Callable[[str], dict[str, str] | None] | None = None
) -> Registered | None:
    """Gives it with a snapshot and its folders. One whose settings are lost must not run without them.

    A nested run gives `ask_parent`, which finds an agent's settings in the shared ledger of its parent.
    """
    agent = Registered(name := values.name(name), home)
    is_marked = os.path.exists(agent.folder / files.MARK)
    if ask_parent and not (is_marked or os.path.exists(agent.settings_file)):
        # A fence or a sandbox may keep the ledger from a nested run.
        return None
    shared = ask_parent(name) if ask_parent else None
    stored = read_stored(home) if shared is None else Stored(0, {name: shared}, {}, {}, {})
    if name in stored.agents or agent.settings_file.exists():
        files.make_folders(home, name)
        return replace(agent, snapshot=stored)
    # From a shared ledger, another machine may have removed it.
    if is_marked and home.ledger_file:
        raise InvalidError(
            f"{name} was registered, and may have had limits, but {home.ledger_file} lacks its settings. "
            f"Use the ledger that has them, or begin with none: tallygate agent register {name}"
        )
    return None


def get(home: Home, name: str) -> Registered:
    if agent := lookup(home, name):
        return agent
    raise unknown(name)


def all_agents(home: Home) -> list[Registered]:
    stored = read_stored(home)
    return [
        Registered(name, home, stored) for name in sorted({*stored.agents, *files.agents_with_files(home)})
    ]


def local_agents(home: Home) -> list[Registered]:
    """Those that have a folder here. The ledger is not read."""
    marked = (path.parent.name for path in home.root.glob(f"agents/*/{files.MARK}"))
    return [Registered(name, home) for name in sorted({*marked, *files.agents_with_files(home)})]


def register(home: Home, name: str) -> Registered:
    agent = Registered(name := values.name(name), home)
    import_files(home)
    with home.database() as database, locked(database) as transaction:
        is_new = (
            read_entry(transaction.connection, "agents", name) is None and not agent.settings_file.exists()
        )
        if is_new:
            store_agent(transaction, name, {})
    files.make_folders(home, name)
    if not is_new:
        raise WrongStateError(f"{name} is already registered. See it with: tallygate agent show {name}")
    return agent


def remove(agent: Registered, purge: bool) -> bool:
    """Remove an agent that is at rest, and revoke its keys. Gives whether its home was kept."""
    files.make_folders(agent.state_folder, agent.name)
    lock = try_lock(agent.lock)
    with lock or nullcontext():
        if lock is None or agent.saved_record().state not in AT_REST:
            raise WrongStateError(
                f"{agent.name} is not stopped. First run: tallygate agent stop {agent.name}"
            )
        with agent.state_folder.database() as database, locked(database) as transaction:
            revoke_keys_of(transaction, agent.name)
            store_agent(transaction, agent.name, None)
        return remove_files(agent, purge)


def remove_files(agent: Registered, purge: bool) -> bool:
    """Gives whether its home was kept. That holds its work, so it goes only if empty, or with `purge`."""
    for path in agent.folder.iterdir() if agent.folder.exists() else ():
        if path != agent.home or purge:
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    for folder in (agent.home / "memory", agent.home, agent.folder):
        with suppress(OSError):
            os.rmdir(folder)
    return agent.home.exists()
