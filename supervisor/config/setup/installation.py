"""Install the user's shims and default budget, and remove them again."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from ledger.errors import InvalidError
from ledger.store.location import ledger_address, state_folder
from supervisor.config.planning import logins
from supervisor.config.planning.configuration import Configuration
from supervisor.config.planning.launch import Launch
from supervisor.config.planning.shims import SHIMS, real_programs, write_shims
from supervisor.config.planning.sources import is_on
from supervisor.config.presets import Preset, preset_for, program_names
from supervisor.config.settings import defaults
from supervisor.config.setup import shells
from supervisor.config.setup.record import Record
from supervisor.config.state import toml_files
from supervisor.config.state.home import Home, lock_of

_OWN_LOGIN = "Its own login pays, through the meter. Check that your plan allows that."


class Agent(NamedTuple):
    """`payer` says in a sentence how its calls are paid for, or why they cannot be metered."""

    name: str
    program: str
    can_be_metered: bool
    payer: str
    # It may pay with a login whose endpoint takes no cap on a reply, as ChatGPT's does.
    has_large_holds: bool = False


def unopened_home() -> Home:
    """The state folder, which is not created by asking."""
    return Home(state_folder(), state_folder() / "ledger.db")


def installed_agents(environment: Mapping[str, str]) -> list[Agent]:
    """The ACP adapters are left out, because an editor starts those under `wrap`."""
    found = []
    for name in program_names():
        programs = chain(
            real_programs(name, environment.get("PATH")), shells.aliased_programs(name, environment)
        )
        preset, program = preset_for(None, [name]), next(programs, None)
        if preset and program and not preset.starts_acp([name]):
            can_be_metered, payer = _payer(name, preset, environment)
            has_large_holds = payer == _OWN_LOGIN and bool(preset.facts.login_hosts)
            found.append(Agent(name, os.path.abspath(program), can_be_metered, payer, has_large_holds))
    return found


def _payer(name: str, preset: Preset, environment: Mapping[str, str]) -> tuple[bool, str]:
    """An agent that a budget would always refuse to start is better off without a shim."""
    home, has_login = unopened_home(), logins.can_relay_login(preset)
    can_use_login = has_login and not logins.has_own_endpoint(preset, environment)
    if can_use_login and is_on(defaults.read(home).get("provider.own_login", "off")):
        return True, _OWN_LOGIN
    try:
        # With that setting, no agent is started to ask for its login.
        found = Configuration(home, Launch([name], None, {"provider.own_login": "false"}, environment, "/"))
    except InvalidError as error:
        return has_login, str(error)
    if found.upstream:
        text = " ".join(found.notes) or f"Its calls go to {found.upstream.base.host}."
        instead = "\n  To pay with a subscription instead: tallygate config set provider.own_login true"
        return True, text + (instead if can_use_login and found.notes else "")
    if can_use_login:
        return True, _OWN_LOGIN
    if has_login:
        return False, "It is set up to call an endpoint of your own. Set metering.upstream_base_url to that."
    return False, f"It has no key. Export {' or '.join(found.key_variables[:2]) or 'one'}."


def install(
    agents: Sequence[Agent], new_defaults: Mapping[str, str | None], startup_files: Sequence[Path]
) -> dict[Path, str]:
    """It may be done again. Gives the start-up files that could not be edited, each with the cause."""
    shims = state_folder() / SHIMS
    if os.pathsep in str(shims) or "\n" in str(shims):
        raise InvalidError(f"PATH cannot hold the folder {str(shims)!r}. Set TALLYGATE_HOME to another.")
    record = Record.read(shims) or Record()
    wanted = [defaults.file_of(unopened_home()), *startup_files]
    missing = [str(each) for file in wanted for each in (file, *file.parents) if not os.path.lexists(each)]
    home = Home.open()
    saved = defaults.as_written(home)
    for key, text in new_defaults.items():
        before, ours = record.defaults.get(key, (None, None))
        record.defaults[key] = (before if saved.get(key) == ours else saved.get(key), text)
    record.created = sorted({*record.created, *missing})
    record.programs |= {each.name: each.program for each in agents}
    record.startup_files = sorted({*record.startup_files, *map(str, startup_files)})
    # The record comes first, so that an installation that fails halfway can be undone.
    record.save(home.folder(SHIMS))
    _write_defaults(home, new_defaults)
    write_shims(shims, record.programs, durable=True)
    shells.write_scripts(shims, record.programs)
    failures = {}
    for file in startup_files:
        try:
            shells.add_line(file, shims)
        except OSError as error:
            failures[file] = error.strerror or str(error)
    return failures


def _write_defaults(home: Home, changes: Mapping[str, str | None]) -> None:
    """The change goes into the audit trail if there is a ledger. None is created for it."""
    if home.ledger_file and not os.path.exists(home.ledger_file):
        defaults.write(home, changes)
        return
    # Imported here because the database's library is slow to load.
    from supervisor.config.registry.local_changes import changing_defaults

    with changing_defaults(home):
        defaults.write(home, changes)


def undo(environment: Mapping[str, str]) -> bool:
    """Gives whether there was anything to undo. The ledger stays, and so does all that the user changed."""
    home = Home(state_folder(), ledger_address(state_folder()))
    shims = home.root / SHIMS
    was_there, record = shims.exists(), Record.read(shims) or Record()
    for file in {*map(Path, record.startup_files), *shells.startup_files(environment)}:
        if shells.has_line(file, shims) or str(file) in record.startup_files:
            was_there = True
            shells.remove_line(file)
    saved, file = defaults.as_written(home), defaults.file_of(home)
    _write_defaults(
        home, {key: old for key, (old, ours) in record.defaults.items() if saved.get(key) == ours}
    )
    if str(file) in record.created and not toml_files.text_of(file).strip():
        file.unlink(missing_ok=True)
        lock_of(file).unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        shutil.rmtree(shims)
    for path in map(Path, sorted(record.created, reverse=True)):
        # What is not empty has come to hold something of the user's.
        with suppress(OSError):
            if path.is_dir():
                path.rmdir()
            elif not path.stat().st_size:
                path.unlink()
    return was_there
