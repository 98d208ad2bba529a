"""Cut a byte stream at its line ends, with a limit on a line's length."""

MAX_LINE_BYTES = 64 * 2**20


class LineFramer:
    def __init__(self, limit: int = MAX_LINE_BYTES) -> None:
        # How many lines were too long, and were left out.
        self.dropped = 0
        self._limit = limit
        self._partial = bytearray()
        self._skipping = False

    def feed(self, chunk: bytes) -> bytes:
        """The lines that this chunk completes, with their line ends. A chunk must be within the limit."""
        first, last = chunk.find(b"\n") + 1, chunk.rfind(b"\n") + 1
        # The limit is on the text, so it leaves room for a CRLF.
        if not self._skipping and len(self._partial) + (first or len(chunk)) > self._limit + 2:
            self._partial, self._skipping = bytearray(), True
            self.dropped += 1
        if not last:
            if not self._skipping:
                self._partial += chunk
            return b""
        block = chunk[first:last] if self._skipping else b"".join((self._partial, chunk[:last]))
        self._partial, self._skipping = bytearray(chunk[last:]), False
        return block

    def finish(self) -> bytes:
        """A last line that had no line end."""
        rest, self._partial = bytes(self._partial), bytearray()
        return rest
