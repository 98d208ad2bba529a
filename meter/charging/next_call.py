"""Predict the next call of a conversation from the one that has just settled."""

from ledger.rules.admission import SHORTEST_REPLY_TOKENS
from ledger.rules.budgets import Amount
from ledger.rules.details import PARTS
from ledger.rules.usable import NextCall
from ledger.rules.usage import Charge
from meter.charging.bounds import BoundInputs, bound_of
from meter.charging.prompts import COUNT_MARGIN_PERCENT, InputBound
from meter.charging.request_edits import Attempt
from meter.pricing.rates import SCALE


def next_call(
    bound_inputs: BoundInputs, attempt: Attempt, input_bound: InputBound, charge: Charge
) -> NextCall | None:
    """It reads all that this one read and wrote. None if the provider did not state this one's usage."""
    if charge.basis != "provider" or charge.status != 200:
        return None
    usage = charge.usage
    # What server-side tools read is in the usage, but does not stay in the conversation.
    read = min(usage.input_tokens * (100 + COUNT_MARGIN_PERCENT) // 100, input_bound.tokens)
    tokens = read + usage.output_tokens * bound_inputs.request.has_tools
    cached = min(read, usage.cached_tokens + usage.cache_write_tokens)
    bound = bound_of(bound_inputs, attempt, InputBound(tokens, 0, cached=cached))
    bound = (bound.in_usual_tier or bound).at_most(0)
    cap = bound.cap_for(SHORTEST_REPLY_TOKENS)
    needs = Amount(bound.cost_at(cap, "tokens"), bound.cost_at(cap, "dollars"))
    # What a call that was mostly cached did not find in the cache is what its conversation grew by.
    new = usage.input_tokens - usage.cached_tokens if 2 * usage.cached_tokens > usage.input_tokens else 0
    return NextCall(
        needs,
        Amount(usage.tokens, _likely_nanos(bound_inputs, charge)),
        bound_inputs.request.has_tools,
        bound.cache_saving_nanos,
        Amount(new, (bound.input_nanos or 0) * new // max(1, tokens)),
    )


def _likely_nanos(bound_inputs: BoundInputs, charge: Charge) -> int:
    """A conversation's first call writes its whole prompt to the cache, and the next one only reads it."""
    usage, details, card, nanos = (
        charge.usage,
        charge.details,
        bound_inputs.quote.card,
        charge.cost_nanos or 0,
    )
    if not (card and details.parts) or details.cache_miss or usage.cache_write_tokens <= usage.cached_tokens:
        return nanos
    reading = usage.cache_write_tokens * card.dearest(("cache_read_tokens",), usage.input_tokens) // SCALE
    return min(nanos, nanos - details.parts[PARTS.index("cache_writes")] + reading)
