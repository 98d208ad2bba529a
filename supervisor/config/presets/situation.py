"""What a preset is applied to, and what comes of it."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct

from supervisor.config.presets.providers import Provider

# Who talks to the agent: Tallygate over ACP, an editor over ACP, or whoever runs it as a plain program.
Use = Literal["unattended", "editor", "program"]


class OtherRoute(NamedTuple):
    """An upstream beside the main one, and the agent's way to it."""

    provider: Provider
    proxy_url: str
    openai_url: str


class Situation(Struct, frozen=True):
    """What a preset is applied to.

    `variables` fill in `{proxy_url}` and `{run_token}`; they are empty if no proxy is offered.
    `environment` is what the agent would get otherwise, with the user's `agent.*` already in it.
    `folder` is private and ours. It is deleted after the run.
    `rejects` says that permission requests will be rejected, and `own_login` that the agent's login pays.
    `withheld` names the caller's variables that can pay for a model.
    `wants_status_line` is set only if the agent has a terminal.
    """

    command: Sequence[str]
    environment: Mapping[str, str]
    variables: Mapping[str, str]
    model: str | None
    provider: Provider | None
    folder: Path
    use: Use = "unattended"
    rejects: bool = True
    own_login: bool = False
    others: Sequence[OtherRoute] = ()
    is_fenced: bool = False
    withheld: Collection[str] = ()
    wants_notices: bool = False
    wants_status_line: bool = False
    # A call may be held open until its budget is topped up.
    waits: bool = False


class Invocation(NamedTuple):
    """The command and the whole environment to start an agent with, and what the user should be told."""

    command: list[str]
    environment: dict[str, str]
    notes: list[str]
