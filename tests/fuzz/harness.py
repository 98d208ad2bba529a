"""What the fuzz targets have in common: how an input is changed and tried, and the shared checks."""

import random
import re
import tempfile
import time
import unicodedata
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

STRETCHED_BYTES = 100_000
# Linear work on a stretched input takes a fraction of this, even when it is instrumented.
SLOW_S = 5
NOW_MS = 1_775_000_000_000
# A text, a number, a constant or an innermost list or table, in JSON or TOML.
_VALUE = re.compile(rb'"(?:[^"\\\n]|\\.)*"|(?<=[:=,\[ ])(?:[-\d.]+|true|false|null)(?=[,\]}\n])')
_NESTED = re.compile(rb"\{[^{}\n]*\}|\[[^\[\]\n]*\]")
_AFTER_A_KEY = re.compile(rb" ?[:=]")
_ODD_VALUES = [
    *b'null true false [] {} [null] [[]] {"a":{}} 0 1 -1 0.5 1e18 1e308 1e999 -1e999 NaN'.split(),
    *(b"%d" % number for number in (2**31, 2**53, 2**63 - 1, 2**63, 10**30, 10**400)),
    *b'"" "*" "a=*" "=" "." "-1" "0" "NaN" "Infinity" "1e999999" "secret:A" "http://[" "{a}"'.split(),
    *b'"\\u0000" "\\ud83d" "a\\nb" "\\u001b[2J" "\\u2028" "\\u0130" "\xff" "</script>"'.split(),
    *b'"0001-01-01" "0001-01-01T00:00:00+23:00" "9999-12-31" "9999-12-31T23:59:59-23:00"'.split(),
    *(b'" "', b'"%s"' % (b"x" * 300), b'"%s"' % (b"9" * 5_000), b"[" * 1_100 + b"]" * 1_100),
]


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: list[bytes]
    words: list[bytes]


def attempt(target, data):
    """Now and then a few bytes are also repeated many times over, to show work that grows too fast."""
    target.check(data)
    if data and zlib.crc32(data) % 1_024 == 0:
        dice = random.Random(data)
        start = dice.randrange(len(data))
        piece = data[start : start + dice.choice((1, 1, 2, 3, 8, 30))]
        began = time.process_time()
        target.check(data[:start] + piece * (STRETCHED_BYTES // len(piece)) + data[start:])
        assert time.process_time() - began < SLOW_S, f"slow when {piece!r} is repeated at {start}"


def cut(data):
    dice = random.Random(zlib.crc32(data))
    ends = sorted({dice.randrange(len(data) + 1) for _ in range(dice.choice((1, 4, 24)))} | {len(data)})
    return [data[start:end] for start, end in zip([0, *ends], ends, strict=False) if end > start]


def check_storable(*texts):
    for text in texts:
        # A name may hold a no-break space or a joiner, but nothing that ends a line or steers a terminal.
        assert not {"Cc", "Cs", "Zl", "Zp"} & set(map(unicodedata.category, text))
        assert len(text) <= 200


def with_odd_value(data, dice):
    """Changing single bytes seldom leaves a document valid, so this changes one whole value."""
    found = [each for each in _VALUE.finditer(data) if not _AFTER_A_KEY.match(data, each.end())]
    found += _NESTED.finditer(data)
    if not found:
        return data
    old = dice.choice(found)
    new = dice.choice(found)[0] if dice.random() < 0.2 else dice.choice(_ODD_VALUES)
    return data[: old.start()] + new + data[old.end() :]


@cache
def _scratch_folder():
    return tempfile.TemporaryDirectory(prefix="tallygate-fuzz-")


def scratch():
    return Path(_scratch_folder().name)
