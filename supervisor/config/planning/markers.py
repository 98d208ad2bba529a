"""How a command learns that it is inside a run."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from supervisor.config.planning.shims import SHIMS
from supervisor.config.state.home import write_whole
from supervisor.process.processes import KEEPER_MARKER, PARENT_MARKER

_MARKER_FILE = ".tallygate-parent"


def marker(pid: int | None = None) -> dict[str, str]:
    """The variable that names the run which a process is inside, or nothing. By default, it is this process.

    A process may have lost or dropped its variables, so the run's keeper above it is asked too. An agent's
    sandbox may hide the keeper, but a live run's shims are still on the PATH of some process in there.
    """
    own = os.environ if pid is None else _variables_of(pid)
    if text := own.get(PARENT_MARKER):
        return {PARENT_MARKER: text}
    above: list[Mapping[str, str]] = []
    with suppress(psutil.Error):
        above = [_variables_of(each.pid) for each in psutil.Process(pid).parents()]
    for variables in above:
        if KEEPER_MARKER in variables and PARENT_MARKER in variables:
            return {PARENT_MARKER: variables[PARENT_MARKER]}
    for variables in (own, *above):
        for folder in map(Path, variables.get("PATH", "").split(os.pathsep)):
            with suppress(OSError):
                if folder.name == SHIMS and folder.is_absolute():
                    return {PARENT_MARKER: (folder / _MARKER_FILE).read_text()}
    return {}


def leave_marker(scratch: Path, text: str) -> None:
    """It goes with the run's scratch folder, and so names only a run that is live."""
    write_whole(scratch / SHIMS / _MARKER_FILE, text.encode(), durable=False)


def _variables_of(pid: int) -> Mapping[str, str]:
    with suppress(psutil.Error):
        return psutil.Process(pid).environ()
    return {}


def outside(environment: Mapping[str, str]) -> dict[str, str]:
    """For a trial against a stand-in model, which is no part of any run."""
    return {name: value for name, value in environment.items() if name != PARENT_MARKER}
