"""The upstreams of a run whose user is signed in to a gateway, or whose CI job has a token for one."""

from ledger.errors import TallygateError
from meter.transport.upstream import Upstream
from supervisor.config.login.credentials import Credential, GatewaySigner
from supervisor.config.login.provider import identity_at
from supervisor.config.login.requests import UnreachableError, wait_for
from supervisor.config.planning.destinations import Destination
from supervisor.config.presets import Preset
from supervisor.config.presets.providers import PROVIDERS


def at_gateway(credential: Credential, preset: Preset | None, notes: list[str]) -> list[Destination]:
    """The gateway is asked now, so that a login that has ended fails before the agent starts."""
    token = credential.get()
    try:
        identity = wait_for(identity_at(credential.url, token.text))
    except UnreachableError as error:
        raise TallygateError(f"{error} Runs use that gateway until you run: tallygate logout") from None
    signer = GatewaySigner(credential, token)
    found = [
        Destination(
            each.name,
            Upstream(
                credential.url + each.path, signer=signer, is_bedrock=each.kind == "bedrock", is_gateway=True
            ),
            each.provider,
            PROVIDERS.get(each.kind or ""),
            each.prices,
            variables=each.variables,
        )
        for each in identity.upstreams
    ]
    if identity.agent is None:
        notes.append(
            f"Your login at {credential.url} has only a role and cannot call a model, so it is not used."
        )
        return []
    if not any(preset is None or preset.fitness(each.kind, "") for each in found):
        notes.append(f"The gateway at {credential.url} has no upstream for this agent, so it is not used.")
        return []
    notes.append(f"Using the gateway at {credential.url}, as {identity.name}.")
    return found
