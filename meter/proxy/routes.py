"""Pass each request to the handler for its kind of route."""

import asyncio
import shlex
from contextlib import suppress

from aiohttp import web

from ledger.rules.admission import Bound
from ledger.rules.commands import HoldRequest, RecordRefusal
from ledger.rules.usage import Charge
from meter.charging.charges import unmetered_charge
from meter.charging.proxy_replies import ProxyReply, ProxyReplyError
from meter.dialects import READING_METHODS
from meter.dialects.base import dump, exactly
from meter.dialects.unmetered import models_named, runs_a_model
from meter.policy.model_lists import MAX_LIST_BYTES, lists_models, models_listed, without
from meter.proxy.background import serve_fetch
from meter.proxy.call import serve_call
from meter.proxy.exchange import Exchange
from meter.proxy.hold import CallHold
from meter.proxy.policy_check import check_models, first_forbidden, load_aliases
from meter.proxy.standalone_search import serve_search
from meter.proxy.state import OutdatedError
from meter.transport.ambiguous_requests import check_body, check_head, parameters_in
from meter.transport.relay import Relay
from meter.wire.json_values import Document, has_too_many_values, name, parse
from meter.wire.multipart import form_values

_UNMETERABLE = Bound(0, None, choices=0, meterable=False)
_EXPLAINED = (ProxyReply.AMBIGUOUS, ProxyReply.STALLED, ProxyReply.BODIES_BUSY)
_LISTED_BY_USER = Bound(0, 0, choices=0)


async def serve(exchange: Exchange) -> web.StreamResponse:
    try:
        check_head(exchange.method, exchange.route, exchange.http.headers, exchange.target.query)
        await exchange.body.receive(exchange.http)
        while True:
            with suppress(OutdatedError):
                return await _by_route(exchange)
            await exchange.renew_config()
    except ProxyReplyError as error:
        if error.reply in _EXPLAINED:
            exchange.run.events.note(f"A request was not sent. {error}")
        raise
    except RecursionError:
        # JSON can be nested shallowly enough to be read, yet too deeply to be written out again.
        raise ProxyReplyError(ProxyReply.BAD_BODY) from None
    finally:
        exchange.body.let_go()


async def _by_route(exchange: Exchange) -> web.StreamResponse:
    billing, method = exchange.route.billing, exchange.method
    if exchange.config.policy.limits_models:
        await load_aliases(exchange)
        if method == "GET" and lists_models(exchange.route):
            return await _serve_model_list(exchange)
    if billing == "free" and not runs_a_model(exchange.route.path, exchange.body.decoded):
        return await _pass_on(exchange, Relay(exchange.http))
    if billing == "fetch":
        return await serve_fetch(exchange)
    if billing == "search" and not has_too_many_values(exchange.body.decoded):
        return await serve_search(exchange, _document_in(exchange) or {})
    if billing == "metered":
        exchange.run.saw_call()
        await exchange.await_credential()
        if has_too_many_values(exchange.body.decoded):
            raise ProxyReplyError(ProxyReply.TOO_MANY_PARTS)
        if (document := _document_in(exchange)) is not None:
            return await serve_call(exchange, document)
    elif exchange.upstream.passes(method, exchange.route.path):
        is_posted = method == "POST"
        return await (
            _serve_unread(exchange, _LISTED_BY_USER)
            if is_posted
            else _pass_on(exchange, Relay(exchange.http))
        )
    elif billing == "unlisted" and method in READING_METHODS:
        # Agents probe many paths to learn what kind of server they have.
        exchange.withhold_key()
        return await _pass_on(exchange, Relay(exchange.http))
    elif billing == "unlisted" and exchange.sends_key:
        raise _unlisted(exchange)
    elif method != "POST":
        return await _pass_on(exchange, Relay(exchange.http))
    return await _serve_unread(exchange, _UNMETERABLE)


def _document_in(exchange: Exchange) -> Document | None:
    if (document := parse(exchange.body.decoded)) is not None:
        check_body(exchange.route, exchange.target.query, exchange.body.decoded, document)
        exchange.declare_json()
    return document


async def _pass_on(exchange: Exchange, relay: Relay) -> web.StreamResponse:
    try:
        await exchange.send(relay)
        return await relay.relay()
    finally:
        relay.close()


async def _serve_model_list(exchange: Exchange) -> web.StreamResponse:
    relay = Relay(exchange.http)
    try:
        await exchange.send(relay)
        body = await relay.read_ahead(MAX_LIST_BYTES) if relay.status == 200 else b""
        reply, forbidden = {} if has_too_many_values(body) else exactly(body), set()
        for model in models_listed(reply):
            if first_forbidden(exchange, [model]) is not None:
                forbidden.add(model)
            # A list can have thousands of names to look up, and other calls must not wait for that.
            await asyncio.sleep(0)
        return relay.answer_with(dump(without(reply, forbidden))) if forbidden else await relay.relay()
    finally:
        relay.close()


async def _serve_unread(exchange: Exchange, bound: Bound) -> web.StreamResponse:
    """A request that may be billed, and whose usage we cannot read."""
    relay = Relay(exchange.http)
    if exchange.route.billing != "unlisted" and exchange.config.policy.limits_models:
        check_models(exchange, _models_in(exchange))
    with CallHold(
        exchange.shared.writer, lambda _: unmetered_charge(relay.status if relay.sent else 502)
    ) as call_hold:
        try:
            await call_hold.take(
                HoldRequest(
                    exchange.config.account,
                    "",
                    bound,
                    None,
                    credential=exchange.credential,
                    configuration=exchange.configuration,
                )
            )
        except ProxyReplyError as error:
            if error.reply is ProxyReply.UNMETERABLE:
                _note(exchange, "may be billed and cannot be metered, so the budget refused it")
            raise
        return await _pass_on(exchange, relay)


def _models_in(exchange: Exchange) -> list[str]:
    body, path = exchange.body.decoded, exchange.route.path
    in_query = [name(value) for field, value in parameters_in(exchange.target.query) if field == "model"]
    if exchange.http.content_type == "multipart/form-data":
        named = form_values(exchange.http.headers["Content-Type"], body, "model")
        return [*in_query, *(list(map(name, named)) or models_named(path, {}))]
    document = None if has_too_many_values(body) else _document_in(exchange)
    return [*in_query, *models_named(path, document or {})]


def _unlisted(exchange: Exchange) -> ProxyReplyError:
    exchange.shared.writer.submit(RecordRefusal(exchange.config.account, Charge("", 403, "none", "refused")))
    _note(exchange, "is none that a model client needs, so it was refused")
    return ProxyReplyError(ProxyReply.UNLISTED)


def _note(exchange: Exchange, what: str) -> None:
    request = f"{name(exchange.method)} {name(exchange.route.path)}"
    setting = shlex.quote(f"metering.pass_routes={request}")
    exchange.run.events.note(
        f"The request {request} {what}. The run goes on. To let it pass, add --set {setting}"
    )
