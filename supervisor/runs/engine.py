"""The engine: a proxy, a ledger writer and some agents, on the caller's event loop."""

import asyncio
import math
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from ledger.errors import InvalidError, WrongStateError
from supervisor.config.planning import loosening, markers
from supervisor.config.planning.launch import Launch
from supervisor.config.planning.plan import Plan
from supervisor.config.registry import config, lifecycle, orphans, registry
from supervisor.config.registry.lifecycle import State
from supervisor.config.registry.status import Status, status_of
from supervisor.config.settings import settings as known_settings
from supervisor.config.state.home import Home, try_lock
from supervisor.metering.usage import Usage, usage_from
from supervisor.process.waiting import first_of
from supervisor.runs.acp.results import Result
from supervisor.runs.acp.turn import Turn
from supervisor.runs.agents.agent import Agent
from supervisor.runs.conversation import check_prompt
from supervisor.runs.runtime import Runtime
from supervisor.runs.task import TaskRun


@dataclass(frozen=True)
class AgentStatus:
    """`usage` is of all the agent's runs. `notes` are those of a start, such as that it resumed a session."""

    name: str
    state: State
    reason: str | None
    run: str | None
    pid: int | None
    usage: Usage
    notes: tuple[str, ...] = ()


class Engine:
    """Open one with `async with Engine.open() as engine`. Leaving stops its agents and drains the ledger."""

    def __init__(self, runtime: Runtime, keeps_jobs: bool) -> None:
        self._runtime, self._keeps_jobs = runtime, keeps_jobs
        # Every run of an engine that keeps no ledger is a child of the run that the engine is inside.
        self._parent = {} if runtime.metering else markers.marker()
        self._agents: dict[str, Agent] = {}
        self._task_runs: dict[TaskRun, asyncio.Task[Result]] = {}
        self._closed = False

    @classmethod
    @asynccontextmanager
    async def open(
        cls, home: str | Path | None = None, database_url: str | None = None
    ) -> AsyncIterator["Engine"]:
        """The defaults are $TALLYGATE_HOME and $TALLYGATE_DATABASE_URL, as for the command."""
        async with (
            Runtime.open(Home.open(home, database_url), may_nest=True) as runtime,
            engine_on(runtime, keeps_jobs=False) as engine,
        ):
            yield engine

    @property
    def active(self) -> list[str]:
        """The names of the registered agents that this engine is running."""
        return sorted(name for name, agent in self._agents.items() if not agent.life.done())

    async def delegate(
        self,
        prompt: str,
        command: Sequence[str] = (),
        *,
        name: str | None = None,
        settings: Mapping[str, str] | None = None,
        timeout_s: float | None = None,
        interrupt: asyncio.Event | None = None,
        environment: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        on_start: Callable[[str, int], None] | None = None,
        on_note: Callable[[str], None] | None = None,
    ) -> Result:
        """Run one task in a fresh agent. Wrong settings raise; whatever happens after that is in the result.

        Setting `interrupt` ends the run early, with a result. `on_start` is given the run's id and the
        agent's pid. `environment` and `cwd` stand in for this process's own.
        """
        check_prompt(prompt)
        if isinstance(command, str):
            raise InvalidError('The command must be a list of words, such as ["opencode", "acp"].')
        if timeout_s is not None and not 0 < timeout_s < math.inf:
            raise InvalidError("timeout_s must be a number of seconds, more than 0.")
        plan = self._plan(command, name, settings, environment, cwd, self._keeps_jobs)
        task_run = TaskRun(self._runtime, plan, on_note or (lambda _: None))
        work = asyncio.create_task(
            task_run.perform(prompt, lambda run: on_start and on_start(run.id, run.child.pid))
        )
        self._task_runs[task_run] = work
        interrupted = asyncio.create_task((interrupt or asyncio.Event()).wait())
        try:
            await first_of(work, interrupted, wait_s=timeout_s)
            if not interrupted.done():
                task_run.abort("timeout")
        finally:
            interrupted.cancel()
            task_run.abort("interrupt")
            await asyncio.wait([work])
            del self._task_runs[task_run]
        return work.result()

    async def register(self, name: str, settings: Mapping[str, str] | None = None) -> Path:
        """Register an agent if it is new, and set these settings. Gives its home folder."""
        home, changes = self._runtime.home, known_settings.checked(settings or {})
        if self._parent:
            await asyncio.to_thread(loosening.check_registration, home, name)
        with suppress(WrongStateError):
            await asyncio.to_thread(registry.register, home, name)
        agent = await asyncio.to_thread(registry.get, home, name)
        for key, text in changes.items() if self._parent else ():
            await asyncio.to_thread(loosening.check_setting, home, agent, key, text)
        for key, text in changes.items():
            await asyncio.to_thread(config.write, home, agent, key, text)
        return agent.home

    async def start(
        self, name: str, *, new_session: bool = False, environment: Mapping[str, str] | None = None
    ) -> AgentStatus:
        """Returns once the handshake is done. Secrets are read from `environment`, or this process's own."""
        registered = registry.get(self._runtime.home, name)
        plan = self._plan((), name, None, environment, None, is_on_record=True)
        if (last := self._agents.get(registered.name)) and last.state == "stopping":
            await asyncio.wait([last.life])
        lock = try_lock(registered.lock)
        if lock is None:
            state = registered.record().state
            # Whoever has the lock may not have recorded a start yet.
            raise lifecycle.wrong_state(name, "starting" if state in lifecycle.AT_REST else state, "start")
        try:
            await orphans.clean_up(registered)
            self._check_open()
            agent = self._agents[registered.name] = Agent(self._runtime, registered, plan, lock, new_session)
        except BaseException:
            lock.close()
            raise
        return await self._status(name, await asyncio.shield(agent.started))

    async def send(self, name: str, prompt: str) -> Turn:
        """Returns once the prompt is sent."""
        check_prompt(prompt)
        return await self._agent(name, "prompt").send(prompt)

    async def cancel(self, name: str) -> bool:
        """End the agent's turn, and give whether it had one."""
        return await self._agent(name, "cancel a turn of").cancel()

    async def pause(self, name: str) -> AgentStatus:
        await self._agent(name, "pause").pause()
        return await self._status(name)

    async def resume(self, name: str) -> AgentStatus:
        await self._agent(name, "resume").resume()
        return await self._status(name)

    async def stop(self, name: str) -> AgentStatus:
        """Cancel any turn, and end the agent's whole process tree."""
        if not await orphans.clean_up_if_unlocked(registry.get(self._runtime.home, name)):
            agent = self._agent(name, "stop")
            agent.begin_stop()
            await asyncio.shield(agent.life)
        return await self._status(name)

    async def status(self, name: str) -> AgentStatus:
        return await self._status(name)

    async def _status(self, name: str, notes: Sequence[str] = ()) -> AgentStatus:
        runtime = self._runtime

        def read() -> Status:
            agent = registry.get(runtime.home, name)
            with (
                nullcontext(runtime.metering.database)
                if runtime.metering
                else runtime.home.database(only_reads=True) as database
            ):
                return status_of(database, agent)

        status = await asyncio.to_thread(read)
        record = status.record
        return AgentStatus(
            status.agent.name,
            record.state,
            record.reason,
            record.run,
            status.pid,
            usage_from(status.usage),
            tuple(notes),
        )

    def _agent(self, name: str, wish: str) -> Agent:
        registered = registry.get(self._runtime.home, name)
        agent = self._agents.get(registered.name)
        if agent and not agent.life.done():
            return agent
        record = registered.record()
        if record.state not in lifecycle.AT_REST:
            raise WrongStateError(f"Cannot {wish} {name}: another engine is running it.")
        raise lifecycle.wrong_state(name, record.state, wish, record.reason)

    def _plan(
        self,
        command: Sequence[str],
        name: str | None,
        settings: Mapping[str, str] | None,
        environment: Mapping[str, str] | None,
        cwd: str | Path | None,
        is_on_record: bool,
    ) -> Plan:
        self._check_open()
        variables = dict(os.environ if environment is None else environment) | self._parent
        _check_passable([*command, str(cwd), *variables, *variables.values()])
        if any("=" in variable for variable in variables):
            raise InvalidError("The name of an environment variable cannot hold an equals sign.")
        launch = Launch(command, name, settings or {}, variables, os.path.abspath(cwd or "."))
        return Plan(self._runtime.home, launch, is_on_record=is_on_record)

    def _check_open(self) -> None:
        if self._closed:
            raise WrongStateError("The engine is closing.")


def _check_passable(texts: Sequence[str]) -> None:
    with suppress(UnicodeEncodeError):
        if not any(b"\0" in os.fsencode(text) for text in texts):
            return
    raise InvalidError(
        "The command, its folder or a variable holds a character that no program can be given."
    )


@asynccontextmanager
async def engine_on(runtime: Runtime, keeps_jobs: bool = True) -> AsyncIterator[Engine]:
    """For a caller that uses the runtime too. The host `keeps_jobs`, which is a file for each task."""
    engine = Engine(runtime, keeps_jobs)
    try:
        yield engine
    finally:
        engine._closed = True
        for agent in engine._agents.values():
            agent.begin_stop("its host stopped")
        for task_run in engine._task_runs:
            task_run.abort("interrupt")
        lives = [agent.life for agent in engine._agents.values()]
        await asyncio.gather(*lives, *engine._task_runs.values(), return_exceptions=True)
