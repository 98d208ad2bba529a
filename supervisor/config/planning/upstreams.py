"""Choose a run's upstreams, from its settings, its preset and the caller's variables."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from ledger.errors import InvalidError
from meter.transport.credentials import CLAUDE_PLAN_PREFIX
from meter.transport.upstream import TOKEN_PREFIX, Upstream
from supervisor.config.planning import clouds, logins
from supervisor.config.planning.destinations import PLAIN, Destination
from supervisor.config.planning.parents import Parent
from supervisor.config.planning.provider_keys import ProviderKeys
from supervisor.config.presets import Preset, providers
from supervisor.config.presets.providers import PROVIDERS, Provider
from supervisor.config.settings.settings import Settings, upstream_names

# The name of the upstream at which a nested agent pays with its own login.
_LOGIN = "login"


@dataclass
class UpstreamFinder:
    """`notes` gets what the user should know of the choice. With no `secrets_file`, no key is looked for."""

    settings: Settings
    preset: Preset | None
    environment: Mapping[str, str]
    secrets_file: Path | None
    notes: list[str] = field(default_factory=list)
    parent: Parent | None = None
    # Whether an agent with no key and no upstream pays with its own login, though no setting asks for that.
    tries_login: bool = False

    @property
    def usual_providers(self) -> list[Provider]:
        return [PROVIDERS[name] for name in (self.preset.providers if self.preset else ())]

    @property
    def _keys(self) -> ProviderKeys:
        return ProviderKeys(self.environment, self.secrets_file, self.preset, self.parent, self.notes)

    def find(self) -> list[Destination]:
        """The run's own come first, and then those of its parent."""
        names = upstream_names(self.settings.given)
        found = [*self._plain(), *map(self._named, names)]
        if PLAIN in names and len(found) > len(names):
            raise InvalidError(
                f"upstreams.{PLAIN} and metering.upstream_base_url are both set. Rename the first."
            )
        inherited = self.parent.destinations if self.parent else ()
        if (preset := self.preset) and inherited:
            closed = logins.hosts_of_other_agents(preset)
            inherited = [each for each in inherited if each.upstream.base.host not in closed]
        if not found and preset and not any(preset.fitness(each.kind, "") for each in inherited):
            found = list(self._usual()) or list(self._usual_cloud(preset)) or list(self._gateway(preset))
            if not found and self.parent and all(map(_serves_one_maker, inherited)):
                found = list(self._own_login(preset))
                # Every provider has routes in OpenAI's style, but an agent's own API is only at its maker.
                inherited = inherited if found or preset.api(None) == "openai" else ()
            elif not found and not self.parent and self.tries_login:
                found = [] if self.settings["provider.own_login"] is False else self._usual_login(preset)
        by_name = {each.name: each for each in found}
        return [*by_name.values(), *(each for each in inherited if each.name not in by_name)]

    def _own_login(self, preset: Preset) -> Iterator[Destination]:
        """An agent that has no key would pay with its login, unmetered."""
        if url := logins.login_endpoint(preset, self.environment):
            self.notes.append(f"The agent's own login pays, and its calls to {url} are metered.")
            yield replace(self._at(_LOGIN, url, None, providers.provider_at(url)), own_login=True)

    def _usual_login(self, preset: Preset) -> list[Destination]:
        """A credential that the agent has for an endpoint of the user's own must not go to its maker."""
        return [] if logins.has_own_endpoint(preset, self.environment) else list(self._own_login(preset))

    def _plain(self) -> Iterator[Destination]:
        url, key = self.settings["metering.upstream_base_url"], self.settings["provider.api_key"]
        own_login = self.settings["provider.own_login"]
        if key is not None and own_login:
            raise InvalidError("provider.api_key and provider.own_login are both set. Remove one of them.")
        if url is None and key is not None:
            # Whose key it is cannot be told, and a wrong guess would send it to a stranger.
            raise InvalidError(
                "provider.api_key is set, but not its upstream. Set metering.upstream_base_url (--upstream)."
            )
        if url is None and own_login:
            if self.preset and (found := self._usual_login(self.preset)):
                yield from found
                return
            raise InvalidError(
                "provider.own_login is on, but no login was found. Log in, or name it with --upstream."
            )
        if url is None:
            return
        if theirs := self._of_parent(url, key):
            yield theirs
            return
        kind = providers.provider_at(url)
        if self.preset and self.preset.route in self.preset.facts.clouds:
            kind = PROVIDERS[self.preset.route or ""]
        usual = self.usual_providers
        if kind and kind.is_cloud:
            yield self._cloud(PLAIN, kind, url, key, self.environment)
            return
        if key is None and not own_login:
            key = self._keys.key_for(url, usual[0] if len(usual) == 1 else None, "provider.api_key")
        yield self._at(PLAIN, url, key, kind)

    def _named(self, name: str) -> Destination:
        url, key, prices, region = (
            self.settings[f"upstreams.{name}.{each}"]
            for each in ("base_url", "api_key", "provider", "region")
        )
        host = providers.provider_at(url or "")
        kind = providers.provider_called(name) or host or providers.provider_called(prices or "")
        if self.parent and (theirs := self._of_parent(url or self._usual_url(kind, region), key)):
            kind = theirs.kind if theirs.kind and theirs.kind.is_cloud else kind or theirs.kind
            return replace(theirs, name=name, kind=kind, is_named=True, parents_name=theirs.name)
        if kind and kind.is_cloud:
            found = self._cloud(name, kind, url, key, self.environment, region)
        elif url is None and (kind is None or "*" in kind.base_url):
            raise InvalidError(f"The upstream {name} has no address. Set upstreams.{name}.base_url.")
        else:
            url = url or self._usual_url(kind, region)
            key = key or self._keys.key_for(url, kind, f"upstreams.{name}.api_key")
            found = self._at(name, url, key, kind)
        provider = prices or (host.id if host else name)
        return replace(found, provider=provider, prices=prices or (url if host else name), is_named=True)

    def _usual_url(self, kind: Provider | None, region: str | None) -> str:
        if kind and kind.is_cloud:
            return clouds.url_in(kind, clouds.region_of(kind, region, None, self.environment))
        return kind.base_url if kind else ""

    def _of_parent(self, url: str, key: str | None) -> Destination | None:
        is_own_key = key is not None and not key.startswith(TOKEN_PREFIX)
        return self.parent.destination_at(url) if self.parent and not is_own_key else None

    def _usual(self) -> Iterator[Destination]:
        is_first = True
        for provider in self.usual_providers:
            variable, key = self._keys.usual_key(provider)
            if key is None:
                continue
            gateway = self._keys.users_url(provider) if self._keys.exported_key(provider)[1] else None
            if not gateway and (doubt := self._keys.doubt(provider, variable, self.environment)):
                if is_first:
                    raise InvalidError(doubt)
                self.notes.append(doubt)
                continue
            which, url = "the" if is_first else "another", gateway or provider.base_url
            place = urlsplit(url).netloc if gateway else url
            self.notes.append(f"Using {place} as {which} upstream, with the key in {variable}.")
            if gateway and len(self.usual_providers) == 1:
                found = self._at(PLAIN, url, key, providers.provider_at(url))
            else:
                found = self._at(provider.id, url, key, provider)
            yield found if is_first else replace(found, prices=url)
            is_first = False

    def _gateway(self, preset: Preset) -> Iterator[Destination]:
        """A gateway's key may be exported under a name of its own, beside the gateway's address."""
        for variable, header in preset.facts.gateway_keys.items():
            if (key := self._keys.key_in(variable)) and (
                url := self._keys.users_url(self.usual_providers[0])
            ):
                self.notes.append(
                    f"Using {urlsplit(url).netloc} as the upstream, with the key in {variable}."
                )
                upstream = Upstream(url, key, header, True, self.settings["metering.pass_routes"])
                yield Destination(PLAIN, upstream, providers.provider_name(url), providers.provider_at(url))

    def _usual_cloud(self, preset: Preset) -> Iterator[Destination]:
        """The user may have turned a cloud on in the agent's own settings."""
        if not (switches := preset.facts.clouds):
            return
        theirs = preset.own_configuration(self.environment).get("env")
        variables = {
            **self.environment,
            **{k: str(v) for k, v in (theirs if type(theirs) is dict else {}).items()},
        }
        for name, switch in switches.items():
            if variables.get(switch, "").lower() in ("1", "true", "yes", "on") or preset.route == name:
                if doubt := self._keys.doubt(PROVIDERS[name], "your credential", variables):
                    raise InvalidError(doubt)
                found = self._cloud(name, PROVIDERS[name], None, None, variables)
                self.notes.append(f"Using {found.upstream.base_url} as the upstream.")
                yield found
                return

    def _cloud(
        self,
        name: str,
        cloud: Provider,
        url: str | None,
        key: str | None,
        environment: Mapping[str, str],
        region: str | None = None,
    ) -> Destination:
        region = clouds.region_of(cloud, region, url, environment)
        url, signer = url or clouds.url_in(cloud, region), None
        own_login = name == PLAIN and bool(self.settings["provider.own_login"])
        # To set a cloud's own `base_url` is to say that its credential goes there.
        is_trusted = name != PLAIN or providers.provider_at(url)
        if key is None and is_trusted and not own_login:
            key = self._keys.usual_key(cloud, environment)[1]
            try:
                signer = (
                    None if key or not self.secrets_file else clouds.signer_for(cloud, region, environment)
                )
            except InvalidError as error:
                if name != PLAIN:
                    raise
                self.notes.append(str(error))
        header = self.settings["provider.key_header"] if name == PLAIN else None
        routes, is_bedrock = self.settings["metering.pass_routes"], cloud.id == "bedrock"
        upstream = Upstream(url, key, header or cloud.key_header, bool(header), routes, signer, is_bedrock)
        variables = clouds.variables_for(cloud, region, environment)
        prices = None if providers.provider_at(url) else cloud.id
        return Destination(name, upstream, cloud.id, cloud, prices, own_login, variables=variables)

    def _at(self, name: str, url: str, key: str | None, kind: Provider | None) -> Destination:
        host, facts = providers.provider_at(url), self.preset.facts if self.preset else None
        if header := self.settings["provider.key_header"] if name == PLAIN or not self._has_named else None:
            is_only = True
        elif key and key.startswith(CLAUDE_PLAN_PREFIX):
            header, is_only = "Authorization", True
        else:
            # Such an agent does not send its token in the header that its provider wants a key in.
            moved = facts.key_header if facts and (kind is None or kind in self.usual_providers) else None
            header = host.key_header if host else moved
            is_only = bool(facts and facts.key_header and header)
        upstream = Upstream(url, key, header, is_only, self.settings["metering.pass_routes"])
        own_login = self.settings["provider.own_login"]
        if own_login is None:
            own_login = host is not None or bool(facts and upstream.base.host in facts.login_hosts)
        return Destination(
            name, upstream, providers.provider_name(url), kind, own_login=key is None and own_login
        )

    @property
    def _has_named(self) -> bool:
        return bool(upstream_names(self.settings.given))


def _serves_one_maker(destination: Destination) -> bool:
    """Unlike a gateway or a reseller, it has no model for another maker's agent."""
    kind = destination.kind
    return kind is not None and (kind.is_cloud or kind.models is not None)
