"""What the command may do inside a run: read, start work and tighten. All else is refused."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

import click

_Options = Mapping[str, Any]

# A command that is in neither table is refused, so a new one is safe until it is listed.
_ALLOWED = {
    *("exec", "run", "wrap", "demo", "job list", "job wait", "job cancel"),
    *("status", "statement"),
    *("explain", "ui", "top", "report", "calls", "me", "settings", "export", "reconcile", "backup"),
    *("budget list", "budget events", "prices show", "secret list", "key list", "key suspend", "key revoke"),
    *("config get", "config list", "runs"),
    *("agent list", "agent show", "agent logs", "agent config get"),
    *("agent start", "agent stop", "agent pause", "agent resume", "agent send", "agent cancel"),
    *("audit", "agent memory attach", "agent memory detach"),
}
_ALLOWED_IF: dict[str, Callable[[_Options], bool]] = {
    "apply": lambda options: options["dry_run"],
    "prices discount": lambda options: options["percent"] is None and not options["remove"],
    "verify": lambda options: not options["repairs"],
    # It would send a provider's admin key to that address.
    "bill": lambda options: options["url"] is None,
    "doctor": lambda options: not any("secret:" in pair.lower() for pair in options["pairs"]),
    # This is the host that `run --background` and `agent start` need. What they start is nested.
    "serve": lambda options: options["background"],
}


def is_inside_a_run() -> bool:
    from supervisor.config.planning import markers

    return bool(markers.marker())


def restricted(command: click.Command, path: str) -> None:
    """Have a command, or each one of a group, check before it acts."""
    if isinstance(command, click.Group):
        for name, each in command.commands.items():
            restricted(each, f"{path} {name}")
    elif path not in _ALLOWED and (act := command.callback):

        @wraps(act)
        def checked(**options: Any) -> Any:
            if not (path in _ALLOWED_IF and _ALLOWED_IF[path](options)) and is_inside_a_run():
                _check_it_tightens(path, options)
            return act(**options)

        command.callback = checked


def _check_it_tightens(path: str, options: _Options) -> None:
    from supervisor.config.planning import loosening
    from supervisor.config.registry import registry
    from supervisor.config.state.home import Home

    if path == "budget set":
        _check_budget(options)
    elif path == "agent register":
        loosening.check_registration(Home.open(), options["name"])
    elif path in ("agent config set", "agent config unset"):
        home, words = Home.open(), options.get("value")
        text = " ".join(words[1:] if words[0] == "--" and words[1:] else words) if words else None
        loosening.check_setting(home, registry.get(home, options["name"]), options["key"], text)
    else:
        raise loosening.refusal(f"The command `{path}`{' with these options' if path in _ALLOWED_IF else ''}")


def _check_budget(options: _Options) -> None:
    from supervisor.config.planning import loosening
    from supervisor.config.registry import budgets
    from supervisor.config.settings import values
    from supervisor.config.state.home import Home
    from supervisor.host.admin.budgets import SetBudget, needed_scope_in, terms_in, window_in

    request = SetBudget(**{name: value for name, value in options.items() if name != "url"})
    unit, limit = values.amount(request.amount)
    scope, window = needed_scope_in(request), window_in(request) or "cumulative"
    loosening.check_budget(Home.open(), scope, unit, window, limit, budgets.terms_in(terms_in(request)))
