"""Name the repository and the branch that a run works in, for its `repo` and `branch` labels."""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from ledger.rules.plain_text import MAX_LABEL_CHARACTERS, is_one_line

GIT_WAIT_S = 2
_REMOTE = re.compile(
    r"(?:[\w+]+://)?(?:.*@)?(?P<host>[\w.-]+)(?::\d+/|[:/])(?P<path>[^?#]+?)(?:\.git)?/?(?:[?#].*)?"
)


def git_labels(folder: Path) -> dict[str, str]:
    """`repo` is the remote, as in `github.com/acme/shop`, or else the name of the top folder.

    `branch` is left out while no branch is checked out.
    """
    top = next((each for each in (folder, *folder.parents) if os.path.exists(each / ".git")), None)
    if top is None:
        return {}
    names = {
        "repo": without_credential(_git(top, "config", "--local", "--get", "remote.origin.url")) or top.name,
        "branch": _git(top, "symbolic-ref", "--quiet", "HEAD").removeprefix("refs/heads/"),
    }
    return {key: name[:MAX_LABEL_CHARACTERS] for key, name in names.items() if name and is_one_line(name)}


def _git(top: Path, *arguments: str) -> str:
    with suppress(OSError, subprocess.TimeoutExpired):
        return subprocess.run(
            ["git", *arguments],
            cwd=top,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=GIT_WAIT_S,
        ).stdout.strip()
    return ""


def without_credential(remote: str) -> str | None:
    found = None if remote.startswith((".", "/", "file:")) else _REMOTE.fullmatch(remote)
    return f"{found['host'].lower()}/{found['path'].lstrip('/')}" if found else None
