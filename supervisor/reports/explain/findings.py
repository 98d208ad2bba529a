"""Say in plain sentences where a run's money went, the largest cause first."""

from collections.abc import Iterator
from typing import NamedTuple

from ledger.rules.money import dollars_text
from supervisor.output.events import duration_text
from supervisor.output.usage import plural, unbilled_cause
from supervisor.reports.explain.context import EARLIER_TURNS, FIRST_PROMPT, OTHER_MESSAGES
from supervisor.reports.explain.explanation import Explanation, Spending
from supervisor.reports.explain.purposes import PURPOSES

MAX_FINDINGS = 5
# A smaller cause is left to the tables. Waste is worth telling from a smaller share.
LEAST_PERCENT = 5
LEAST_WASTE_PERCENT = 1
MISS_CAUSES = {
    "expired": "the cache had expired",
    "system-changed": "the instructions had changed",
    "tools-changed": "the list of tools had changed",
    "history-changed": "earlier messages had changed",
    "model-changed": "the model had changed",
    "setting-changed": "the setting {settings} had changed",
    "unknown": "of something that is not on record",
}


class Finding(NamedTuple):
    """Findings overlap: a loop's calls, for one, also carry their tools' results."""

    cause: str
    nanos: int
    text: str
    is_apportioned: bool = False
    is_waste: bool = False


def headline(found: Spending) -> str:
    total = found.total
    subject, calls = plural(len(found.runs), "run"), plural(total.billed.calls, "call")
    if isinstance(found, Explanation):
        own = found.own
        subject = f"{'Key' if own.is_key else 'Run'} {found.run}"
        subject = f"Key {own.key_name} ({found.run})" if own.key_name else subject
        subject += f" of {own.account.agent}"
    elif not total.usage:
        return "There is no usage to explain."
    if total.cost_nanos is None:
        return (
            f"{subject} made {calls}, with no known price."
            if total.usage
            else f"{subject} has no billed usage."
        )
    return f"{subject} cost {dollars_text(total.cost_nanos)}, in {calls}."


def findings(found: Spending) -> list[Finding]:
    percent = found.total.billed.cost_nanos / 100
    worth_saying = [
        each
        for each in _causes(found)
        if each.nanos > percent * (LEAST_WASTE_PERCENT if each.is_waste else LEAST_PERCENT)
    ]
    worth_saying.sort(key=lambda each: -each.nanos)
    # The largest cause is always told. After it, waste goes before larger causes.
    others = sorted(worth_saying[1:], key=lambda each: not each.is_waste)[: MAX_FINDINGS - 1]
    return [*worth_saying[:1], *sorted(others, key=lambda each: -each.nanos)]


def _causes(found: Spending) -> Iterator[Finding]:
    is_split = found.apportioned_nanos > 0

    def finding(
        cause: str, nanos: int, what: str, is_apportioned: bool = False, is_waste: bool = False
    ) -> Finding:
        amount = f"About {dollars_text(nanos)}" if is_apportioned else dollars_text(nanos)
        return Finding(cause, nanos, f"{amount} {what}", is_apportioned, is_waste)

    looping = (
        f"went on {plural(found.looping_calls, 'call')} in a loop, repeating steps that gave nothing new."
    )
    yield finding("loop", found.looping_nanos, looping, is_waste=True)
    for cause, nanos in found.miss_nanos.items():
        calls = plural(found.miss_counts[cause], "call")
        why = MISS_CAUSES[cause].format(settings=" or ".join(sorted(found.changed_settings)))
        what = f"was lost when {calls} paid again for input that had been cached, because {why}."
        yield finding("cache-miss", nanos, what, is_waste=True)
    uncached = "went on sending earlier input again at the full price, because caching was never asked for."
    yield finding("no-caching", found.resent_context.resent_uncached_nanos, uncached, True, True)
    for tool, nanos in found.resent_context.nanos.items():
        tokens = plural(found.resent_context.tokens[tool], "token")
        if tool == FIRST_PROMPT:
            count = found.resent_context.conversations_begun
            size = tokens if count == 1 else f"{tokens} over {plural(count, 'conversation')}"
            again = ", which every call sends" if found.answered_calls > count else ""
            opening = "the instructions, the list of tools and the first prompt"
            yield finding("opening", nanos, f"went on {opening} ({size}){again}.", True)
        elif tool == EARLIER_TURNS:
            what = f"went on the earlier conversation that was resumed or forked ({tokens})."
            yield finding("earlier-conversation", nanos, what, True)
        elif tool == OTHER_MESSAGES:
            what = f"went on sending earlier replies and prompts again ({tokens})."
            yield finding("messages", nanos, what, True)
        else:
            what = f"went on the results of {tool} ({tokens}), which each later call sent again."
            yield finding("tool", nanos, what, True)
    usage = found.total.billed
    if not found.has_detail:
        what = (
            f"went on input: {plural(usage.input_tokens, 'token')}, of which {usage.cached_tokens:,} were "
            "cached."
        )
        yield finding("input", sum(list(found.parts.values())[:3]), what, is_split)
    reasoning = f", of which {found.reasoning_tokens:,} were reasoning" if found.reasoning_tokens else ""
    what = f"went on what the model wrote: {plural(usage.output_tokens, 'token')}{reasoning}."
    yield finding("output", found.parts["output"], what, is_split)
    yield finding(
        "fees", found.parts["fees"], f"went on fees ({', '.join(found.fees) or 'for each call'}).", is_split
    )
    for purpose, each in found.groups["purpose"].items():
        if purpose not in ("", "subagent"):
            what = f"went on {PURPOSES[purpose]} ({plural(each.billed.calls, 'call')})."
            yield finding(purpose, each.billed.cost_nanos, what)
    nested = [("run", found.run, "nested run")] if isinstance(found, Explanation) else []
    for dimension, own, noun in (("subagent", "", "sub-agent"), *nested):
        others = [each.billed.cost_nanos for name, each in found.groups[dimension].items() if name != own]
        yield finding(noun.replace(" ", "-"), sum(others), f"was spent by {plural(len(others), noun)}.")


def remarks(found: Spending) -> list[str]:
    """Loops, retries, cut replies and waits, and what the explanation lacks."""
    total, waits = found.total, found.total.marked["waited"] + found.total.marked["crowded"]
    counted = {
        "Calls in a loop": found.looping_calls,
        "Calls that failed and cost nothing, which agents usually retry": total.failed_calls,
        "Calls that Tallygate sent again, after the upstream rejected its edit": found.retries,
        "Calls that a budget or a policy refused": total.refused_calls,
        "Replies that a budget cut": total.marked["cut"],
    }
    lines = [f"{what}: {count:,}." for what, count in counted.items() if count]
    lines += (
        [f"Calls that had to wait: {waits:,}, for {duration_text(found.waited_ms)} in all."] if waits else []
    )
    own = found.own if isinstance(found, Explanation) else None
    if total.imported.calls:
        lines.append(
            "Loops, retries, waits and MCP servers' definitions are not on record for imported calls."
        )
    elif total.usage:
        lines = lines or ["There were no loops, retries, cut replies or waits."]
    elif own and own.billed.usage is None and not own.has_children:
        lines.append(unbilled_cause(own))
    if found.answered_calls and found.uncached_calls == found.answered_calls:
        lines.append("Caching was never asked for, and this model caches only on request.")
    elif (
        found.answered_calls > found.resent_context.conversations_begun > 0 and not total.billed.cached_tokens
    ):
        lines.append("No input was read from a cache, although later calls sent earlier input again.")
    if own and total.usage and not found.has_detail:
        lines.append("Sessions, tools and cache misses are not on record for this run.")
    if own and own.ended_ms is None and not own.is_key:
        lines.append("The run has not ended, so these figures may grow.")
    return lines
