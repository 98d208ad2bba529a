"""Run an ACP agent on our own stdin and stdout, for an editor."""

import asyncio
from collections.abc import Callable

from ledger.errors import TallygateError
from supervisor.config.planning.plan import Plan
from supervisor.process.child import start_failure_text
from supervisor.process.pipes import MAX_UNREAD_INPUT_BYTES, POLL_S
from supervisor.process.standard_streams import Sink, pump_stdin
from supervisor.process.waiting import first_of
from supervisor.runs.acp.results import BYPASSED, INTERRUPTED, ending_by_us, shell_code
from supervisor.runs.editor import Bridge
from supervisor.runs.resume import ResumeHint
from supervisor.runs.run import Run
from supervisor.runs.runtime import Runtime


async def wrap(
    runtime: Runtime, plan: Plan, interrupt: asyncio.Event, format_note: Callable[[str], str]
) -> int:
    """Gives the exit code."""
    stdout, stderr = Sink(1), Sink(2)
    run = Run(runtime, plan, lambda text: stderr.write_line(format_note(text)))
    bridge, hint = Bridge(run, stdout), ResumeHint(run, runtime.metering)

    def has_room() -> bool:
        return bridge.has_room and stdout.has_room() and stderr.has_room()

    async def from_editor(chunk: bytes) -> None:
        while run.child.unread_bytes > MAX_UNREAD_INPUT_BYTES // 4:
            await asyncio.sleep(POLL_S)
        await bridge.from_editor(chunk)

    try:
        try:
            await run.start(bridge.from_agent, stderr.write, has_room)
        except OSError as error:
            raise TallygateError(start_failure_text("agent", error)) from None
        endings = [
            asyncio.create_task(event.wait()) for event in (pump_stdin(from_editor), interrupt, bridge.ending)
        ]
        await first_of(run.child.exited, *endings)
        for ending in endings:
            ending.cancel()
        await run.close()
        await bridge.finish()
        for text in (await run.metering.summary()).notes:
            run.note(text)
        halt, _, is_still_halted = await run.metering.outcome(has_failed=False)
        cause = bridge.cause or (halt and halt.cause)
        if (is_still_halted or cause == "budget") and (resuming := await hint.text()):
            run.note(resuming)
    finally:
        await run.close()
        await asyncio.gather(stdout.close(), stderr.close())
    if cause:
        return ending_by_us(cause).exit_code
    if bridge.bypassed:
        return BYPASSED
    if interrupt.is_set():
        return INTERRUPTED
    return shell_code(run.child.exited.result()) if run.child.exited.done() else 1
