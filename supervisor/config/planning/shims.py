"""A shim stands on PATH under a known agent's name, and starts the real program under the meter.

A run has shims for the agents that it starts, and `tallygate init` gives the user the same ones.
"""

import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from supervisor.config.state.home import write_whole

# The name of their folder, in a run's scratch folder and in the state folder.
SHIMS = "shims"
# The one script, to which each agent's name is a link.
SCRIPT = ".shim"
_MARK = "# A Tallygate shim: it starts the agent of this name under the meter."
_OPENING = f"#!/bin/sh\n{_MARK}\n".encode()
# If Tallygate cannot be loaded, this starts the script again, to have it say so.
_LOADER = """import gc, os, sys
gc.disable()
shim = sys.argv[1]
try:
    from supervisor.cli.run.shim import main
    main()
except (ImportError, SyntaxError) as error:
    os.execve(shim, [shim], {**os.environ, "TALLYGATE_SHIM_FAILURE": str(error) or "it cannot be loaded"})
"""


def shim_script() -> bytes:
    """One script serves every agent, because it goes by the name that it is called by.

    Python's variables and the current folder belong to the caller's project, so they are ignored.
    Inside a run a model may read its words, so there it does not say how to go without the meter.
    """
    return _OPENING + os.fsencode(
        f"""python={shlex.quote(sys.executable)}
if [ -z "${{TALLYGATE_SHIM_FAILURE-}}" ] && "$python" -I -S -c '' </dev/null >/dev/null 2>&1; then
    exec "$python" -E -P -c {shlex.quote(_LOADER)} "$0" "$@"
fi
name=${{0##*/}}
printf 'Tallygate is broken or gone (%s), so %s was not started.\\n' \\
    "${{TALLYGATE_SHIM_FAILURE:-$python does not run}}" "$name" >&2
[ -z "${{TALLYGATE_PARENT-}}" ] || exit 127
set -f
IFS=:
for folder in $PATH; do
    real=${{folder:-.}}/$name
    if [ -f "$real" ] && [ -x "$real" ] && ! command -p grep -qsxF {shlex.quote(_MARK)} "$real"; then
        printf 'To start the real program, unmetered, run: %s\\n' "$real" >&2
        break
    fi
done
printf 'Install Tallygate again and run `tallygate init`, or remove %s\\n' "$0" >&2
exit 127
"""
    )


def write_shims(folder: Path, names: Iterable[str], durable: bool) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    write_whole(folder / SCRIPT, shim_script(), durable)
    (folder / SCRIPT).chmod(0o700)
    for name in names:
        with suppress(FileExistsError):
            (folder / name).symlink_to(SCRIPT)


def is_shim(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(len(_OPENING)) == _OPENING
    except OSError:
        return False


def real_programs(name: str, path: str | None) -> Iterator[str]:
    """The programs of a name along a PATH, without any shim.

    A name with a slash is not searched for, unless it is a shim's.
    """
    if "/" in name and os.path.isfile(name) and is_shim(name):
        name = os.path.basename(name)
    folders = [""] if "/" in name else (os.defpath if path is None else path).split(os.pathsep)
    for folder in folders:
        found = shutil.which(name, path=folder or os.curdir)
        if found and not is_shim(found):
            yield found
