"""The control API: JSON over the host's Unix socket."""

import asyncio
import json
import logging
import os
import socket
import sys
import time
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from sqlalchemy.exc import DBAPIError

from ledger.errors import InvalidError, NotFoundError, PolicyError, TallygateError, WrongStateError
from ledger.store.database import cause_of
from meter.wire.json_values import MAX_VALUES, has_too_many_values
from supervisor.config.planning import loosening, markers, parents
from supervisor.config.planning.launch import Launch
from supervisor.config.registry import registry
from supervisor.config.registry.lifecycle import AT_REST
from supervisor.config.registry.status import status_of
from supervisor.host.address import LEDGER_HEADER, Address, ledger_mark
from supervisor.host.job_files import read_job, read_jobs
from supervisor.host.jobs import Jobs
from supervisor.metering.service import MeteringService
from supervisor.process.fenced import is_fenced
from supervisor.runs.acp.results import result_json
from supervisor.runs.engine import Engine

MAX_REQUEST_BYTES = 128 * 2**20
# The level and the option on macOS, for which Python has no names.
_LOCAL_PEERPID = (0, 2)
_STATUSES = {2: 400, 3: 404, 4: 409, 6: 504, 7: 402, 9: 403}

_Body = TypeVar("_Body", bound=msgspec.Struct)
_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

log = logging.getLogger("tallygate")


class _Start(msgspec.Struct):
    new_session: bool | None = None
    environment: dict[str, str] | None = None


class _Prompt(msgspec.Struct):
    prompt: str | None = None
    wait: bool | None = None


class _Job(msgspec.Struct):
    prompt: str | None = None
    command: list[str] | None = None
    name: str | None = None
    settings: dict[str, str] | None = None
    timeout_s: float | None = None
    environment: dict[str, str] | None = None
    cwd: str | None = None


class Control:
    def __init__(
        self, metering: MeteringService, engine: Engine, jobs: Jobs, address: Address, leave: asyncio.Event
    ) -> None:
        self._metering, self._engine, self._jobs, self._address, self._leave = (
            metering,
            engine,
            jobs,
            address,
            leave,
        )
        self.open_requests = 0
        self.last_request = time.monotonic()

    def application(self) -> web.Application:
        @web.middleware
        async def guarded(request: web.Request, handler: _Handler) -> web.StreamResponse:
            return await self._guard(request, handler)

        application = web.Application(middlewares=[guarded], client_max_size=MAX_REQUEST_BYTES)
        application.add_routes(
            [
                web.get("/v1/host", self._host),
                web.post("/v1/host/leave", self._give_way),
                web.get("/v1/agents", self._agents),
                web.get("/v1/agents/{name}", self._agent),
                web.post("/v1/agents/{name}/start", self._start),
                web.post("/v1/agents/{name}/{verb:stop|pause|resume}", self._change),
                web.post("/v1/agents/{name}/cancel", self._cancel),
                web.post("/v1/agents/{name}/prompts", self._prompt),
                web.get("/v1/jobs", self._list_jobs),
                web.post("/v1/jobs", self._start_job),
                web.get("/v1/jobs/{id}", self._job),
                web.post("/v1/jobs/{id}/cancel", self._cancel_job),
            ]
        )
        return application

    @property
    def working(self) -> bool:
        return bool(self._engine.active or self._jobs.count or self._metering.proxy.open_calls)

    async def _guard(self, request: web.Request, handler: _Handler) -> web.StreamResponse:
        self.open_requests += 1
        try:
            # Such a caller could have the host start an agent outside its fence.
            if sys.platform == "linux" and is_fenced(_caller(request)):
                raise PolicyError("The host takes no orders from inside a fenced run.")
            if self._leave.is_set():
                return _failure(WrongStateError("The host is leaving."), 503)
            ours = ledger_mark(self._metering.home)
            if request.headers.get(LEDGER_HEADER, ours) != ours and not request.path.startswith("/v1/host"):
                raise WrongStateError(
                    f"The host (process {self._address.pid}) uses another ledger. Give this command the same "
                    "TALLYGATE_DATABASE_URL, or use another TALLYGATE_HOME."
                )
            return await handler(request)
        except TallygateError as error:
            return _failure(error)
        except web.HTTPException as error:
            kind = NotFoundError if error.status == 404 else InvalidError
            return _failure(kind(f"{error.reason}: {request.method} {request.path}"), error.status)
        except (OSError, DBAPIError) as error:
            return _failure(TallygateError(cause_of(error)))
        except Exception as error:
            # The message may quote the request, so only the kind of fault and its place are logged.
            log.error("%s in\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
            return _failure(TallygateError(f"The host failed ({type(error).__name__}). Its log says where."))
        finally:
            self.open_requests -= 1
            self.last_request = time.monotonic()

    async def _host(self, _: web.Request) -> web.Response:
        address = self._address
        return _answer(
            {
                "pid": address.pid,
                "url": address.url,
                "background": address.background,
                "agents": self._engine.active,
                "jobs": self._jobs.count,
            }
        )

    async def _give_way(self, _: web.Request) -> web.Response:
        address = self._address
        if not address.background:
            raise WrongStateError(
                f"A host already serves this state folder: process {address.pid}, at {address.url}. "
                "Stop that one, or use another TALLYGATE_HOME."
            )
        if self.working or self.open_requests > 1:
            work = ", ".join(
                [*self._engine.active, *([f"{self._jobs.count} job(s)"] if self._jobs.count else [])]
            )
            raise WrongStateError(
                f"A background host (process {address.pid}) is busy with {work or 'a request'}. Stop its "
                "agents (tallygate agent stop NAME), let its jobs end (tallygate job list), and run "
                "`tallygate serve` again."
            )
        self._leave.set()
        return _answer({"leaving": True})

    async def _status(self, name: str) -> dict[str, Any]:
        agent = await asyncio.to_thread(registry.get, self._metering.home, name)
        return (await asyncio.to_thread(status_of, self._metering.database, agent)).as_json()

    async def _agents(self, _: web.Request) -> web.Response:
        def read() -> list[dict[str, Any]]:
            agents = registry.all_agents(self._metering.home)
            return [status_of(self._metering.database, each).as_json() for each in agents]

        return _answer({"agents": await asyncio.to_thread(read)})

    async def _agent(self, request: web.Request) -> web.Response:
        return _answer(await self._status(request.match_info["name"]))

    async def _start(self, request: web.Request) -> web.Response:
        name, body = request.match_info["name"], await _body(request, _Start)
        started = await self._engine.start(
            name, new_session=bool(body.new_session), environment=_environment(request, body.environment)
        )
        return _answer(await self._status(name) | {"notes": started.notes})

    async def _change(self, request: web.Request) -> web.Response:
        engine, name = self._engine, request.match_info["name"]
        if request.match_info["verb"] == "resume":
            self._check_callers_run(request, "Resuming")
        await {"stop": engine.stop, "pause": engine.pause, "resume": engine.resume}[
            request.match_info["verb"]
        ](name)
        return _answer(await self._status(name))

    def _check_callers_run(self, request: web.Request, action: str) -> None:
        """A run's budget holds only the agents that are nested in it."""
        if caller := parents.parent_in(markers.marker(_caller(request))):
            record = registry.get(self._metering.home, request.match_info["name"]).record()
            if record.state not in AT_REST and record.parent != caller.run:
                raise loosening.refusal(f"{action} an agent that this run did not start")

    async def _cancel(self, request: web.Request) -> web.Response:
        return _answer({"cancelled": await self._engine.cancel(request.match_info["name"])})

    async def _prompt(self, request: web.Request) -> web.StreamResponse:
        body = await _body(request, _Prompt)
        self._check_callers_run(request, "Prompting")
        turn = await self._engine.send(request.match_info["name"], body.prompt or "")
        if not body.wait:
            return _answer({"sent": True}, 202)
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        # The turn carries on if the caller leaves.
        with suppress(ConnectionError):
            await response.prepare(request)
            await response.write(_line({"sent": True}))
            async for text in turn:
                await response.write(_line({"text": text}))
            await response.write_eof(_line({"result": result_json(await turn.result())}))
        return response

    async def _list_jobs(self, _: web.Request) -> web.Response:
        return _answer(
            {"jobs": [job.as_json() for job in await asyncio.to_thread(read_jobs, self._metering.home)]}
        )

    async def _job(self, request: web.Request) -> web.Response:
        return _answer(read_job(self._metering.home, request.match_info["id"]).as_json())

    async def _start_job(self, request: web.Request) -> web.Response:
        body = await _body(request, _Job)
        environment = _environment(request, body.environment)
        launch = Launch(
            body.command or (), body.name, body.settings or {}, environment, body.cwd or os.getcwd()
        )
        return _answer(await self._jobs.start(launch, body.prompt or "", body.timeout_s))

    async def _cancel_job(self, request: web.Request) -> web.Response:
        return _answer(await self._jobs.cancel(request.match_info["id"]))


async def _body(request: web.Request, shape: type[_Body]) -> _Body:
    if has_too_many_values(data := await request.read()):
        raise InvalidError(f"The body has more than {MAX_VALUES:,} JSON values.")
    try:
        # Unlike msgspec, this takes the escapes that stand for bytes in an argument that is not UTF-8.
        body = json.loads(data or b"{}")
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise InvalidError("The body must be a JSON object.")
    known = [each.name for each in msgspec.structs.fields(shape)]
    if unknown := sorted(body.keys() - known):
        raise InvalidError(f"There is no field {unknown[0][:80]!r}. The fields are: {', '.join(known)}.")
    try:
        return msgspec.convert(body, shape)
    except msgspec.ValidationError as error:
        raise InvalidError(f"The body cannot be used: {error}.") from None


def _line(document: dict[str, Any]) -> bytes:
    return json.dumps(document).encode() + b"\n"


def _answer(document: dict[str, Any], status: int = 200) -> web.Response:
    return web.Response(body=_line(document), status=status, content_type="application/json")


def _environment(request: web.Request, given: dict[str, str] | None) -> dict[str, str]:
    """What a caller inside a run has the host start is nested in that run, whatever variables it sends."""
    return (markers.outside(os.environ) if given is None else given) | markers.marker(_caller(request))


def _caller(request: web.Request) -> int:
    """The pid of the process at the other end."""
    if (line := request.get_extra_info("socket")) is None:
        raise WrongStateError("The caller has gone.")
    option = (socket.SOL_SOCKET, socket.SO_PEERCRED) if sys.platform == "linux" else _LOCAL_PEERPID
    return int.from_bytes(line.getsockopt(*option, 4), sys.byteorder)


def _failure(error: TallygateError, status: int | None = None) -> web.Response:
    document = {"error": {"message": str(error), "exit_code": error.exit_code}}
    return _answer(document, status or _STATUSES.get(error.exit_code, 500))
