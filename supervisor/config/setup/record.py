"""What `tallygate init` has changed. It is kept beside the shims, so that it can be undone."""

from pathlib import Path

import msgspec

from ledger.errors import InvalidError
from supervisor.config.state.home import write_whole

_FILE = ".init.json"


class Record(msgspec.Struct):
    # Where each agent's program was found, for a caller whose PATH lacks it, as an editor's may.
    programs: dict[str, str] = {}
    startup_files: list[str] = []
    # The files and folders that did not exist before.
    created: list[str] = []
    # For each default that was changed, its text before and after. None is unset.
    defaults: dict[str, tuple[str | None, str | None]] = {}

    def save(self, shims: Path) -> None:
        write_whole(shims / _FILE, msgspec.json.encode(self))

    @classmethod
    def read(cls, shims: Path) -> "Record | None":
        try:
            return msgspec.json.decode((shims / _FILE).read_bytes(), type=cls)
        except FileNotFoundError:
            return None
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise InvalidError(f"{shims / _FILE} is damaged. Remove it, and run: tallygate init") from None
