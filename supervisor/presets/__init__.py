"""What it takes to route each known agent through the proxy. The facts are in presets.toml."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from supervisor.providers import Api, Provider


@dataclass(frozen=True)
class Situation:
    """What a preset is applied to.

    `variables` fill in `{proxy_url}` and `{run_token}`; they are empty if no proxy is offered.
    `environment` is what the agent would get otherwise, with the user's `agent.*` already in it.
    `folder` is private and ours. It lasts for a registered agent, and is deleted after any other run.
    """

    command: Sequence[str]
    environment: Mapping[str, str]
    variables: Mapping[str, str]
    model: str | None
    provider: Provider | None
    folder: Path


@dataclass(frozen=True)
class Preset:
    name: str
    facts: Mapping[str, Any]

    @property
    def providers(self) -> Sequence[str]:
        """The ids of the providers whose key, if the user has it, supplies the upstream. The first wins."""
        return tuple(self.facts["providers"])

    @property
    def settings(self) -> Mapping[str, str]:
        """Defaults for settings that the user has not given."""
        return dict(self.facts.get("settings", {}))

    def api(self, provider: Provider | None) -> Api:
        """The API that the agent will speak to this provider, or to an unknown host."""
        api: Api = self.facts["api"]
        return api

    def apply(self, situation: Situation) -> tuple[list[str], dict[str, str]]:
        """The command and the whole environment to start the agent with. Raises InvalidError."""
        added = {name: filled(text, situation.variables) for name, text in self.facts.get("env", {}).items()}
        return list(situation.command), {**added, **situation.environment}


@cache
def _presets() -> dict[str, Preset]:
    table = tomllib.loads(files(__name__).joinpath("presets.toml").read_text("utf-8"))
    return {name: Preset(name, facts) for name, facts in table.items()}


def preset_names() -> list[str]:
    return list(_presets())


def preset_for(chosen: str | None, command: Sequence[str]) -> Preset | None:
    """`chosen` is the `preset` setting."""
    if chosen is not None:
        return _presets().get(chosen)
    return next((each for each in _presets().values() if Path(command[0]).name in each.facts["commands"]), None)


def filled(text: str, variables: Mapping[str, str]) -> str:
    """Fill in `{name}` for the names given. All other braces stay, so JSON needs no escaping."""
    return re.sub(r"\{(\w+)\}", lambda found: variables.get(found[1], found[0]), text)
