"""Which tokens are believed, against a provider's real program."""

import base64
import json
import time

import pytest
from joserfc import jwt
from joserfc.jwk import OctKey, RSAKey

from supervisor.config.login.provider import unverified_claims
from supervisor.config.login.requests import UnreachableError
from supervisor.host.sign_on import tokens
from supervisor.host.sign_on.rules import Oidc
from supervisor.host.sign_on.tokens import BadTokenError, Verifier
from tests.identity_provider import AUDIENCE, IdentityProvider


class Checking:
    def __init__(self, provider):
        self.provider, self.ahead_s = provider, 0
        self._oidc = Oidc(provider.url, AUDIENCE)
        self._verifier = Verifier(lambda: time.time() + self.ahead_s)

    async def __call__(self, token):
        return await self._verifier.verify(self._oidc, token)

    def fresh(self):
        return self.provider.token(iat=int(time.time() + self.ahead_s), exp=2**32)


@pytest.fixture
def check():
    with IdentityProvider() as provider:
        yield Checking(provider)


def encoded(document):
    return base64.urlsafe_b64encode(json.dumps(document).encode()).rstrip(b"=").decode()


async def test_the_programs_own_tokens_through_a_rotation_of_its_key(check):
    check.provider.is_plain = True
    old = check.provider.tokens_for("ana")["id_token"]
    assert (await check(old))["sub"] == "ana"
    with pytest.raises(BadTokenError, match="audience"):
        await check(check.provider.tokens_for("ana", "another-client")["id_token"])
    check.provider.rotate_keys()
    check.ahead_s = tokens.REFETCH_AFTER_S + 1
    assert (await check(check.provider.tokens_for("bo")["id_token"]))["sub"] == "bo"
    with pytest.raises(BadTokenError, match="not signed with a key"):
        await check(old)


async def test_tokens_that_are_not_believed(check):
    provider, now = check.provider, int(time.time())
    good = provider.token()
    claims, (head, _, signature) = unverified_claims(good), good.split(".")
    public = OctKey.import_key(json.dumps(provider.key.as_dict(private=False)))
    stranger = RSAKey.generate_key(2048)
    header = {"alg": "RS256", "kid": provider.key.kid}
    for token, cause in [
        (provider.token(aud="other"), "audience"),
        (provider.token(aud=None), "audience"),
        (provider.token(iss=f"{provider.url}/other"), "issuer"),
        (provider.token(iss=None), "issuer"),
        (provider.token(exp=now - 60), "expired"),
        (provider.token(exp=None), "lacks"),
        (provider.token(exp="soon"), "lacks"),
        (provider.token(iat=None), "lacks"),
        (provider.token(nbf=now + 600), "not valid yet"),
        (provider.token(iat=now - 1_000), "older"),
        (f"{encoded({'alg': 'none'})}.{encoded(claims)}.", "not signed"),
        (f"{encoded(header | {'alg': 'none'})}.{encoded(claims)}.{signature}", "not signed"),
        (jwt.encode(header | {"alg": "HS256"}, claims, public), "not signed"),
        (jwt.encode(header | {"jwk": {"kty": "RSA"}}, claims, stranger), "not signed"),
        (f"{head}.{encoded(claims | {'sub': 'bo'})}.{signature}", "not signed"),
        (f"{encoded(header | {'alg': ['RS256']})}.{encoded(claims)}.{signature}", "issuer|not signed"),
        (f"{encoded(header | {'crit': 1})}.{encoded(claims)}.{signature}", "issuer|not signed"),
        (f"{head}.{encoded([])}.{signature}", "issuer"),
        ("eyJ", "issuer"),
        (provider.token(padding="x" * tokens.MAX_TOKEN_CHARACTERS), "issuer"),
    ]:
        with pytest.raises(BadTokenError, match=cause):
            await check(token)
    assert await check(provider.token(aud=["other", AUDIENCE]))
    # A job cannot renew its token, so only the token's own expiry counts.
    assert await check(provider.token(iat=now - 1_000, job_id="1", project_path="acme/shop"))


async def test_unknown_keys_do_not_flood_the_provider(check):
    stranger = RSAKey.generate_key(2048)
    for number in range(5):
        token = jwt.encode({"alg": "RS256", "kid": str(number)}, unverified_claims(check.fresh()), stranger)
        with pytest.raises(BadTokenError):
            await check(token)
    assert check.provider.requests.count("/jwks") < 3


async def test_a_withdrawn_key_is_not_trusted_after_a_quiet_time(check):
    assert await check(check.fresh())
    check.ahead_s = 2 * tokens.KEYS_FRESH_S + 1
    old = check.fresh()
    check.provider.rotate_keys()
    with pytest.raises(BadTokenError):
        await check(old)


async def test_a_token_that_was_believed_still_ages_and_ends_with_its_key(check):
    short, lasting = check.provider.token(exp=int(time.time()) + 60), check.fresh()
    assert await check(short)
    assert await check(lasting)
    check.ahead_s = 120
    with pytest.raises(BadTokenError, match="expired"):
        await check(short)
    check.ahead_s = 2 * tokens.KEYS_FRESH_S + 1
    check.provider.rotate_keys()
    with pytest.raises(BadTokenError, match="not signed"):
        await check(lasting)


async def test_while_the_provider_is_down_known_keys_serve_for_a_day(check):
    check.provider.is_down = True
    with pytest.raises(UnreachableError):
        await check(check.fresh())
    check.provider.is_down, check.ahead_s = False, 10
    assert await check(check.fresh())
    check.provider.is_down, check.ahead_s = True, 3_600
    assert await check(check.fresh())
    check.ahead_s = tokens.KEYS_USABLE_S + 60
    with pytest.raises(UnreachableError):
        await check(check.fresh())
