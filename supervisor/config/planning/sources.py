"""Where a run's settings come from: one ordered list of sources, each with what it may do."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from ledger.errors import InvalidError
from ledger.rules.money import decimal_text
from ledger.rules.scopes import agent_scope
from ledger.store.stored_budgets import read_budgets
from supervisor.config.settings import project_file, settings, values
from supervisor.config.state import secrets
from supervisor.config.state.home import Home

_URL = "metering.upstream_base_url"
# These describe one upstream, and would be wrong for any other.
_OF_THE_UPSTREAM = ("provider.", "cost.", "metering.pass_routes")

Kind = Literal["preset", "user", "agent", "command", "project"]


class Source(NamedTuple):
    kind: Kind
    values: Mapping[str, str]
    file: Path | None = None


class Chosen(NamedTuple):
    text: str
    source: Source


def ordered(
    *,
    preset: Mapping[str, str],
    user: Source,
    agent: Mapping[str, str],
    command: Mapping[str, str],
    projects: Sequence[Source],
) -> list[Source]:
    """Each may set anything, in the place of those before it. But a project may only add and tighten."""
    return [
        Source("preset", preset),
        user._replace(values=_still_fitting(user.values, {**agent, **command})),
        Source("agent", agent),
        Source("command", command),
        *projects,
    ]


def choose(sources: Iterable[Source], read_secret: Callable[[str], str]) -> dict[str, Chosen]:
    chosen: dict[str, Chosen] = {}
    for source in sources:
        for key, text in source.values.items():
            if source.kind != "project":
                chosen[key] = Chosen(text, source)
                continue
            before = chosen[key].text if key in chosen else None
            if before and (name := secrets.reference_in(before)):
                before = read_secret(name)
            try:
                if (tighter := project_file.tightened(key, before, text)) is not None:
                    chosen[key] = Chosen(tighter, source)
            except InvalidError as error:
                raise InvalidError(f"{source.file}: {error}") from None
    return chosen


def _still_fitting(defaults: Mapping[str, str], later: Mapping[str, str]) -> dict[str, str]:
    """A default upstream's key and prices do not go to the upstream that takes its place."""

    def is_replaced(url: str) -> bool:
        return url in later and later[url].strip().rstrip("/") != defaults.get(url, "").strip().rstrip("/")

    dropped = [
        f"upstreams.{name}."
        for name in settings.upstream_names(defaults)
        if is_replaced(f"upstreams.{name}.base_url")
    ]
    if _URL in defaults and is_replaced(_URL):
        dropped += _OF_THE_UPSTREAM
    if "provider.api_key" in later:
        dropped.append("provider.own_login")
    elif is_on(later.get("provider.own_login", "off")):
        dropped.append("provider.api_key")
    return {key: text for key, text in defaults.items() if not key.startswith(tuple(dropped))}


def higher_limits_of(agent: str, defaults: Mapping[str, str], home: Home) -> dict[str, str]:
    """A registered agent's limits are stored budgets, which bind beside the defaults and do not replace them.

    So a default that is lower is raised to the agent's own limit.
    """
    usual = {
        key: text
        for key, text in defaults.items()
        if settings.limit_in(key) and not secrets.reference_in(text)
    }
    if not usual:
        return {}
    with home.database(only_reads=True) as database, database.read() as connection:
        own = [each for each in read_budgets(connection) if each.scope == agent_scope(agent) and each.blocks]
    return {
        key: decimal_text(each.limit) if each.unit == "dollars" else str(each.limit)
        for each in own
        if (key := f"budget.{each.unit}.{each.window}") in usual
        and each.limit > settings.parsed(key, usual[key])
    }


def is_on(text: str) -> bool:
    """For the text of a switch, without reading a secret."""
    return secrets.reference_in(text) is None and values.switch(text)


def projects_over(folders: Iterable[Path]) -> list[Source]:
    return [Source("project", project_file.read(path), path) for path in project_file.files_over(folders)]


def without_budgeted_labels(projects: Sequence[Source], home: Home, notes: list[str]) -> list[Source]:
    """A budget for each value of a label gives a new value a new balance, so a project cannot choose one."""
    if not any(key.startswith("labels.") for each in projects for key in each.values):
        return list(projects)
    with home.database(only_reads=True) as database, database.read() as connection:
        scopes = [budget.scope for budget in read_budgets(connection)]
    budgeted = {f"labels.{scope.label}" for scope in scopes if scope.is_for_each_value}
    notes += [
        f"{key} in {each.file} is ignored, because each value of that label has a budget of its own."
        for each in projects
        for key in each.values
        if key in budgeted
    ]
    return [
        each._replace(values={key: text for key, text in each.values.items() if key not in budgeted})
        for each in projects
    ]
