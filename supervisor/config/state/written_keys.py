"""Keep a credential out of an agent's settings, by making it a stored secret."""

import re
from collections.abc import Callable
from itertools import count
from pathlib import Path

from supervisor.config.state import secret_file, secrets, toml_files, webhook_urls
from supervisor.config.state.credentials import is_private

# A variable with a credential's name may hold a template, a switch or a dummy, which must not be masked.
_NO_CREDENTIAL = re.compile(
    r"(?is)agent\.(?:\w*API_KEY=.{0,15}|\w*=(?:true|false|yes|no|on|off|none|\d{1,5})|.*\{proxy_url.*)"
)


def as_reference(secrets_file: Path, agent: str, key: str, text: str, before: str | None) -> str:
    """What to save for a setting that was given as `text`, and is saved as `before` now."""
    if key == "budget.webhook":
        return webhook_urls.as_reference(secrets_file, text)
    if not is_private(key, text) or not text.strip():
        return text
    if _NO_CREDENTIAL.fullmatch(f"{key}={text.strip()}"):
        return text
    usual = re.sub(r"^(?=\d)|\W+", "_", f"{agent}_{key}", flags=re.ASCII).upper()[:120]
    taken = set(secret_file.names(secrets_file)) - {(before or "").removeprefix(secrets.PREFIX)}
    name = next(each for n in count(1) if (each := usual if n == 1 else f"{usual}_{n}") not in taken)
    secrets.store(secrets_file, name, text)
    return secrets.PREFIX + name


def take_in(secrets_file: Path, agent: str, settings_file: Path, spelt: Callable[[str], str]) -> None:
    """Move into the stored secrets any keys that a user, or an earlier release, wrote into the file."""
    for key, text in toml_files.read_values(settings_file, spelt).items():
        if (reference := as_reference(secrets_file, agent, key, text, None)) != text:
            toml_files.write_values(settings_file, {key: reference}, spelt)
