"""Tell a change that tightens a limit from one that loosens it. Inside a run, only the first is allowed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ledger.errors import PolicyError
from ledger.rules.budgets import ACTIONS, Budget, Unit
from ledger.rules.scopes import Scope, agent_scope
from ledger.rules.windows import Window
from ledger.store.stored_budgets import account_of, read_budgets, standings
from meter.policy.rules import LOOP_ACTIONS
from supervisor.config.planning.destinations import Destination
from supervisor.config.planning.launch import Launch
from supervisor.config.planning.sources import higher_limits_of
from supervisor.config.presets.preset import program_names
from supervisor.config.presets.providers import provider_at, provider_called
from supervisor.config.registry import budgets as budgeting
from supervisor.config.registry.live_runs import run_meant
from supervisor.config.registry.registry import Registered
from supervisor.config.registry.stored import read_stored
from supervisor.config.settings import defaults, settings, values
from supervisor.config.settings.settings import Settings
from supervisor.config.state.home import Home
from supervisor.config.state.secrets import reference_in

# For each setting that is a limit, whether its new value is at least as tight as its old one.
_IS_AS_TIGHT: dict[str, Callable[[Any, Any], bool]] = {
    "budget.breach_action": lambda old, new: ACTIONS.index(new) >= ACTIONS.index(old),
    "loop.action": lambda old, new: LOOP_ACTIONS.index(new) >= LOOP_ACTIONS.index(old),
    "loop.steps": lambda old, new: new <= old,
    "plan.stop_at": lambda old, new: old is None or (new is not None and new <= old),
    "rate.calls_per_minute": lambda old, new: old is None or (new is not None and new <= old),
    "rate.calls_per_minute_per_person": lambda old, new: old is None or (new is not None and new <= old),
    "models.allow": lambda old, new: not old or (bool(new) and set(new) <= set(old)),
    "models.deny": lambda old, new: set(new) >= set(old),
    "fence": lambda old, new: old in ("off", new) or new == "on",
    "fence.deny": lambda old, new: set(new) >= set(old),
}
# These say what is started and where it calls, so they decide who gets an agent's secrets.
_LAUNCH = ("acp.", "agent.", "metering.upstream_base_url", "upstreams.", "preset")
_HARMLESS = ("model", "restart", "restarts.limit", "restarts.backoff_ms", "home.isolate", "memory.kind")


def refusal(what: str) -> PolicyError:
    return PolicyError(
        f"{what} is refused inside a run, where limits, prices, keys and secrets are for the user to decide. "
        "Tell the user what you need."
    )


def check_budget(
    home: Home, scope: Scope, unit: Unit, window: Window, limit: int, terms: Mapping[str, Any]
) -> None:
    """Raises unless it is at least as tight as the budgets whose place it takes. `terms` are their fields."""
    with home.database(only_reads=True) as database, database.read() as connection:
        if scope.kind == "run":
            run = run_meant(connection, scope.name)
            over = standings(connection, account_of(connection, run), database.now_ms(connection))
            replaced = [
                each.budget
                for each in over
                if each.run == run and each.budget.unit == unit and not each.budget.scope.model
            ]
        else:
            stored = {b.scope: b for b in read_budgets(connection) if (b.unit, b.window) == (unit, window)}
            if scope.is_for_each_value and scope not in stored:
                # Projects' files could no longer set that label, so their runs would leave its budgets.
                raise refusal("Adding a budget for each value of a label")
            if scope.kind == "agent" and not scope.model and not (scope in stored and stored[scope].blocks):
                _check_default(home, f"budget.{unit}.{window}", limit)
            usual = stored.get(scope.for_each_value())
            if usual and scope not in stored:
                terms = {"action": Budget.action, **terms}
            replaced = list(filter(None, [stored.get(scope) or usual]))
    if not all(_is_as_tight(old, replace(old, limit=limit, **terms)) for old in replaced):
        raise refusal("Loosening a budget")


def _check_default(home: Home, key: str, limit: int) -> None:
    """An agent's own limit takes the place of a lower default."""
    text = defaults.read(home).get(key)
    if text is not None and not reference_in(text) and limit > settings.parsed(key, text):
        raise refusal("Raising an agent's limit above the user's default")


def check_registration(home: Home, name: str) -> None:
    """Once an agent is registered, the budgets that are stored for its name replace lower defaults."""
    name = values.name(name)
    if higher_limits_of(name, defaults.read(home), home) and name not in read_stored(home).agents:
        raise refusal("Registering an agent whose budget is above the user's default")


def _is_as_tight(old: Budget, new: Budget) -> bool:
    """Another zone would open a new window, and other thresholds or another webhook could silence it."""
    is_harder = new.limit <= old.limit and ACTIONS.index(new.action) >= ACTIONS.index(old.action)
    return is_harder and replace(new, limit=old.limit, action=old.action) == old


def check_setting(home: Home, agent: Registered, key: str, text: str | None) -> None:
    """Raises unless a registered agent is held as tightly afterwards. None unsets."""
    # An agent's settings take the place of the user's defaults, so those are limits too.
    users = defaults.read(home)
    key, saved = settings.spelt(key), users | agent.settings()
    if text is not None:
        settings.checked({key: text})
    if text is not None and reference_in(text):
        raise refusal("Handing out a secret")
    if (limit := settings.limit_in(key)) and text is not None:
        amount = settings.parsed(key, text)
        check_budget(home, agent_scope(agent.name), *limit, amount, {})
        is_allowed = key not in saved or amount <= settings.parsed(key, saved[key])
    elif key in _IS_AS_TIGHT:
        texts = saved.get(key), users.get(key) if text is None else text
        old, new = (Settings({} if each is None else {key: each}, str)[key] for each in texts)
        is_allowed = _IS_AS_TIGHT[key](old, new)
        if key in budgeting.TERMS:
            # The setting is also written into the agent's stored budgets.
            budgets = (each.budget for each in budgeting.all_standings(home))
            own = (each for each in budgets if each.scope.base == agent_scope(agent.name))
            is_allowed &= all(_IS_AS_TIGHT[key](each.action, new) for each in own)
    elif key.startswith(_LAUNCH):
        has_secrets = any(reference_in(value) or name.endswith("api_key") for name, value in saved.items())
        # The user's own plain `claude` or `codex` takes the settings of the agent of that name.
        is_users_own = agent.name in program_names()
        is_allowed = not (has_secrets or is_users_own or key.endswith(".provider") or _is_clouds_url(key))
    elif key.startswith("labels."):
        # It would outrank git's and a project's value, and under `KEY=*` it would bring a new balance.
        budgeted = {f"labels.{each.budget.scope.label}" for each in budgeting.all_standings(home)}
        is_allowed = key not in saved and key not in budgeted
    else:
        is_allowed = key in _HARMLESS
    if not is_allowed:
        raise refusal(f"This change to {key[:100]}")


def _is_clouds_url(key: str) -> bool:
    """A cloud's stored key goes to whatever address this setting names."""
    providers = map(provider_called, settings.upstream_names([key]))
    return key.endswith(".base_url") and any(each and each.is_cloud for each in providers)


def check_nested_run(launch: Launch, current: Settings, destinations: Sequence[Destination]) -> None:
    """A nested run may use a stored secret only as the user set it up, and may not reprice a provider."""
    typed = settings.checked(launch.settings)
    is_redirected = any(key.startswith(_LAUNCH) and key != "acp.permission" for key in typed)
    is_another_program = bool(launch.command) and launch.name is not None
    for key, text in current.given.items():
        # A webhook's URL goes neither to the program nor to an upstream.
        is_exposed = is_redirected and key != "budget.webhook"
        is_changed = key in typed or is_exposed or (is_another_program and key.startswith("agent."))
        if is_changed and (name := reference_in(text)) and not launch.environment.get(name):
            raise refusal(f"Reading the stored secret {name}")
    own = [each for each in destinations if not each.is_inherited]
    in_hand = {text.strip() for text in (*launch.environment.values(), *typed.values())}
    for each in own:
        is_elsewhere = each.upstream.key and not provider_at(each.upstream.base_url)
        if is_elsewhere and f"upstreams.{each.name}.base_url" in typed and each.upstream.key not in in_hand:
            raise refusal(f"Sending the stored key of {each.name} to another address")
    if any(each.own_login or each.upstream.signer or provider_at(each.upstream.base_url) for each in own):
        for key in typed:
            if key.startswith("cost.") or key.endswith((".provider", "pass_routes")):
                raise refusal(f"Setting {key} for a provider")
