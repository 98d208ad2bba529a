"""Read usage from a reply as it passes, be it a document, events, a streamed array or binary frames."""

import re
from collections import deque
from collections.abc import Callable

from meter.charging.prompts import BYTES_PER_TOKEN
from meter.dialects.base import Dialect, Reading
from meter.dialects.chat import is_usage_only
from meter.wire.event_frames import FrameReader
from meter.wire.json_array import ArrayFramer
from meter.wire.json_values import has_too_many_values, parse
from meter.wire.sse import EventFramer, events_with

MAX_DOCUMENT_BYTES = 128 * 2**20
# The largest batch of OpenAI embeddings has six million.
MAX_REPLY_VALUES = 10_000_000
# A stream's text is measured only if an estimate is needed, or this much of it has built up.
BACKLOG_BYTES = 48 * 2**10
# How a stream ended is looked for in this many of its last blocks of events.
LAST_BLOCKS = 4

# Gemini gives a tool's arguments as an object, so the rest of that line is taken for text.
_TEXT = re.compile(
    rb'"(?:content|text|delta|thinking|reasoning|reasoning_content|arguments|partial_json|refusal|args)"'
    rb' ?: ?"?+((?<=")(?:[^"\\]++|\\.)++|(?:(?<=args":)|(?<=args": ))\{[^\r\n]*+)'
)
_ERROR = re.compile(rb'"error"\s*:\s*[{"]|"type"\s*:\s*"error"')
_LEADING = b" \t\r\n\xef\xbb\xbf"


class ReplyReader:
    """With `hides_usage`, the usage-only event of a chat stream is left out of what is passed on.

    With `counts_uses`, it counts the uses of server-side tools. `on_background` is for a background
    response, and is told its id as soon as that is known.
    """

    def __init__(
        self,
        dialect: Dialect,
        hides_usage: bool = False,
        on_background: Callable[[str], None] | None = None,
        counts_uses: bool = False,
    ) -> None:
        self.reading = Reading()
        self.tool_uses = 0
        self._use_marker = dialect.use_marker if counts_uses else None
        self._dialect = dialect
        self.hides_usage = hides_usage
        # A background response must be known by its id even if the stream is cut before any usage.
        self._marker = dialect.background_marker if on_background else dialect.marker
        self._on_background = on_background
        self._events: EventFramer | None = None
        self._array: ArrayFramer | None = None
        self._frames: FrameReader | None = None
        self._is_document = False
        self._backlog: list[bytes] = []
        self._backlog_bytes = 0
        self._text_tokens = 0
        self._last_blocks: deque[bytes] = deque(maxlen=LAST_BLOCKS)

    @property
    def awaits_id(self) -> bool:
        """Whether `on_background` has yet to be told."""
        return self._on_background is not None

    def feed(self, chunk: bytes) -> bytes:
        """Take the next bytes of the reply. Gives those to pass on."""
        if self._events:
            block = self._scan(self._events.feed(chunk))
            return block if self.hides_usage else chunk
        if self._is_document:
            self._keep(chunk, MAX_DOCUMENT_BYTES)
        elif self._array:
            for item in self._array.feed(chunk):
                self._keep(item, BACKLOG_BYTES)
                self._read(item)
        elif self._frames:
            for event in map(self._dialect.event_in, self._frames.feed(chunk)):
                self._keep(event, BACKLOG_BYTES)
                if self._marker.search(event):
                    self._read(event)
        elif self._dialect.has_frames and chunk.startswith(b"\0"):
            # An error comes as a document, even on a route that streams.
            self._frames = FrameReader()
            return self.feed(chunk)
        elif content := chunk.lstrip(_LEADING):
            # Content types are often wrong, and the first byte never is.
            if content.startswith(b"{"):
                self._is_document = True
            elif content.startswith(b"["):
                self._array = ArrayFramer()
            else:
                self._events = EventFramer()
            return chunk[: -len(content)] + self.feed(content)
        return chunk

    def skip(self, chunk: bytes) -> None:
        """Take bytes that cannot be decoded. They are probably compressed, so each counts as a token."""
        self._text_tokens += len(chunk)

    def finish(self, whole: bool) -> bytes:
        """The reply has ended, `whole` or cut short. Gives any bytes that are still to be passed on."""
        reading, rest = self.reading, b""
        if self._events:
            rest = self._scan(self._events.finish())
        if self._is_document:
            self._read(b"".join(self._backlog))
            reading.final = bool(reading.passes) and not reading.unfinished
        elif whole and reading.passes and not reading.final and self._dialect.ends_on_total:
            reading.final = not self.ends_in_error()
        return rest if self.hides_usage else b""

    def ends_in_error(self) -> bool:
        return bool(_ERROR.search(self._ending()))

    def is_only_an_error(self) -> bool:
        return self.ends_in_error() and not self.has_text()

    def has_text(self, more_than_bytes: int = 0) -> bool:
        """Whether the model wrote anything."""
        return (
            bool(self._text_tokens) or sum(map(len, _TEXT.findall(b"".join(self._backlog)))) > more_than_bytes
        )

    def has_finished(self) -> bool:
        """Whether the model has stopped writing, so that only its usage may still be to come."""
        return self.reading.final or bool(self._dialect.finish.search(self._ending()))

    def stopped_at_cap(self) -> bool:
        return bool(self._dialect.stop_at_cap.search(self._ending()))

    def _ending(self) -> bytes:
        return b"".join(self._backlog if self._is_document else self._last_blocks)

    def estimated_output_tokens(self) -> int:
        """A token for every three bytes; in an event stream, of its text alone, and one more a piece."""
        if not (self._events or self._frames):
            return self._text_tokens - (-self._backlog_bytes // BYTES_PER_TOKEN)
        texts = _TEXT.findall(b"".join(self._backlog))
        return self._text_tokens + len(texts) - (-sum(map(len, texts)) // BYTES_PER_TOKEN)

    def _scan(self, block: bytes) -> bytes:
        if not block:
            return block
        self._keep(block, BACKLOG_BYTES)
        if not (first := self._marker.search(block)):
            return block
        kept, passed = [], 0
        for start, end, data in events_with(first, block):
            self._read(data)
            if self.hides_usage and is_usage_only(data):
                # Spare blank lines before it stay, as they do when they come in an earlier block.
                kept.append(block[passed : end - len(block[start:end].lstrip(b"\r\n"))])
                passed = end
        return b"".join((*kept, block[passed:])) if kept else block

    def _read(self, data: bytes) -> None:
        if not has_too_many_values(data, MAX_REPLY_VALUES) and (document := parse(data)):
            self._dialect.read(self.reading, document)
            if self._on_background and self.reading.response_id:
                tell, self._on_background = self._on_background, None
                tell(self.reading.response_id)

    def _keep(self, data: bytes, limit: int) -> None:
        if self._backlog_bytes > limit:
            self._text_tokens = self.estimated_output_tokens()
            self._backlog, self._backlog_bytes = [], 0
        if self._use_marker:
            self.tool_uses += len(self._use_marker.findall(data))
        self._backlog.append(data)
        self._last_blocks.append(data)
        self._backlog_bytes += len(data)
