"""The answers that the proxy gives itself.

Agents decide whether to retry by the wording, so no text here has a digit, or speaks of limits or of
trying again. `budget_refusals.py` has the texts that name a limit.
"""

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

import orjson

from meter.dialects.base import Dialect

ALLOWED_HEADER = "x-tallygate-allowed-models"
WAIT_HEADER = "x-tallygate-wait"
# Codex sends a call six times after a 402 or a 403, and hides the text of a 429.
_MISREAD_BY_CODEX = (402, 403, 429)


class Response(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


class ProxyReply(Enum):
    EXHAUSTED = 402, "budget_exhausted", "Budget exhausted for this run."
    PLAN_STOP = 402, "plan_stop_reached", "Budget exhausted: this run may use no more of the subscription."
    UNPRICED = 402, "model_unpriced", "This model has no price, so the budget cannot cover it."
    UNMETERABLE = 402, "route_unmeterable", "This request cannot be metered, so the budget cannot cover it."
    UNLISTED = (
        403,
        "route_not_allowed",
        "A model client does not need this route, so the key is not sent to it.",
    )
    MODEL_DENIED = 403, "model_not_allowed", "The policy on models does not allow this model."
    LOOPING = (
        403,
        "loop_detected",
        "This conversation repeats the same steps, so the policy on loops stopped it.",
    )
    SUSPENDED = 403, "key_suspended", "This key is suspended."
    TOO_FREQUENT = 429, "too_many_calls", "The policy on calls per minute has no turn for this call yet."
    BAD_LABELS = (
        400,
        "bad_labels",
        "The labels header must hold a few pairs of KEY=VALUE, with commas between.",
    )
    TOO_MANY_LABELS = 400, "bad_labels", "The calls of this key have had too many different labels."
    NO_UPSTREAM = 404, "upstream_unknown", "There is no such upstream."
    STOPPING = 402, "run_stopping", "This run is ending."
    CROWDED = 503, "budget_busy", "Other calls hold all the room in the budget."
    UNCOUNTED = 503, "input_uncounted", "The provider is too busy to count this request's input."
    OVERLOADED = 503, "proxy_overloaded", "The proxy has too many calls open."
    BODIES_BUSY = 503, "proxy_overloaded", "The proxy is busy with other large requests."
    LEAVING = 503, "host_stopping", "The host is stopping, so the call was not sent."
    UNWRITABLE = 503, "ledger_unwritable", "The ledger cannot be written, so the call was not sent."
    UNREACHABLE = 502, "upstream_unreachable", "The upstream could not be reached."
    NO_CREDENTIAL = 502, "no_credential", "The proxy has no usable credential for the upstream."
    KEY_REJECTED = (
        502,
        "provider_key_rejected",
        "The provider rejected the gateway's own credential. Yours is fine. Tell the gateway's operator.",
    )
    BROKEN = 502, "upstream_broken", "The upstream closed the connection without an answer."
    UNKNOWN_KEY = 401, "invalid_api_key", "This key or run token is unknown or revoked."
    BAD_TOKEN = 401, "invalid_token", "The gateway does not accept this token."
    NO_RULE = 403, "no_access", "No rule of this gateway gives you access. Ask its operator."
    NO_AGENT = (
        403,
        "no_agent",
        "This key or login has only a role in the admin API, and cannot call a model.",
    )
    SIGNED_OUT = 403, "signed_out", "Your login at the gateway has ended. Run: tallygate login"
    NO_SIGN_ON = 404, "no_sign_on", "This gateway has no sign-on. Ask its operator for a key."
    NO_SIGNING_KEYS = 503, "token_unchecked", "The identity provider is down, so the token cannot be checked."
    UNROUTED = (
        403,
        "agent_unrouted",
        "This host has no usable settings for the agent that this key belongs to. See its log.",
    )
    FOREIGN = 403, "foreign_request", "Requests from browsers, and for other hosts, are refused."
    BAD_PATH = 400, "bad_path", "This path leads outside the upstream."
    BAD_BODY = 400, "bad_body", "The request body cannot be read."
    AMBIGUOUS = 400, "ambiguous_request", "The upstream could read this request in more than one way."
    STALLED = 408, "body_stalled", "The request body stopped arriving."
    TOO_LARGE = 413, "request_too_large", "The request body is too large for the proxy."
    TOO_MANY_PARTS = (
        413,
        "request_too_large",
        "The request has more JSON values or images than the proxy takes.",
    )
    BAD_ENCODING = 415, "bad_encoding", "The request body has an encoding that the proxy does not know."
    NO_WEBSOCKET = 426, "websocket_unmetered", "WebSocket calls cannot be metered. Use HTTP."

    def response(self, dialect: Dialect, text: str = "") -> Response:
        status, code, message = self.value
        headers = {"x-tallygate-error": code, "Content-Type": "application/json"} | dialect.error_headers(
            status
        )
        if status == 503:
            headers |= {"x-should-retry": "true", "retry-after": "1"}
        elif status < 500 and status not in (408, 429):
            headers["x-should-retry"] = "false"
        body = orjson.dumps(dialect.error(status, code, text or message))
        return Response(status, headers, body)


class ProxyReplyError(Exception):
    """Ends a call with one of the proxy's own answers."""

    def __init__(self, reply: ProxyReply, text: str = "", headers: Mapping[str, str] = {}) -> None:
        self.reply, self._text, self._headers = reply, text, headers

    def __str__(self) -> str:
        return self._text or self.reply.value[2]

    def response(self, dialect: Dialect, request_headers: Mapping[str, str] = {}) -> Response:
        response = self.reply.response(dialect, self._text)
        response.headers.update(self._headers)
        # Codex ignores this header, and sends a call thirty times after a 502.
        is_final_failure = response.status >= 500 and response.headers.get("x-should-retry") == "false"
        if (response.status in _MISREAD_BY_CODEX or is_final_failure) and _is_codex(request_headers):
            # It shows the body of a 400 as it is, and does not try again.
            headers = response.headers | {"Content-Type": "text/plain; charset=utf-8"}
            return Response(400, headers, str(self).encode())
        return response


def _is_codex(headers: Mapping[str, str]) -> bool:
    """A program that embeds Codex gives its own name as the originator, but sends Codex's other headers."""
    names = (headers.get("originator", ""), *(name.lower().removeprefix("x-") for name in headers))
    return any(name.lower().startswith("codex") for name in names)
