"""Ask a gateway's admin API."""

import asyncio
import codecs
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import aiohttp
import msgspec

from ledger.errors import InvalidError, TallygateError
from supervisor.config.login import KEY_VARIABLE, is_saved
from supervisor.config.login.credentials import GITHUB_TOKEN, credential_for, gateway_url
from supervisor.config.login.requests import opened, start_of
from supervisor.config.planning import loosening, markers
from supervisor.config.state.home import Home
from supervisor.host.admin.failures import Failure, error_for
from supervisor.host.admin.operations import NOTES_HEADER, Operation, Printout, Request

ANSWER_WAIT_S = 600

_Answer = TypeVar("_Answer", bound=msgspec.Struct)


def usable_gateway(url: str | None) -> str | None:
    """The gateway's address, if this user has a key or a login to present there."""
    if url is None or not (
        os.environ.get(KEY_VARIABLE) or is_saved(Home.open()) or GITHUB_TOKEN in os.environ
    ):
        return None
    credential = credential_for(Home.open(), gateway_url(url), os.environ)
    return credential.url if credential else None


def call(url: str, operation: Operation[Any, _Answer], request: Request) -> _Answer:
    async def ask() -> _Answer:
        async with _asking(url, operation, request) as reply:
            body = await reply.read()
        try:
            return msgspec.json.decode(body, type=operation.answer)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise TallygateError(f"{reply.url.authority} did not answer as this release does.") from None

    return asyncio.run(ask())


def read(url: str, printout: Printout[Any], request: Request, write: Callable[[str], object]) -> list[str]:
    """`write` gets the text as it comes. Gives the command's notes."""

    async def ask() -> list[str]:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        async with _asking(url, printout, request) as reply:
            try:
                notes = msgspec.json.decode(reply.headers.get(NOTES_HEADER, ""), type=list[str])
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                raise TallygateError(f"{reply.url.authority} did not answer as this release does.") from None
            async for chunk in reply.content.iter_any():
                write(decoder.decode(chunk))
            return notes

    return asyncio.run(ask())


@asynccontextmanager
async def _asking(
    url: str, route: Operation[Any, Any] | Printout[Any], request: Request
) -> AsyncIterator[aiohttp.ClientResponse]:
    if route.method != "GET" and markers.marker():
        raise loosening.refusal("A change at a gateway")
    url = gateway_url(url)
    if (credential := credential_for(Home.open(), url, os.environ)) is None:
        raise InvalidError(f"Export a key of that gateway as {KEY_VARIABLE}, or run: tallygate login {url}")
    fields = msgspec.to_builtins(request)
    query = {
        name: str(value).lower() if type(value) is bool else value
        for name, value in fields.items()
        if value is not None
    }
    given = {"params": query} if route.method == "GET" else {"json": fields}
    authorization = f"Bearer {credential.get().text}"
    async with opened(route.method, url + route.path, authorization, ANSWER_WAIT_S, **given) as reply:
        if reply.status != 200:
            try:
                problem = msgspec.json.decode(await start_of(reply), type=Failure).error
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                raise TallygateError(f"{reply.url.authority} answered with status {reply.status}.") from None
            raise error_for(reply.status, problem)
        yield reply
