"""An agent's settings as one caller has them, and the upstreams that they lead to."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ledger.errors import InvalidError, TallygateError
from meter.proxy.run_meter import MeterConfig
from meter.transport.upstream import Upstream
from supervisor.config.login import is_saved, may_be_signed_in
from supervisor.config.planning import clouds, logins, sources
from supervisor.config.planning.destinations import Destination
from supervisor.config.planning.launch import Launch
from supervisor.config.planning.meter_config import meter_config_of
from supervisor.config.planning.parents import Parent
from supervisor.config.planning.shared_agents import settings_from
from supervisor.config.planning.shims import SHIMS
from supervisor.config.planning.upstreams import UpstreamFinder
from supervisor.config.presets import Preset, preset_for
from supervisor.config.registry import registry
from supervisor.config.settings import defaults, settings, values
from supervisor.config.settings.settings import Settings, upstream_names
from supervisor.config.state import secret_file, secrets
from supervisor.config.state.home import Home

_UPSTREAM_SETTINGS = ("metering.upstream_base_url", "provider.api_key", "provider.own_login")


class Configuration:
    def __init__(
        self, home: Home, launch: Launch, saved: Mapping[str, str] | None = None, parent: Parent | None = None
    ) -> None:
        """`saved` stands in for the registered agent's settings, and the ledger is then not read.

        A gateway gives it for a key, to which no user's defaults and no project's file apply. A nested run
        takes no defaults either, because it is held by its parent, which has taken them.
        """
        self.launch, self.home, self.parent = launch, home, parent
        is_key = saved is not None
        self._defaults = {} if is_key or parent else defaults.read(home)
        if launch.is_against_stand_in:
            self._defaults = {k: text for k, text in self._defaults.items() if not k.startswith("budget.")}
        self._projects: list[sources.Source] = []
        # For each limit that a project sets, the `sources` of its budget.
        self.limit_sources: dict[str, tuple[tuple[str, int], ...]] = {}
        self.name = name_of(replace(launch, settings={**self._defaults, **launch.settings}))
        ask_parent = partial(settings_from, parent) if parent else None
        self.registered = None if is_key else registry.lookup_for_run(home, self.name, ask_parent)
        if self.registered:
            self._defaults |= sources.higher_limits_of(self.name, self._defaults, home)
        self.notes: list[str] = []
        # The labels that apply unless a setting gives another value.
        self.usual_labels: dict[str, str] = {}
        self._given = settings.checked(launch.settings)
        self.preset: Preset | None = None
        if saved is None:
            self._encrypt_plain_keys()
            saved = self.registered.settings() if self.registered else {}
        self.settings = self.settings_over(saved)
        program = self.settings["acp.command"]
        self.command = list(launch.command or ([program, *self.settings["acp.args"]] if program else []))
        if self.command or self.settings["preset"]:
            self.preset = preset_for(self.settings["preset"], self.command)
            self.settings = self.settings_over(saved)
        caller = Path(launch.cwd)
        usual = self.registered.home if self.registered and not launch.command else caller
        self.cwd: Path = caller / (self.settings["acp.cwd"] or usual)
        self.working_folder = self.preset.working_folder(self.command, self.cwd) if self.preset else self.cwd
        if not is_key and not launch.is_against_stand_in:
            self._take_projects([usual, self.cwd, self.working_folder], saved)
        variables = {**launch.environment, "PWD": launch.cwd}
        finder = UpstreamFinder(self.settings, self.preset, variables, home.secrets, self.notes, parent)
        # Whoever has set up shims or a default budget expects a plain `claude` to work on a subscription.
        has_set_up = any(map(settings.limit_in, self._defaults)) or (home.root / SHIMS).is_dir()
        finder.tries_login = has_set_up and not is_key
        self._login_secrets: list[str] = []
        uses_login = not (is_key or launch.is_against_stand_in or parent) and may_be_signed_in(
            home, launch.environment
        )
        self.destinations = (self._at_gateway() if uses_login else []) or finder.find()
        # The variables that would have supplied an upstream.
        self.key_variables = [each.key_variables[0] for each in finder.usual_providers]

    def _at_gateway(self) -> list[Destination]:
        """An upstream that a setting names goes before the login."""
        given = self.settings.given
        if upstream_names(given) or given.keys() & _UPSTREAM_SETTINGS:
            if is_saved(self.home):
                self.notes.append("Your login at a gateway is not used, because a setting names an upstream.")
            return []
        if self.preset and self.preset.is_idle(self.command):
            return []
        # Imported here to keep the start of every other run quick.
        from supervisor.config.login.credentials import credential_for_runs
        from supervisor.config.planning.gateway_upstreams import at_gateway

        if (credential := credential_for_runs(self.home, self.launch.environment)) is None:
            return []
        self._login_secrets += filter(None, [credential.secret])
        return at_gateway(credential, self.preset, self.notes)

    def _take_projects(self, folders: list[Path], saved: Mapping[str, str]) -> None:
        """They are read once, so the agent cannot change its own run by editing them."""
        self._projects = sources.projects_over(folders)
        if not self.parent:
            # A label never takes a nested run out of its parent's balances.
            self._projects = sources.without_budgeted_labels(self._projects, self.home, self.notes)
        self.settings = self.settings_over(saved)
        own = Settings({key: each.text for key, each in self._chosen(saved, False).items()}, self._secret)
        for project in self._projects:
            for key in filter(settings.limit_in, project.values):
                before = self.limit_sources.get(key, () if own[key] is None else (("", own[key]),))
                self.limit_sources[key] = (
                    *before,
                    (str(project.file), settings.parsed(key, project.values[key])),
                )
        self.notes += [
            f"{source.file} tightens {key} to {text}, and no option can loosen that."
            for key, (text, source) in self._chosen(saved).items()
            if source.kind == "project" and (key in self._given or settings.limit_in(key))
        ]

    def _encrypt_plain_keys(self) -> None:
        """The agent could read them, even if this run uses none. A bad file fails only where it is used."""
        with suppress(TallygateError, OSError):
            secret_file.take_in(self.home.secrets)
            defaults.encrypt_plain_keys(self.home)

    @property
    def main(self) -> Destination | None:
        return next(iter(self.destinations), None)

    @property
    def upstream(self) -> Upstream | None:
        return self.main.upstream if self.main else None

    @property
    def own_login(self) -> bool:
        return self.main is not None and self.main.own_login

    def settings_over(self, saved: Mapping[str, str]) -> Settings:
        """`saved` are the settings of the registered agent."""
        return Settings({key: each.text for key, each in self._chosen(saved).items()}, self._secret)

    def _chosen(self, saved: Mapping[str, str], with_projects: bool = True) -> dict[str, sources.Chosen]:
        user = dict(self._defaults)
        if "metering.upstream_base_url" not in user and not (
            self.preset and logins.can_relay_login(self.preset)
        ):
            # This default is meant for the agents that have a login.
            user.pop("provider.own_login", None)
        listed = sources.ordered(
            preset=self.preset.settings if self.preset else {},
            user=sources.Source("user", user),
            agent=saved,
            command=self._given,
            projects=self._projects if with_projects else (),
        )
        return sources.choose(listed, self._secret)

    def _secret(self, name: str) -> str:
        return secrets.resolve(name, self.launch.environment, self.home.secrets)

    def labels(self, current: Settings) -> dict[str, str]:
        return self.usual_labels | current.group("labels")

    def meter_config(self, run: str, current: Settings) -> MeterConfig:
        labels, environment = self.labels(current), self.launch.environment
        return meter_config_of(
            run, self.name, current, self.destinations, labels, None, environment, self.limit_sources
        )

    @property
    def secrets(self) -> list[str]:
        """The values that are never shown, and that the agent gets only where a setting says so."""
        keys = [self.settings["provider.api_key"], *(each.upstream.key for each in self.destinations)]
        if any(each.upstream.is_bedrock for each in self.destinations):
            keys += map(self.launch.environment.get, () if self.parent else clouds.SECRET_VARIABLES)
        return [*self.settings.secret_values, *self._login_secrets, *filter(None, keys)]


def name_of(launch: Launch) -> str:
    if launch.name is not None:
        return values.name(launch.name)
    given, command = settings.checked(launch.settings), launch.command
    if not command and "acp.command" in given:
        command = [given["acp.command"], *values.words(given.get("acp.args", ""))]
    if not command:
        raise InvalidError("Give the agent's command after --, or a registered agent with --name.")
    preset = preset_for(None, command)
    program = (preset and preset.program(command)) or command[0]
    return re.sub(r"[^\w.@+-]+", "-", Path(program).name).strip(".@+-")[:64] or "agent"
