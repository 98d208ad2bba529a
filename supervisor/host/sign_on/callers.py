"""Tell who has sent a request, from its key or its token."""

import asyncio
import json
from collections.abc import Callable
from typing import TypeVar, cast

from aiohttp import web
from cachetools import TTLCache
from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from ledger.errors import UnwritableError
from ledger.rules.budgets import Account, labels_text
from ledger.rules.key_format import KEY_PREFIX
from ledger.transactions import audit
from ledger.transactions.identities import find_identity, record_identity
from ledger.transactions.key_rotation import live_key
from ledger.transactions.keys import Key
from ledger.transactions.transaction import locked
from meter.charging.proxy_replies import ProxyReply, ProxyReplyError
from meter.transport.credentials import JWT_PREFIX, presented_key
from supervisor.config.login.requests import UnreachableError
from supervisor.host.sign_on.roles import Caller, Label, Role
from supervisor.host.sign_on.rules import Grant, Oidc, grant_for, oidc_from
from supervisor.host.sign_on.tokens import MAX_REMEMBERED_TOKENS, BadTokenError, Verifier
from supervisor.metering.service import MeteringService

# Strangers' keys must not take the threads and connections that the engine needs.
LOOKUPS_AT_ONCE = 2
MAX_RECORDED = 10_000
RECORD_AGAIN_S = 60
REMEMBER_TOKEN_S = 900

_T = TypeVar("_T")


class Callers:
    """Its methods raise a refusal for a request that is nobody's, or that cannot be checked just now."""

    def __init__(self, metering: MeteringService) -> None:
        self._metering = metering
        self._verifier = Verifier()
        self._lookups = asyncio.Semaphore(LOOKUPS_AT_ONCE)
        # Jobs of one repository may match different rules at once, and must not rewrite its key at each call.
        self._recorded: TTLCache[object, bool] = TTLCache(MAX_RECORDED, RECORD_AGAIN_S)
        # The key that each token stands for, and the version of the configuration under which it was found.
        self._keys: TTLCache[str, tuple[Key, int]] = TTLCache(MAX_REMEMBERED_TOKENS, REMEMBER_TOKEN_S)
        self._table: object = None
        self._reserved: frozenset[str] = frozenset()
        self._oidc: Oidc | None = None

    async def identify(self, request: web.BaseRequest) -> Caller:
        """The caller's name, role and `selection` of spend. A suspended caller is refused."""
        presented = presented_key(request.headers, "", (KEY_PREFIX, JWT_PREFIX)) or ""
        key, leads = None, None
        if presented.startswith(JWT_PREFIX):
            key, leads = await self.signed_in(presented)
        elif presented:
            now_ms = self._metering.database.now_ms
            key = await self.read(lambda connection: live_key(connection, presented, now_ms(connection)))
        if key is None:
            raise ProxyReplyError(ProxyReply.UNKNOWN_KEY)
        if key.suspended:
            raise ProxyReplyError(ProxyReply.SUSPENDED)
        labels, role = json.loads(key.labels or "{}"), cast(Role | None, key.role)
        if role == "lead" and not key.is_sign_on:
            [leads] = labels.items()
        return Caller(key.name or key.run, key.run, role, leads, key.agent or None, labels, key.is_sign_on)

    async def oidc(self) -> Oidc | None:
        """As it is stored now."""
        if not await self._metering.configuration.refresh():
            raise ProxyReplyError(ProxyReply.UNWRITABLE)
        return self.oidc_in_copy()

    def oidc_in_copy(self) -> Oidc | None:
        if (table := self._metering.configuration.stored.tables.get("oidc")) is not self._table:
            self._oidc, self._table = None if table is None else oidc_from(table), table
            self._reserved = self._oidc.reserved_labels if self._oidc else frozenset()
        return self._oidc

    @property
    def reserved_labels(self) -> frozenset[str]:
        """Those that no call may carry in its header."""
        self.oidc_in_copy()
        return self._reserved

    async def remembered(self, token: str, afresh: bool) -> Key | None:
        """The key that `signed_in` gave for a token, if the token and that configuration still hold.

        Such a key ends only with a change of the configuration. Unless `afresh`, the ledger is not asked
        whether there was one, since a call's hold checks that. The hold also checks for a suspension.
        """
        key, version = self._keys.get(token, (None, None))
        if key is None or (oidc := await self.oidc() if afresh else self.oidc_in_copy()) is None:
            return None
        try:
            await self._verifier.verify(oidc, token)
        except (BadTokenError, UnreachableError):
            return None
        return key if version == self._metering.configuration.version else None

    async def signed_in(self, token: str) -> tuple[Key, Label | None]:
        """The key that stands for a token's holder under the present rules, and the label they lead."""
        if (oidc := await self.oidc()) is None:
            raise ProxyReplyError(ProxyReply.UNKNOWN_KEY)
        version = self._metering.configuration.version
        try:
            grant = grant_for(oidc, await self._verifier.verify(oidc, token))
        except BadTokenError as error:
            raise ProxyReplyError(ProxyReply.BAD_TOKEN, str(error)) from None
        except UnreachableError:
            raise ProxyReplyError(ProxyReply.NO_SIGNING_KEYS) from None
        if grant is None:
            raise ProxyReplyError(ProxyReply.NO_RULE)
        key = await self.read(lambda connection: find_identity(connection, grant.subject))
        facts = (grant.name, grant.agent or "", labels_text(grant.labels), grant.role)
        is_changed = key and (key.name, key.agent, key.labels, key.role) != facts
        if (
            key is None
            or key.revoked_ms is not None
            or (is_changed and (key.run, facts) not in self._recorded)
        ):
            key = await asyncio.to_thread(self._record, grant)
            self._recorded[key.run, facts] = True
        # What the caller gets comes from this token alone, whichever was recorded last.
        key = key._replace(name=grant.name, agent=facts[1], labels=facts[2], role=grant.role)
        self._keys[token] = key, version
        # The rules may have changed while we waited.
        return (key, grant.leads) if self.oidc_in_copy() == oidc else await self.signed_in(token)

    def _record(self, grant: Grant) -> Key:
        account, database = (
            Account("", grant.agent or "", "", labels_text(grant.labels)),
            self._metering.database,
        )
        try:
            with (
                audit.acting_as(audit.automatic()._replace(name="(sign-on)")),
                locked(database) as transaction,
            ):
                record_identity(transaction, grant.subject, grant.name, account, grant.role)
            with database.read() as connection:
                return cast(Key, find_identity(connection, grant.subject))
        except (UnwritableError, SQLAlchemyError):
            raise ProxyReplyError(ProxyReply.UNWRITABLE) from None

    async def read(self, query: Callable[[Connection], _T]) -> _T:
        try:
            async with self._lookups:
                return await self._metering.read(query)
        except SQLAlchemyError:
            raise ProxyReplyError(ProxyReply.UNWRITABLE) from None

    def close(self) -> None:
        self._verifier.close()
