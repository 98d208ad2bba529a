"""Decide when a model is told that its budget is nearly used up, and in which words."""

from enum import IntEnum
from typing import NamedTuple

from ledger.rules.usable import Usable
from supervisor.metering.status.hook import ALL_CLEAR, WARNING

LOW_SHARE = 0.2
LAST_CALLS = 3
MAX_CONVERSATIONS = 1_000
# The figures move a little both ways, so a notice is taken back only once they are this many times higher.
_RECOVERY = 1.5


class Level(IntEnum):
    ENOUGH = 0
    LOW = 1
    LAST_CALLS = 2


_WHAT_TO_DO = "Finish the current step, leave the files consistent, and say what remains to be done."
# A model acts on these words. None of them may say how to raise a limit.
NOTICES = {
    Level.ENOUGH: f"{ALL_CLEAR}, so work on as usual.",
    Level.LOW: f"{WARNING}, with a fifth or less left. {_WHAT_TO_DO}",
    Level.LAST_CALLS: f"{WARNING}, and pays for about three more replies at most. {_WHAT_TO_DO}",
}


def level_of(budget: Usable | None, plan_left: float, sharers: int, margin: float = 1) -> Level:
    """`plan_left` is the share that is left of what `plan.stop_at` allows.

    `sharers` is how many conversations are working at once. Each must have its own last calls.
    """
    if budget and budget.calls_left is not None and budget.calls_left <= LAST_CALLS * sharers * margin:
        return Level.LAST_CALLS
    left = min(plan_left, budget.share_left if budget else 1)
    return Level.LOW if left <= LOW_SHARE * margin else Level.ENOUGH


class _Conversation(NamedTuple):
    told: Level
    # How many conversations asked during its last step, with itself.
    alongside: int


class Notices:
    """Each conversation of a run, such as a sub-agent's, is told of each change of level once."""

    def __init__(self) -> None:
        # In the order in which they last asked.
        self._conversations: dict[str, _Conversation] = {}

    def take(
        self, conversation: str, budget: Usable | None, was_warned: bool = False, plan_left: float = 1
    ) -> str | None:
        """A resumed conversation `was_warned` if the last notice that an earlier run gave it is a warning."""
        order = list(self._conversations)
        if known := self._conversations.pop(conversation, None):
            told, alongside = known.told, len(order) - order.index(conversation)
            # Those that asked during one step only may be sub-agents for which it waited, and that are done.
            sharers = min(alongside, known.alongside)
        else:
            told, alongside, sharers = Level.LOW if was_warned else Level.ENOUGH, len(order) + 1, 1
        level = max(
            level_of(budget, plan_left, sharers), min(told, level_of(budget, plan_left, sharers, _RECOVERY))
        )
        self._conversations[conversation] = _Conversation(level, alongside)
        if len(self._conversations) > MAX_CONVERSATIONS:
            del self._conversations[order[0]]
        return NOTICES[level] if level > told or (level == Level.ENOUGH != told) else None
