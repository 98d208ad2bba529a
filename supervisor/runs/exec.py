"""Run any program with its usual terminal and streams, and meter it."""

import asyncio
import os
import signal
from collections.abc import Callable
from dataclasses import replace

from ledger.errors import TallygateError
from ledger.rules.events import Event
from meter.proxy.events import Halt, RunEvent
from supervisor.config.planning.plan import Plan
from supervisor.config.presets import launchers
from supervisor.output import console
from supervisor.output.advice import without_advice
from supervisor.output.events import event_text
from supervisor.process import terminal
from supervisor.process.child import is_gone, start_failure_text, terminate
from supervisor.process.job_control import TerminalJob
from supervisor.process.signal_forwarding import SignalForwarder
from supervisor.process.standard_streams import Sink
from supervisor.process.waiting import first_of
from supervisor.runs import bypass
from supervisor.runs.acp.results import Cause, Ending, Result, ending_by_bypass, ending_by_exit, ending_by_us
from supervisor.runs.acp.turn import MAX_RECORDS, Transcript
from supervisor.runs.resume import ResumeHint
from supervisor.runs.run import Run
from supervisor.runs.runtime import Runtime
from supervisor.runs.summaries import result_of, with_resume_hint, without_live_advice

# A program's helpers, such as its MCP servers, may take a moment to follow it.
SURVIVOR_WAIT_S = 0.5
MAX_NAMED_PROCESSES = 10


class Execution:
    """One plain program. What it leaves running is its own affair, unless it is fenced or we end it."""

    def __init__(self, runtime: Runtime, plan: Plan) -> None:
        self._runtime = runtime
        self._run = Run(runtime, plan, self.note)
        self._run.events.subscribe(self._read_event)
        self._watch = bypass.ProgramWatch(self._run)
        self._resume = ResumeHint(self._run, runtime.metering)
        self._stderr = Sink(terminal.STDERR)
        self._transcript = Transcript()
        self._unshown: list[str] = []
        # The notes that waited for the screen, those on how near the run's limit is, and those on refusals.
        self._waited: set[str] = set()
        self._thresholds: set[str] = set()
        self._refusals: set[str] = set()
        self._has_budget = False
        self._is_shell = os.isatty(0) and launchers.is_interactive_shell(plan.command)
        self._job = TerminalJob(self._is_shell, self._show_notes)
        self._ended_by_us: asyncio.Future[Halt] = asyncio.get_running_loop().create_future()

    async def perform(
        self, signals: SignalForwarder, timeout_s: float | None, on_start: Callable[[], None]
    ) -> Result:
        run, screen = self._run, terminal.StderrTerminal(self._resized)
        ends = (screen.open if os.isatty(terminal.STDERR) else os.pipe) if self._reads_stderr() else None
        try:
            coverage = await run.metering.coverage()
            self._has_budget = coverage.blocks
            if coverage.blocks_per_run:
                self._tell_how_to_raise()
            try:
                await run.start(None, self._stderr.write, self._stderr.has_room, ends)
            except OSError as error:
                raise TallygateError(start_failure_text("program", error)) from None
            signals.send = run.child.send_signal
            self._job.follow(run.child)
            on_start()
            following = asyncio.create_task(self._watch.follow())
            try:
                ending = await self._ending(timeout_s)
            finally:
                following.cancel()
            signals.send, signals.on_idle = None, lambda _: self._runtime.hurry()
            screen.close()
            self._job.close(was_killed=self._transcript.cause is not None or run.child.exited.result() < 0)
            await self._tell_of_survivors()
            await self._watch.conclude(ending.exit_code)
            run.was_idle, finding = self._watch.was_idle, self._watch.finding(self._has_budget)
            run.ending = "bypass" if finding and finding.fatal else ending.for_ledger
            await run.close(stops_tree=False)
            return await self._result(ending, timeout_s)
        finally:
            screen.close()
            self._job.close(was_killed=False)
            await run.close(stops_tree=False)
            self._show_notes()
            await self._stderr.close()

    def note(self, text: str) -> None:
        """Nothing is painted over a full-screen program, so a note may have to wait."""
        self._transcript.note(text)
        if not self._run.started:
            # This is written at once, before the program can take the screen.
            console.note(console.aside(text))
            return
        if len(self._unshown) < MAX_RECORDS:
            self._unshown.append(text)
        if not self._run.child.exited.done() and self._job.is_taken:
            self._waited.update(self._unshown[-1:])
        elif not (self._run.child.exited.done() and self._waited):
            self._show_notes()

    def _reads_stderr(self) -> bool:
        """A shell has job control only if its stderr is the terminal itself."""
        chosen: bool | None = self._run.plan.settings["metering.read_stderr"]
        if chosen is None and self._is_shell and os.isatty(terminal.STDERR):
            self.note("Usage lines are not read from an interactive shell, so that it has job control.")
            return False
        return chosen is not False

    def _tell_how_to_raise(self) -> None:
        """An agent that fills the screen would hide the note at a refusal until it is too late."""
        run = self._run
        is_one_prompt = run.plan.preset and run.plan.preset.answers_one_prompt(run.plan.command)
        if run.plan.expects_calls and not is_one_prompt and os.isatty(0) and os.isatty(1):
            run.note(
                "If the budget runs out, you can raise it from another terminal and go on: "
                f"tallygate budget add AMOUNT --run {run.id}"
            )

    async def _tell_of_survivors(self) -> None:
        run, tree = self._run, self._run.child.tree
        if run.plan.upstream and not run.plan.is_fenced and not await is_gone(tree, SURVIVOR_WAIT_S):
            pids = ", ".join(map(str, sorted(each.pid for each in tree.alive())[:MAX_NAMED_PROCESSES]))
            run.note(f"The program left processes running ({pids}). The proxy takes no more calls from them.")

    def _show_notes(self) -> None:
        is_over = self._run.started and self._run.child.exited.done()
        for text in self._unshown:
            self._stderr.write_line(
                console.aside(without_live_advice(text, self._run.id) if is_over else text)
            )
        self._unshown.clear()

    def _drop_outdated_notes(self, went_on: bool, has_hint: bool) -> None:
        """Notes that waited for a full-screen program are read after its end, when some no longer hold."""
        refusals = self._refusals & self._waited
        outdated = (self._thresholds & self._waited) | (refusals if went_on else set())
        self._unshown = [
            without_advice(text) if has_hint and text in refusals else text
            for text in self._unshown
            if text not in outdated
        ]

    async def _ending(self, timeout_s: float | None) -> Ending:
        run = self._run
        await first_of(run.child.exited, self._ended_by_us, wait_s=timeout_s)
        if run.child.exited.done() and not self._ended_by_us.done():
            return ending_by_exit(run.child.exited.result())
        cause: Cause = self._ended_by_us.result().cause if self._ended_by_us.done() else "timeout"
        self._transcript.cause = cause
        run.accept(False)
        await terminate(run.child.tree, run.plan.settings["acp.term_grace_ms"] / 1000)
        return ending_by_us(cause, "process")

    async def _result(self, ending: Ending, timeout_s: float | None) -> Result:
        run = self._run
        halt, _, is_still_halted = await run.metering.outcome(ending.exit_code != 0)
        halt = None if ending.stop_reason == "aborted" else halt
        if halt and not run.halt:
            run.note(halt.text)
        if halt or is_still_halted:
            cause = self._transcript.cause = halt.cause if halt and not is_still_halted else "budget"
            ending = ending_by_us(cause, "process")
        elif run.halt and run.halt.cause == "budget" and ending.stop_reason == "completed":
            run.note("A budget refused a call, but the run went on after that.")
        finding = self._watch.finding(self._has_budget)
        if finding and finding.fatal:
            ending = ending_by_bypass(finding.text)
        elif finding:
            run.note(finding.text)
        shown = len(self._transcript.notes)
        unhinted = await result_of(run, self._transcript, ending)
        result = await with_resume_hint(unhinted, self._resume, timeout_s)
        self._drop_outdated_notes(went_on=not result.budget_exhausted, has_hint=result is not unhinted)
        if not self._watch.was_idle or ending.reason:
            self._unshown += map(run.mask, result.notes[shown:])
        notes = tuple(without_live_advice(each, run.id) for each in result.notes)
        return replace(result, text=None, notes=notes)

    def _read_event(self, event: RunEvent) -> None:
        if isinstance(event, Event) and event.kind == "threshold" and event.standing and event.standing.run:
            self._thresholds.add(event_text(event))
        elif isinstance(event, Halt) and event.ends_with_room:
            self._refusals.add(event.text)
        # A program whose calls miss the proxy cannot be blocked, and has no turn to cancel.
        if (
            isinstance(event, Halt)
            and (event.self_reported or event.action == "stop")
            and not self._ended_by_us.done()
        ):
            self._ended_by_us.set_result(event)

    def _resized(self) -> None:
        if self._run.started:
            self._run.child.send_signal(signal.SIGWINCH)
