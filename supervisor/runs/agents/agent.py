"""Keep one registered agent running: start it, prompt it, freeze it, restart it and stop it."""

import asyncio
import logging
import signal
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO

from ledger.errors import BudgetExhaustedError, TallygateError, TimedOutError, WrongStateError
from supervisor.config.planning.plan import Plan
from supervisor.config.registry import lifecycle
from supervisor.config.registry.lifecycle import AT_REST, State, Trigger
from supervisor.config.registry.registry import Registered
from supervisor.output.usage import plural
from supervisor.process import processes
from supervisor.process.logs import Log
from supervisor.process.waiting import first_of
from supervisor.runs.acp.results import AgentError, Result, exit_detail
from supervisor.runs.acp.turn import MAX_RECORDS, Transcript, Turn
from supervisor.runs.agents.breaches import Enforcer
from supervisor.runs.conversation import Conversation, ReopeningError
from supervisor.runs.run import Run
from supervisor.runs.runtime import Runtime
from supervisor.runs.summaries import result_of

CANCEL_WAIT_S = 10.0

log = logging.getLogger("tallygate")


class Agent:
    """It lives from one `start` until the agent is at rest again, and holds the agent's `lock` that long."""

    def __init__(
        self, runtime: Runtime, registered: Registered, plan: Plan, lock: BinaryIO, new_session: bool
    ) -> None:
        self.registered = registered
        saved = registered.saved_record()
        self.record = replace(saved, restarts=0, machine=processes.machine(), owner=processes.identity())
        # The notes of the start. It raises if the start fails.
        self.started: asyncio.Future[list[str]] = asyncio.get_running_loop().create_future()
        self._runtime, self._lock = runtime, lock
        self._log = Log(registered.log)
        # Those of the start, then those of the latest turn.
        self._notes: list[str] = []
        self._conversation: Conversation | None = None
        self._turn: asyncio.Task[Result] | None = None
        self._report: asyncio.Task[Result] | None = None
        self._stopping = asyncio.Event()
        self._enforcer: Enforcer | None = None
        self._thawed = self._is_preparing = False
        # Signals to the tree go one at a time, so that it ends up as the state says.
        self._signalling = asyncio.Lock()
        self._last_signal = signal.SIGCONT
        self._move("start", process=None, parent=plan.parent and plan.parent.run)
        self.life = asyncio.create_task(self._live(plan, None if new_session else saved.session))

    @property
    def state(self) -> State:
        return self.record.state

    async def send(self, text: str) -> Turn:
        if self._enforcer:
            await self._enforcer.freeze_done()
            await self._enforcer.thaw()
        run, transcript = self._idle_conversation().run, Transcript()
        # This check is the first to read the settings again, and what it notes belongs to the turn.
        self._notes, self._is_preparing = transcript.notes, True
        try:
            if refusal := await run.metering.used_up():
                raise BudgetExhaustedError(refusal)
        finally:
            self._is_preparing = False
        conversation = self._idle_conversation()
        conversation.prompt(text, transcript)
        self._notes = transcript.notes
        conversation.run.note("Turn started.", quiet=True)
        self._log.write("prompt", text)

        async def outcome() -> Result:
            ending, run = await conversation.ending(), conversation.run
            # A run does not repeat a note, but each refused turn needs the figures.
            if run.halt and (said := run.mask(run.halt.text)) not in transcript.notes:
                transcript.note(said)
            return await result_of(run, transcript, ending)

        async def report(turn: asyncio.Task[Result]) -> Result:
            result = await turn
            # Whoever hears that a budget ended the turn must find the agent paused already.
            if self._enforcer:
                await self._enforcer.freeze_done()
            return result

        self._turn, self._thawed = asyncio.create_task(outcome()), False
        self._report = asyncio.create_task(report(self._turn))
        return Turn(transcript, self._report, conversation.run.mask)

    async def cancel(self) -> bool:
        """Gives whether there was a turn to cancel."""
        conversation, turn = self._running("cancel a turn of"), self._turn
        if turn is None or turn.done():
            return False
        conversation.cancel("cancel")
        if not await self.turn_ends():
            name = self.registered.name
            raise TimedOutError(f"{name} has not ended its turn. To end it, run: tallygate agent stop {name}")
        return True

    async def pause(self, reason: str | None = None) -> None:
        self._move("pause", reason)
        self._thawed = False
        await self._signal(signal.SIGSTOP)

    async def resume(self) -> None:
        if self._enforcer:
            await self._enforcer.thaw()
        # Someone who raises a budget and then resumes is not wrong just because the freeze ended first.
        if not (self._thawed and self.state == "running"):
            self._move("resume")
        self._thawed = False
        await self._signal(signal.SIGCONT)

    async def unfreeze(self) -> None:
        self._thawed = True
        self._move("resume", "its budget has room again")
        await self._signal(signal.SIGCONT)

    def begin_stop(self, reason: str | None = None) -> None:
        if self.state not in (*AT_REST, "stopping"):
            self._move("stop", reason)
            self._stopping.set()

    def _running(self, wish: str) -> Conversation:
        if self.state != "running" or self._conversation is None:
            raise lifecycle.wrong_state(self.registered.name, self.state, wish)
        return self._conversation

    def _idle_conversation(self) -> Conversation:
        conversation, name = self._running("prompt"), self.registered.name
        if self._turn and not self._turn.done():
            raise WrongStateError(f"{name} is in a turn. Wait for it, or run: tallygate agent cancel {name}")
        return conversation

    def _move(self, event: Trigger, reason: str | None = None, **changes: Any) -> None:
        """Change the agent's state. No other method does."""
        state = lifecycle.after(self.registered.name, self.state, event)
        reason = reason and self._log.mask(reason)
        self._log.write("engine", f"State: {self.state} -> {state}{f' ({reason})' if reason else ''}")
        self._save(state=state, reason=reason, since_ms=time.time_ns() // 10**6, **changes)

    def _save(self, **changes: Any) -> None:
        self.record = replace(self.record, **changes)
        try:
            self.registered.save(self.record)
        except OSError as error:
            log.error("The state of %s cannot be saved: %s", self.registered.name, error.strerror)

    def _note(self, text: str) -> None:
        wanted = self._is_preparing or not self.started.done() or (self._turn and not self._turn.done())
        if wanted and len(self._notes) < MAX_RECORDS and text not in self._notes:
            self._notes.append(text)
        log.info("%s: %s", self.registered.name, text)

    async def _signal(self, number: signal.Signals) -> None:
        """Freeze or thaw the tree, unless it is so already."""
        async with self._signalling:
            if number == self._last_signal or not (self._conversation and self._conversation.run.started):
                return
            self._last_signal = number
            sending = asyncio.create_task(asyncio.to_thread(self._conversation.run.child.tree.send, number))
            try:
                await asyncio.shield(sending)
            finally:
                # A thread cannot be cancelled, and the next signal must not overtake this one.
                await asyncio.wait([sending])

    async def turn_ends(self) -> bool:
        return self._turn is None or not (await asyncio.wait([self._turn], timeout=CANCEL_WAIT_S))[1]

    async def _live(self, plan: Plan, session: str | None) -> None:
        failure: Exception | None = None
        try:
            while True:
                began, failure = time.monotonic(), None
                try:
                    await self._run_once(plan, session)
                except Exception as error:
                    if session and self._failed_on_saved_session(error) and not self._stopping.is_set():
                        session = None
                        continue
                    failure = error
                    if self._stopping.is_set() and not isinstance(error, TallygateError):
                        cause = self._log.mask(repr(error))
                        log.error("%s did not stop cleanly: %s", self.registered.name, cause)
                if failure is None or self._stopping.is_set():
                    self._move("exit", self.record.reason if self._stopping.is_set() else "it exited")
                    return
                restarts = 0 if time.monotonic() - began > lifecycle.STEADY_S else self.record.restarts
                if not await self._back_off(plan, failure, restarts):
                    return
                session = self.record.session
        finally:
            self._log.close()
            self._lock.close()
            if not self.started.done():
                self.started.set_exception(self._start_failure(failure))

    def _failed_on_saved_session(self, error: Exception) -> bool:
        """Whether the saved session may have caused the failure, so that the agent may start without it."""
        in_session = isinstance(error, AgentError) and error.ending.stage == "new-session"
        return in_session or isinstance(error, ReopeningError)

    def _start_failure(self, failure: Exception | None) -> Exception:
        name = self.registered.name
        if failure is None or self._stopping.is_set():
            return WrongStateError(f"{name} was stopped as it started.")
        if isinstance(failure, AgentError):
            return TallygateError(f"{failure}\nFor what it wrote, run: tallygate agent logs {name}")
        return failure

    async def _back_off(self, plan: Plan, failure: Exception, restarts: int) -> bool:
        """Gives whether to start again."""
        reason = " ".join(str(failure).split()) if isinstance(failure, TallygateError) else repr(failure)
        refused = isinstance(failure, BudgetExhaustedError) or (
            self._conversation and self._conversation.run.halt
        )
        if plan.settings["restart"] == "never" or not self.started.done():
            self._move("fail", reason)
        elif refused:
            self._move("fail", f"{reason} It is not restarted, since a budget or a policy refused it.")
        elif restarts >= plan.settings["restarts.limit"]:
            self._move("fail", f"{reason} Gave up after {plural(restarts, 'restart')}.")
        else:
            self._move("retry", reason, process=None)
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    self._stopping.wait(), lifecycle.backoff_s(plan.settings["restarts.backoff_ms"], restarts)
                )
            if not self._stopping.is_set():
                self._move("start", restarts=restarts + 1)
                return True
            self._move("exit", self.record.reason)
        return False

    async def _run_once(self, plan: Plan, session: str | None) -> None:
        """Returns when the agent is stopped or exits well, and raises when it fails."""
        run = Run(self._runtime, plan, self._note)
        run.log = self._log
        enforcer = self._enforcer = Enforcer(run, self)
        conversation = self._conversation = Conversation(run)
        run.events.subscribe(enforcer.read)
        try:
            if refusal := await run.metering.used_up():
                raise BudgetExhaustedError(refusal)
            async with self._runtime.launching():
                if self._stopping.is_set():
                    return
                await conversation.start()
                self._save(run=run.id, process=run.child.identity)
            await self._unless_stopped(self._converse(conversation, session))
        finally:
            enforcing = enforcer.cancel_actions()
            run.accept(False)
            self._thawed = False
            if self._stopping.is_set():
                conversation.cancel("cancel")
            # A frozen process cannot see its input end.
            try:
                await self._signal(signal.SIGCONT)
            finally:
                await run.close()
            await asyncio.gather(*filter(None, [self._report]), *enforcing, return_exceptions=True)

    async def _converse(self, conversation: Conversation, session: str | None) -> None:
        await conversation.greet(session)
        if self._stopping.is_set():
            return
        self._move("ready", session=conversation.session)
        if not self.started.done():
            self.started.set_result(self._notes)
        if code := await conversation.connection.end():
            raise AgentError("process", "process-exit", "The agent exited.", exit_detail(code))

    async def _unless_stopped(self, work: Coroutine[Any, Any, None]) -> None:
        working, stopping = asyncio.create_task(work), asyncio.create_task(self._stopping.wait())
        await first_of(working, stopping)
        working.cancel()
        stopping.cancel()
        await asyncio.wait([working, stopping])
        if not working.cancelled():
            working.result()
