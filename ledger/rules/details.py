"""What is kept of one call beside its figures, because it could not be found out later.

None of it is content.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import orjson

# What totals must be able to count: what a budget did to a call, and that its cost leaves something out.
Mark = Literal["cut", "waited", "crowded", "incomplete"]
# What a call is for, if that is known and is not the main conversation. `side` is any other side call.
Purpose = Literal["", "subagent", "compaction", "title", "search", "side"]
# A call's cost is split into these, in this order.
PARTS = ("fresh_input", "cache_writes", "cache_reads", "output", "fees")


class Details(NamedTuple):
    # The provider's own id of the request, and a few characters of the digest of the key that paid.
    request_id: str = ""
    key_fingerprint: str = ""
    service_tier: str = ""
    reasoning_tokens: int | None = None
    # In nano-dollars: the cost by PARTS, and what makes up the fees.
    parts: Sequence[int] = ()
    fees: Mapping[str, int] | None = None
    # What the call used that has no known price, and the names and counts by which it can be priced later.
    price_gaps: Sequence[str] = ()
    price_record: str = ""
    # The reply stopped at a cap that a budget had lowered.
    cut_by_budget: bool = False
    waited_ms: int = 0
    # It waited for room in vain, and was never sent.
    crowded_out: bool = False
    # How often it was sent again because the upstream rejected an edit of ours.
    retries: int = 0
    # The ids that the agent sent, and the number of the first call of the same conversation.
    session: str = ""
    subagent: str = ""
    conversation: int = 0
    # How many bytes the conversation has grown by since its last call, and those of each tool's results.
    added_bytes: int = 0
    tool_results: Mapping[str, int] | None = None
    # How many results those are, for each tool that gave more than one.
    result_counts: Mapping[str, int] | None = None
    # With a conversation's first call: how many of its tokens are turns from before it was resumed or forked.
    earlier_tokens: int = 0
    # The tokens of each MCP server's definitions. They are kept only when the list of tools is new.
    server_tokens: Mapping[str, int] | None = None
    # The preset of the program that made the call, what the call is for, and the kind of sub-agent.
    program: str = ""
    purpose: Purpose = ""
    subagent_type: str = ""
    # Input that had been cached and was paid for again: the cause, the tokens, the nano-dollars lost, and the
    # name of the setting if one was the cause.
    cache_miss: Sequence[Any] = ()
    # The model caches only on request, and the request did not ask.
    uncached: bool = False
    looping: bool = False
    # A budget limited its server-side tools to this many uses, and it reached that. 0 left them out.
    tool_limit: int | None = None
    # Its cost at list prices, if a discount was applied to it afterwards.
    list_nanos: int | None = None
    # Of the call that is expected to follow a main call: the money that it needs, its likely cost, and what
    # the cache is expected to save.
    next_nanos: Sequence[int] = ()

    @property
    def marks(self) -> str:
        found: dict[Mark, object] = {
            "cut": self.cut_by_budget,
            "waited": self.waited_ms and not self.crowded_out,
            "crowded": self.crowded_out,
            "incomplete": self.price_gaps,
        }
        return " ".join([mark for mark, applies in found.items() if applies])

    def over(self, earlier: "Details") -> "Details":
        """These details, with the earlier ones wherever these say nothing."""
        triples = zip(self, earlier, NO_DETAILS, strict=True)
        return Details._make(theirs if ours == usual else ours for ours, theirs, usual in triples)

    def as_text(self) -> str | None:
        pairs = zip(self._fields, self, NO_DETAILS, strict=True)
        given = {name: value for name, value, usual in pairs if value != usual}
        return orjson.dumps(given).decode() if given else None


NO_DETAILS = Details()


def details_from(text: str | None) -> Details:
    return Details(**orjson.loads(text)) if text else NO_DETAILS
