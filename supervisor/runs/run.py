"""One run: an agent's process from start to exit, and its metering."""

import asyncio
import os
import secrets
import signal
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ledger.errors import InvalidError
from ledger.rules.commands import RunEnding
from ledger.transactions.runs import new_run_id
from meter.proxy.events import CallSeen, EventStream, Halt, Note, RunEvent, Throttled
from meter.transport.upstream import TOKEN_PREFIX
from meter.wire.usage_lines import CountedMarker, UsageLine, UsageLineParser
from supervisor.config.planning.markers import leave_marker
from supervisor.config.planning.parents import Parent
from supervisor.config.planning.plan import Plan
from supervisor.config.presets import PATCH_MARK
from supervisor.config.state.scratch import Scratch
from supervisor.config.state.secrets import Masker
from supervisor.metering.note_printer import NotePrinter
from supervisor.metering.open_metering import open_metering
from supervisor.metering.usage import FenceMode
from supervisor.output.bypass import NO_SOURCE_WARNING, no_key_text
from supervisor.process.child import Child, terminate
from supervisor.process.lines import LineFramer
from supervisor.process.logs import Log
from supervisor.process.pipes import Output
from supervisor.runs.acp.results import Fence
from supervisor.runs.runtime import Runtime

if TYPE_CHECKING:
    from supervisor.runs.fence.fence import Fencing

MAX_LOGGED_LINE_BYTES = 2**20
MAX_UNREPORTED_LINES = 2_000
# The engine cannot exit while prices load, so a program that ends sooner than this is spared them.
PRICES_AFTER_S = 0.05


class Run:
    """Subscribe to `events` to learn what happens to it. `show` prints the notes that the user should see."""

    def __init__(self, runtime: Runtime, plan: Plan, show: Callable[[str], None]) -> None:
        self.id = new_run_id()
        self.plan = plan
        self.log: Log | None = None
        self.halt: Halt | None = None
        self.is_accepting = True
        self.calls_seen = self.lines_seen = 0
        # It is known to have called no model, so reports need not name it as unmetered.
        self.was_idle = False
        # How its work ended, for the ledger. Without it, that is told from the agent's exit.
        self.ending: RunEnding | None = None
        # The file that the preset's patch creates when it takes, if there is a patch.
        self.patch_mark: Path | None = None
        # The variables that the agent is started with.
        self.environment: Mapping[str, str] = {}
        token = TOKEN_PREFIX + secrets.token_hex(24)
        self.mask = Masker([*plan.secrets, token])
        self._runtime = runtime
        self.events = EventStream()
        self.events.subscribe(self._write_to_log)
        # The model that started a nested run reads its notes.
        self.events.subscribe(NotePrinter(show, self.mask, gives_advice=not plan.parent).read)
        self.events.subscribe(self._keep_state)
        self.metering, origin = open_metering(runtime.metering, plan, self.id, token, self.events, self.mask)
        self._as_parent = Parent(self.id, origin, token, plan.is_fenced, plan.destinations)
        self._fencing: Fencing | None = None
        self._outer_fence: FenceMode | None = None
        self._child: Child | None = None
        self._outputs: list[Output] = []
        self._scratch: Scratch | None = None
        self._needs_prices = plan.upstream is not None
        self._parser = UsageLineParser()
        self._stderr_lines = LineFramer(MAX_LOGGED_LINE_BYTES)
        self._unreported: list[UsageLine | None] = []
        self._reporting: asyncio.Task[None] | None = None
        self._closing: asyncio.Task[bool] | None = None

    @property
    def child(self) -> Child:
        assert self._child, "start comes first"
        return self._child

    @property
    def started(self) -> bool:
        return self._child is not None

    @property
    def fence(self) -> Fence | None:
        return self._fencing.so_far() if self._fencing else self._outer_fence and Fence(self._outer_fence)

    async def is_guarded(self) -> bool:
        """Whether a known agent must not go around the meter, because a blocking budget relies on it."""
        if not self.plan.expects_calls or self.plan.settings["metering.on_bypass"] != "fail":
            return False
        return (await self.metering.coverage()).blocks

    async def start(
        self,
        on_stdout: Callable[[bytes], None] | None,
        on_stderr: Callable[[bytes], None] = lambda _: None,
        ready: Callable[[], bool] = lambda: True,
        stderr_ends: Callable[[], tuple[int, int]] | None = os.pipe,
    ) -> None:
        """With no `on_stdout`, the program shares our terminal. With no `stderr_ends`, it shares our stderr.

        Raises OSError if it cannot be started, and a TallygateError if its budget or fence could not hold it.
        """
        await self._check_it_has_a_source(reads_usage_lines=stderr_ends is not None)
        command, environment = await self._prepare()
        passed_on = CountedMarker().feed if self.plan.parent else bytes

        def stderr(chunk: bytes) -> None:
            on_stderr(passed_on(chunk))
            self._read_stderr(chunk)

        def keeping_up() -> bool:
            return ready() and len(self._unreported) < MAX_UNREPORTED_LINES and self.metering.is_keeping_up()

        stdout_end = stderr_end = None
        if stderr_ends:
            ours, stderr_end = stderr_ends()
            self._outputs.append(Output(ours, stderr, keeping_up))
        if on_stdout:
            ours, stdout_end = os.pipe()
            self._outputs.append(Output(ours, on_stdout, ready))
        child = Child(
            self.plan.cwd, self.id, self._as_parent.as_text(self.plan.secrets), stdout_end, stderr_end
        )
        await child.start(command, environment, not self.plan.is_on_record, self._fencing)
        self._child = child
        self.metering.started(self.fence.mode if self.fence else None)
        self.note(f"Run {self.id} started, as process {self._child.pid}.", quiet=True)
        if on_stdout:
            self._runtime.trees.add(child.tree)
        if self._needs_prices and (service := self._runtime.metering):
            # Prices load while the agent starts. A call that comes sooner has them loaded at once.
            loading = asyncio.get_running_loop().call_later(PRICES_AFTER_S, service.prices.begin_loading)
            child.exited.add_done_callback(lambda _: loading.cancel())

    async def _check_it_has_a_source(self, reads_usage_lines: bool) -> None:
        """With no upstream, a budget has only usage lines and the agents that the program starts to hold."""
        plan = self.plan
        if plan.upstream or plan.preset or plan.settings["metering.on_bypass"] != "fail":
            return
        if keys := plan.unmeterable_keys:
            cause = f"the provider of {keys[0]} cannot be routed by a variable"
        elif not (reads_usage_lines or plan.can_start_agents):
            cause = "no provider's key is exported, no known agent is installed and no usage lines are read"
        else:
            return
        if (await self.metering.coverage()).blocks:
            raise InvalidError(
                f"The budget could hold nothing, because {cause}. Name the model's endpoint with --upstream "
                "URL. To run it all the same, add --set metering.on_bypass=warn"
            )

    async def _prepare(self) -> tuple[list[str], dict[str, str]]:
        plan, runtime = self.plan, self._runtime
        if self.log:
            self.log.mask = self.mask
        for text in plan.notes:
            self.note(text, quiet=plan.is_idle)
        await self._check_it_can_be_held()
        if plan.upstream is None and not plan.is_idle and (await self.metering.coverage()).has_any:
            self.note(NO_SOURCE_WARNING)
            # The budget can act on a usage line only once it is priced.
            self._needs_prices = True
        self._scratch = Scratch(runtime.home, self.id)
        scratch, ours = self._scratch.path, self._as_parent
        waits = bool(plan.preset) and (await self.metering.coverage()).waits
        command, environment, notes = plan.invocation(ours.url, ours.token, scratch, waits)
        leave_marker(scratch, ours.as_text(plan.secrets))
        for text in notes:
            self.note(text, quiet=plan.is_idle)
        self.environment = environment
        if mark := environment.get(PATCH_MARK):
            self.patch_mark = Path(mark) if Path(mark).is_relative_to(scratch) else None
        self._outer_fence = await self.metering.before_start()
        if plan.is_fenced:
            from supervisor.runs.fence.fence import fencing_for

            proxy = runtime.metering.proxy if runtime.metering and not plan.parent else None
            self._fencing = fencing_for(
                plan,
                self._outer_fence,
                scratch,
                ours.origin,
                proxy,
                self.note,
                self.metering.tried_model_host,
            )
        return command, environment

    async def _check_it_can_be_held(self) -> None:
        plan, preset = self.plan, self.plan.preset
        if preset is None or plan.is_idle:
            return
        if plan.upstream is None and await self.is_guarded():
            raise InvalidError(no_key_text(preset.name, plan.key_variables))
        if word := preset.word_for_elsewhere(plan.command):
            cause = f"with {word}, {preset.name} has its work done outside this run, where no budget holds it"
            if await self.is_guarded():
                raise InvalidError(
                    f"The run is not started, because {cause}. Leave that out, or add "
                    "--set metering.on_bypass=warn"
                )
            self.note(f"Warning: {cause}.")

    def note(self, text: str, quiet: bool = False) -> None:
        self.events.note(text, quiet)

    def _write_to_log(self, event: RunEvent) -> None:
        if self.log and isinstance(event, Note | Throttled):
            self.log.write("engine", self.mask(event.text))

    def _keep_state(self, event: RunEvent) -> None:
        if isinstance(event, CallSeen):
            self.calls_seen += 1
        elif isinstance(event, Halt):
            # Pending output is read first, so that a turn which has already ended is not taken as halted.
            self.drain()
            self.halt = event

    def accept(self, accepting: bool) -> None:
        """Whether the proxy takes the run's calls."""
        self.is_accepting = accepting
        self.metering.accept(accepting)

    def begin_turn(self) -> None:
        self.halt = None
        self.metering.begin_turn()

    def _read_stderr(self, chunk: bytes) -> None:
        lines = self._parser.feed(chunk) if chunk else self._parser.finish()
        self._unreported += lines
        self.lines_seen += len(lines) - lines.count(None)
        if self._unreported and (self._reporting is None or self._reporting.done()):
            self._reporting = asyncio.create_task(self._report())
        if self.log and (block := self._stderr_lines.feed(chunk) if chunk else self._stderr_lines.finish()):
            self.log.write("agent-err", block.removesuffix(b"\n").decode(errors="replace"))

    async def _report(self) -> None:
        while self._unreported:
            lines, self._unreported = self._unreported, []
            await self.metering.report(lines)

    def drain(self) -> None:
        """Take in all that the agent has written so far."""
        for output in self._outputs:
            output.drain()

    async def catch_up(self) -> None:
        """Have the ledger, and so the budgets, see all that the agent has written so far."""
        await self._report_all()
        await self.metering.catch_up()

    async def _report_all(self) -> None:
        self.drain()
        if self._reporting:
            await asyncio.shield(self._reporting)

    async def close(self, stops_tree: bool = True) -> bool:
        """Clean up once, however often it is asked for. Gives whether nothing is left running."""
        self._closing = self._closing or asyncio.create_task(self._close(stops_tree))
        return await asyncio.shield(self._closing)

    async def _close(self, stops_tree: bool) -> bool:
        runtime, child, gone = self._runtime, self._child, True
        eof_grace_s, term_grace_s = (
            self.plan.settings[f"acp.{each}_grace_ms"] / 1000 for each in ("eof", "term")
        )
        self.accept(False)
        if self.ending is None and child and child.exited.done():
            self.ending = "failed" if child.exited.result() else "completed"

        def hurry(_: object) -> None:
            self.metering.cut()
            if child and (stops_tree or self._fencing):
                child.tree.send(signal.SIGKILL)

        runtime.hurried.add_done_callback(hurry)
        if child and stops_tree:
            gone = await child.stop(eof_grace_s, term_grace_s)
        elif child and self._fencing:
            gone = await terminate(child.tree, term_grace_s)
        self.drain()
        for output in self._outputs:
            output.close()
        if self._fencing:
            await self._fencing.close()
        await self._report_all()
        await self.metering.end(self.was_idle, self.ending or "stopped")
        if child:
            runtime.trees.discard(child.tree)
            child.dismiss_keeper()
        runtime.hurried.remove_done_callback(hurry)
        if self._scratch:
            await asyncio.to_thread(self._scratch.remove)
        return gone
