"""Keep one registered agent running: start it, prompt it, freeze it, restart it and stop it."""

import asyncio
import logging
import signal
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO

from sqlalchemy.exc import DBAPIError

from ledger.admission import Refusal
from ledger.errors import BudgetExhaustedError, TallygateError, TimedOutError, WrongStateError
from supervisor import lifecycle, processes, wording
from supervisor.acp.conversation import Conversation, ReopeningError
from supervisor.acp.turn import Transcript, Turn
from supervisor.gate import Gate
from supervisor.lifecycle import AT_REST, Event, State
from supervisor.logs import Log
from supervisor.plan import Plan
from supervisor.registry import Registered
from supervisor.results import AgentError, Result, exit_detail
from supervisor.run import Run
from supervisor.summaries import result_of
from supervisor.waiting import first_of

CANCEL_WAIT_S = 10.0
FREEZE_SETTLE_S = 5.0
ROOM_POLL_S = 0.5

log = logging.getLogger("tallygate")


class Agent:
    """It lives from one `start` until the agent is at rest again, and holds the agent's `lock` that long."""

    def __init__(
        self, gate: Gate, registered: Registered, plan: Plan, lock: BinaryIO, new_session: bool
    ) -> None:
        self.registered = registered
        saved = registered.saved_record()
        self.record = replace(saved, restarts=0, machine=processes.machine(), owner=processes.identity())
        # The notes of the start. It raises if the start fails.
        self.started: asyncio.Future[list[str]] = asyncio.get_running_loop().create_future()
        self._gate, self._lock = gate, lock
        self._log = Log(registered.log)
        self._notes: list[str] = []
        self._conversation: Conversation | None = None
        self._turn: asyncio.Task[Result] | None = None
        self._stopping = asyncio.Event()
        self._enforcing: asyncio.Task[None] | None = None
        self._frozen_for: Refusal | None = None
        # Signals to the tree go one at a time, so that it ends up as the state says.
        self._signalling = asyncio.Lock()
        self._move("start", process=None)
        self.life = asyncio.create_task(self._live(plan, None if new_session else saved.session))

    @property
    def state(self) -> State:
        return self.record.state

    async def send(self, text: str) -> Turn:
        if self._frozen_for:
            raise BudgetExhaustedError(wording.refusal_text(self._frozen_for))
        if refusal := await self._idle_conversation().run.used_up():
            raise BudgetExhaustedError(wording.refusal_text(refusal))
        conversation, transcript = self._idle_conversation(), Transcript()
        conversation.prompt(text, transcript)
        conversation.run.note("Turn started.", quiet=True)

        async def outcome() -> Result:
            return await result_of(conversation.run, transcript, await conversation.ending())

        self._turn = asyncio.create_task(outcome())
        return Turn(transcript, self._turn, conversation.run.mask)

    async def cancel(self) -> bool:
        """Gives whether there was a turn to cancel."""
        conversation, turn = self._running("cancel a turn of"), self._turn
        if turn is None or turn.done():
            return False
        conversation.cancel("cancel")
        if not await self._turn_ends():
            name = self.registered.name
            raise TimedOutError(f"{name} has not ended its turn. To end it, run: tallygate agent stop {name}")
        return True

    async def pause(self, reason: str | None = None) -> None:
        self._move("pause", reason)
        await self._signal(signal.SIGSTOP)

    async def resume(self) -> None:
        if self._frozen_for and not await self._has_room(self._frozen_for):
            raise BudgetExhaustedError(wording.refusal_text(self._frozen_for))
        self._move("resume")
        self._frozen_for = None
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

    def _move(self, event: Event, reason: str | None = None, **changes: Any) -> None:
        """The only place where the state changes."""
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
        if not self.started.done():
            self._notes.append(text)
        elif self._conversation and self._conversation.transcript:
            self._conversation.transcript.note(text)
        log.info("%s: %s", self.registered.name, text)

    async def _signal(self, number: signal.Signals) -> None:
        async with self._signalling:
            if self._conversation and self._conversation.run.started:
                await asyncio.to_thread(self._conversation.run.child.tree.send, number)

    async def _turn_ends(self) -> bool:
        return self._turn is None or not (await asyncio.wait([self._turn], timeout=CANCEL_WAIT_S))[1]

    async def _live(self, plan: Plan, session: str | None) -> None:
        failure: Exception | None = None
        try:
            while True:
                began, failure = time.monotonic(), None
                try:
                    await self._run_once(plan, session)
                except ReopeningError:
                    session = None
                    if not self._stopping.is_set():
                        continue
                except Exception as error:
                    failure = error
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
                self.started.set_exception(
                    failure or WrongStateError(f"{self.registered.name} was stopped as it started.")
                )

    async def _back_off(self, plan: Plan, failure: Exception, restarts: int) -> bool:
        """Gives whether to start again."""
        reason = " ".join(str(failure).split()) if isinstance(failure, TallygateError) else repr(failure)
        refused = isinstance(failure, BudgetExhaustedError) or (
            self._conversation and self._conversation.run.refusal
        )
        if plan.settings["restart"] == "never" or refused or not self.started.done():
            self._move("fail", reason)
        elif restarts >= plan.settings["restart.limit"]:
            self._move("fail", f"{reason} Gave up after {wording.plural(restarts, 'restart')}.")
        else:
            self._move("retry", reason, process=None)
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    self._stopping.wait(), lifecycle.backoff_s(plan.settings["restart.backoff_ms"], restarts)
                )
            if not self._stopping.is_set():
                self._move("start", restarts=restarts + 1)
                return True
            self._move("exit")
        return False

    async def _run_once(self, plan: Plan, session: str | None) -> None:
        """Returns when the agent is stopped or exits well, and raises when it fails."""
        run = Run(self._gate, plan, self._note)
        run.log = self._log
        conversation = self._conversation = Conversation(run, self._refused)
        try:
            if refusal := await run.used_up():
                raise BudgetExhaustedError(wording.refusal_text(refusal))
            await conversation.start()
            self._save(run=run.id, process=run.child.identity)
            await self._unless_stopped(self._converse(conversation, session))
        finally:
            if self._enforcing:
                self._enforcing.cancel()
            run.meter.accepting, self._frozen_for = False, None
            if self._stopping.is_set():
                await self._signal(signal.SIGCONT)
                conversation.cancel("cancel")
            await run.close()
            await asyncio.gather(*filter(None, (self._turn, self._enforcing)), return_exceptions=True)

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

    def _refused(self, refusal: Refusal) -> None:
        conversation = self._conversation
        if (
            conversation
            and conversation.run.meter.accepting
            and (self._enforcing is None or self._enforcing.done())
        ):
            self._enforcing = asyncio.create_task(self._enforce(conversation.run, refusal))

    async def _enforce(self, run: Run, refusal: Refusal) -> None:
        """The turn has been cancelled already. This does the rest of the breach action."""
        action, reason = run.action_for(refusal), wording.refusal_text(refusal)
        if action == "stop":
            self.begin_stop(reason)
        elif action == "pause" and refusal.reason == "exhausted":
            run.meter.accepting = False
            await self._turn_ends()
            await run.meter.settle(FREEZE_SETTLE_S)
            run.meter.accepting = True
            if self.state == "running":
                self._frozen_for = refusal
                await self.pause(reason)
            while self._frozen_for:
                await asyncio.sleep(ROOM_POLL_S)
                with suppress(BudgetExhaustedError, WrongStateError, DBAPIError):
                    if self._frozen_for:
                        await self.resume()
        elif refusal.self_reported and not await self._turn_ends():
            # Its calls do not pass the proxy, so nothing else can keep it from spending.
            self.begin_stop(reason)

    async def _has_room(self, refusal: Refusal) -> bool:
        assert self._conversation
        refused = refusal.standing.budget
        for standing in await self._gate.standings(self._conversation.run.meter.terms().account):
            budget = standing.budget
            same = (budget.scope, budget.unit, budget.window) == (refused.scope, refused.unit, refused.window)
            if budget.blocks and standing.room < (refusal.least if same else 1):
                return False
        return True
