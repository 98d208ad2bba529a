"""The tools that a provider runs itself, and what is held for each use of one."""

import re
from typing import Literal, NamedTuple

from meter.wire.json_values import Document

# How often a tool is taken to run in one call if the request cannot limit it. Anthropic pauses a turn after
# this many, and no recorded call of any provider has more.
UNLIMITED_USES = 10


class Allowance(NamedTuple):
    """What one use may add to a call, beside one more reading of the call's input.

    `fees` are the units of which a price list must have one. `model_tokens` is the output of the other model
    that the tool calls. A test keeps each figure at twice the largest use in the recorded calls, or more.
    """

    input_tokens: int
    fees: tuple[str, ...] = ()
    model_tokens: int = 0


ALLOWANCES = {
    "web_search": Allowance(48_000, ("web_searches", "requests")),
    "web_fetch": Allowance(64_000),
    "file_search": Allowance(24_000, ("storage_searches", "retrievals")),
    "code_execution": Allowance(32_000, ("containers",)),
    "mcp": Allowance(16_000),
    "tool_search": Allowance(8_000),
    "advisor": Allowance(16_000, model_tokens=16_000),
    "image_generation": Allowance(8_000, model_tokens=16_000),
    # Google bills a fee for these, and not for the text that they find.
    "google_search": Allowance(4_000, ("web_searches",)),
    "google_maps": Allowance(4_000, ("maps_searches",)),
    "google_code_execution": Allowance(32_000),
    "other": Allowance(48_000),
}
# Each provider has its own names. The first pattern that is found in one decides.
_KINDS = (
    ("toolsearch", "tool_search"),
    ("googlesearch", "google_search"),
    ("googlemaps", "google_maps"),
    ("filesearch|retrieval|collectionssearch", "file_search"),
    ("search|grounding", "web_search"),
    ("fetch|urlcontext", "web_fetch"),
    ("code(execution|interpreter)|shell", "code_execution"),
    ("mcp", "mcp"),
    ("advisor", "advisor"),
    ("imagegeneration", "image_generation"),
)


class ServerTool(NamedTuple):
    """The request offers it in `holder`, or in that object's `field`. Without a holder it always runs.

    `limited_by` is the field that can limit its uses: the tool's own, or the request's, for all tools
    together. `uses` is the limit that the request sets, or else the most that it is known to be used.
    """

    kind: str
    holder: Document | None = None
    field: str | None = None
    limited_by: Literal["max_uses", "max_tool_calls"] | None = None
    uses: int | None = None
    # The model that it calls, and that model's output cap.
    model: str = ""
    cap: int | None = None


def kind_of(type_name: str) -> str:
    """The key in ALLOWANCES for a provider's name of a tool."""
    plain = type_name.lower().replace("_", "")
    return next((kind for pattern, kind in _KINDS if re.search(pattern, plain)), "other")


def google_kind_of(type_name: str) -> str:
    kind = kind_of(type_name)
    return "google_code_execution" if kind == "code_execution" else kind
