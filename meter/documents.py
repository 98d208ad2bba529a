"""Read JSON that others wrote, where any field may be missing or of the wrong type."""

import json
from typing import Any

import orjson

from ledger.usage import MAX_CALL_TOKENS

MAX_NAME_CHARACTERS = 200

Document = dict[str, Any]


def parse(data: bytes) -> Document | None:
    """A JSON object, or None."""
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError:
        # Real peers send half a surrogate pair, from text cut by length, and -Infinity, in log probabilities.
        try:
            value = json.loads(data.decode("utf-8-sig", "replace"))
        except (ValueError, RecursionError):
            return None
    return value if type(value) is dict else None


def part(value: Any) -> Document:
    return value if type(value) is dict else {}


def parts(value: Any) -> list[Document]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def whole(value: Any, most: int = MAX_CALL_TOKENS) -> int | None:
    """A whole number from 0 to `most`, or None."""
    if type(value) is float and value.is_integer():
        value = int(value)
    return value if type(value) is int and 0 <= value <= most else None


def count(value: Any) -> int:
    return (whole(value) or 0) if value else 0


def name(value: Any) -> str:
    """Text that is safe to store as a name; empty if there is none."""
    if type(value) is not str:
        return ""
    value = value[:MAX_NAME_CHARACTERS]
    return (
        value if value.isprintable() else "".join(each if each.isprintable() else "\ufffd" for each in value)
    )
