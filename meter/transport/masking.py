"""Take our credentials out of an upstream's errors, which sometimes quote them."""

import re
from collections.abc import Iterable

# A shorter key is a placeholder, as local servers take, and may be an ordinary word.
LEAST_SECRET_CHARACTERS = 8
_ERROR = re.compile(rb'"error"\s*:\s*[{"]|"type"\s*:\s*"error"')
_MAX_MARK_BYTES = 32
_MAX_ESCAPE_BYTES = 16
# The end of the text, which may come in the middle of an escape.
_CUT = rb"(?:%\w?|\\+(?:u\w{0,3})?)?\Z"


class Secrets:
    """The credentials that one request was sent with.

    A mask is as long as what it hides, so a stated length stays true.
    """

    def __init__(self) -> None:
        self._words: list[bytes] = []
        # The end of what `masked_after_error` has been given so far.
        self._tail = b""
        self._has_error = False

    def __bool__(self) -> bool:
        return bool(self._words)

    def add(self, credentials: Iterable[str | None]) -> None:
        words = (each.rpartition(" ")[2] for each in credentials if each)
        self._words += [word.encode() for word in words if len(word) >= LEAST_SECRET_CHARACTERS]

    def masked(self, text: bytes) -> bytes:
        """The start of a credential is masked too, if the text ends before the rest of it."""
        for word in self._words:
            spellings = list(map(_spellings, word))
            start, rest = spellings[:LEAST_SECRET_CHARACTERS], spellings[LEAST_SECRET_CHARACTERS:]
            pattern = b"".join((*start, *(b"(?:%b|%b)" % (each, _CUT) for each in rest)))
            text = re.sub(pattern, lambda found: b"*" * len(found[0]), text)
        return text

    def masked_after_error(self, chunk: bytes) -> bytes:
        """Take the next bytes of a reply whose status was a success, wherever they are cut.

        Masking begins with the first error in the reply, so what a model writes is not changed.
        """
        text = self._tail + chunk
        # A plain search is several times quicker than the pattern, and quickest from the end.
        if not (self._has_error or (text.rfind(b'"error"') >= 0 and _ERROR.search(text))):
            self._tail = text[-_MAX_MARK_BYTES:]
            return chunk
        longest = max(map(len, self._words), default=1)
        self._has_error, self._tail = True, text[-longest * _MAX_ESCAPE_BYTES :]
        return self.masked(text)[len(text) - len(chunk) :]


def _spellings(code: int) -> bytes:
    """A pattern for one character, as it is and as JSON or a URL may escape it."""
    character = bytes([code])
    if character.isalnum():
        return character
    return rb"(?:\\*%b|(?i:%%%02x|\\+u00%02x))" % (re.escape(character), code, code)
