"""Small requests to a gateway or an identity provider. They carry credentials, so none follows a redirect."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import aiohttp
import msgspec
from yarl import URL

from ledger.errors import InvalidError, TallygateError
from meter.transport.client import FAILURES, failure_text
from meter.transport.forward_proxy import is_loopback, proxy_for
from meter.transport.tls import client_context

WAIT_S = 10
MAX_ANSWER_BYTES = 2**20

_T = TypeVar("_T")


class UnreachableError(TallygateError):
    """A server gave no usable answer, and may give one later."""


class RefusedError(TallygateError):
    """A server said no. `code` is its own word for the cause, such as `invalid_grant`."""

    exit_code = 9

    def __init__(self, text: str, code: str = "") -> None:
        super().__init__(text)
        self.code = code


def secure_url(text: str) -> str:
    """A host's name alone stands for its https address."""
    text = text.strip()
    try:
        url = URL(text if "://" in text else f"https://{text}")
    except ValueError:
        url = URL()
    if not url.host or url.scheme not in ("http", "https") or url.user or url.password:
        raise InvalidError("That is not a server's address. Write it like https://gate.example.com.")
    if url.scheme == "http" and not is_loopback(url.host):
        raise InvalidError(f"Credentials would travel to {url.host} in the clear. Use an https address.")
    return str(url)


@asynccontextmanager
async def opened(
    method: str, url: str, authorization: str | None = None, wait_s: float = WAIT_S, **options: Any
) -> AsyncIterator[aiohttp.ClientResponse]:
    """`wait_s` is the longest silence. The `options` are those of aiohttp."""
    address = URL(secure_url(url))
    headers = {"Accept": "application/json", **({"Authorization": authorization} if authorization else {})}
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(connect=WAIT_S, sock_read=wait_s)) as session,
            session.request(
                method,
                address,
                headers=headers,
                allow_redirects=False,
                proxy=proxy_for(address.scheme, address.host or "", address.port),
                ssl=client_context() if address.scheme == "https" else True,
                **options,
            ) as reply,
        ):
            yield reply
    except BrokenPipeError:
        # It is the caller's own, as it prints the answer.
        raise
    except FAILURES as error:
        raise UnreachableError(f"{address.authority} cannot be reached: {failure_text(error)}.") from None


async def fetch(
    url: str, kind: type[_T], authorization: str | None = None, form: Mapping[str, str] | None = None
) -> _T:
    """With a `form`, it is a POST."""
    async with opened("POST" if form else "GET", url, authorization, data=form) as reply:
        body = await start_of(reply)
    if reply.status != 200:
        raise error_in(reply, body)
    try:
        return msgspec.json.decode(body or b"{}", type=kind, strict=False)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UnreachableError(
            f"{reply.url.authority} gave an answer that cannot be used ({error})."
        ) from None


async def start_of(reply: aiohttp.ClientResponse) -> bytes:
    try:
        return await reply.content.readexactly(MAX_ANSWER_BYTES)
    except asyncio.IncompleteReadError as shorter:
        return shorter.partial


class _Cause(msgspec.Struct):
    message: str
    code: str | None = None


class _Failure(msgspec.Struct):
    """As OAuth words it, or as a gateway does."""

    error: str | _Cause
    error_description: str = ""


def error_in(reply: aiohttp.ClientResponse, body: bytes) -> TallygateError:
    try:
        failure = msgspec.json.decode(body, type=_Failure)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return UnreachableError(f"{reply.url.authority} answered with status {reply.status}.")
    cause = failure.error
    if isinstance(cause, str):
        cause = _Cause(f"{(failure.error_description or cause)[:500].rstrip('.')}.", cause)
    text = f"{reply.url.authority} answered: {cause.message}"
    is_passing = reply.status >= 500 or reply.status == 429
    return UnreachableError(text) if is_passing else RefusedError(text, cause.code or "")


def wait_for(request: Coroutine[Any, Any, _T]) -> _T:
    """For code that is not asynchronous, and whose thread may be running an event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, request).result()
