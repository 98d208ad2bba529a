"""Which characters a name or a label may hold."""

import re

MAX_LABEL_CHARACTERS = 200
NAME = re.compile(r"\w[\w.@+-]{0,63}")
# Control characters, line ends, halves of a surrogate pair, and marks that turn the direction of text around.
UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def is_one_line(text: str) -> bool:
    """Unlike `str.isprintable`, this takes a no-break space, and the joiner inside an emoji."""
    return not UNSAFE.search(text)


def as_one_line(text: str) -> str:
    return text if text.isprintable() else UNSAFE.sub("\ufffd", text)
