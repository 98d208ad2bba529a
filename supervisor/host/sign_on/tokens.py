"""Verify an identity provider's tokens, with the signing keys that it publishes."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from typing import Any

from cachetools import TTLCache
from joserfc import jwt
from joserfc.errors import BadSignatureError, ExpiredTokenError, InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry

from ledger.errors import TallygateError
from supervisor.config.login.provider import discover, unverified_claims
from supervisor.config.login.requests import UnreachableError, fetch
from supervisor.host.sign_on.rules import Claims, Oidc, repository_in

# A key that the provider has withdrawn is trusted for this long at most, while the provider answers.
KEYS_FRESH_S = 300
KEYS_USABLE_S = 86_400
# Tokens with made-up key ids must not turn into a flood of requests to the provider.
REFETCH_AFTER_S = 5
CLOCK_SKEW_S = 30
MAX_TOKEN_CHARACTERS = 32_768
MAX_REMEMBERED_TOKENS = 10_000
_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "Ed25519")

log = logging.getLogger("tallygate")


class BadTokenError(TallygateError):
    """The message may go to an agent, so it holds no part of the token."""


class _SigningKeys:
    """Those of one issuer."""

    def __init__(self, issuer: str, clock: Callable[[], float]) -> None:
        self._issuer, self._clock = issuer, clock
        self._keys: KeySet | None = None
        self._fetched = self._tried = -math.inf
        self._is_failing = False
        self._fetching: asyncio.Task[None] | None = None

    async def get(self, afresh: bool) -> KeySet:
        """A call waits for the provider only if the keys that we have cannot serve it."""
        now = self._clock()
        is_due = (afresh or now - self._fetched > KEYS_FRESH_S) and now - self._tried > REFETCH_AFTER_S
        if is_due and (self._fetching is None or self._fetching.done()):
            self._tried, self._fetching = now, asyncio.create_task(self._fetch())
        # After a quiet time, the keys may have been withdrawn long ago. But a provider that is down is
        # not waited for again and again.
        is_doubtful = now - self._fetched > 2 * KEYS_FRESH_S and not self._is_failing
        if self._fetching and (afresh or is_doubtful or now - self._fetched > KEYS_USABLE_S):
            await asyncio.shield(self._fetching)
        if (
            self._keys is None
            or self._clock() - self._fetched > KEYS_USABLE_S
            or (afresh and self._is_failing)
        ):
            raise UnreachableError("The identity provider cannot be reached, so the token cannot be checked.")
        return self._keys

    async def _fetch(self) -> None:
        try:
            published = await fetch((await discover(self._issuer)).jwks_uri, dict[str, Any])
            self._keys = KeySet.import_key_set({"keys": published["keys"]})
        except (TallygateError, JoseError, ValueError, LookupError, TypeError) as error:
            if not self._is_failing:
                log.warning("The signing keys of %s cannot be fetched: %s", self._issuer, error)
            self._is_failing = True
        else:
            self._fetched, self._is_failing = self._clock(), False

    def close(self) -> None:
        if self._fetching:
            self._fetching.cancel()


class Verifier:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._keys: dict[str, _SigningKeys] = {}
        # Each token's claims, and the signing keys that verified it. Its times are checked at every use.
        self._verified: TTLCache[str, tuple[Claims, KeySet]] = TTLCache(MAX_REMEMBERED_TOKENS, KEYS_FRESH_S)
        # Providers add headers of their own.
        self._registry = JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)

    async def verify(self, oidc: Oidc, token: str) -> Claims:
        """Raises BadTokenError, or UnreachableError if the provider's keys cannot be had."""
        stated, _ = self._verified.get(token, (None, None))
        if stated is None:
            stated = unverified_claims(token) if len(token) <= MAX_TOKEN_CHARACTERS else {}
        issuer = str(stated.get("iss")).rstrip("/")
        if issuer not in oidc.issuers:
            raise BadTokenError("This token is not from an issuer that the gateway trusts.")
        keys = self._keys.setdefault(issuer, _SigningKeys(issuer, self._clock))
        claims = self._signed(token, await keys.get(False)) or self._signed(token, await keys.get(True))
        if claims is None:
            raise BadTokenError("This token is not signed with a key of its issuer.")
        self._check(oidc, claims)
        return claims

    def _signed(self, token: str, keys: KeySet) -> Claims | None:
        """None if newer keys might verify it. A provider with one key need not give that key an id."""
        claims, verified_by = self._verified.get(token, (None, None))
        if verified_by is keys:
            return claims
        try:
            claims = jwt.decode(token, keys, registry=self._registry).claims
        except (InvalidKeyIdError, BadSignatureError):
            return None
        except (JoseError, ValueError, TypeError):
            raise BadTokenError("This token is not signed in a way that the gateway accepts.") from None
        self._verified[token] = claims, keys
        return claims

    def _check(self, oidc: Oidc, claims: Claims) -> None:
        now = self._clock()
        audiences = claims.get("aud")
        if oidc.audience not in (audiences if isinstance(audiences, list) else [audiences]):
            raise BadTokenError("This token is for another audience than the gateway's.")
        needed: Any = {name: {"essential": True} for name in ("sub", "exp", "iat")}
        try:
            jwt.JWTClaimsRegistry(now=int(now), leeway=CLOCK_SKEW_S, **needed).validate(dict(claims))
        except ExpiredTokenError:
            raise BadTokenError("This token has expired.") from None
        except JoseError:
            raise BadTokenError("This token is not valid yet, or it lacks a subject or its times.") from None
        # A job cannot always renew its token, and its service sets the token's life.
        if not repository_in(claims) and claims["iat"] < now - oidc.max_token_age_s - CLOCK_SKEW_S:
            raise BadTokenError("This token is older than the gateway accepts.")

    def close(self) -> None:
        for keys in self._keys.values():
            keys.close()
