"""What belongs to a lead's label, and how far a lead may change it.

Every call must fit all of its budgets. So whatever a lead gives to people, together they stay within the
budgets above the lead.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from sqlalchemy import Connection, select

from ledger.errors import InvalidError, NotFoundError, PolicyError
from ledger.rules.budgets import Budget, Unit, amount_text, covering
from ledger.rules.scopes import EVERYTHING, Scope, label_scope
from ledger.rules.windows import WINDOWS, Window
from ledger.store import schema
from ledger.store.stored_budgets import read_budgets, standing
from ledger.store.stored_configuration import read_entry
from ledger.transactions import audit
from ledger.transactions.keys import Key, issued_to, read_keys
from ledger.transactions.transaction import Transaction
from supervisor.config.registry import registry
from supervisor.config.state.home import Home
from supervisor.host.sign_on.roles import PERSON, Caller, Label
from supervisor.output.budgets import budget_text, scope_text


class Lead:
    @classmethod
    def of(cls, home: Home, caller: Caller) -> "Lead | None":
        """None for a caller whose role is not limited to a label."""
        return cls(home, caller.name, caller.leads) if caller.leads else None

    def __init__(self, home: Home, name: str, label: Label) -> None:
        self._home, self._name, self._label, self._scope = home, name, label, label_scope(*label)
        self._agents = {agent.name: agent.labels() for agent in registry.all_agents(home)}
        self._transaction: Transaction | None = None
        self._read()

    def within(self, transaction: Transaction) -> "Lead":
        """Read afresh under the lock of a change, so that no other change comes between it and its check."""
        self._transaction = transaction
        self._read()
        return self

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        if self._transaction:
            yield self._transaction.connection
            return
        with self._home.database(only_reads=True) as database, database.read() as connection:
            yield connection

    def _read(self) -> None:
        label = self._label
        with self._connection() as connection:
            every, self._budgets = read_keys(connection), read_budgets(connection)
            self._has_sign_on = read_entry(connection, "tables", "oidc") is not None
        self._live_keys = [key for key in every if key.revoked_ms is None]
        self.keys = [key for key in every if label in self._labels(key).items()]
        # For each person, whether each agent and key with their label also has the lead's.
        self._people: dict[str, set[bool]] = defaultdict(set)
        for labels in (
            *self._agents.values(),
            *(self._labels(key) for key in every if key.revoked_ms is None),
        ):
            if PERSON in labels:
                self._people[labels[PERSON]].add(label in labels.items())

    def _labels(self, key: Key) -> dict[str, str]:
        return {**self._agents.get(key.agent, {}), **json.loads(key.labels or "{}")}

    def _owns(self, scope: Scope) -> bool:
        """The label itself, its keys, and the people who spend under no other value of it."""
        if scope.kind == "run":
            return any(key.run == scope.name for key in self.keys)
        is_person = scope.label == PERSON and self._people.get(scope.name.partition("=")[2]) == {True}
        return is_person or scope.base == self._scope

    def spelt(self, scope: Scope) -> Scope:
        """A person's scope as the ledger has it, in whatever letter case it was typed."""
        typed = scope.name.partition("=")[2]
        if scope.label != PERSON or typed in self._people:
            return scope
        known = [each for each in self._people if each.casefold() == typed.casefold()]
        return label_scope(PERSON, known[0]).for_model(scope.model) if len(known) == 1 else scope

    def sees(self, scope: Scope) -> bool:
        """A budget for each value has no balance, so it shows nobody's spend."""
        return self._owns(scope) or (scope.is_for_each_value and scope.label in (PERSON, self._label[0]))

    def key_named(self, wanted: str) -> Key:
        """One of the label's keys that the lead may change, by its id or name."""
        named = [key for key in self.keys if wanted.casefold() in (key.run, (key.name or "").casefold())]
        found = [key for key in named if key.revoked_ms is None] or named[-1:]
        if not found:
            raise NotFoundError(f"No key of {self._scope.name} has that id or name. Run: tallygate key list")
        if len(found) > 1:
            raise InvalidError(f"{wanted} has several keys. Name one: {', '.join(key.run for key in found)}")
        if found[0].role:
            raise PolicyError("That key has a role, so only an admin may change it.")
        if not set(issued_to(found[0], self._live_keys)) <= set(self.keys):
            raise PolicyError(f"{wanted} also has a key outside {self._scope.name}. Ask an admin.")
        return found[0]

    def labels_for_key(self, agent: str, asked: Mapping[str, str]) -> dict[str, str]:
        """An agent decides the models and upstreams, so a lead may use only those that the label has."""
        name, value = self._label
        is_used = any(key.agent == agent and key.revoked_ms is None for key in self.keys)
        if self._agents.get(agent, {}).get(name) != value and not is_used:
            raise PolicyError(
                f"No agent {agent} has the label {name}={value} or a key with it. Ask an admin."
            )
        if any(pair != self._label and pair[0] != PERSON for pair in asked.items()):
            raise PolicyError(f"A lead may give a key only the labels {name}={value} and {PERSON}.")
        if PERSON in asked:
            self._check_person(asked[PERSON])
        # Each key may have balances of its own.
        self._above(None)
        return {**asked, name: value}

    def _check_person(self, person: str) -> None:
        if False in self._people.get(person, ()):
            raise PolicyError(f"{PERSON}={person} also spends outside {self._scope.name}. Ask an admin.")
        if self._has_sign_on and person not in self._people:
            # It may be somebody of another team who has yet to sign in.
            raise PolicyError(f"{PERSON}={person} has not signed in, and has no key. Ask an admin.")
        live = (key for key in self.keys if key.revoked_ms is None)
        if any(key.suspended and self._labels(key).get(PERSON) == person for key in live):
            raise PolicyError(f"{PERSON}={person} is suspended.")

    def check_not_suspended_by_others(self, key: Key) -> None:
        """A lead may end their own suspension of a key, or one that a loop or a budget set off."""
        if key.suspended and self._last_to("key.suspend", key.run) not in (
            self._name,
            audit.automatic().name,
        ):
            raise PolicyError("Somebody else suspended that key. Ask an admin.")

    def check_limit(self, scope: Scope, unit: Unit, window: Window, limit: int | None) -> None:
        """`limit` is what the scope could then spend in the window. None is no limit of its own."""
        self._check_owned(scope)
        stored = {each.scope: each for each in self._budgets if (each.unit, each.window) == (unit, window)}
        usual = stored.get(scope.for_each_value()) if scope.kind == "label" else None
        present = stored.get(scope) or usual
        if scope.base == self._scope:
            if present and not self._has_set(present):
                raise PolicyError(f"The {budget_text(present)} is the limit above you. Ask an admin.")
            self.check_within(unit, window, limit)
        elif (scope in stored or scope.kind == "run") and self._is_from_above(scope, unit, window):
            raise PolicyError(f"Somebody else set that budget for {scope_text(scope)}. Ask an admin.")
        # A person's first budget only tightens, but a key's takes the place of others.
        elif (limit is None or limit > present.limit) if present else scope.kind == "run":
            self.check_within(unit, window, limit)

    def _has_set(self, budget: Budget) -> bool:
        """Whether this is a budget of the label that the lead added, and so is no limit above them."""
        subject = f"{budget.scope} {budget.window} {budget.unit}"
        return budget.scope.base == self._scope and self._last_to("budget.set", subject) == self._name

    def _is_from_above(self, scope: Scope, unit: Unit, window: Window) -> bool:
        """Even lowering an admin's budget is refused, since the lead could then raise it as their own."""
        leads = {self._name, *(key.name or key.run for key in self.keys if key.role == "lead")}
        actor = self._last_to("budget.set", f"{scope} {window} {unit}")
        # A stored budget with no entry is older than the audit trail, and so older than any lead.
        return actor not in leads if actor else scope.kind != "run"

    def _last_to(self, action: str, subject: str) -> str | None:
        table = schema.audit.c
        query = select(table.actor).where(table.action == action, table.subject == subject)
        with self._connection() as connection:
            actor: str | None = connection.scalar(query.order_by(table.id.desc()).limit(1))
        return actor

    def check_within(self, unit: Unit, window: Window, limit: int | None) -> None:
        for each in self._above(unit):
            # A budget says nothing about the amount of one with a longer window.
            if (
                limit is not None
                and limit > each.limit
                and WINDOWS.index(each.window) >= WINDOWS.index(window)
            ):
                amount = amount_text(limit, unit)
                raise PolicyError(
                    f"{amount} is more than the {budget_text(each)}, which is the limit above you."
                )

    def _above(self, unit: Unit | None) -> list[Budget]:
        """The blocking budgets that bind all of the label's calls. With none, a lead may give nothing."""
        others = [each for each in self._budgets if not self._has_set(each)]
        above = [
            each
            for each in covering([EVERYTHING, self._scope], others)
            if each.blocks and unit in (None, each.unit) and each.window != "per_run" and not each.scope.model
        ]
        if not above:
            raise PolicyError(
                f"A lead may do that only within a budget for {self._scope.name} or for everything, and "
                f"neither has a budget{f' in {unit}' if unit else ''} that blocks. Ask an admin to set one."
            )
        return above

    def check_top_up(self, scope: Scope, unit: Unit, window: Window | None, amount: int) -> None:
        self._check_owned(scope)
        assert self._transaction, "a top-up is checked in the transaction that makes it"
        for each in covering([scope.base], self._budgets):
            if (each.scope, each.unit) == (scope, unit) and window in (None, each.window):
                present = standing(self._transaction.connection, each, self._transaction.now_ms).budget
                self.check_limit(scope, unit, each.window, present.limit + amount)

    def check_removal(self, scope: Scope, unit: Unit | None, window: Window | None) -> None:
        self._check_owned(scope)
        for each in self._budgets:
            if each.scope == scope and unit in (None, each.unit) and window in (None, each.window):
                self.check_limit(scope, each.unit, each.window, None)

    def _check_owned(self, scope: Scope) -> None:
        if not self._owns(scope):
            raise PolicyError(
                f"A lead may change only the budgets of {self._scope.name}, and of its people and keys. A "
                "person must have signed in or have a key, and must spend under no other value of it."
            )
