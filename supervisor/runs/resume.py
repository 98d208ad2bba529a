"""Work out the command that resumes the session of a run that a budget ended, with more money."""

import asyncio
import re
import shlex
from collections.abc import Iterator, Sequence

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from ledger.errors import NotFoundError
from ledger.queries.calls import calls
from ledger.queries.selection import Selection
from ledger.rules.admission import Refusal
from ledger.rules.budgets import UNITS, amount_text
from ledger.rules.events import Refused
from ledger.rules.scopes import run_scope
from meter.proxy.events import GatewayRefused, PlanStopped, RunEvent
from supervisor.config.planning.plan import Plan
from supervisor.config.planning.shims import real_programs
from supervisor.config.presets import resuming
from supervisor.config.settings import settings
from supervisor.config.state.credentials import is_private
from supervisor.metering.service import MeteringService
from supervisor.output.budgets import scope_options_text
from supervisor.output.refusals import needs_option, project_edits, room_to_resume, suggested_top_up
from supervisor.runs.run import Run

# The agent names its sessions, and the user pastes the name into a shell.
_SESSION = re.compile(r"\w[\w-]*", re.ASCII)
_WITH_MONEY = "with more money"


class ResumeHint:
    """Made before the run starts. A nested run gives none, because a model reads its notes."""

    def __init__(self, run: Run, metering: MeteringService | None) -> None:
        self._run, self._metering = run, None if run.plan.parent else metering
        self._when = _WITH_MONEY
        self._refusals: Sequence[Refusal] = ()
        run.events.subscribe(self._read_event)

    def _read_event(self, event: RunEvent) -> None:
        if isinstance(event, Refused) and event.refusal.reason != "unmeterable":
            self._refusals = (event.refusal, *event.refusal.others)
            self._when = _WITH_MONEY
        elif isinstance(event, GatewayRefused) and event.headers["x-tallygate-error"] == "budget_exhausted":
            self._refusals, self._when = (), "once the gateway's budget has room"
        elif isinstance(event, PlanStopped):
            self._when = "once the plan's window has reset"

    async def text(self, timeout_s: float | None = None) -> str | None:
        """For a run that has ended. None if it has no saved session, or if money is not what it lacks."""
        run, plan = self._run, self._run.plan
        if not (self._metering and plan.preset and plan.preset.facts.resume and run.started):
            return None
        if any(each.reason != "exhausted" for each in self._refusals):
            return None
        try:
            sessions = await self._metering.read(lambda connection: _sessions_of(connection, run.id))
        except (SQLAlchemyError, NotFoundError):
            return None
        facts = plan.preset.facts
        saved = (each for each in sessions if resuming.is_saved(facts, each, run.environment))
        if (session := await asyncio.to_thread(next, saved, None)) is None:
            return None
        agent = resuming.resuming(facts, _plain_command(plan), session)
        ours = [*_options(plan, self._refusals), *(("--timeout", f"{timeout_s:.0f}s") if timeout_s else ())]
        commands = [*_raising_stored(self._refusals), shlex.join(["tallygate", "exec", *ours, "--", *agent])]
        wanted = ((each.standing.budget, _limit_for_a_new_run(each)) for each in self._refusals)
        steps = ", and then ".join([*(edit for each in wanted for edit in project_edits(*each)), "run"])
        return run.mask(f"To resume this session {self._when}, {steps}:\n  {' && '.join(commands)}")


def _sessions_of(connection: Connection, run: str) -> list[str]:
    """The sessions of the run's own main calls, the latest first."""
    own = (each.details for each in calls(connection, Selection(run=run)) if each.run == run)
    latest = {each.session: place for place, each in enumerate(own) if not each.subagent}
    return sorted(filter(_SESSION.fullmatch, latest), key=lambda session: -latest[session])


def _plain_command(plan: Plan) -> Sequence[str]:
    """An ACP adapter's session is resumed in the agent's own program."""
    assert plan.preset
    typed = plan.launch.command or plan.command
    if plan.use == "program" and not plan.preset.starts_acp(typed):
        return typed
    program, package, *_ = plan.preset.facts.commands
    return [program] if any(real_programs(program, plan.launch.environment.get("PATH"))) else ["npx", package]


def _options(plan: Plan, refusals: Sequence[Refusal]) -> Iterator[str]:
    """Tallygate's options as they were typed, with enough in each of the run's own limits."""
    given = settings.checked(plan.launch.settings)
    if not plan.launch.command:
        given["acp.cwd"] = str(plan.cwd)
    limits = {key: plan.settings[key] for unit in UNITS if plan.settings[key := f"budget.{unit}.per_run"]}
    for refusal in refusals:
        if not (budget := refusal.standing.budget).stored:
            key = f"budget.{budget.unit}.{budget.window}"
            limits[key] = max(limits.get(key, 0), _limit_for_a_new_run(refusal))
    limits = {
        key: most for key, most in limits.items() if needs_option(plan.limit_sources.get(key, ()), most)
    }
    if plan.launch.name:
        yield from ("--name", plan.launch.name)
    for key, limit in limits.items():
        unit, window = settings.limit_in(key) or ("dollars", "per_run")
        amount = amount_text(limit, unit)
        yield from ("--budget", amount) if window == "per_run" else ("--set", f"{key}={amount}")
    for key, text in given.items():
        if (key, text) == ("fence", "on"):
            yield "--fence"
        elif key == "metering.upstream_base_url":
            yield from ("--upstream", text)
        elif key not in limits:
            yield from ("--set", f"{key}={'***' if is_private(key, text) else text}")


def _limit_for_a_new_run(refusal: Refusal) -> int:
    """A new run has spent nothing of a per-run limit, but finds a calendar window as this run left it."""
    budget = refusal.standing.budget
    if budget.window != "per_run":
        return budget.limit + suggested_top_up(refusal)
    return max(budget.limit, room_to_resume(refusal))


def _raising_stored(refusals: Sequence[Refusal]) -> Iterator[str]:
    for refusal in refusals:
        budget, limit = refusal.standing.budget, _limit_for_a_new_run(refusal)
        if not budget.stored or limit == budget.limit or budget.scope == run_scope(refusal.standing.run):
            continue
        is_top_up = budget.window != "per_run" and not budget.scope.unlabelled
        scope = budget.scope.for_each_value() if budget.scope.unlabelled else budget.scope
        amount = shlex.quote(amount_text(limit - budget.limit if is_top_up else limit, budget.unit))
        verb = "add" if is_top_up else "set"
        yield f"tallygate budget {verb} {amount} --window {budget.window} {scope_options_text(scope)}"
