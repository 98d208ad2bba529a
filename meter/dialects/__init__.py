"""The wire dialects, and which of them a request speaks."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple
from urllib.parse import unquote

from meter.dialects.anthropic import Anthropic
from meter.dialects.base import Dialect
from meter.dialects.chat import Chat, Completions
from meter.dialects.embeddings import Embeddings
from meter.dialects.gemini import Gemini, GeminiEmbeddings
from meter.dialects.responses import Compaction, Responses

CHAT, RESPONSES, ANTHROPIC, GEMINI = Chat(), Responses(), Anthropic(), Gemini()

# A `fetch` is free itself, but may carry the usage of a background response.
Billing = Literal["metered", "free", "fetch", "unmeterable"]


class Route(NamedTuple):
    billing: Billing
    dialect: Dialect
    # With its percent escapes undone.
    path: str


_FETCH = re.compile(r"/responses/[^/]+$")
_POSTS: list[tuple[str, Billing, Dialect]] = [
    (r"/chat/completions", "metered", CHAT),
    (r"/completions", "metered", Completions()),
    (r"/responses", "metered", RESPONSES),
    (r"/responses/compact", "metered", Compaction()),
    (r"/responses/[^/]+/cancel", "fetch", RESPONSES),
    (r"/embeddings", "metered", Embeddings()),
    (r"/threads/[^/]+/messages", "free", CHAT),
    (r"/messages/count_tokens|/count-tokens:rawpredict", "free", ANTHROPIC),
    (r"/messages|/anthropic/models/[^/]+:(stream)?rawpredict", "metered", ANTHROPIC),
    (r"/messages/batches", "unmeterable", ANTHROPIC),
    (r":(stream)?generatecontent", "metered", GEMINI),
    (r":(embedcontent|batchembedcontents)|embedding[^/]{0,200}:predict", "metered", GeminiEmbeddings()),
    (r":(counttokens|computetokens|cancel)", "free", GEMINI),
    (r":\w+|/cachedcontents|/tunedmodels", "unmeterable", GEMINI),
    (r"/responses/input_tokens|/(de)?tokenize(-text|r)?|/api/show|/models|/props", "free", CHAT),
    (r"/moderations|/cancel|/conversations(/[^/]+/items)?|/api/event_logging/batch", "free", CHAT),
]


@lru_cache(maxsize=256)
def route_of(method: str, raw_path: str) -> Route:
    """The path's ending decides, however it is spelt. A POST that is not known to be free may bill."""
    path = re.sub("/+", "/", unquote(raw_path)).rstrip("/")
    if method != "POST":
        fetches = method == "GET" and _FETCH.search(path.lower())
        return Route("fetch", RESPONSES, path) if fetches else Route("free", CHAT, path)
    for ending, billing, dialect in _POSTS:
        if re.search(f"(?:{ending})$", path.lower()):
            return Route(billing, dialect, path)
    return Route("unmeterable", CHAT, path)
