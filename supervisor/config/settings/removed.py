"""The settings that earlier releases had, each with what to do in its place."""

from ledger.errors import InvalidError

REMOVED = {
    "budget.unbounded_calls": "Leave it out: a call is now sent only if the most that it can cost fits.",
}
# An agent's file that names one of these presets is imported with its successor.
REMOVED_PRESETS = {"claude-code": "claude"}


def refuse_if_removed(key: str) -> None:
    if key in REMOVED:
        raise InvalidError(f"The setting {key} was removed. {REMOVED[key]}")
