"""The upstreams that a run has only because their keys are exported."""

from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

from ledger.errors import InvalidError
from meter.transport.credentials import CLAUDE_PLAN_PREFIX
from meter.transport.upstream import Upstream
from supervisor.config.planning.destinations import PLAIN, Destination
from supervisor.config.planning.provider_keys import ProviderKeys
from supervisor.config.presets import Preset, providers
from supervisor.config.presets.providers import PROVIDERS
from supervisor.config.settings.settings import Settings


def exported_upstreams(
    keys: ProviderKeys, settings: Settings, found: Sequence[Destination]
) -> Iterator[Destination]:
    """The other providers whose keys are exported, for the scripts and the agents that a run starts.

    An SDK that already leads to one of the `found`, or that the user points by hand, is left alone.
    """
    if keys.parent and keys.parent.is_fenced:
        return
    taken = set(settings.group("agent"))
    for each in found:
        taken |= _variables_taken_by(keys.preset, each, each is found[0])
    for provider in PROVIDERS.values():
        variable, key = keys.exported_key(provider)
        if key is None or provider.is_cloud or any(each.name == provider.id for each in found):
            continue
        try:
            url = keys.users_url(provider) or provider.base_url
        except InvalidError as error:
            keys.notes.append(f"{variable} is withheld, because its address cannot be used. {error}")
            continue
        ours = providers.own_variables(provider, url, "", "")
        if ours and "*" not in url and taken.isdisjoint([variable, *ours]):
            keys.notes.append(f"Calls to {urlsplit(url).netloc} are metered, with the key in {variable}.")
            host = providers.provider_at(url)
            is_plan = key.startswith(CLAUDE_PLAN_PREFIX)
            header = "Authorization" if is_plan else host.key_header if host else None
            upstream = Upstream(url, key, header, is_plan)
            yield Destination(provider.id, upstream, providers.provider_name(url), provider, url)


def _variables_taken_by(preset: Preset | None, destination: Destination, is_main: bool) -> set[str]:
    kind, url = destination.kind, destination.upstream.base_url
    taken = set(providers.own_variables(kind, url, "", "")) if kind else set()
    if not is_main or (destination.is_named and not preset):
        return taken
    if preset and len(preset.providers) == 1:
        taken |= {*PROVIDERS[preset.providers[0]].key_variables}
    if not preset and destination.name != PLAIN:
        return taken
    api = preset.api(kind) if preset else kind and kind.api
    routed = set(providers.routing_variables(url, "", "", api))
    return taken | (routed if api in (None, "openai") else routed - {"OPENAI_BASE_URL", "OPENAI_API_KEY"})
