"""Ask a gateway, or the run that we are inside, what our own key has used."""

import json
import os
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any
from urllib.parse import urlsplit

import msgspec

from ledger.errors import InvalidError, NotFoundError, PolicyError, TallygateError
from ledger.rules.budgets import Standing
from ledger.rules.key_format import KEY_PREFIX
from ledger.rules.money import dollars_text, to_nanos
from ledger.rules.scopes import Scope
from meter.transport.download import DownloadError, download
from meter.transport.upstream import TOKEN_PREFIX
from supervisor.config.login.credentials import credential_for_runs, gateway_url
from supervisor.config.planning import markers, parents
from supervisor.config.settings import values
from supervisor.config.state.home import Home
from supervisor.metering.gateway_budgets import Answer
from supervisor.output.budgets import minute_text, scope_text
from supervisor.output.usage import plural

WAIT_S = 30
STATUS_WAIT_S = 3
MAX_ANSWER_BYTES = 2**20
MAX_REASON_CHARACTERS = 500
_URL_VARIABLES = {
    "TALLYGATE": "TALLYGATE_URL",
    "GEMINI": "GOOGLE_GEMINI_BASE_URL",
    "AWS": "ANTHROPIC_BEDROCK_BASE_URL",
}
_SUSPENDED = "Your key is suspended, so its calls are refused. The gateway's operator can resume it."
_DOUBTS = {
    "estimated_calls": "The cost of {} is an estimate.",
    "unpriced_calls": "The cost leaves out {} with no known price.",
    "incomplete_calls": "The cost leaves out a part of {} that has no known price.",
    "refused_calls": "A budget or a policy has refused {}.",
}


class _Reason(msgspec.Struct):
    message: str


class _Failure(msgspec.Struct):
    error: _Reason


class NoGatewayError(InvalidError):
    """There is no login, and no key of a gateway is exported."""


def ask(url: str | None, wait_s: float = WAIT_S) -> dict[str, Any]:
    url, key = _caller(url, os.environ)
    address = urlsplit(values.url(url))
    base = address._replace(path=re.sub(r"(/u/[^/]+)?(/v1\w*)?/?$", "", address.path), query="").geturl()
    credentials = {"Authorization": f"Bearer {key}"}
    try:
        status, _, body = download(f"{base}/tallygate/me", wait_s, MAX_ANSWER_BYTES, credentials)
    except DownloadError as error:
        raise TallygateError(f"{address.netloc} cannot be reached: {error}.") from None
    if status == 401:
        raise NotFoundError(f"{address.netloc} does not know this key. It may be revoked or expired.")
    if status != 200:
        raise _error_in(address.netloc, status, body)
    try:
        answer: dict[str, Any] = json.loads(body)
        lines_for(answer)
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        raise TallygateError(f"{address.netloc} did not answer as a Tallygate does.") from None
    return answer


def _error_in(host: str, status: int, body: bytes) -> TallygateError:
    """A gateway gives its reason, which a load balancer in front of it does not."""
    try:
        reason = msgspec.json.decode(body, type=_Failure).error.message
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return TallygateError(f"{host} answered with status {status}.")
    kind = PolicyError if status == 403 else TallygateError
    return kind(f"{host} answered: {reason[:MAX_REASON_CHARACTERS]}")


def standings_at_gateway() -> list[Standing]:
    """The budgets over all of our calls, at the gateway that we use. Without one, there are none."""
    try:
        answer = msgspec.convert(told := ask(None, STATUS_WAIT_S), Answer)
    except NoGatewayError:
        return []
    except msgspec.ValidationError:
        raise TallygateError("The gateway did not answer as a Tallygate does.") from None
    if (told["key"] or {}).get("state") == "suspended":
        raise PolicyError(_SUSPENDED)
    return [each for each in answer.standings() if not each.budget.scope.model]


def _caller(url: str | None, environment: Mapping[str, str]) -> tuple[str, str]:
    """Only a key of Tallygate's own is ever sent."""
    if url is None and (parent := parents.parent_in(markers.marker())):
        return parent.url, parent.token
    for name in sorted(environment, key=lambda name: (name != "TALLYGATE_KEY", name)):
        if re.fullmatch(f"({KEY_PREFIX}|{TOKEN_PREFIX})\\w+", key := environment[name].strip(), re.ASCII):
            stem = re.sub(r"_(API_KEY|AUTH_TOKEN|KEY|ACCESS_KEY_ID)$", "", name)
            if found := url or environment.get(_URL_VARIABLES.get(stem, f"{stem}_BASE_URL")):
                return found, key
    credential = credential_for_runs(Home.open(), environment)
    if credential and (url is None or gateway_url(url) == credential.url):
        return credential.url, credential.get().text
    raise NoGatewayError(
        "No key of a gateway was found. Run `tallygate login URL`, or export the variables that "
        "`tallygate key create` printed, or TALLYGATE_URL and TALLYGATE_KEY. "
        "For this machine's own ledger, run: tallygate report"
    )


def lines_for(answer: Mapping[str, Any]) -> list[str]:
    usage, key = answer["usage"], answer["key"] or {}
    who = f"{key['name']}, with a key of {answer['agent']}" if key.get("name") else answer["agent"]
    cost = "no known cost" if usage["cost_usd"] is None else _amount(usage["cost_usd"])
    used = f"{plural(usage['calls'], 'call')}, {cost}" if usage["calls"] or usage["cost_usd"] else "no calls"
    lines = [f"You are {who} ({answer['run']}). So far: {used}."]
    lines += [
        text.format(plural(usage[field], "call")) for field, text in _DOUBTS.items() if usage.get(field)
    ]
    if key.get("state") == "suspended":
        lines.append(_SUSPENDED)
    if key.get("expires_at"):
        lines.append(f"Your key expires at {minute_text(key['expires_at'])}.")
    return [*lines, *(list(map(_budget_line, answer["budgets"])) or ["No budget applies to you."])]


def _budget_line(budget: Mapping[str, Any]) -> str:
    resets = f" It resets at {minute_text(budget['resets_at'])}." if budget["resets_at"] else ""
    return (
        f"The {budget['window'].replace('_', '-')} budget for {scope_text(Scope(budget['scope']))}: "
        f"{_amount(budget['spent'])} spent of {_amount(budget['limit'])}, and "
        f"{_amount(budget['left'])} left.{resets}{' It only warns.' if budget['action'] == 'warn' else ''}"
    )


def _amount(figure: str | int) -> str:
    return f"{figure:,} tokens" if isinstance(figure, int) else dollars_text(to_nanos(Decimal(figure)))
