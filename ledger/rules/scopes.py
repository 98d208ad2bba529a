"""Scopes, which say whose calls a budget covers."""

import json
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Literal, NamedTuple, cast

ScopeKind = Literal["all", "agent", "label", "run", "unlabelled"]
# As the value of a label in a budget's scope, this gives each value a balance of its own.
EACH_VALUE = "*"
_MODEL = "model:"
_BILLED = ":billed"
# Patterns for SQL's LIKE. Any other budget binds only the accounts that have its very scope.
WIDE_SCOPES = (f"{_MODEL}%", f"label:%={EACH_VALUE}")


class Scope(str):
    """A scope is its own stored and JSON form, such as `all`, `agent:coder` or `label:team=core`.

    One that covers only some models begins with their pattern: `model:gpt-5*`, or `model:gpt-5* agent:coder`.
    Only this module builds such a text or takes one apart.
    """

    __slots__ = ()

    @property
    def model(self) -> str:
        """The pattern of the models that it covers. It is empty if all are covered."""
        return self.partition(" ")[0].removeprefix(_MODEL) if self.startswith(_MODEL) else ""

    @property
    def base(self) -> "Scope":
        """The same scope for all models."""
        return Scope(self.partition(" ")[2] or EVERYTHING) if self.startswith(_MODEL) else self

    @property
    def kind(self) -> ScopeKind:
        return cast(ScopeKind, self.base.partition(":")[0])

    @property
    def name(self) -> str:
        """An agent's name, a run's id, or a label's `KEY=VALUE`."""
        name = self.base.partition(":")[2]
        return name.removesuffix(_BILLED) if self.kind == "run" else name

    @property
    def counts_plan(self) -> bool:
        """Whether its balance has the list price of calls that a plan paid for, beside billed money."""
        return self.kind == "run" and not self.endswith(_BILLED)

    @property
    def label(self) -> str:
        """The key of a label's scope. It is empty for the other kinds."""
        return self.name.partition("=")[0] if self.kind == "label" else ""

    @property
    def is_for_each_value(self) -> bool:
        return self.kind == "label" and self.name.partition("=")[2] == EACH_VALUE

    @property
    def unlabelled(self) -> "Unlabelled | None":
        parts = self.name.split(":", 2) if self.kind == "unlabelled" else []
        return Unlabelled(*parts) if len(parts) == len(Unlabelled._fields) else None

    def for_model(self, pattern: str) -> "Scope":
        """A pattern has no spaces. An empty one stands for all models."""
        if not pattern:
            return self.base
        return Scope(f"{_MODEL}{pattern}" if self.kind == "all" else f"{_MODEL}{pattern} {self.base}")

    def for_each_value(self) -> "Scope":
        """The scope `KEY=*` that covers this value of a label, or its lack. Other kinds stay as they are."""
        label = unlabelled.label if (unlabelled := self.unlabelled) else self.label
        return label_scope(label, EACH_VALUE).for_model(self.model) if label else self


EVERYTHING = Scope("all")


def agent_scope(agent: str) -> Scope:
    return Scope(f"agent:{agent}")


def label_scope(key: str, value: str) -> Scope:
    return Scope(f"label:{key}={value}")


def run_scope(run: str) -> Scope:
    return Scope(f"run:{run}")


def run_scopes(run: str) -> tuple[Scope, Scope]:
    """A run has one balance for all that its calls are worth, and one for its billed money."""
    return run_scope(run), Scope(f"run:{run}{_BILLED}")


class Unlabelled(NamedTuple):
    """The calls of one key, or of one agent's runs, that lack a label.

    A budget for each value of that label gives them a balance too, so that no call escapes it.
    """

    label: str
    kind: str
    # A key's id or an agent's name.
    name: str

    @property
    def scope(self) -> Scope:
        return Scope(f"unlabelled:{self.label}:{self.kind}:{self.name}")

    def counts(self, scopes: Collection[Scope]) -> bool:
        """Whether a call of its key, or of any run, counts here if it has these scopes."""
        is_theirs = self.kind == "key" or agent_scope(self.name) in scopes
        return self.scope in scopes or (is_theirs and self.label not in labels_among(scopes))


def labels_among(scopes: Iterable[Scope]) -> set[str]:
    return {scope.label for scope in scopes if scope.kind == "label"}


@lru_cache(maxsize=4_096)
def shared_scopes(agent: str, labels: str, inherited: str = "") -> tuple[Scope, ...]:
    """`inherited` is `Account.inherited`."""
    own = (EVERYTHING, agent_scope(agent), *(label_scope(*pair) for pair in json.loads(labels).items()))
    return (*own, *map(Scope, json.loads(inherited or "[]")))
