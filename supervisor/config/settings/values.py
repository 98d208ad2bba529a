"""Read values as people type them. Each parser raises InvalidError with the cause and an example."""

import ipaddress
import json
import os
import re
import shlex
from collections.abc import Callable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from ledger.errors import InvalidError
from ledger.rules.budgets import Unit
from ledger.rules.money import MAX_NANOS, NANOS_PER_DOLLAR, to_nanos
from ledger.rules.plain_text import MAX_LABEL_CHARACTERS, NAME, is_one_line

MAX_TOKENS = 10**15
MAX_RATE_DOLLARS = 100_000
MAX_DURATION_S = 366 * 86_400
MAX_NUMBER_CHARACTERS = 40
MAX_HOST_CHARACTERS = 253
MAX_PORTS = 100

_T = TypeVar("_T", bound=str)
_NUMBER = re.compile(
    r"((?:[1-9]\d{0,2}(?:([,_ '])\d{3})(?:\2\d{3})*|\d*)(?:\.\d*)?(?:e[-+]?\d{1,2})?) ?([kmb]?)", re.ASCII
)
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_DOLLARS = re.compile(r"^(?:us)?\$ ?|^usd ?| ?(?:\$|usd|dollars?)$")
_PER_MILLION = re.compile(r"(?i) ?(?:/|per) ?(?:1?m|mtok|million)(?: tokens)?$")
_TOKENS = re.compile(r" ?(?:tokens?|toks?)$")
_DURATION_PART = (
    r"(\d+(?:\.\d+)?|\.\d+) ?(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?) ?"
)
_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_ROUTE = re.compile(r"/chat/completions$|(?<=/v1)/(?:messages|responses)$")
_JSON_LIST = re.compile(r'\s*\[\s*["\]]')


def _plain(text: str) -> str:
    return " ".join(text.split()).lower()


def _number(text: str, typed: str, example: str) -> Decimal:
    found = _NUMBER.fullmatch(text) if len(text) <= MAX_NUMBER_CHARACTERS else None
    if found and re.match(r"\.?\d", text):
        return Decimal(re.sub("[,_ ']", "", found[1])) * _MULTIPLES[found[3]]
    if re.fullmatch(r"[\d.]*,[\d.,]+ ?[kmb]?", text):
        raise InvalidError(
            f"{typed!r} is ambiguous: its comma could mark decimals or thousands. Use a point for "
            f"decimals, as in {example}."
        )
    cause = "cannot be negative" if text.startswith("-") else "is not an amount"
    raise InvalidError(f"{typed!r} {cause}. Write it like {example}.")


def _dollars(text: str, example: str) -> Decimal:
    if not text.strip():
        raise InvalidError(f"The amount is empty. A shell reads $2 as a variable, so quote it: '{example}'.")
    return _number(_DOLLARS.sub("", _plain(text)), text, example)


def nanos(text: str) -> int:
    dollars = _dollars(text, "$2.50")
    if dollars * NANOS_PER_DOLLAR > MAX_NANOS:
        raise InvalidError(f"{text!r} is too large. The most is ${MAX_NANOS // NANOS_PER_DOLLAR:,}.")
    return to_nanos(dollars)


def rate(text: str) -> Decimal:
    """Dollars per million tokens."""
    dollars = _dollars(_PER_MILLION.sub("", " ".join(text.split())), "$2.50")
    if dollars > MAX_RATE_DOLLARS:
        raise InvalidError(f"{text!r} is too large. The most is ${MAX_RATE_DOLLARS:,} per million tokens.")
    return dollars


def tokens(text: str) -> int:
    plain = _TOKENS.sub("", _plain(text))
    if re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+", plain):
        raise InvalidError(
            f"{text!r} is ambiguous: its point could mark decimals or thousands. Write it like 500k."
        )
    count = _number(plain, text, "500k or 1.5M")
    if count > MAX_TOKENS:
        raise InvalidError(f"{text!r} is too large. The most is {MAX_TOKENS:,} tokens.")
    if count != int(count):
        raise InvalidError(f"{text!r} is not a whole number of tokens.")
    return int(count)


def amount(text: str) -> tuple[Unit, int]:
    """A limit that says its own unit. `500k` can only mean tokens."""
    plain = _plain(text)
    if re.fullmatch(r"--.*|-[a-z]", plain):
        return "dollars", nanos("")
    if _DOLLARS.search(plain) or not plain:
        return "dollars", nanos(text)
    if _TOKENS.search(plain) or re.search(r"\d ?[kmb]$", plain):
        return "tokens", tokens(text)
    _number(plain, text, "'$2.50' or '500k tokens'")
    if re.match(r"\.|0+$|0+\.0+$", plain):
        raise InvalidError(
            f"{text!r} has no unit. A shell reads the $2 of $2{plain} as a variable, so quote it: "
            f"'$2{plain}'."
        )
    in_tokens = "" if "." in plain else f", or '{plain} tokens'"
    raise InvalidError(f"{text!r} has no unit. Write '${plain}' for dollars, in single quotes{in_tokens}.")


def duration_s(text: str) -> float:
    """`90`, `90s`, `10m`, `1h30m`. A bare number is seconds."""
    plain = _plain(text)
    plain += "s" if re.fullmatch(r"[\d.]+", plain) else ""
    if len(plain) > MAX_NUMBER_CHARACTERS or not re.fullmatch(f"(?:{_DURATION_PART})+", plain, re.ASCII):
        raise InvalidError(f"{text!r} is not a duration. Write it like 90s, 10m or 1h30m.")
    pieces = re.findall(_DURATION_PART + "(?![a-z])", plain)
    seconds = sum(float(count) * (0.001 if unit == "ms" else _SECONDS[unit[0]]) for count, unit in pieces)
    if not 0 < seconds <= MAX_DURATION_S:
        raise InvalidError(f"{text!r} must be more than nothing, and at most a year.")
    return seconds


def milliseconds(text: str) -> int:
    plain = _plain(text)
    if re.fullmatch(r"0 ?m?s", plain):
        return 0
    if plain[-1:].isalpha():
        return round(duration_s(text) * 1000)
    return whole_number(text, MAX_DURATION_S * 1000)


def whole_number(text: str, most: int = 1_000_000) -> int:
    number = _number(_plain(text), text, "5")
    if number > most or number != int(number):
        raise InvalidError(f"{text!r} must be a whole number from 0 to {most:,}.")
    return int(number)


def one_of(choices: Sequence[_T]) -> Callable[[str], _T]:
    def parse(text: str) -> _T:
        for choice in choices:
            if re.sub("[-_ ]", "", _plain(text)) == re.sub("[-_]", "", choice):
                return choice
        raise InvalidError(f"{text!r} is not one of: {', '.join(choices)}.")

    return parse


def switch(text: str) -> bool:
    if _plain(text) not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise InvalidError(f"{text!r} is neither true nor false.")
    return _plain(text) in ("true", "yes", "on", "1")


def share(text: str) -> int:
    """A percentage, in hundredths of a percent. A bare 0.8 or 1 could be a fraction, so it is refused."""
    found = re.fullmatch(r"(\d{1,3})(?:[.,](\d{1,2}))?\s*(%|percent)?", _plain(text), re.ASCII)
    hundredths = int(found[1]) * 100 + int((found[2] or "").ljust(2, "0")) if found else 0
    if not (found and (0 if found[3] else 100) < hundredths <= 10_000):
        raise InvalidError(f"{text!r} is not a percentage above 0% and up to 100%. Write it like 80%.")
    return hundredths


def percentages(text: str) -> tuple[int, ...]:
    pieces = re.findall(r"[^\s,;%\[\]]+", text) if _plain(text) != "none" else []
    if not all(
        piece.isascii() and piece.isdigit() and len(piece) < 5 and 0 < int(piece) <= 1000 for piece in pieces
    ):
        raise InvalidError(f"{text!r} is not a list of whole percentages. Write it like 50,80,100 or none.")
    return tuple(sorted(set(map(int, pieces))))


def timezone(text: str) -> str:
    import zoneinfo

    wanted = _plain(text).replace(" ", "_")
    if wanted in ("utc", "z", "gmt"):
        return "UTC"
    for zone in zoneinfo.available_timezones():
        if zone.lower() == wanted and zone != "localtime":
            return zone
    raise InvalidError(f"{text!r} is not a time zone. Write it like Europe/Berlin or UTC.")


def url(text: str) -> str:
    """The URL may hold a secret, so no message quotes it."""
    text = text.strip()
    try:
        parts = urlsplit(text)
        # The time to encode a name grows as the square of its length.
        host = len(parts.hostname or "") <= MAX_HOST_CHARACTERS and (parts.hostname or "").encode("idna")
        sound = parts.scheme in ("http", "https") and bool(host) and parts.port != 0 and not parts.fragment
    except ValueError:
        sound = False
    if not sound or not text.isprintable() or " " in text:
        raise InvalidError("That is not an http or https URL. Write it like https://api.openai.com/v1.")
    return parts.geturl()


def base_url(text: str) -> str:
    parts = urlsplit(url(text))
    if "@" in parts.netloc:
        raise InvalidError("The URL holds a user name or password. Put the credential in provider.api_key.")
    prefix = parts.path.rstrip("/")
    if route := _ROUTE.search(prefix):
        raise InvalidError(f"The URL is that of one route. Leave out the {route[0]} at its end.")
    return parts._replace(netloc=parts.netloc.lower(), path=prefix).geturl()


def words(text: str) -> list[str]:
    """Arguments as a shell would split them, or as a JSON list."""
    try:
        split = list(map(str, json.loads(text))) if _JSON_LIST.match(text) else shlex.split(text)
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"The arguments cannot be split: {str(error).lower()}.") from None
    if any("\0" in word for word in split):
        raise InvalidError("An argument holds a NUL character.")
    return [os.path.expanduser(word) if f"{word}/".startswith("~/") else word for word in split]


def patterns(text: str) -> tuple[str, ...]:
    """A list that is written with commas, with spaces, or as JSON."""
    return tuple(line(each) for word in words(text) for each in word.split(",") if each.strip())


def model_pattern(text: str) -> str:
    """One name of a model, in which `*` stands for anything."""
    pattern = label(text).lower()
    if not re.fullmatch(r"[^\s,]+", pattern):
        raise InvalidError(f"{text[:80]!r} is not one model or pattern. Write it like 'claude-opus-*'.")
    return pattern


def hosts(text: str) -> tuple[str, ...]:
    """Names that may have wildcards, addresses and networks. A URL stands for its host."""
    found = []
    for word in patterns(text):
        host = re.sub(r"^\w+://(?:[^/@]*@)?([^/]*).*", r"\1", word.lower()).rstrip(".")
        try:
            found.append(str(ipaddress.ip_network(host.strip("[]"), strict=False)))
        except ValueError:
            if not re.fullmatch(r"[\w*.-]+(:\d{1,5})?", host, re.ASCII):
                raise InvalidError(
                    f"{word[:80]!r} is not a host. Write it like github.com, *.example.com or 10.0.0.0/8."
                ) from None
            found.append(f"*{host}" if host.startswith(".") else host)
    return tuple(found)


def ports(text: str) -> tuple[int, ...]:
    words = [re.sub(r"^(?:localhost|127\.0\.0\.1)?:", "", word) for word in patterns(text.strip("[] "))]
    if len(words) > MAX_PORTS or not all(re.fullmatch(r"[1-9]\d{0,4}", w) and int(w) < 2**16 for w in words):
        raise InvalidError(
            f"{text[:80]!r} is not a list of up to {MAX_PORTS} ports. Write it like 5432,6379."
        )
    return tuple(dict.fromkeys(map(int, words)))


def region(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z\d-]{0,39}", _plain(text)):
        raise InvalidError(f"{text[:80]!r} is not a region. Write it like us-east-1.")
    return _plain(text)


def routes(text: str) -> tuple[str, ...]:
    """Paths that may have wildcards, each with or without a method before it."""
    found: list[str] = []
    method = ""
    for word in " ".join(patterns(text)).split():
        if word.isalpha() and not method:
            method = f"{word.upper()} "
        elif word.startswith(("/", "*")):
            found, method = [*found, method + word], ""
        else:
            method = word
            break
    if method:
        raise InvalidError(f"{text!r} is not a list of routes. Write it like 'GET /v1/files*, /v1/batches'.")
    return tuple(found)


def path(text: str) -> Path:
    try:
        return Path(line(text)).expanduser()
    except RuntimeError:
        raise InvalidError(f"{text!r} names the home folder of a user who does not exist.") from None


def line(text: str) -> str:
    """Some text on one line. It may be a key, so no message quotes it."""
    if not text.strip() or not is_one_line(text.strip()):
        raise InvalidError("The value must be one line of text, and not empty.")
    return text.strip()


def label(text: str) -> str:
    if len(line(text)) > MAX_LABEL_CHARACTERS:
        raise InvalidError(f"The value is longer than {MAX_LABEL_CHARACTERS} characters.")
    return line(text)


def label_pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InvalidError("A label is written as KEY=VALUE, such as team=core.")
    return name(key), label(value)


def name(text: str) -> str:
    """An agent's name, or a label's key. It is also the name of a folder."""
    if not NAME.fullmatch(text.strip()):
        raise InvalidError(
            f"{text[:80]!r} is not a name. Use up to 64 letters, digits, dots, dashes and underscores, "
            "starting with a letter or digit."
        )
    return text.strip()
