"""Serve /admin/: find the caller, check the role, and perform the operation."""

import asyncio
import codecs
import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, get_origin, get_type_hints

import msgspec
from aiohttp import web
from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from ledger.errors import InvalidError, NotFoundError, PolicyError, TallygateError, UnwritableError
from ledger.transactions import audit
from ledger.transactions.keys import has_live_key
from meter.charging.proxy_replies import ProxyReplyError
from meter.proxy.run_meter import Page
from meter.transport.forward_proxy import is_loopback
from meter.transport.upstream import LABELS_HEADER
from supervisor.config.state.toml_files import MAX_FILE_BYTES
from supervisor.host.admin.failures import STATUSES, Failure, Problem
from supervisor.host.admin.keys import CreateKey
from supervisor.host.admin.operations import Printout, Request
from supervisor.host.admin.printing import Printer
from supervisor.host.admin.routes import OPENAPI_FILE, OPENAPI_PATH, ROUTES, Route
from supervisor.host.sign_on.callers import Callers
from supervisor.host.sign_on.roles import Caller
from supervisor.metering.service import MeteringService

# A team's file grows as JSON escapes it.
MAX_BODY_BYTES = 4 * MAX_FILE_BYTES
BODY_WAIT_S = 30
# The engine needs the same threads.
OPERATIONS_AT_ONCE = 2
FLUSH_WAIT_S = 2.0

log = logging.getLogger("tallygate")


class AdminApi:
    def __init__(self, metering: MeteringService, callers: Callers) -> None:
        self._metering, self._callers = metering, callers
        self._routes: dict[tuple[str, str], Route] = {(route.method, route.path): route for route in ROUTES}
        self._printer = Printer(metering.home)
        self._turns = asyncio.Semaphore(OPERATIONS_AT_ONCE)

    @property
    def pages(self) -> dict[str, Page]:
        return {"/admin/*": self._handle}

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await self._answer(request)
        except ProxyReplyError as error:
            return _failure(error.reply.value[0], error.reply.value[1], str(error))
        except TallygateError as error:
            status, code = next(each for kind, each in STATUSES.items() if isinstance(error, kind))
            return _failure(status, code, str(error))
        except SQLAlchemyError:
            return _failure(*STATUSES[UnwritableError], "The gateway's ledger cannot be used just now.")
        except ConnectionError:
            raise
        except Exception:
            log.exception("%s %s failed.", request.method, request.path)
            return _failure(*STATUSES[TallygateError], "The gateway failed. Its log has the cause.")

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if not await self._has_admin():
            text = "The admin API is off until there is an admin. On the gateway, run: "
            return _failure(404, "api_off", f"{text}tallygate key create --role admin")
        if (request.method, request.path) == ("GET", OPENAPI_PATH):
            return web.Response(body=OPENAPI_FILE.read_bytes(), content_type="application/json")
        if request.path not in (OPENAPI_PATH, *(route.path for route in ROUTES)):
            raise NotFoundError(f"There is no such route. The routes are listed at {OPENAPI_PATH}.")
        if LABELS_HEADER in request.headers:
            # A run's proxy adds this header wherever it adds its user's credential.
            raise PolicyError("The admin API cannot be used through a run's proxy.")
        caller = await self._callers.identify(request)
        if (route := self._routes.get((request.method, request.path))) is None:
            return _failure(405, "wrong_method", f"This route does not take {request.method}.")
        if not caller.may(route.permission):
            who = f"The role {caller.role}" if caller.role else "A key or login with no role"
            raise PolicyError(f"{who} may not {route.permission}. Ask an admin.")
        given = await _request_in(request, route)
        if isinstance(given, CreateKey) and not given.base_url:
            is_plain = is_loopback(request.url.host or "") and not request.secure
            given.base_url = f"{'http' if is_plain else 'https'}://{request.host}"
        with suppress(UnwritableError):
            # A call that has just ended may still be on its way to the ledger.
            await self._metering.writer.flush(FLUSH_WAIT_S, patient=False)
        home = self._metering.home
        if isinstance(route, Printout):
            async with self._turns:
                arguments = await asyncio.to_thread(route.arguments, home, caller, given)
            return await self._printer.answer(request, arguments, given.width, route.formats[given.format])
        async with self._turns:
            with audit.acting_as(_actor(caller, request)):
                return _json(200, await asyncio.to_thread(route.perform, home, caller, given))

    async def _has_admin(self) -> bool:
        def has_admin_key(connection: Connection) -> bool:
            return has_live_key(connection, "admin", self._metering.database.now_ms(connection))

        oidc = await self._callers.oidc()
        has_rule = oidc is not None and any(rule.role == "admin" for rule in oidc.rules)
        return has_rule or await self._callers.read(has_admin_key)


def _actor(caller: Caller, request: web.BaseRequest) -> audit.Actor:
    """Anyone can send X-Forwarded-For, so it is recorded only beside the address that we saw."""
    forwarded = request.headers.get("X-Forwarded-For", "").rpartition(",")[2].strip()[:64]
    is_shown = forwarded and forwarded.isascii() and forwarded.isprintable()
    return audit.Actor(caller.name, f"{request.remote}{f' for {forwarded}' if is_shown else ''}")


async def _request_in(request: web.BaseRequest, route: Route) -> Any:
    try:
        if route.method == "GET":
            given = msgspec.convert(_query_in(request, route.request), route.request, strict=False)
        else:
            given = msgspec.json.decode(await _body_of(request), type=route.request)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidError(f"The request cannot be read: {str(error)[:300]}.") from None
    if b"\\u0000" in msgspec.json.encode(given).replace(b"\\\\", b""):
        raise InvalidError("The request holds a NUL character.")
    return given


def _query_in(request: web.BaseRequest, kind: type[Request]) -> Mapping[str, Any]:
    lists = {name for name, hint in get_type_hints(kind).items() if get_origin(hint) is list}
    return {
        name: request.query.getall(name) if name in lists else value for name, value in request.query.items()
    }


async def _body_of(request: web.BaseRequest) -> bytes:
    try:
        await asyncio.wait_for(request.content.readexactly(MAX_BODY_BYTES + 1), BODY_WAIT_S)
    except asyncio.IncompleteReadError as whole:
        return whole.partial.removeprefix(codecs.BOM_UTF8)
    except TimeoutError:
        raise InvalidError("The request's body stopped arriving.") from None
    raise InvalidError(f"The request is larger than {MAX_BODY_BYTES:,} bytes.")


def _failure(status: int, code: str, text: str) -> web.Response:
    return _json(status, Failure(Problem(code, text)))


def _json(status: int, document: msgspec.Struct) -> web.Response:
    headers = {"Cache-Control": "no-store", **({"WWW-Authenticate": "Bearer"} if status == 401 else {})}
    # A scope is a kind of str, which msgspec does not take for one.
    body = msgspec.json.encode(document, enc_hook=str)
    return web.Response(status=status, body=body, content_type="application/json", headers=headers)
