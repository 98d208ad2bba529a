"""Hash the parts of a request, leaving out details that agents change between calls with no effect."""

import re
import zlib
from typing import Any

import orjson

from meter.dialects.base import dump

# Agents move their cache marks along these last turns, and spell a turn differently while it has one.
MARKED_TURNS = 2

# A pattern that starts with fixed text is found many times sooner than a choice of such patterns.
_CACHE_MARKS = (
    re.compile(rb',"cache_control":\{[^{}]*\}'),
    re.compile(rb'"cache_control":\{[^{}]*\},'),
    re.compile(rb',\{"cachePoint":\{[^{}]*\}\}'),
)
_BILLING_LINE = re.compile(rb'x-anthropic-billing-header:[^"]*')
# Codex stamps each result with an id and the time that it took.
_STAMPS = re.compile(rb'(?:Chunk ID|Wall time|chunk_id|wall_time_seconds|duration_seconds)[\\": ]*[\w.+-]+')


def encoded(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        # Item by item, so that one odd item does not change how the others in a list are spelt.
        return b"[%b]" % b",".join(map(_encoded_item, value)) if type(value) is list else dump({"": value})


def _encoded_item(item: Any) -> bytes:
    try:
        return orjson.dumps([item])[1:-1]
    except orjson.JSONEncodeError:
        return dump({"": item})


def of_value(value: Any, digest: int = 0) -> int:
    return zlib.crc32(_unmarked(value), digest) if value else digest


def of_fields(fields: dict[str, Any]) -> int:
    """The same in whatever order the keys come."""
    try:
        return zlib.crc32(orjson.dumps(fields, option=orjson.OPT_SORT_KEYS))
    except orjson.JSONEncodeError:
        return of_value(sorted(fields.items()))


def of_system(system: list[Any]) -> int:
    return zlib.crc32(_BILLING_LINE.sub(b"", _unmarked(system))) if system else 0


def of_turns(turns: list[Any], digest: int = 0) -> int:
    """The digest of more turns, which is the same however they are grouped."""
    return zlib.crc32(b",", zlib.crc32(memoryview(_unmarked(turns))[1:-1], digest)) if turns else digest


def of_marked_turns(turns: list[Any]) -> int:
    """For turns that may have a cache mark in one request, and none in the next."""
    return of_value(
        [turn | {"content": _plain(turn.get("content"))} if type(turn) is dict else turn for turn in turns]
    )


def of_result(content: Any) -> tuple[int, int]:
    """The digest of a tool's result, and its size."""
    text = _unmarked([_plain(content)])
    return hash(_STAMPS.sub(b"", text)), len(text)


def _unmarked(value: Any) -> bytes:
    """Marks are near the end, and a search from there is the quicker one in any case."""
    text = encoded(value)
    for mark in _CACHE_MARKS:
        if text.rfind(b'"cache') < 0:
            break
        text = mark.sub(b"", text)
    return text


def _plain(content: Any) -> Any:
    """Spell a single block of text as a plain string, which means the same."""
    is_lone = type(content) is list and len(content) == 1 and type(content[0]) is dict
    return content[0].get("text") if is_lone and content[0].get("type") == "text" else content
