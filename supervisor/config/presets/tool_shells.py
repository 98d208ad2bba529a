"""Scripts that remove provider keys from an agent's tool shells, and restore the proxy's address.

Agents run their tools in login shells, or in a snapshot of one. So all that the user's profile exports comes
back, whatever environment the agent was started in.
"""

import re
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path

from supervisor.config.presets.providers import PROVIDERS
from supervisor.config.state.home import write_whole

# It names the script that a run's shells read after the user's own startup files.
TOOL_ENV = "TALLYGATE_TOOL_ENV"
# These lead a shell to the run's startup files.
STARTUP_VARIABLES = ("BASH_ENV", "ZDOTDIR", "TALLYGATE_SHIMS", TOOL_ENV)
_MODEL_KEYS = (
    *(name for provider in PROVIDERS.values() for name in provider.key_variables),
    *("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_AWS_API_KEY", "ANTHROPIC_FOUNDRY_API_KEY"),
    *("CLAUDE_CODE_OAUTH_TOKEN", "CODEX_API_KEY", "CODEX_ACCESS_TOKEN"),
)
_SHELL_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
# Any other shell has read no profile, and a value that it was handed on purpose must stand.
_AFTER_A_PROFILE = '[ -n "${ZSH_VERSION-}" ] || shopt -q login_shell 2>/dev/null'
# Codex puts .bashrc into its snapshot of the shell only if BASH_ENV is unset, and a run sets that.
_BASHRC_FOR_CODEX = """case "${BASH_EXECUTION_STRING-}" in *'[ -z "${BASH_ENV-}" ]'*__codex_snapshot*)
    [ ! -r "$HOME/.bashrc" ] || . "$HOME/.bashrc" ;;
esac"""

Values = dict[str, str | None]


def values(environment: Mapping[str, str], token: str | None, withheld: Collection[str]) -> Values:
    """What tools must find in each variable that could hold a key or lead to a model. None is unset."""
    routed = [name for name, value in environment.items() if token and token in value]
    names = filter(_SHELL_NAME.fullmatch, sorted({*routed, *withheld, *_MODEL_KEYS}))
    # A key that the user has passed on is not written to a file.
    return {name: environment.get(name) for name in names if name in routed or name not in environment}


def write_startup_script(wanted: Values, folder: Path) -> Path:
    """For every shell of the run. Where no profile was read, it mends only the variables that are empty."""
    mending = [f'[ -n "${{{name}-}}" ] || {_statement(name, value)}' for name, value in wanted.items()]
    lines = [f"if {_AFTER_A_PROFILE}; then :", *_statements(wanted), "else :", *mending, "fi"]
    return _written(folder / "tool_env.sh", [_BASHRC_FOR_CODEX, *lines])


def write_command_script(wanted: Values, theirs: str | None, folder: Path) -> Path:
    """For an agent that runs a script of ours before each command, in the place of the user's own."""
    chained = [f"[ ! -r {shlex.quote(theirs)} ] || . {shlex.quote(theirs)}"] if theirs else []
    shims = '[ -z "${TALLYGATE_SHIMS-}" ] || . "$TALLYGATE_SHIMS/restore.sh"'
    return _written(folder / "before_command.sh", [*chained, shims, *_statements(wanted)])


def _statements(wanted: Values) -> list[str]:
    return [_statement(name, value) for name, value in wanted.items()]


def _statement(name: str, value: str | None) -> str:
    return f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"


def _written(path: Path, lines: list[str]) -> Path:
    write_whole(path, "\n".join([*lines, ""]).encode(errors="surrogateescape"), durable=False)
    return path
