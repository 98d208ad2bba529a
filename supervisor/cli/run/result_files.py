"""`--result` and `--summary`: the files that a run leaves for a script or a CI job."""

import json
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any

import click
from msgspec import Struct

from ledger.errors import InvalidError
from supervisor.config.settings import values
from supervisor.config.state.home import Home
from supervisor.output.console import SCHEMA_VERSION, note


class ResultFiles(Struct, frozen=True):
    result: Path | None
    summary: Path | None

    def write(self, home: Home, result: Mapping[str, Any]) -> int:
        """Gives the run's exit code. A file that cannot be written turns a success into a failure."""
        written = True
        if self.result:
            document = json.dumps({"schema_version": SCHEMA_VERSION, **result}, indent=2)
            written &= _write(self.result, "w", f"{document}\n")
        if self.summary:
            from supervisor.reports.summary import summary_markdown

            written &= _write(self.summary, "a", summary_markdown(home, result))
        return int(result["exit_code"]) or int(not written)


def result_file_options(function: Callable[..., int]) -> Callable[..., int]:
    """Gives the command `files` in the place of these options."""

    @click.option("--result", metavar="FILE", help="Write the result to this file, as JSON.")
    @click.option("--summary", metavar="FILE", help="Append a summary in Markdown, as for a CI job.")
    @wraps(function)
    def with_files(result: str | None, summary: str | None, **others: Any) -> int:
        files = ResultFiles(_checked("--result", result), _checked("--summary", summary))
        return function(files=files, **others)

    return with_files


def _checked(option: str, text: str | None) -> Path | None:
    """A mistake must show before any money is spent."""
    if text is None:
        return None
    if not text.strip() or text.startswith("-"):
        raise InvalidError(f"{option} needs the name of a file. If that was a variable, it is not set.")
    path = values.path(text).absolute()
    try:
        existed = path.exists()
        if not path.is_fifo():
            path.open("a").close()
        if not existed:
            path.resolve().unlink()
    except OSError as error:
        raise InvalidError(f"{option}: cannot write {path}: {error.strerror}.") from None
    return path


def _write(path: Path, mode: str, text: str) -> bool:
    try:
        with path.open(mode, encoding="utf-8", errors="replace") as file:
            file.write(text)
    except OSError as error:
        note(f"Error: cannot write {path}: {error.strerror}.")
        return False
    return True
