"""Find the user's key for a provider, and decide to which addresses it may be sent."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from ledger.errors import InvalidError
from meter.transport.upstream import TOKEN_PREFIX
from supervisor.config.planning import logins
from supervisor.config.planning.parents import Parent
from supervisor.config.presets import Preset, providers
from supervisor.config.presets.providers import Provider
from supervisor.config.settings import values
from supervisor.config.state import secrets


class ProviderKeys(NamedTuple):
    """`notes` gets what the user should know. With no `secrets_file`, `usual_key` finds none."""

    environment: Mapping[str, str]
    secrets_file: Path | None
    preset: Preset | None
    parent: Parent | None
    notes: list[str]

    def key_for(self, url: str, usual: Provider | None, setting: str) -> str | None:
        """A usual key goes to another host only if the user has exported that address beside it."""
        if host := providers.provider_at(url):
            return self._key_for_known_host(host, setting)
        variable, key = self.usual_key(usual) if usual else ("", None)
        if key is None or usual is None:
            return None
        address, theirs = urlsplit(url), self.users_url(usual) or ""
        is_theirs = theirs.lower().removesuffix("/v1") == url.lower().removesuffix("/v1")
        if is_theirs and self.exported_key(usual)[1]:
            self.notes.append(f"Sending the key in {variable} to the upstream at {address.netloc}.")
            return key
        self.notes.append(
            f"The key in {variable} is not sent to {address.netloc}, which is not its provider. "
            f"To send it, add --set {setting}=secret:{variable}"
        )
        return None

    def _key_for_known_host(self, provider: Provider, setting: str) -> str | None:
        key = self.usual_key(provider)[1]
        if key is None and provider.key_variables:
            login = self.preset and logins.can_relay_login(self.preset)
            self.notes.append(
                f"There is no key for {provider.id}: export {provider.key_variables[0]}, or set "
                f"{setting}.{' Until then, the agent uses its own login.' if login else ''}"
            )
        return key

    def users_url(self, provider: Provider) -> str | None:
        """The address, other than the usual one, to which the user has pointed the provider's SDK."""
        has_variable = provider.url_variable or provider.api != "openai" or provider.id == "openai"
        text = self.environment.get(provider.base_url_variable, "").strip() if has_variable else ""
        if not text or (self.parent and text.startswith(self.parent.origin + "/")):
            return None
        try:
            url = values.base_url(text)
        except InvalidError as error:
            raise InvalidError(f"{provider.base_url_variable}: {error}") from None
        return None if url.removesuffix("/v1") == provider.base_url.removesuffix("/v1") else url

    def exported_key(self, provider: Provider) -> tuple[str, str | None]:
        found = ((name, key) for name in provider.key_variables if (key := self.key_in(name)))
        return next(found, ("", None))

    def key_in(self, variable: str) -> str | None:
        key = self.environment.get(variable, "").strip()
        return (
            key if key and not key.startswith(TOKEN_PREFIX) and key.isascii() and key.isprintable() else None
        )

    def usual_key(
        self, provider: Provider, environment: Mapping[str, str] | None = None
    ) -> tuple[str, str | None]:
        """Inside a run, a key's variable may hold that run's token, which is no key."""
        variables = {
            n: v for n, v in (environment or self.environment).items() if not v.startswith(TOKEN_PREFIX)
        }
        for variable in provider.key_variables:
            if self.secrets_file and (key := secrets.find(variable, variables, self.secrets_file)):
                if not (key.isascii() and key.isprintable()):
                    raise InvalidError(f"{variable} holds characters that cannot go in a header.")
                return variable, key
        return "", None

    def doubt(self, provider: Provider, variable: str, environment: Mapping[str, str]) -> str | None:
        """Why the usual key may be meant for some gateway, and not for its provider."""
        elsewhere = environment.get(provider.base_url_variable, "").strip()
        is_parents = self.parent is not None and elsewhere.startswith(self.parent.url)
        if not elsewhere or is_parents or providers.provider_at(elsewhere) is provider:
            return None
        advice = (
            f"--set upstreams.{provider.id}.base_url=URL"
            if provider.is_cloud
            else f"--upstream URL, and its key with --set provider.api_key=secret:{variable}"
        )
        where = provider.id if provider.is_cloud else provider.hosts[0]
        return (
            f"{provider.base_url_variable} is set, so {variable} may not be meant for {where}. "
            f"Name the upstream with {advice}"
        )
