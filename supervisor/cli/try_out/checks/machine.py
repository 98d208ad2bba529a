"""Check that this machine can meter a run, and find the known agents that are installed on it."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from ledger.errors import TallygateError
from supervisor.cli.try_out.checks.agent import AgentCheck, Check
from supervisor.cli.try_out.checks.fence import fence_text
from supervisor.config.planning.shims import SHIMS, is_shim, real_programs
from supervisor.config.presets import preset_for, program_names
from supervisor.config.presets.providers import PROVIDERS
from supervisor.config.state.home import Home
from supervisor.runs.runtime import Runtime


async def examine_machine(home: Home, environment: Mapping[str, str]) -> AgentCheck:
    try:
        async with Runtime.open(home):
            ledger = Check("ledger", "ok", f"The ledger opens, and the state folder is {home.root}.")
    except TallygateError as error:
        ledger = Check("ledger", "failed", str(error), "Mend that, or set TALLYGATE_HOME to another folder.")
    with tempfile.TemporaryDirectory(prefix="tallygate-doctor-") as folder:
        async with Runtime.open(Home(Path(folder), Path(folder, "ledger.db"))) as runtime:
            fence = await fence_text(runtime)
    keys = [name for each in PROVIDERS.values() for name in each.key_variables if environment.get(name)]
    exported = f"These keys are exported: {', '.join(keys)}." if keys else "No provider's key is exported."
    return AgentCheck([ledger], [*_shim_notes(home, environment.get("PATH")), exported, fence], [])


def _shim_notes(home: Home, path: str | None) -> Iterator[str]:
    """An agent's own checks start it under the meter, so they pass even if typing its name would not."""
    for name in installed_agents(path):
        found, preset = shutil.which(name, path=path), preset_for(None, [name])
        if found and preset and not (is_shim(found) or preset.starts_acp([name])):
            remedy = "Open a new terminal, or run" if (home.root / SHIMS / name).exists() else "Run"
            yield f"A plain `{name}` is not metered here, because it starts {found}. {remedy}: tallygate init"


def installed_agents(path: str | None) -> list[str]:
    """For each preset, its plain program and its ACP adapter, as far as they are on the PATH."""
    found: dict[tuple[str, bool], str] = {}
    for program in program_names():
        if any(real_programs(program, path)) and (preset := preset_for(None, [program])):
            found.setdefault((preset.name, preset.starts_acp([program])), program)
    return list(found.values())
