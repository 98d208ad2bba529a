"""`tallygate demo`."""

import os
import sys
import tempfile
from pathlib import Path

import click

from ledger.errors import TallygateError
from supervisor.cli.run_options import run_loop
from supervisor.cli.try_out.stand_in import agent
from supervisor.cli.try_out.stand_in.model import StandInModel
from supervisor.config.planning import markers
from supervisor.config.state.home import Home
from supervisor.output.advice import without_advice
from supervisor.output.console import note, say
from supervisor.reports.reconciliation import show_reconciliation
from supervisor.reports.tables import show_report
from supervisor.runs.acp.results import Result
from supervisor.runs.engine import engine_on
from supervisor.runs.runtime import Runtime

BUDGET = "$0.25"
REPLY_TOKENS = 900


@click.command()
@click.option("--ui", is_flag=True, help="Show the browser's pages instead, with made-up data.")
def command(ui: bool) -> None:
    """Watch a budget stop an agent. It needs no key, and spends nothing."""
    if ui:
        _show_pages()
        return
    say("The agent and the model here are both stand-ins; the proxy, the ledger and the budget are real.")
    say(f"The agent never gives up, and its budget is {BUDGET}. All state is in a temporary folder.\n")
    with tempfile.TemporaryDirectory(prefix="tallygate-demo-") as folder:
        home = Home(Path(folder), Path(folder) / "ledger.db")
        result, calls, tokens = run_loop(_spend(home))
        if not result.budget_exhausted:
            raise TallygateError(" ".join(["The demo was not stopped by its budget.", *result.notes]))
        last_words = (result.partial_output or "").rpartition("\n")[2]
        say(f"The agent's last words: {last_words}")
        say(f"The stand-in model's own bill: {calls} calls, {tokens:,} tokens.")
        with home.database() as database:
            say("\n$ tallygate report")
            show_report(database)
            say("\n$ tallygate reconcile")
            show_reconciliation(database)


def _show_pages() -> None:
    from supervisor.cli.spend.ui import show
    from supervisor.cli.try_out.stand_in import sample_ledger

    note("All figures on these pages are made up, and are kept in a temporary folder.")
    with tempfile.TemporaryDirectory(prefix="tallygate-demo-") as folder:
        home = Home(Path(folder), Path(folder) / "ledger.db")
        with home.database() as database:
            sample_ledger.fill(database)
        show(home, "UTC")


async def _spend(home: Home) -> tuple[Result, int, int]:
    async with (
        StandInModel(output_tokens=REPLY_TOKENS) as model,
        Runtime.open(home) as runtime,
        engine_on(runtime) as engine,
    ):
        result = await engine.delegate(
            "fix the failing test",
            [sys.executable, "-I", agent.__file__],
            name="stand-in",
            # No project file of the current folder applies there.
            cwd=home.root,
            settings={"metering.upstream_base_url": model.url, "budget.dollars.per_run": BUDGET},
            environment=markers.outside(os.environ),
            # Advice on raising the budget would be for a ledger that is about to be deleted.
            on_note=lambda text: say(without_advice(text)),
        )
    return result, len(model.calls), sum(call.usage.tokens for call in model.calls)
