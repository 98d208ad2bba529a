"""What must hold of all that a gateway reads beside model calls: tokens, rules, admin requests and pages."""

import asyncio
import base64
import hashlib
import hmac
import json
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import msgspec
from joserfc import jws
from joserfc.jwk import ECKey, KeySet

from ledger.errors import InvalidError, TallygateError
from supervisor.config.login.requests import RefusedError
from supervisor.config.login.saved import Token
from supervisor.config.state import toml_files
from supervisor.config.state.home import Home
from supervisor.host.admin import configuration, keys, server
from supervisor.host.admin.failures import Failure, Problem
from supervisor.host.admin.routes import ROUTES
from supervisor.host.sign_on import tokens
from supervisor.host.sign_on.roles import OPERATOR, Caller
from supervisor.host.sign_on.rules import grant_for, oidc_from
from supervisor.reports.ui.pages import PAGES, Pages
from supervisor.reports.ui.view import Viewer
from tests.fuzz.harness import NOW_MS, Target, check_storable, scratch
from tests.fuzz.seeds import JSON_WORDS, VALUE_WORDS, encoded, words_in
from tests.sample_ledger import SampleLedger

OIDC = b"""[oidc]
issuer = "https://id.test"
audience = "gate"
scopes = "openid email"
max_token_age = "15m"
[[oidc.rules]]
claims = { email = "*@a.test", groups = ["eng"] }
agent = "ci"
labels = { team = "{org.team}" }
[[oidc.rules]]
claims = { sub = "*" }
issuer = "https://id.test/"
role = "lead"
leads = "team=a"
"""
_NOW_S = NOW_MS // 1000
_CLAIMS = {"iss": "https://id.test", "aud": ["gate"], "sub": "a", "iat": _NOW_S, "exp": _NOW_S + 60}
_PERSON = _CLAIMS | {"email": "A@a.test", "email_verified": True, "groups": ["eng"], "org": {"team": "a"}}
_JOB = _CLAIMS | {"run_id": "1", "repository": "a/b", "nbf": _NOW_S}


def _oidc_in(data):
    return oidc_from(toml_files.document_in(Path("team.toml"), data.decode(errors="replace")).get("oidc"))


def _check_grant(oidc, claims):
    if grant := grant_for(oidc, claims):
        check_storable(grant.name, *grant.labels, *grant.labels.values())
        assert "*" not in grant.labels.values()
        assert grant.subject.encode()


def check_rules(data):
    """A table is refused with InvalidError, or it reads the same once stored, and can judge any claims."""
    try:
        oidc = _oidc_in(data)
    except InvalidError:
        return
    assert oidc_from(json.loads(msgspec.json.encode(oidc))) == oidc
    assert "person" in oidc.reserved_labels
    for claims in (_PERSON, _JOB):
        _check_grant(oidc, claims | {"iss": oidc.issuer})


@cache
def _provider():
    """Its rules, and its signing key."""
    return _oidc_in(OIDC), ECKey.generate_key("P-256", {"kid": "k"})


def _verified(token):
    oidc, key = _provider()
    with (
        mock.patch.object(tokens._SigningKeys, "get", mock.AsyncMock(return_value=KeySet([key]))),
        suppress(tokens.BadTokenError),
    ):
        return asyncio.run(tokens.Verifier(lambda: _NOW_S).verify(oidc, token))
    return None


def check_tokens(data):
    """The input is tried as a token, as its header and as signed claims. Only the last may be accepted."""
    oidc, key = _provider()
    start = b".".join(base64.urlsafe_b64encode(each).rstrip(b"=") for each in (data, *encoded(_PERSON)))
    signature = base64.urlsafe_b64encode(hmac.digest(b"k", start, hashlib.sha512)).rstrip(b"=")
    for unsigned in (data, start + b"." + signature):
        assert _verified(unsigned.decode(errors="surrogateescape")) is None
    token = jws.serialize_compact({"alg": "ES256", "kid": "k"}, data, key)
    with suppress(RefusedError):
        Token.received(token)
    if claims := _verified(token):
        assert claims["exp"] >= _NOW_S - tokens.CLOCK_SKEW_S
        _check_grant(oidc, claims)


_TEAM = """[agents.ci]
"metering.upstream_base_url" = "http://127.0.0.1:9/v1"
"labels.team" = "a"
[[budgets]]
label = "team=a"
limit = "$9"
window = "monthly"
"""
_LEAD = Caller("lead", "key", "lead", ("team", "a"))
_POSTS = {route.path.encode(): route for route in ROUTES if route.method == "POST"}


@cache
def _small_team():
    home = Home.open(scratch() / "team")
    configuration.apply(home, OPERATOR, configuration.Apply(text=_TEAM))
    keys.create_key(home, OPERATOR, keys.CreateKey(agent="ci", name="k", base_url="http://127.0.0.1:9"))
    return home.root


async def _request_in(route, body):
    content = asyncio.StreamReader()
    content.feed_data(body)
    content.feed_eof()
    return await server._request_in(SimpleNamespace(content=content), route)


def check_admin(data):
    """The input is a path and a body. It is refused with our own error, or leaves a team that can be read."""
    path, _, body = data.partition(b" ")
    if (route := _POSTS.get(path)) is None:
        return
    try:
        request = asyncio.run(_request_in(route, body))
    except InvalidError:
        return
    shutil.rmtree(folder := scratch() / "admin", ignore_errors=True)
    home = Home.open(shutil.copytree(_small_team(), folder))
    caller = _LEAD if len(data) % 3 == 0 and _LEAD.may(route.permission) else OPERATOR
    try:
        answer = route.perform(home, caller, request)
    except TallygateError as error:
        answer = Failure(Problem("invalid", str(error)))
    assert server._json(200, answer)
    listing = next(each for each in ROUTES if each.method == "GET" and route.path.startswith(each.path))
    assert server._json(200, listing.perform(home, OPERATOR, listing.request()))


@cache
def _pages():
    sample = SampleLedger(scratch() / "pages.db")
    sample.budget("label:team=*", "dollars", "monthly", 10**10)
    sample.call(sample.start(team="a"))
    return Pages(sample.database, "Pacific/Apia")


def check_pages(data):
    """The input has a page's name and its query, in JSON. It gets a page in which its text stays text."""
    try:
        query = msgspec.json.decode(data, type=dict[str, str])
    except (ValueError, RecursionError):
        return
    status, page = _pages().page(query.pop("name", ""), query.items(), Viewer())
    assert status in (200, 400, 404)
    assert page.encode().count(b"</script>") == page.count("<script")


TOKENS = encoded(_PERSON, _JOB, {"alg": "ES256", "kid": "k", "typ": "JWT", "crit": []})
_BUDGET = {"label": "team=a", "window": "monthly"}
_TERMS = {"action": "warn", "tz": "UTC", "thresholds": "50", "overdraft": "$1", "contact": "Ana"}
_KEY = {"name": "n", "expires": "7d", "tz": "UTC", "label": ["person=a"], "base_url": "http://127.0.0.1:9"}
ADMIN = [
    b"/admin/%s %s" % (path, *encoded(body))
    for path, body in (
        (b"configuration", {"text": _TEAM.replace("$9", "$8"), "source": "a", "prune": True}),
        (b"budgets", _BUDGET | _TERMS | {"amount": "$5"}),
        (b"budgets", {"agent": "ci", "model": "m*", "amount": "5k tokens"}),
        (b"budgets", {"run": "k", "amount": "$1"}),
        (b"budgets/add", _BUDGET | {"amount": "$5"}),
        (b"budgets/remove", _BUDGET | {"unit": "dollars"}),
        (b"keys", _KEY | {"agent": "ci", "budget": "$1"}),
        (b"keys", _KEY | {"role": "lead"}),
        (b"keys/rotate", {"key": "k", "grace": "1h"}),
        (b"keys/suspend", {"key": "k"}),
    )
]
ADDRESSES = encoded(
    *({"name": name, "period": "2026-03", "by": "label:team", "label": "team=a"} for name in PAGES),
    {"name": "runs", "period": "2026-03-01..", "agent": "builder", "page": "1", "order": "cost", "kind": "a"},
    {"name": "spend", "period": "7d", "model": "large", "lacks": "label:a"},
    {"name": "run", "id": "260318-0000000001", "page": "1"},
)
TARGETS = {
    "tokens": Target(check_tokens, TOKENS, words_in(TOKENS, *JSON_WORDS)),
    "rules": Target(check_rules, [OIDC], [*OIDC.split(), b"person_claim", b"https://gitlab.com"]),
    "admin": Target(check_admin, ADMIN, words_in(ADMIN, *JSON_WORDS, *VALUE_WORDS)),
    "pages": Target(check_pages, ADDRESSES, words_in(ADDRESSES, b"..", *VALUE_WORDS)),
}
