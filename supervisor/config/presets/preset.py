"""Find the preset for a command, and apply it to get the agent's arguments and environment."""

import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path

import msgspec

from meter.transport.upstream import RUN_PATH, UPSTREAM_PATH
from meter.wire.json_values import Document
from supervisor.config.presets import (
    agent_config,
    arguments,
    claude,
    codex,
    launchers,
    layers,
    model_choice,
    templates,
    tool_shells,
)
from supervisor.config.presets.facts import Facts, Layer, Route
from supervisor.config.presets.providers import Api, Provider
from supervisor.config.presets.situation import Invocation, OtherRoute, Situation

OTHER = "other"
# A patch creates the file that this variable names, to show that it took.
PATCH_MARK = "TALLYGATE_PATCH_MARK"
_FOLDER = Path(__file__).parent
_HELP_FLAGS = frozenset({"--help", "-h", "--version", "-V"})


@dataclass(frozen=True)
class Preset:
    """`route` is set by a name such as `opencode:anthropic`, for a gateway to that provider."""

    name: str
    facts: Facts
    route: str | None = None

    @property
    def providers(self) -> Sequence[str]:
        """The ids of the providers whose key, if the user has it, supplies the upstream. The first wins."""
        return tuple(each for each in self.facts.providers if self.route in (None, each))

    @property
    def settings(self) -> Mapping[str, str]:
        """Defaults for settings that the user has not given."""
        return self.facts.settings

    def name_for(self, provider: Provider | None) -> str:
        """The `preset` setting that treats any host as this preset treats the provider."""
        return f"{self.name}:{self._route_name(provider)}" if len(self.facts.routes) > 1 else self.name

    def api(self, provider: Provider | None) -> Api:
        """The API that the agent will speak to this provider, or to an unknown host."""
        return self._route(provider).api

    def knows(self, command: Sequence[str]) -> bool:
        """Whether the command runs one of this preset's own programs, and not a script of the user's."""
        return self.program(command) is not None

    def program(self, command: Sequence[str]) -> str | None:
        """Which of this preset's programs the command runs, behind any launcher. A package names its own."""
        found = next((each for each in launchers.programs(command) if each in self.facts.commands), None)
        bare = found and found.rpartition("/")[2]
        return bare if bare is None or bare in self.facts.commands else self.facts.commands[0]

    def starts_acp(self, command: Sequence[str]) -> bool:
        return not {*launchers.programs(command), *command}.isdisjoint(self.facts.acp_words)

    def is_idle(self, command: Sequence[str]) -> bool:
        """Whether the command only shows help, or does housekeeping, and so calls no model."""
        options = command[launchers.options_of(command)]
        works = _two_words(command) in (*self.facts.working, *self.facts.elsewhere_words)
        return (self._has_idle_word(command) and not works) or not _HELP_FLAGS.isdisjoint(options)

    def working_folder(self, command: Sequence[str], start: Path) -> Path:
        """Where the agent works if it is started in `start`."""
        typed = arguments.last_value(command, self.facts.folder_flags) if self.knows(command) else None
        return start / (typed or "")

    def answers_one_prompt(self, command: Sequence[str]) -> bool:
        """Whether the command answers a prompt and exits. A slash command may need no model."""
        words = command[launchers.options_of(command)]
        is_slash = any(re.match(r"/[\w:-]+(\s|$)", word) for word in words)
        return self.knows(command) and not is_slash and self._has_one_prompt_word(command)

    def _has_one_prompt_word(self, command: Sequence[str]) -> bool:
        flags = {*self.facts.one_prompt[:1], *self.facts.one_prompt_aliases}
        return not flags.isdisjoint(command[launchers.options_of(command)])

    def word_for_elsewhere(self, command: Sequence[str]) -> str | None:
        """The flag or subcommand, if there is one, that has the work done outside the command's processes."""
        words = {*arguments.typed_flags(command), *command[launchers.options_of(command)][:1]}
        found = {*words, _two_words(command)}.intersection(self.facts.elsewhere_words)
        if not self.knows(command):
            return None
        return min(found) if found else codex.word_for_elsewhere(command) if self._is_codex else None

    def own_configuration(self, environment: Mapping[str, str]) -> Document:
        return agent_config.own_configuration(self.facts.own, environment) if self.facts.own else {}

    def chosen_model(
        self, command: Sequence[str], setting: str | None, environment: Mapping[str, str]
    ) -> str:
        """The main model, if the user has named one anywhere."""
        model = arguments.typed_model(command, self.facts) or setting
        if not model and self.facts.own:
            model = agent_config.at(self.own_configuration(environment), self.facts.own.model)
        return model if isinstance(model, str) else ""

    def fitness(self, provider: Provider | None, model: str) -> int:
        """How well a provider suits the agent and its main model. The best becomes the main upstream."""
        if provider is None:
            return 1
        if provider.id not in (*self.providers, *self.facts.clouds):
            return 0
        pattern = self._route(provider).own_model
        is_served = re.fullmatch(pattern, model) or (provider.models and re.match(provider.models, model))
        return 3 if is_served else 2

    def apply(self, situation: Situation) -> Invocation:
        """Raises InvalidError."""
        given, proxy_url = situation.environment, situation.variables.get("proxy_url")
        own = self.own_configuration(given)
        others = {each.provider.id: each for each in situation.others if self._also_routes(each, situation)}
        names = {
            **given,
            **situation.variables,
            "patches": str(_FOLDER / "patches"),
            "folder": str(situation.folder),
        }
        names |= {"python": sys.executable, "python_m": f"{shlex.quote(sys.executable)} -E -P -m"}
        if self._is_codex:
            used = names["provider_id"] = self._codex_provider(situation, own)
            names["defined_id"] = codex.OURS if used == codex.BUILT_IN else used
        choice, chosen = model_choice.Choice(situation.model or ""), self._layers(situation, own)
        if proxy_url:
            route = self._route(situation.provider)
            routes = [route, *(self.facts.routes[name] for name in others)]
            route = msgspec.structs.replace(route, needs_model=any(each.needs_model for each in routes))
            openai_url = given.get("OPENAI_BASE_URL", "")
            is_main = openai_url.startswith(proxy_url) and not openai_url.startswith(
                proxy_url + UPSTREAM_PATH
            )
            names["openai_url"] = openai_url if is_main else situation.variables.get("openai_url", proxy_url)
            names["tokenless_url"] = names["openai_url"].replace(f"{RUN_PATH}{names['run_token']}", "")
            wanted = arguments.typed_model(situation.command, self.facts) or situation.model
            choice = model_choice.choose(
                self.name, self.facts, route, wanted, own, situation.provider is not None
            )
            given, notes = model_choice.carry_variables(self.facts, route, own, given)
            choice.notes.extend([*notes, *model_choice.unrouted(self.facts, routes, own)])
        whole = reduce(templates.merged, map(msgspec.to_builtins, chosen), dict[str, object]())
        whole = templates.rendered(whole, names | {"model": choice.model})
        whole["unset"] = [name for each in chosen for name in each.unset]
        for name, other in others.items():
            urls = {"proxy_url": other.proxy_url, "openai_url": other.openai_url, "model": ""}
            theirs = msgspec.to_builtins(self.facts.routes[name])
            whole = templates.joined(whole, templates.rendered(theirs, names | urls))
        whole = templates.merged(whole, msgspec.to_builtins(self._for_tools(situation)))
        layer: Layer = msgspec.convert(whole, Route)
        command = list(situation.command)
        if self._is_codex:
            layer, notes = codex.with_hooks(layer, command, given)
            choice.notes.extend(notes)
        elif self.name == "claude" and self.facts.own:
            layer = claude.with_own_status_line(layer, command, self.facts.own, given)
        if not self._has_idle_word(command):
            layer, command = layers.with_typed_files(layer, command, Path(given.get("PWD", ".")))
            command = arguments.with_layer(layer, command, self.facts.aliases)
        if python_path := layer.prepend.get("PYTHONPATH"):
            command = launchers.keeping_python_path(command, python_path[0])
        environment = layers.variables(layer, given, own, proxy_url, situation.folder)
        return Invocation(command, environment, choice.notes)

    @property
    def _is_codex(self) -> bool:
        return "codex" in self.facts.commands

    def _codex_provider(self, situation: Situation, own: Document) -> str:
        """The built-in provider uses routes that only OpenAI serves, for search and compaction."""
        command, environment = situation.command, situation.environment
        model = self.chosen_model(command, situation.model, environment)
        may_be_openai = not (self.route or situation.provider) and (
            not model or re.fullmatch(self.facts.routes["openai"].own_model, model)
        )
        is_plain = situation.use == "program" and not self.starts_acp(command)
        if (
            is_plain
            and self.facts.own
            and (may_be_openai or self._route_name(situation.provider) == "openai")
        ):
            folder = agent_config.own_folder(self.facts.own, environment)
            return codex.provider_id(command, own, folder, situation.own_login)
        return codex.OURS if situation.own_login else codex.own_provider(own)

    def _for_tools(self, situation: Situation) -> Layer:
        """A layer that has the agent's tools get the run's variables, whatever the user's profile exports."""
        given, folder, token = situation.environment, situation.folder, situation.variables.get("run_token")
        wanted = tool_shells.values(given, token, situation.withheld)
        # What the preset sets to lead the agent itself to the proxy would mislead its tools.
        wanted |= {name: given.get(name) for name in self.facts.own_variables if token}
        variables = {tool_shells.TOOL_ENV: str(tool_shells.write_startup_script(wanted, folder))}
        if name := self.facts.command_script:
            theirs = given.get(name)
            variables[name] = str(tool_shells.write_command_script(wanted, theirs, folder))
        policy = codex.shell_policy({**given, **variables}, wanted) if self._is_codex else Layer()
        return msgspec.structs.replace(policy, env=variables)

    def _layers(self, situation: Situation, own: Document) -> list[Layer]:
        """Those that apply, the weakest first."""
        over_acp = situation.use != "program" or self.starts_acp(situation.command)
        routed = "proxy_url" in situation.variables
        login = routed and situation.own_login
        route = self._route(situation.provider)
        candidates = [
            (True, self.facts.always),
            (over_acp, self.facts.asking),
            (situation.use == "unattended" and situation.rejects, self.facts.rejecting),
            (
                situation.is_fenced and not own.get(self.facts.fenced_unless),
                self.facts.fenced,
            ),
            (situation.waits, self.facts.waiting),
            (routed, self.facts.routed),
            (routed, route),
            (routed and not login, self.facts.keyed),
            (login, self.facts.login),
            (login and not over_acp, self.facts.login_outside_acp),
            (routed and not self.word_for_elsewhere(situation.command), self.facts.staying),
            (routed, self.facts.working.get(_two_words(situation.command))),
        ]
        if routed and not (self.is_idle(situation.command) or self.word_for_elsewhere(situation.command)):
            is_plain = not over_acp and self.knows(situation.command)
            candidates += self._status_layers(situation, own, is_plain)
        return [layer for applies, layer in candidates if applies and layer]

    def _status_layers(
        self, situation: Situation, own: Document, is_plain: bool
    ) -> list[tuple[bool, Layer | None]]:
        """The layers for notices and for the status line, each with whether it applies."""
        facts, typed = self.facts, arguments.typed_overrides(situation.command)
        notices = facts.notices if is_plain else facts.notices_without_arguments or facts.notices
        has_own = any(key in typed or agent_config.at(own, key) is not None for key in facts.status_line_keys)
        is_interactive = is_plain and not self._has_one_prompt_word(situation.command)
        status = facts.status_message if has_own else facts.status_line
        return [(situation.wants_notices, notices), (situation.wants_status_line and is_interactive, status)]

    def _also_routes(self, other: OtherRoute, situation: Situation) -> bool:
        is_main = other.provider.id == self._route_name(situation.provider)
        return self.facts.several and other.provider.id in self.facts.routes and not is_main

    def _has_idle_word(self, command: Sequence[str]) -> bool:
        first = command[launchers.options_of(command)][:1]
        return self.knows(command) and not set(first).isdisjoint(self.facts.idle_words)

    def _route(self, provider: Provider | None) -> Route:
        return self.facts.routes[self._route_name(provider)]

    def _route_name(self, provider: Provider | None) -> str:
        if self.route:
            return self.route
        wanted = provider.id if provider else self.facts.unknown_host
        return wanted if wanted in self.facts.routes else OTHER


def _two_words(command: Sequence[str]) -> str:
    """A subcommand and the one below it, such as `plugin eval`. It is empty if there are not two."""
    words = [word for word in command[launchers.options_of(command)] if not word.startswith("-")]
    return " ".join(words[:2]) if words[1:] else ""


@cache
def _presets() -> dict[str, Preset]:
    table = msgspec.toml.decode((_FOLDER / "presets.toml").read_bytes(), type=dict[str, Facts])
    return {name: Preset(name, facts) for name, facts in table.items()} | {
        f"{name}:{route}": Preset(name, facts, route)
        for name, facts in table.items()
        for route in facts.routes
        if len(facts.routes) > 1
    }


def preset_names() -> list[str]:
    return list(_presets())


def program_names() -> list[str]:
    """The names under which a known agent may be found on PATH."""
    names = (name for each in _presets().values() for name in each.facts.commands)
    return [name for name in dict.fromkeys(names) if "/" not in name]


def preset_for(chosen: str | None, command: Sequence[str]) -> Preset | None:
    """`chosen` is the `preset` setting."""
    if chosen is not None:
        return _presets().get(chosen)
    return next((each for each in _presets().values() if each.knows(command)), None)
