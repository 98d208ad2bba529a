"""A team's agents and budgets, and what differs between two teams."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple

from ledger.rules.budgets import Budget, Unit, amount_text
from ledger.rules.scopes import Scope
from ledger.rules.windows import Window
from supervisor.config.settings import settings
from supervisor.config.state import secrets
from supervisor.config.state.credentials import is_private
from supervisor.output.budgets import budget_text

BudgetKey = tuple[Scope, Unit, Window]


@dataclass
class Team:
    """An agent's settings leave out its limits, which are among the budgets.

    `notes` are about its file, and `zoneless` are the budgets for which that names no time zone.
    """

    agents: dict[str, dict[str, str]] = field(default_factory=dict)
    budgets: dict[BudgetKey, Budget] = field(default_factory=dict)
    prices: dict[str, dict[str, str]] = field(default_factory=dict)
    discounts: dict[str, dict[str, str]] = field(default_factory=dict)
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    zoneless: set[BudgetKey] = field(default_factory=set)


class Change(NamedTuple):
    """It is to a `budget`, a `table`, a `model`'s rates, one `setting` of an `agent`, or the agent."""

    kind: Literal["add", "change", "remove"]
    text: str
    agent: str = ""
    setting: str = ""
    value: str | None = None
    budget: Budget | None = None
    table: str = ""
    model: str = ""
    # The provider whose discounts it changes.
    provider: str = ""

    @property
    def removes_agent(self) -> bool:
        return self.kind == "remove" and bool(self.agent) and not self.setting


def key_of(budget: Budget) -> BudgetKey:
    return budget.scope, budget.unit, budget.window


def hidden(owner: str, key: str, text: str) -> str:
    """A setting as it may be shown. A credential that was written out becomes the name of a secret."""
    if not is_private(key, text):
        return text
    return secrets.PREFIX + re.sub(r"^(?=\d)|\W+", "_", f"{owner}_{key}", flags=re.ASCII).upper()[:128]


def hidden_budget(budget: Budget) -> Budget:
    webhook = budget.webhook and hidden("_".join(key_of(budget)), "budget.webhook", budget.webhook)
    return replace(budget, webhook=webhook)


def changes(now: Team, wanted: Team, zone: str) -> Iterator[Change]:
    """A name that `hidden` gave stands for the credential that is there already.

    A budget that names no time zone keeps the one that it has, and gets `zone` if it is new.
    """
    for name, given in wanted.agents.items():
        saved = now.agents.get(name, {})
        if name not in now.agents:
            yield Change("add", f"agent {name}", name)
        for key, text in given.items():
            if key not in saved:
                yield Change("add", f"{name}: {key} = {_shown(key, text)}", name, key, text)
            elif not _is_same(key, saved[key], text) and hidden(name, key, saved[key]) != text:
                before = _shown(key, saved[key])
                yield Change("change", f"{name}: {key} = {_shown(key, text)} (was {before})", name, key, text)
        yield from (Change("remove", f"{name}: {key}", name, key) for key in saved if key not in given)
    yield from (Change("remove", f"agent {name}", name) for name in now.agents if name not in wanted.agents)
    for model, rates in wanted.prices.items():
        if model not in now.prices:
            yield Change("add", f"the rates for {model}: {_rates_text(rates)}", model=model)
        elif rates != now.prices[model]:
            text = f"the rates for {model}: {_rates_text(rates)} (was {_rates_text(now.prices[model])})"
            yield Change("change", text, model=model)
    for model in sorted(now.prices.keys() - wanted.prices.keys()):
        yield Change("remove", f"the rates for {model}", model=model)
    for name in sorted(now.discounts.keys() | wanted.discounts.keys()):
        if (schedule := wanted.discounts.get(name)) is None:
            yield Change("remove", f"the discounts of {name}", provider=name)
        elif schedule != now.discounts.get(name):
            text = (
                f"the discounts of {name}: {', '.join(f'{v} from {k}' for k, v in sorted(schedule.items()))}"
            )
            yield Change("change" if name in now.discounts else "add", text, provider=name)
    for name, table in wanted.tables.items():
        if name not in now.tables:
            yield Change("add", f"the table [{name}]", table=name)
        elif table != now.tables[name]:
            text = f"the table [{name}] ({'; '.join(_table_differences(now.tables[name], table))})"
            yield Change("change", text, table=name)
    for name in sorted(now.tables.keys() - wanted.tables.keys()):
        yield Change("remove", f"the table [{name}]", table=name)
    for place, budget in wanted.budgets.items():
        stored = now.budgets.get(place)
        if place in wanted.zoneless:
            budget = replace(budget, timezone=stored.timezone if stored else zone)
        if stored and budget.webhook == hidden_budget(stored).webhook:
            budget = replace(budget, webhook=stored.webhook)
        if stored is None:
            yield Change("add", f"the {budget_text(budget)}", budget=budget)
        elif stored != budget:
            yield Change(
                "change", f"the {budget_text(budget)} ({_differences(stored, budget)})", budget=budget
            )
    for place, budget in now.budgets.items():
        if place not in wanted.budgets:
            yield Change("remove", f"the {budget_text(budget)}", budget=budget)


def labels_after(kept: Team, wanted: Team) -> dict[str, dict[str, str]]:
    """Each agent's labels, once `wanted` has been laid over `kept`."""
    return {
        name: {
            key.removeprefix("labels."): text.strip()
            for key, text in (kept.agents.get(name, {}) | wanted.agents.get(name, {})).items()
            if key.startswith("labels.")
        }
        for name in kept.agents | wanted.agents
    }


def secrets_named(found: Iterable[Change]) -> list[str]:
    texts = (each.budget.webhook if each.budget else each.value for each in found if each.kind != "remove")
    return sorted(set(filter(None, map(secrets.reference_in, filter(None, texts)))))


def _rates_text(rates: dict[str, str]) -> str:
    return ", ".join(f"{kind} {text}" for kind, text in rates.items())


def _is_same(key: str, saved: str, wanted: str) -> bool:
    if saved == wanted:
        return True
    if secrets.reference_in(saved) or secrets.reference_in(wanted):
        return secrets.reference_in(saved) == secrets.reference_in(wanted)
    return bool(settings.parsed(key, saved) == settings.parsed(key, wanted))


def _shown(key: str, text: str) -> str:
    return secrets.MASK if is_private(key, text) else text


def _table_differences(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    """The rules of sign-on decide who has access, so a reviewer must see which of them change."""
    shown = partial(json.dumps, ensure_ascii=False)
    for name in old | new:
        before, after = old.get(name), new.get(name)
        if before == after:
            continue
        if isinstance(before, list) and isinstance(after, list):
            said = [f"{name} loses {shown(each)}" for each in before if each not in after]
            said += [f"{name} gains {shown(each)}" for each in after if each not in before]
            yield from said or [f"{name} is in another order"]
        else:
            yield f"{name} is now {'not set' if after is None else shown(after)}"


def _differences(old: Budget, new: Budget) -> str:
    said = {
        "limit": f"was {amount_text(old.limit, old.unit)}",
        "action": f"its action is now {new.action}",
        "timezone": f"its time zone is now {new.timezone}",
        "thresholds": f"its thresholds are now {', '.join(map(str, new.thresholds)) or 'none'}",
        "webhook": "its webhook has changed",
        "overdraft": f"its overdraft is now {amount_text(new.overdraft, 'dollars')}",
        "contact": f"its contact is now {new.contact or 'none'}",
    }
    return "; ".join(text for name, text in said.items() if getattr(old, name) != getattr(new, name))
