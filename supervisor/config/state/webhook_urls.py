"""Keep a webhook's URL out of the ledger when the URL is itself the credential, as at Slack and Discord."""

import re
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlsplit

from ledger.errors import InvalidError
from supervisor.config.state import secrets
from supervisor.config.state.home import Home

# A word with a digit in it that is too long for a version, or any very long word.
_TOKEN = re.compile(r"(?=\w*\d)\w{6,}|[A-Za-z]{16,}|\w{20,}", re.ASCII)


def has_token(text: str) -> bool:
    with suppress(ValueError):
        url = urlsplit(text.strip())
        is_http = url.scheme in ("http", "https")
        return is_http and bool(url.username or url.query or _TOKEN.search(f"{url.hostname}/{url.path}"))
    return False


def reference_for(text: str) -> str:
    """The same URL always gets the same name, so that applying a file again changes nothing."""
    if not has_token(text):
        return text
    return f"{secrets.PREFIX}WEBHOOK_{sha256(text.strip().encode(errors='replace')).hexdigest()[:8].upper()}"


def as_reference(secrets_file: Path, text: str) -> str:
    """Store a URL that has a token as a secret. Gives what to save in its place."""
    if (reference := reference_for(text)) != text:
        secrets.store(secrets_file, reference.removeprefix(secrets.PREFIX), text)
    return reference


def check_storable(home: Home, text: str) -> None:
    """The other machines on a shared ledger could not read a secret that is stored on this one."""
    if has_token(text) and not isinstance(home.ledger, Path):
        raise InvalidError(
            "Nothing was changed. That webhook's URL has a token in it, and a shared ledger holds no "
            "credentials. Give each replica the URL in a variable, such as ALERTS_WEBHOOK, or with "
            "`tallygate secret set ALERTS_WEBHOOK`. Then write secret:ALERTS_WEBHOOK in the URL's place."
        )
