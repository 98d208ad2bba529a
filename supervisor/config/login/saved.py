"""The login that `tallygate login` saved. It is one stored secret, so it is encrypted as the others are."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import msgspec

from ledger.errors import WrongStateError
from ledger.store.file_locks import wait_for_lock
from supervisor.config.login import SECRET, is_saved
from supervisor.config.login.provider import Client, Tokens, unverified_claims
from supervisor.config.login.requests import RefusedError, UnreachableError, wait_for
from supervisor.config.state import secret_file
from supervisor.config.state.home import Home
from supervisor.process.private_files import open_private

LOCK_WAIT_S = 25
RETRY_AFTER_S = 30


class Token(msgspec.Struct, frozen=True):
    """Its times count from when we got it, so a clock that is wrong does no harm."""

    text: str
    renew_at: float
    expires_at: float

    @classmethod
    def received(cls, text: str, max_age_s: float = float("inf")) -> Self:
        claims, now = unverified_claims(text), time.time()
        try:
            life_s = min(float(claims["exp"]) - float(claims["iat"]), max_age_s)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise RefusedError("The identity provider's token does not say when it expires.") from None
        return cls(text, now + life_s / 2, now + life_s)


class Login(msgspec.Struct, frozen=True):
    url: str
    client: Client
    token_endpoint: str
    refresh_token: str | None
    token: Token

    def renewed_by(self, tokens: Tokens) -> "Login":
        token = Token.received(tokens.for_audience(self.client.audience), self.client.max_token_age_s)
        return msgspec.structs.replace(
            self, token=token, refresh_token=tokens.refresh_token or self.refresh_token
        )


def read(home: Home) -> Login | None:
    text = secret_file.get(home.secrets, SECRET) if is_saved(home) else None
    try:
        return None if text is None else msgspec.json.decode(text, type=Login)
    except msgspec.DecodeError:
        raise WrongStateError("The saved login cannot be read. Run: tallygate login URL") from None


def save(home: Home, login: Login | None) -> None:
    """None removes it."""
    with _locked(home):
        _write(home, login)


def _write(home: Home, login: Login | None) -> None:
    secret_file.change(home.secrets, {SECRET: msgspec.json.encode(login).decode() if login else None})


@contextmanager
def _locked(home: Home) -> Iterator[None]:
    """A provider may accept each refresh token only once, so only one process renews at a time."""
    with open_private(home.root / ".login.lock") as lock:
        wait_for_lock(lock.fileno(), "renewing the login", LOCK_WAIT_S)
        yield


def current_token(home: Home, url: str) -> Token:
    """The token for the gateway at `url`, renewed if half of its life has passed."""
    with _locked(home):
        login = read(home)
        if login is None or login.url != url:
            raise RefusedError(f"You are not signed in to {url}. Run: tallygate login {url}")
        if time.time() >= login.token.renew_at:
            _write(home, login := _renewed(login))
        return login.token


def _renewed(login: Login) -> Login:
    token, replace = login.token, msgspec.structs.replace
    try:
        if login.refresh_token is None:
            if time.time() < token.expires_at:
                return replace(login, token=replace(token, renew_at=token.expires_at))
            raise RefusedError("The identity provider gave no refresh token.")
        grant = {"grant_type": "refresh_token", "refresh_token": login.refresh_token}
        return login.renewed_by(wait_for(login.client.post(login.token_endpoint, Tokens, grant)))
    except RefusedError as error:
        raise RefusedError(f"Your login has ended. {error} Run: tallygate login {login.url}") from None
    except UnreachableError as error:
        if time.time() >= token.expires_at:
            raise UnreachableError(f"Your login cannot be renewed. {error}") from None
        return replace(
            login, token=replace(token, renew_at=min(time.time() + RETRY_AFTER_S, token.expires_at))
        )
