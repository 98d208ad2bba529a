"""Follow each conversation from call to call: what it adds, whether it loops, and why it missed the cache.

Only digests, sizes and the names of tools are kept, and only of the latest conversations.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from cachetools import LRUCache

from ledger.rules.usage import Tokens
from meter.dialects.conversation import CalledTool, RequestParts, UserTurn, steps_in
from meter.policy import digests, prompt_parts
from meter.policy.digests import MARKED_TURNS
from meter.policy.loops import SLOW_STEP_S, Repeats, Round, is_wait
from meter.wire.json_values import Document

MAX_CONVERSATIONS = 10_000
# The most conversations that share a first turn. They are told apart by their last turns.
MAX_ALIKE = 8
MAX_OPEN_TOOL_CALLS = 200
MAX_NAMED_TOOLS = 8
# A miss of less than this is only the rounding of a cache's blocks.
LEAST_MISS_TOKENS = 1_024
# A request that was found to repeat, and that comes again within this time, is a retry and no slow poll.
RETRY_S = 60

Loop = Literal["steps", "request"]
MissCause = Literal[
    "expired",
    "system-changed",
    "tools-changed",
    "history-changed",
    "model-changed",
    "setting-changed",
    "unknown",
]


class _Shape(NamedTuple):
    """The digests of one request. `older` and `marked` are of all its `turns` together."""

    model: str
    system: int
    tools: int
    turns: int
    older: int
    marked: int
    rest: int
    settings: dict[str, int]

    def has_turns_of(self, other: "_Shape") -> bool:
        return (self.turns, self.older, self.marked) == (other.turns, other.older, other.marked)

    def is_start_of(self, older: int, last_turns: list[Any]) -> bool:
        """Whether a later request has this one's turns, given its digest of the older ones, and the rest."""
        return self.older == older and self.marked == digests.of_marked_turns(last_turns)


@dataclass(slots=True)
class _Conversation:
    repeats: Repeats
    shape: _Shape | None = None
    asked_s: float = 0
    is_answered: bool = False
    first_call: int = 0
    open_calls: dict[str, list[tuple[str, int, bool]]] = field(default_factory=dict)
    # How often in a row this very request has been answered, and whether a loop was found at it.
    answers: int = 0
    loop: Loop | None = None
    # Of the last call that was answered.
    answered_s: float | None = None
    answered_shape: _Shape | None = None
    cached_tokens: int = 0
    # What has been added since then, and whether earlier turns were changed.
    added_bytes: int = 0
    results: Counter[str] = field(default_factory=Counter)
    result_counts: Counter[str] = field(default_factory=Counter)
    was_rewritten: bool = False


class Step(NamedTuple):
    """One request, as a part of its conversation. `is_new_loop` is true only at the start of a loop.

    It has `sizes` only if its list of tools is new, because measuring a whole prompt takes time.
    """

    conversation: _Conversation
    shape: _Shape
    at_s: float
    loop: Loop | None
    is_new_loop: bool
    sizes: prompt_parts.Sizes | None


class Progress(NamedTuple):
    """`setting` is the one that caused the miss, if one did."""

    first_call: int
    added_bytes: int
    results: dict[str, int] | None
    miss: tuple[MissCause, int] | None
    setting: str
    result_counts: dict[str, int] | None
    earlier_tokens: int
    server_tokens: dict[str, int] | None


class Conversations:
    def __init__(self) -> None:
        # The one that was heard from last comes first.
        self._by_first_turn: LRUCache[tuple[object, ...], tuple[_Conversation, ...]] = LRUCache(
            MAX_CONVERSATIONS, len
        )
        self._by_setup: LRUCache[tuple[object, ...], _Conversation] = LRUCache(MAX_CONVERSATIONS)

    def step(
        self, whose: tuple[str, ...], request: RequestParts, model: str, loop_steps: int, now_s: float
    ) -> Step:
        """`whose` has the run and the ids that the agent sent."""
        system = digests.of_system(request.system)
        tools = digests.of_value(request.other_tools, digests.of_value(request.tools))
        first_turn = (*whose, digests.of_marked_turns(request.turns[:1]))
        known = self._find(whose, request, first_turn, (*whose, system, tools), loop_steps)
        before, took_s = known.shape, now_s - (known.answered_s or now_s)

        # The first `count` turns should be those of the last request. From `split` on they may be respelt.
        turns = request.turns
        count = 0 if before is None or request.is_stored else min(before.turns, len(turns))
        split, next_split = max(0, count - MARKED_TURNS), max(0, len(turns) - MARKED_TURNS)
        older = digests.of_turns(turns[:split])
        settled = digests.of_turns(turns[split:next_split], older)
        marked = digests.of_marked_turns(turns[next_split:])
        rest, settings = digests.of_fields(request.rest), prompt_parts.settings_of(request)
        shape = _Shape(model, system, tools, len(turns), settled, marked, rest, settings)

        was_looping = known.loop is not None or known.repeats.is_looping
        is_retry = known.loop is not None and not known.is_answered and now_s - known.asked_s < RETRY_S
        known.asked_s, known.is_answered = now_s, False
        if shape == before:
            known.answers = known.answers if took_s < SLOW_STEP_S or is_retry else 0
            is_repeated = known.answers >= loop_steps
            known.loop = "steps" if known.loop == "steps" else "request" if is_repeated else None
        else:
            if before and not request.is_stored and not before.is_start_of(older, turns[split:count]):
                # This may be another conversation that opened alike, so the old one is kept too.
                results, counts = known.results.copy(), known.result_counts.copy()
                self._put_first(first_turn, replace(known, results=results, result_counts=counts))
                self._put_first(first_turn, known)
                _start_over(known, turns[:count], loop_steps, took_s)
            known.added_bytes += len(digests.encoded(turns[count:])) if before else 0
            steps = _steps_in(known, turns[count:])
            for step in steps:
                known.repeats.add(step, took_s / len(steps))
            is_same_turn = known.loop == "steps" and before is not None and before.has_turns_of(shape)
            has_called = any(not step.is_prompt for step in steps)
            known.shape, known.answers = shape, 0
            is_judged = has_called or known.was_rewritten or is_same_turn
            known.loop = "steps" if is_judged and known.repeats.is_looping else None
        has_same_tools = known.answered_shape is not None and known.answered_shape.tools == tools
        sizes = None if has_same_tools or request.is_stored else prompt_parts.sizes_of(request)
        return Step(known, shape, now_s, known.loop, known.loop is not None and not was_looping, sizes)

    def _find(
        self,
        whose: tuple[str, ...],
        request: RequestParts,
        first_turn: tuple[object, ...],
        setup: tuple[object, ...],
        loop_steps: int,
    ) -> _Conversation:
        """Find a conversation by its first turn or, if that was changed, by its instructions and tools."""
        count = len(request.turns)
        alike = () if request.is_stored else self._by_first_turn.get(first_turn, ())
        known = _continued(alike, request) if len(alike) > 1 else alike[0] if alike else None
        if (
            known is None
            and (likely := self._by_setup.get(whose if request.is_stored else setup))
            and likely.shape
        ):
            known = likely if request.is_stored or count > likely.shape.turns else None
        if known is None or (not request.is_stored and known.shape and count < known.shape.turns):
            known = _Conversation(Repeats(loop_steps))
        if not alike or known is not alike[0]:
            self._put_first(first_turn, known)
        self._by_setup[setup] = self._by_setup[whose] = known
        return known

    def _put_first(self, first_turn: tuple[object, ...], known: _Conversation) -> None:
        others = [each for each in self._by_first_turn.get(first_turn, ()) if each is not known]
        self._by_first_turn[first_turn] = (known, *others[: MAX_ALIKE - 1])


def _continued(alike: tuple[_Conversation, ...], request: RequestParts) -> _Conversation:
    """Pick the longest conversation that this request continues, or else the latest."""
    turns = request.turns
    fitting = [(each.shape, each) for each in alike if each.shape and each.shape.turns <= len(turns)]
    if len(fitting) == 1 and fitting[0][1] is alike[0]:
        return alike[0]
    for shape, known in sorted(fitting, key=lambda pair: -pair[0].turns):
        split = max(0, shape.turns - MARKED_TURNS)
        if shape.marked == digests.of_marked_turns(turns[split : shape.turns]):
            return known
    return alike[0]


def answered(
    step: Step, call: int, usage: Tokens, output: list[Document], cache_s: int, now_s: float
) -> Progress:
    """`output` is that of a response which the provider stores, and `cache_s` how long the cache lasts."""
    known, miss, setting = step.conversation, None, ""
    lost = min(known.cached_tokens, usage.input_tokens) - usage.cached_tokens
    if lost >= LEAST_MISS_TOKENS and known.answered_shape:
        is_late = step.at_s - (known.answered_s or step.at_s) > cache_s
        miss = (_cause(known.answered_shape, step.shape, known.was_rewritten, is_late), lost)
        if miss[0] == "setting-changed":
            setting = prompt_parts.changed_setting(known.answered_shape.settings, step.shape.settings)
    earlier, servers = 0, None
    if step.sizes and step.sizes.whole:
        whole, is_first = step.sizes.whole, known.answered_shape is None
        earlier = usage.input_tokens * step.sizes.earlier // whole if is_first else 0
        if step.sizes.servers or not is_first:
            servers = {name: usage.input_tokens * n // whole for name, n in step.sizes.servers.items()}
    known.first_call = known.first_call or call
    results = dict(known.results.most_common(MAX_NAMED_TOOLS)) if known.results else None
    counts = {tool: count for tool in results or () if (count := known.result_counts[tool]) > 1} or None
    progress = Progress(known.first_call, known.added_bytes, results, miss, setting, counts, earlier, servers)
    known.is_answered = True
    known.answers += step.shape == known.shape
    known.answered_s, known.answered_shape = now_s, step.shape
    known.cached_tokens = min(usage.input_tokens, usage.cached_tokens + usage.cache_write_tokens)
    known.added_bytes, known.was_rewritten = 0, False
    known.results.clear()
    known.result_counts.clear()
    for each in _steps_in(known, output) if output else ():
        known.repeats.add(each, 0)
    return progress


def _cause(before: _Shape, now: _Shape, was_rewritten: bool, is_late: bool) -> MissCause:
    """Why the cache was missed. Changes are tried in the order in which a provider reads a request.

    A pause comes last, because a cache that lasted longer would not have helped after a change.
    """
    causes: dict[MissCause, bool] = {
        "model-changed": before.model != now.model,
        "tools-changed": before.tools != now.tools,
        "setting-changed": before.settings != now.settings,
        "system-changed": before.system != now.system,
        "history-changed": was_rewritten,
        "expired": is_late,
    }
    return next((cause for cause, applies in causes.items() if applies), "unknown")


def _start_over(known: _Conversation, turns: list[Any], loop_steps: int, took_s: float) -> None:
    """Its history was changed, so the turns that it has now are all that can be judged.

    Their steps were not all made just now, so they keep the pace that it had.
    """
    step_s = known.repeats.step_s
    known.repeats, known.open_calls, known.was_rewritten = Repeats(loop_steps), {}, True
    for step in _steps_in(known, turns):
        known.repeats.add(step, took_s if step_s is None else step_s)
    known.results.clear()
    known.result_counts.clear()


def _steps_in(known: _Conversation, turns: list[Any]) -> list[Round]:
    """The rounds of tool calls that these turns answer, and the user's prompts between them."""
    steps: list[Round] = []
    is_in_round = False
    for use in steps_in(turns):
        if isinstance(use, UserTurn):
            steps.append(Round([digests.of_result(use.content)[0]], is_prompt=True))
            is_in_round = False
        elif isinstance(use, CalledTool):
            if len(known.open_calls) >= MAX_OPEN_TOOL_CALLS:
                del known.open_calls[next(iter(known.open_calls))]
            arguments = digests.encoded(use.arguments)
            call = (use.tool, hash((use.tool, arguments)), is_wait(use.tool, arguments))
            known.open_calls[use.id] = [*known.open_calls.get(use.id, ())[-MAX_OPEN_TOOL_CALLS:], call]
            is_in_round = False
        elif calls := known.open_calls.get(use.id):
            tool, digest, waits = calls.pop(0)
            # An id that is the tool's own name may be shared by several calls. Any other was seen twice.
            if not calls or use.id != tool:
                del known.open_calls[use.id]
            result, size = digests.of_result(use.content)
            known.results[tool] += size
            known.result_counts[tool] += 1
            step = steps.pop() if is_in_round else Round([])
            step.digests.append(hash((digest, result)))
            steps.append(step._replace(waits=step.waits or waits))
            is_in_round = True
    return steps
