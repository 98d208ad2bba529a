"""Decide what to pass on of each chunk of a reply's body, and show the chunks to the reply's reader."""

from collections.abc import Iterator

from meter.charging.replies import BACKLOG_BYTES, LAST_BLOCKS, ReplyReader
from meter.transport.masking import Secrets
from meter.wire.encodings import DECODING_ERRORS, decoder_for


class ReplyBody:
    """With `hides_usage`, the event that carries only the usage is left out, if the body can be decoded.

    Reading many events together costs much less than reading each as it comes. So the reader is left
    behind until it is needed, unless it must act on an event at once.
    """

    def __init__(
        self, reader: ReplyReader | None, secrets: Secrets, encoding: str, hides_usage: bool
    ) -> None:
        self._reader, self._secrets = reader, secrets
        self._decode = decoder_for(encoding)
        # An edited body is passed on decoded, and with no stated length.
        self.is_edited = hides_usage and reader is not None and bool(self._decode or not encoding)
        # Why the rest of the body cannot be passed on.
        self.failure = ""
        self._unread: list[bytes] = []
        self._unread_bytes = 0
        if reader:
            reader.hides_usage = self.is_edited
        self._may_lag = not (reader and (self.is_edited or reader.awaits_id))

    def feed(self, text: bytes) -> bytes:
        """Take bytes that are not encoded. Gives those to pass on."""
        if self._may_lag:
            self._unread.append(text)
            self._unread_bytes += len(text)
            if self._unread_bytes > BACKLOG_BYTES:
                self.catch_up()
        elif self._reader:
            text = self._reader.feed(text)
        return self._secrets.masked_after_error(text)

    def feed_encoded(self, chunk: bytes) -> Iterator[bytes]:
        """As `feed`, but in pieces, because a small chunk can unpack to much."""
        try:
            for piece in self._decode(chunk) if self._decode else ():
                passed = self.feed(piece)
                if self.is_edited:
                    yield passed
                elif passed != piece:
                    # Encoded bytes cannot be masked, so the reply ends before them.
                    self.failure = "an error that quotes the key"
                    return
        except DECODING_ERRORS:
            self._decode = None
            self.failure = "undecodable" if self.is_edited else ""
        if self._reader and not self._decode:
            self._reader.skip(chunk)
        if not self.is_edited:
            yield chunk

    def catch_up(self) -> None:
        """The last chunks are fed one by one, since the reader takes its last blocks for the reply's end."""
        unread, self._unread, self._unread_bytes = self._unread, [], 0
        if self._reader and unread:
            for text in filter(None, (b"".join(unread[:-LAST_BLOCKS]), *unread[-LAST_BLOCKS:])):
                self._reader.feed(text)

    def finish(self, whole: bool) -> bytes:
        """The body has ended, `whole` or cut short. Gives any bytes that are still to be passed on."""
        self.catch_up()
        rest = self._reader.finish(whole) if self._reader else b""
        return rest and self._secrets.masked_after_error(rest)
