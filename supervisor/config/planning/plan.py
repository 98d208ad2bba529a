"""Check what a caller asks for, and work out all that a run needs, before anything starts."""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from ledger.errors import InvalidError
from meter.transport.upstream import TOKEN_PREFIX
from supervisor.config.planning import child_agents, environment, loosening
from supervisor.config.planning.configuration import Configuration
from supervisor.config.planning.destinations import other_routes, sdk_variables
from supervisor.config.planning.exported_upstreams import exported_upstreams
from supervisor.config.planning.launch import Launch
from supervisor.config.planning.parents import parent_in
from supervisor.config.planning.provider_keys import ProviderKeys
from supervisor.config.planning.repository import git_labels
from supervisor.config.planning.shims import SHIMS, real_programs
from supervisor.config.presets import (
    Invocation,
    Situation,
    Use,
    filled,
    launchers,
    preset_for,
    program_names,
    providers,
    removed,
)
from supervisor.config.presets.tool_shells import TOOL_ENV
from supervisor.config.registry import registry
from supervisor.config.registry.registry import Registered
from supervisor.config.settings import values
from supervisor.config.state import secrets
from supervisor.config.state.home import Home
from supervisor.process.processes import PARENT_MARKER

_NEEDS_PROXY = re.compile(r"\{(?:proxy_url(?::([\w-]+))?|run_token)\}")


class Plan(Configuration):
    """A configuration whose program and folder exist."""

    def __init__(
        self, home: Home, launch: Launch, use: Use = "unattended", is_on_record: bool = False
    ) -> None:
        """If a run `is_on_record`, a file names its process, so that a later engine can end it."""
        super().__init__(home, launch, parent=parent_in(launch.environment))
        self.use, self.is_on_record = use, is_on_record
        if self.parent:
            loosening.check_nested_run(launch, self.settings, self.destinations)
        if not self.command:
            raise _no_command(home, self.name, self.registered)
        caller = Path(launch.cwd)
        if not self.cwd.is_dir():
            raise InvalidError(secrets.Masker(self.secrets)(f"acp.cwd: there is no folder {self.cwd}."))
        self._own = {name: _spelt(value) for name, value in self.settings.group("agent").items()}
        self.command = list(map(_spelt, self.command))
        if use != "program":
            self._check_acp()
        self.command[0] = self._find_program(caller if launch.command else self.cwd)
        if self.settings["preset"] != "none":
            removed.refuse_if_superseded(self.command)
        self._choose_main()
        # The agent itself is told of these. The others are for what it starts.
        self._for_agent = list(self.destinations)
        if self._for_agent or not self.preset:
            keys = ProviderKeys(launch.environment, None, self.preset, self.parent, self.notes)
            self.destinations += exported_upstreams(keys, self.settings, self._for_agent)
        self._check_placeholders()
        self.usual_labels |= git_labels(Path(os.path.realpath(self.working_folder)))
        if self.settings.group("cost") and any(each.is_inherited for each in self.destinations):
            self.notes.append("The cost.* settings of a nested run do not apply to its parent's upstreams.")
        if self.settings.group("fence") and not self.is_fenced:
            self.notes.append("The fence.* settings have no force, because the fence is off. Add --fence.")

    @property
    def is_fenced(self) -> bool:
        return self.settings["fence"] != "off" or (self.parent is not None and self.parent.is_fenced)

    def _check_placeholders(self) -> None:
        names = [each.name for each in self.destinations]
        for needs in _NEEDS_PROXY.finditer(" ".join([*self._own.values(), *self.command])):
            if needs[1] and needs[1] not in names:
                raise InvalidError(f"{needs[0]} names no upstream. Set upstreams.{needs[1]}.base_url.")
            if not names:
                raise InvalidError(
                    f"{needs[0]} needs a proxy, and none is offered. Set metering.upstream_base_url "
                    "(--upstream)."
                )

    def _choose_main(self) -> None:
        """Among several upstreams, the one that serves the user's own choice of model comes first."""
        preset, found = self.preset, self.destinations
        if preset and len(found) > 1 and not self.settings["metering.upstream_base_url"]:
            home = (
                environment.isolated(self.registered.home)
                if self.registered and self.settings["home.isolate"]
                else {}
            )
            variables = {**self.launch.environment, **home, **self._own, "PWD": str(self.cwd)}
            model = preset.chosen_model(self.command, self.settings["model"], variables)
            found.sort(key=lambda each: (-preset.fitness(each.kind, model), each.is_inherited))

    @property
    def is_idle(self) -> bool:
        """Whether this is a known agent, started in a way that calls no model."""
        return self.preset is not None and self.preset.is_idle(self.command)

    @property
    def expects_calls(self) -> bool:
        return self.preset is not None and not self.is_idle

    def _check_acp(self) -> None:
        preset, command = self.preset, self.command
        if preset is None or not preset.knows(command) or preset.starts_acp(command):
            return
        program = launchers.programs(command)[-1]
        if preset.facts.acp_advice is None:
            words = [word for word in preset.facts.acp_words if word not in preset.facts.commands]
            self.notes.append(f"{program} speaks ACP only with `{words[0]}` after it, which is missing.")
            return
        plain = shlex.join(
            [*command[: launchers.options_of(command).start], preset.facts.one_prompt[0], "TASK"]
        )
        raise InvalidError(
            f"{program} does not speak ACP. Meter it as a plain program:\n"
            f"  tallygate exec --budget '$2' -- {plain}\n{preset.facts.acp_advice}".strip()
        )

    @property
    def _path(self) -> str | None:
        return self._own.get("PATH", self.launch.environment.get("PATH"))

    def _find_program(self, folder: Path) -> str:
        name = self.command[0]
        wanted = str(folder / values.path(name)) if "/" in name else name
        if found := next(real_programs(wanted, self._path), None):
            return str(Path(self.launch.cwd) / found)
        cause = (
            "is not executable" if Path(wanted).is_absolute() and Path(wanted).exists() else "was not found"
        )
        is_typed = bool(self.launch.command)
        opening = "The program" if is_typed else "acp.command: the program"
        advice = " Leave out the quotes around it." if is_typed else " Its arguments go in acp.args."
        text = f"{opening} {name!r} {cause}.{advice if ' ' in name else ''}"
        raise InvalidError(secrets.Masker(self.secrets)(text))

    def invocation(self, proxy_url: str, token: str, folder: Path, waits: bool = False) -> Invocation:
        """How to start the agent's process. `folder` is ours to keep its files in."""
        given, is_attended = self.launch.environment, self.use != "unattended"
        # A secret that a setting hands to the agent is no reason to remove the user's own copy of it.
        held = [each for each in self.secrets if not is_attended or each not in self._own.values()]
        variables = environment.inherited(given, held, is_attended, self.settings["env.pass"])
        unseen = given.keys() - environment.inherited(given, held, True, self.settings["env.pass"]).keys()
        if self.parent:
            upstreams = [each.name for each in self.destinations]
            variables |= self.parent.handed_down(self.launch.environment, proxy_url, token, upstreams)
        for name in (PARENT_MARKER, TOOL_ENV):
            # These would lead this run's tools back to its parent.
            variables.pop(name, None)
        if self.is_fenced and (ssh_agent := self.launch.environment.get("SSH_AUTH_SOCK")):
            variables["SSH_AUTH_SOCK"] = ssh_agent
        variables |= {"PWD": str(self.cwd)}
        home = self.registered.home if self.registered else folder
        if self.settings["home.isolate"]:
            variables |= environment.isolated(home)
        if self.settings["memory.kind"]:
            (home / "memory").mkdir(mode=0o700, exist_ok=True)
            variables["HERMES_HOME"] = str(home / "memory")
        routes: dict[str, str] = {}
        if self.destinations:
            routes = {f"proxy_url:{each.name}": each.url_under(proxy_url) for each in self.destinations}
            routes |= {"proxy_url": proxy_url, "run_token": token}
            variables |= sdk_variables(self.destinations, self.preset, proxy_url, token)
            variables |= environment.direct_to_loopback(variables)
        names = routes | ({"model": self.settings["model"]} if self.settings["model"] else {})
        variables |= {name: filled(value, names) for name, value in self._own.items()}
        # A command that was typed may be a script with a `{model}` of its own.
        in_arguments = routes if self.launch.command else names
        command = [self.command[0], *(filled(argument, in_arguments) for argument in self.command[1:])]
        is_shell = launchers.is_interactive_shell(command)
        shims = child_agents.install(folder / SHIMS, variables, is_shell)
        variables |= shims
        invocation = Invocation(command, variables, [])
        if self.preset:
            if main := self.main:
                routes["openai_url"] = providers.openai_url(main.upstream.base_url, proxy_url)
            situation = Situation(
                command,
                variables,
                routes,
                self.settings["model"],
                main.kind if main else None,
                folder,
                self.use,
                self.settings["acp.permission"] == "reject",
                self.own_login,
                other_routes(self._for_agent, proxy_url),
                self.is_fenced,
                withheld=sorted(unseen),
                wants_notices=self.settings["budget.notices"],
                wants_status_line=self.settings["status_line"] and os.isatty(0) and os.isatty(1),
                waits=waits or self.settings["budget.breach_action"] == "wait",
            )
            invocation = self.preset.apply(situation)
            invocation.notes.extend(self._unsent_keys(invocation.environment, token))
        invocation.notes.extend(self._unreached(invocation, proxy_url))
        passed = variables.keys() | invocation.environment.keys()
        if withheld := environment.withheld(given, passed, self.secrets):
            invocation.notes.append(environment.withheld_text(withheld, is_attended))
        if own := self._own_agent(command, invocation, {"PWD", *shims}):
            own.save(folder / SHIMS)
        return invocation

    def _own_agent(
        self, typed: Sequence[str], invocation: Invocation, unrelated: Collection[str]
    ) -> child_agents.OwnAgent | None:
        if (preset := self.preset or preset_for(None, typed)) is None:
            return None
        command, given = invocation.command, self.launch.environment
        if preset.knows(typed):
            arguments = command[launchers.options_of(command).start :] or None
        else:
            # The user's script need pass on only what the preset added.
            arguments = [word for word in command if word not in typed]
        changed = invocation.environment.items() - given.items()
        variables = {name: value for name, value in changed if name not in unrelated}
        started = os.path.abspath(typed[0])
        return child_agents.OwnAgent(preset.facts.commands, started, arguments, variables)

    @property
    def unmeterable_keys(self) -> list[str]:
        """The exported keys of providers, if there is no upstream and the agent is not handed one of them."""
        given = self.launch.environment
        if self.destinations or not environment.PROVIDER_KEYS.isdisjoint(self._own):
            return []
        return sorted(name for name in environment.PROVIDER_KEYS if given.get(name, "").strip())

    @property
    def can_start_agents(self) -> bool:
        return any(any(real_programs(name, self._path)) for name in program_names())

    def _unreached(self, invocation: Invocation, proxy_url: str) -> Iterator[str]:
        """Notes on named upstreams that nothing leads the agent to. A preset may do that in a file."""
        given = " ".join([*invocation.command, *invocation.environment.values()])
        for each in self.destinations[1:]:
            is_ours = each.is_named and not each.is_inherited and not (self.preset and each.kind)
            if is_ours and each.url_under(proxy_url) not in given:
                yield (
                    f"Nothing tells the agent of the upstream {each.name}. Put {{proxy_url:{each.name}}} "
                    "in its command, or in a variable with --set agent.NAME=..."
                )

    def _unsent_keys(self, given: Mapping[str, str], token: str) -> Iterator[str]:
        """Notes on the user's keys whose variables now hold the token, when the upstream gets no key."""
        main, preset = self.main, self.preset
        if not main or not preset or main.upstream.key or main.kind or main.own_login or main.is_inherited:
            return
        for name, header in preset.facts.gateway_keys.items():
            theirs = self.launch.environment.get(name, "").strip()
            if theirs and given.get(name) == token and not theirs.startswith(TOKEN_PREFIX):
                yield (
                    f"The key in {name} is not sent to the upstream. To send it, add "
                    f"--set provider.api_key=secret:{name} --set provider.key_header={header}"
                )


def _spelt(text: str) -> str:
    """The names of upstreams are kept in lower case."""
    return _NEEDS_PROXY.sub(lambda found: found[0].lower(), text)


def _no_command(home: Home, name: str, registered: Registered | None) -> Exception:
    if registered is None:
        registry.get(home, name)
    return InvalidError(
        f"{name} has no acp.command. Set it, and acp.args if the program needs any:\n"
        f"  tallygate agent config set {name} acp.command opencode\n"
        f"  tallygate agent config set {name} acp.args acp"
    )
