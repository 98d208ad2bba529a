"""Read a team's file. Every error names its line."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ledger.errors import InvalidError
from ledger.rules.budgets import Budget
from ledger.rules.scopes import EVERYTHING, agent_scope, label_scope
from ledger.rules.windows import WINDOWS
from supervisor.config.registry import budgets as budgeting
from supervisor.config.settings import discounts, own_rates, settings, values
from supervisor.config.state import secrets, toml_files
from supervisor.config.state.credentials import is_private
from supervisor.host.team.tables import RENAMED, TABLES, BudgetTable, TeamFile
from supervisor.host.team.team import Team, key_of

_T = TypeVar("_T")
_S = TypeVar("_S", bound=msgspec.Struct)


def read_team(path: Path, text: str) -> Team:
    return _Reader(path, text).team()


class _Reader:
    def __init__(self, path: Path, text: str) -> None:
        self._path, self._text, self._team = path, text, Team()

    def team(self) -> Team:
        document = self._lower_case(toml_files.document_in(self._path, self._text))
        for name in document.keys() & TABLES.keys():
            with self._at(name):
                table = TABLES[name](document.pop(name))
            self._team.tables[name] = msgspec.json.decode(msgspec.json.encode(table))
        file = self._converted(document, TeamFile)
        usual = self._settings(file.defaults, "defaults")
        for name, given in file.agents.items():
            own = self._settings(given, "agents", name)
            with self._at("agents", name):
                self._add_agent(values.name(name), settings.checked(usual | own))
        for typed, key, text in self._pairs(file.prices, ("prices",), own_rates.spelt):
            with self._at("prices", key=typed):
                for model, rate in own_rates.by_model({key: text}).items():
                    self._team.prices.setdefault(model, {}).update(rate)
        for typed, key, text in self._pairs(file.discounts, ("discounts",), discounts.provider_and_day):
            with self._at("discounts", key=typed):
                provider, _, day = key.rpartition(".")
                self._team.discounts.setdefault(provider, {})[day] = discounts.percent(text)
        for index, fields in enumerate(file.budgets):
            self._add_budget(fields, "budgets", index)
        if usual and not self._team.agents:
            self._team.notes.append(
                "[defaults] has no effect: it is for the file's [agents.NAME], and there is none."
            )
        webhooks = [given.get("budget.webhook") for given in self._team.agents.values()]
        webhooks += [budget.webhook for budget in self._team.budgets.values()]
        if any(each and "://" in each for each in webhooks):
            self._team.notes.append(
                "Whoever can read this file can post to its webhook. Store the URL with "
                '`tallygate secret set NAME`, and write "secret:NAME" in its place.'
            )
        return self._team

    @contextmanager
    def _at(self, *place: str | int, key: str | None = None) -> Iterator[None]:
        """An error in the block is given the line of a table, or of one `key` in it."""

        def has_it(found: Any) -> bool:
            try:
                for step in place:
                    if isinstance(found, dict) and step not in found:
                        found = {_lower(name): value for name, value in found.items()}
                    found = found[step]
            except (LookupError, TypeError):
                return False
            return key is None or key in dict(toml_files.flattened(found))

        try:
            yield
        except InvalidError as error:
            raise InvalidError(
                f"{self._path}, line {toml_files.line_of(self._text, has_it)}: {error}"
            ) from None

    def _lower_case(self, table: Any, *place: str) -> Any:
        if not isinstance(table, dict):
            return table
        lowered = {}
        for typed, value in table.items():
            if _lower(typed) in lowered:
                with self._at(*place, typed):
                    raise InvalidError(f"{_lower(typed)} is there twice. Keep one of them.")
            lowered[_lower(typed)] = value
        return lowered

    def _converted(self, table: Any, shape: type[_S], *place: str | int) -> _S:
        try:
            with self._at(*place):
                return msgspec.convert(table, shape, strict=False)
        except msgspec.ValidationError as error:
            cause, _, path = str(error).partition(" - at `$")
            steps = [int(step) if step.isdigit() else step for step in re.findall(r"\w+", path)]
            if unknown := re.fullmatch("(?s)Object contains unknown field `(.*)`", cause):
                cause = _unknown_text(unknown[1], None if steps else shape)
                steps.append(unknown[1])
            elif missing := re.fullmatch("Object missing required field `(.*)`", cause):
                cause = f"This table needs a value for {missing[1]}."
            else:
                # TOML calls an object a table.
                cause = f"{(*place, *steps)[-1]}: {cause.replace('`object`', '`table`')}."
            with self._at(*place, *steps):
                raise InvalidError(cause) from None

    def _pairs(
        self, table: Any, place: tuple[str | int, ...], spelt: Callable[[str], str]
    ) -> Iterator[tuple[str, str, str]]:
        """Each key as it was typed and as it is spelt, with its text."""
        with self._at(*place):
            if type(table) is not dict:
                raise InvalidError("This must be a table, such as [agents.ci] or [[budgets]].")
        seen = set()
        for typed, text in toml_files.flattened(table):
            with self._at(*place, key=typed):
                if spelt(typed) in seen:
                    raise InvalidError(f"{spelt(typed)} is set twice. Remove one of the lines.")
            seen.add(spelt(typed))
            yield typed, spelt(typed), text

    def _settings(self, table: Any, *place: str) -> dict[str, str]:
        given: dict[str, str] = {}
        for typed, key, text in self._pairs(table, place, settings.spelt):
            with self._at(*place, key=typed):
                settings.check_placement(key)
                given |= settings.checked({key: text})
                budgeting.terms_in({key: text})
                if settings.limit_in(key) and secrets.reference_in(text):
                    raise InvalidError(f"{key}: a limit is shown in reports, so it cannot be a secret.")
                if is_private(key, text) and key != "budget.webhook":
                    raise InvalidError(
                        f"{key} holds a credential, which does not belong in this file. Store it with "
                        '`tallygate secret set NAME`, and write "secret:NAME" here.'
                    )
        return given

    def _add_agent(self, name: str, given: dict[str, str]) -> None:
        if name in self._team.agents:
            raise InvalidError(f"The agent {name} is there twice. Keep one of them.")
        self._team.agents[name] = {key: text for key, text in given.items() if not settings.limit_in(key)}
        for key, text in given.items():
            if limit := settings.limit_in(key):
                self._keep(Budget(agent_scope(name), *limit, settings.parsed(key, text)), given)

    def _keep(self, budget: Budget, given: dict[str, str]) -> None:
        self._team.budgets[key_of(budget)] = replace(budget, **budgeting.terms_in(given))
        if "budget.timezone" not in given:
            self._team.zoneless.add(key_of(budget))

    def _add_budget(self, fields: dict[str, Any], *place: str | int) -> None:
        texts = {field: text for _, field, text in self._pairs(fields, place, _lower)}
        table = self._converted(texts, BudgetTable, *place)

        def read(field: str, parse: Callable[[str], _T]) -> _T:
            with self._at(*place, field):
                return parse(getattr(table, field))

        (unit, limit), window = read("limit", values.amount), read("window", values.one_of(WINDOWS))
        scopes = [EVERYTHING] if read("all", values.switch) else []
        if table.agent is not None:
            scopes.append(agent_scope(read("agent", values.name)))
        if table.label is not None:
            scopes.append(label_scope(*read("label", values.label_pair)))
        if table.model is not None:
            scopes = [each.for_model(read("model", values.model_pattern)) for each in scopes or [EVERYTHING]]
        terms = {}
        for field, key in budgeting.TERM_OPTIONS.items():
            if (text := getattr(table, field)) is not None:
                with self._at(*place, field):
                    budgeting.terms_in({key: text})
                terms[key] = text
        with self._at(*place):
            if len(scopes) != 1:
                raise InvalidError(
                    'A budget needs one of agent = "NAME", label = "KEY=VALUE" and all = true, or a model.'
                )
            budget = Budget(scopes[0], unit, window, limit)
            if key_of(budget) in self._team.budgets:
                raise InvalidError(f"There is already a {window} budget of {unit} for that scope.")
            self._keep(budget, self._team.agents.get((table.agent or "").strip(), {}) | terms)


def _lower(typed: str) -> str:
    return typed.strip().lower()


def _unknown_text(name: str, shape: type[msgspec.Struct] | None) -> str:
    if shape is BudgetTable and name in RENAMED:
        return f"A budget no longer takes {name}. Write {RENAMED[name]} in its place."
    if shape is None:
        return f"There is no field {name[:80]!r} here."
    known = [*shape.__struct_encode_fields__, *(TABLES if shape is TeamFile else ())]
    return f"{name[:80]!r} is not one of: {', '.join(known)}."
