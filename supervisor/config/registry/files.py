"""An agent's folders, and the files of settings and rates that wait to be imported into the ledger."""

from itertools import count
from pathlib import Path
from typing import Any

from ledger.errors import InvalidError
from supervisor.config.settings import own_rates, settings
from supervisor.config.settings.removed import REMOVED, REMOVED_PRESETS
from supervisor.config.state import toml_files
from supervisor.config.state.home import Home

# This empty file says that an agent has been registered or run with this state folder.
MARK = ".registered"


def folder_of(home: Home, name: str) -> Path:
    return home.root / "agents" / name


def make_folders(home: Home, name: str) -> None:
    folder = home.folder("agents") / name
    for each in (folder, folder / "home"):
        each.mkdir(mode=0o700, exist_ok=True)
    if not (folder / MARK).exists():
        (folder / MARK).touch(mode=0o600)


def settings_file(home: Home, name: str) -> Path:
    return folder_of(home, name) / "settings.toml"


def agents_with_files(home: Home) -> list[str]:
    return sorted(path.parent.name for path in home.root.glob("agents/*/settings.toml"))


def settings_in(path: Path) -> dict[str, str]:
    """A missing file has none. A setting that only earlier releases had is left out."""
    if not path.exists():
        return {}
    text = toml_files.saved_text(path)
    written = toml_files.values_in(path, text, settings.spelt)
    given = {key: value for key, value in written.items() if key not in REMOVED}
    if preset := REMOVED_PRESETS.get(given.get("preset", "").strip().lower()):
        given["preset"] = preset
    key = ""

    def has_key(document: dict[str, Any]) -> bool:
        return any(settings.spelt(each) == key for each, _ in toml_files.flattened(document))

    try:
        for key, value in given.items():
            settings.check_placement(key)
            settings.checked({key: value})
        return settings.checked(given)
    except InvalidError as error:
        raise InvalidError(f"{path}, line {toml_files.line_of(text, has_key)}: {error}") from None


def rates_in(path: Path) -> dict[str, dict[str, str]]:
    given = toml_files.read_values(path, own_rates.spelt) if path.exists() else {}
    try:
        return own_rates.by_model(given)
    except InvalidError as error:
        raise InvalidError(f"{path}: {error}") from None


def set_aside(path: Path) -> Path:
    """Rename a file that has been imported. It is kept for its comments."""
    names = (path.with_name(f"{path.name}.imported{f'-{n}' if n > 1 else ''}") for n in count(1))
    path.chmod(0o600)
    return path.rename(next(name for name in names if not name.exists()))
