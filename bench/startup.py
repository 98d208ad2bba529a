"""How long commands take, each against starting Python with the libraries that it cannot do without.

The user has run `tallygate init`, and has a ledger of 100 runs and a monthly budget.
They work in a git repository, and their `claude` is a program that exits at once.
"""

import os
import resource
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from bench.ledgers import build

TALLYGATE = str(Path(sys.executable).with_name("tallygate"))
PYTHON, SQLALCHEMY, BOTH = "pass", "import sqlalchemy", "import aiohttp.web, sqlalchemy"
# The base of each row, and the most that its ratio should be.
TARGETS = {
    "`tallygate status`, inside a run": (PYTHON, 4),
    "`tallygate budget list`": (SQLALCHEMY, 1.4),
    "`tallygate runs`": (SQLALCHEMY, 1.4),
    "`tallygate exec -- true`": (BOTH, 1.2),
    "`claude`, through its shim": (BOTH, 1.2),
    "`tallygate report`": (SQLALCHEMY, None),
    "`tallygate --help`": (PYTHON, None),
}


def set_up(folder):
    """Gives the user's environment. It lets Python write bytecode, as an installation would have it."""
    (folder / "bin").mkdir()
    shutil.copy(shutil.which("true"), folder / "bin/claude")
    user = {
        "HOME": str(folder),
        "SHELL": "/bin/sh",
        "LANG": "C.UTF-8",
        "PATH": f"{folder}/bin:{os.defpath}",
        "TALLYGATE_HOME": str(folder / "state"),
        "ANTHROPIC_API_KEY": "sk-ant-made-up",
    }
    subprocess.run(["git", "init", "--quiet", folder / "project"], env=user, check=True)
    build(folder / "state/ledger.db", 10_000)
    for arguments in (["init", "--yes"], ["budget", "set", "$5000", "--window", "monthly", "--all"]):
        subprocess.run([TALLYGATE, *arguments], env=user, cwd=folder, capture_output=True, check=True)
    return user | {"PATH": f"{folder}/state/shims:{user['PATH']}"}


@contextmanager
def live_run(user, folder):
    """Gives the environment of a program inside a run."""
    command = [TALLYGATE, "exec", "--", "sh", "-c", 'echo "$TALLYGATE_PARENT"; cat']
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=user, cwd=folder, text=True, **pipes) as run:
        yield user | {"TALLYGATE_PARENT": run.stdout.readline().strip()}


def _processor_s():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def timed(command, environment, folder):
    """Wall time and processor time, in milliseconds."""
    started, used = time.perf_counter(), _processor_s()
    subprocess.run(
        command, env=environment, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=True
    )
    return (time.perf_counter() - started) * 1000, (_processor_s() - used) * 1000


def measure(folder, options):
    user, project = set_up(folder), folder / "project"
    with live_run(user, project) as inside:
        commands = {
            PYTHON: ([sys.executable, "-c", PYTHON], user),
            "`tallygate status`, inside a run": ([TALLYGATE, "status"], inside),
            "`tallygate --help`": ([TALLYGATE, "--help"], user),
            "`tallygate budget list`": ([TALLYGATE, "budget", "list"], user),
            SQLALCHEMY: ([sys.executable, "-c", SQLALCHEMY], user),
            "`tallygate runs`": ([TALLYGATE, "runs"], user),
            "`tallygate report`": ([TALLYGATE, "report"], user),
            "`tallygate exec -- true`": ([TALLYGATE, "exec", "--", "true"], user),
            BOTH: ([sys.executable, "-c", BOTH], user),
            "`claude`, through its shim": (["claude"], user),
        }
        rounds = [
            {name: timed(*command, project) for name, command in commands.items()}
            for _ in range(1 + 5 * options.runs)
        ]
    # The first round writes the bytecode.
    _print_table(rounds[1:])


def _print_table(rounds):
    """A ratio is taken within each round, so that a change in the machine's speed cancels out."""
    print("| Command | Against `python -c` | Wall ms | Ratio | Processor ms | Ratio | Target |")
    print("|---|---|---|---|---|---|---|")
    for name, (base, target) in TARGETS.items():
        cells = [name, f"`{base}`"]
        for clock in (0, 1):
            own, bases = ([each[key][clock] for each in rounds] for key in (name, base))
            ratio = median(a / b for a, b in zip(own, bases, strict=True))
            cells += [f"{median(own):.0f} against {median(bases):.0f}", f"{ratio:.2f}"]
        print(f"| {' | '.join(cells)} | {target or ''} |")
