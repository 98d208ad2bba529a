"""What a shim runs. Its arguments are the shim's own path, and then the agent's arguments."""

import os
import shlex
import signal
import sys
from contextlib import suppress
from pathlib import Path

from ledger.errors import InvalidError
from ledger.store.location import state_folder
from supervisor import cli
from supervisor.cli.restrictions import is_inside_a_run
from supervisor.config.planning.child_agents import OwnAgent
from supervisor.config.planning.shims import real_programs
from supervisor.config.presets import preset_for
from supervisor.config.setup.record import Record
from supervisor.output.console import note

# The programs that shims have handed over to. One may be a wrapper that looks for the agent on PATH again.
_STARTED = "TALLYGATE_SHIM_STARTED"
# A program would inherit that.
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def main() -> None:
    shim, arguments = Path(sys.argv[1]), sys.argv[2:]
    command, started = [shim.name, *arguments], os.environ.pop(_STARTED, "").split(os.pathsep)
    if arguments and _is_program(arguments[0], shim.name):
        # Claude Code's extension for VS Code gives its wrapper the program to start.
        command, arguments = arguments, arguments[1:]
    _recall_set_up(shim)
    # Inside a run, a shell's start-up files may have put the user's shims before those of the run.
    own = OwnAgent.read(shim.parent) or OwnAgent.read(Path(os.environ.get("TALLYGATE_SHIMS") or shim.parent))
    preset = preset_for(None, command)
    if own and own.is_this(shim.name, arguments, os.environ):
        _hand_over(command, [*started, own.started])
    elif preset and preset.is_idle(command):
        _hand_over(command, started)
    sys.argv[1:] = ["exec", "--", *command]
    cli.main(after_error=lambda: _name_real_program(command[0], shim))


def _name_real_program(name: str, shim: Path) -> None:
    """The user did not type `tallygate`, and may not know a way round it. A model is not told of one."""
    if is_inside_a_run():
        return
    if program := next(real_programs(name, os.environ.get("PATH")), None):
        note(f"This came from Tallygate. To start the real program, unmetered, run: {shlex.quote(program)}")
    else:
        note(f"Only Tallygate's shim is left. Install {shim.name} again, or remove {shim}")


def _is_program(word: str, name: str) -> bool:
    return (
        os.path.isabs(word) and Path(word).name == name and os.path.isfile(word) and os.access(word, os.X_OK)
    )


def _recall_set_up(shim: Path) -> None:
    """An editor may start the user's shim without the variables that their shell had at `tallygate init`."""
    folder = shim.resolve().parent
    # Without a record, a shim still has PATH and the usual state folder to go by.
    with suppress(InvalidError):
        if (record := Record.read(folder)) is None:
            return
        if not os.environ.get("TALLYGATE_HOME", "").strip() and state_folder().resolve() != folder.parent:
            os.environ["TALLYGATE_HOME"] = str(folder.parent)
        path = os.environ.get("PATH", os.defpath)
        if (program := record.programs.get(shim.name)) and not any(real_programs(shim.name, path)):
            os.environ["PATH"] = f"{path}{os.pathsep}{os.path.dirname(program)}"


def _hand_over(command: list[str], started: list[str]) -> None:
    """Become the real program. If there is none that can be started, `exec` says why."""
    found = map(os.path.abspath, real_programs(command[0], os.environ.get("PATH")))
    if program := next((each for each in found if each not in started), None):
        for number in _IGNORED_BY_PYTHON:
            signal.signal(number, signal.SIG_DFL)
        variables = {**os.environ, _STARTED: os.pathsep.join(filter(None, [*started, program]))}
        with suppress(OSError):
            os.execve(program, [program, *command[1:]], variables)
        for number in _IGNORED_BY_PYTHON:
            signal.signal(number, signal.SIG_IGN)
