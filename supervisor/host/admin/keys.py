"""Issue, list, rotate, suspend and revoke keys."""

import json
import re
import time
from collections.abc import Sequence

from msgspec import Struct, field

from ledger.errors import InvalidError, PolicyError
from ledger.rules.key_format import KEY_PREFIX
from ledger.rules.scopes import EACH_VALUE
from ledger.rules.windows import DAY_MS, timestamp_text
from ledger.transactions.keys import Key, issued_to, read_keys
from supervisor.config.planning.key_clients import client_notes, client_variables
from supervisor.config.registry import issued_keys, registry
from supervisor.config.settings import settings, values
from supervisor.config.settings.options import parse_option
from supervisor.config.state.home import Home
from supervisor.host.admin.leads import Lead
from supervisor.host.admin.operations import Operation, Request
from supervisor.host.sign_on.roles import ROLES, Caller, Role
from supervisor.output.budgets import minute_text
from supervisor.reports.query import future_ms

SIGN_ON_KEY_DAYS = 90


class CreateKey(Request, kw_only=True):
    """It has an `agent` or a `role`. `base_url` is where its holder reaches the gateway, if not here."""

    agent: str | None = None
    role: str | None = None
    name: str | None = None
    expires: str | None = None
    tz: str = "UTC"
    label: list[str] = field(default_factory=list)
    budget: str | None = None
    base_url: str = ""


class NamedKey(Request, kw_only=True):
    """`key` is its id or name."""

    key: str


class RotateKey(NamedKey, kw_only=True):
    """The old secret works for as long as `grace`, such as `1h`."""

    grace: str = "0"


class NewKey(Struct):
    """`key` is shown only this once. `variables` are for its holder to export."""

    id: str
    agent: str | None
    role: Role | None
    base_url: str
    key: str
    variables: dict[str, str]
    notes: list[str]


class Rotated(Struct):
    id: str
    agent: str | None
    key: str
    old_key_ends_at: str
    notes: list[str]


class KeyChanged(Struct):
    id: str
    text: str


class ListedKey(Struct):
    """Somebody who signs in is listed too, and has no `hint`."""

    id: str
    agent: str | None
    role: str | None
    hint: str | None
    name: str | None
    state: str
    labels: dict[str, str]
    created_at: str | None
    revoked_at: str | None
    expires_at: str | None
    last_used_at: str | None


class KeyList(Struct):
    keys: list[ListedKey]


def create_key(home: Home, caller: Caller, request: CreateKey) -> NewKey:
    """Issue a key for an agent, or a key with a role, which cannot call a model."""
    if (request.agent is None) == (request.role is None):
        raise InvalidError("Give either an AGENT, for a key that calls models, or --role, for the admin API.")
    name = None if request.name is None else parse_option("--name", values.label, request.name)
    labels, url = _labels(request.label), parse_option("--url", values.base_url, request.base_url)
    budget = None if request.budget is None else parse_option("--budget", values.amount, request.budget)
    lead, agent, role, notes = Lead.of(home, caller), None, None, []
    expires_ms, why = _expiry(home, request, is_lead=lead is not None)
    if request.agent is None:
        role = parse_option("--role", values.one_of(ROLES), request.role or "")
        if lead:
            raise PolicyError("Only an admin may issue a key with a role.")
        if budget or len(labels) != (role == "lead"):
            raise InvalidError(
                "A lead's key needs one --label, the one that it leads. Other roles take no label, and no "
                "role takes --budget."
            )
        key_id, key = issued_keys.issue_for_role(home, role, name, expires_ms, labels)
    else:
        agent = values.name(request.agent)
        if lead:
            labels = lead.labels_for_key(agent, labels)
        if lead and budget:
            # It takes the place of the budgets for each run.
            lead.check_within(budget[0], "per_run", budget[1])
        # A fault in the agent's upstreams must show before there is a key that nobody has seen.
        _variables(home, agent, url, "")
        key_id, key = issued_keys.issue(home, agent, name, expires_ms, labels, budget)
        notes = issued_keys.notes_on(home, key_id)
    if expires_ms is not None:
        notes.insert(0, f"It expires at {minute_text(timestamp_text(expires_ms))}.{why}")
    notes.insert(0, f"The key is shown only this once. To revoke it, run: tallygate key revoke {key_id}")
    variables = _variables(home, agent, url, key)
    return NewKey(key_id, agent, role, url, key, variables, [*notes, *client_notes(variables)])


def _expiry(home: Home, request: CreateKey, is_lead: bool) -> tuple[int | None, str]:
    """When the key expires, and a sentence on why if nobody asked for that.

    The identity provider does not tell us of somebody who leaves, so under sign-on a key ends by itself.
    """
    now_ms, expires_ms = time.time_ns() // 10**6, None
    if request.expires is not None and request.expires.strip().lower() != "never":
        expires_ms = future_ms("--expires", request.expires, now_ms, values.timezone(request.tz))
    if not issued_keys.has_sign_on(home):
        return expires_ms, ""
    usual_ms = now_ms + SIGN_ON_KEY_DAYS * DAY_MS
    if request.expires is None:
        return usual_ms, (
            f" Under sign-on a key lasts {SIGN_ON_KEY_DAYS} days, because removing its holder at the "
            f"identity provider does not end it.{'' if is_lead else ' For a service, use --expires never.'}"
        )
    if is_lead and (expires_ms is None or expires_ms > usual_ms):
        raise PolicyError(f"Only an admin may issue a key that lasts more than {SIGN_ON_KEY_DAYS} days.")
    return expires_ms, ""


def _labels(typed: Sequence[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for key, value in (parse_option("--label", values.label_pair, each) for each in typed):
        if value == EACH_VALUE:
            raise InvalidError(f"--label: {key}=* is for a budget. Give the key a value of its own.")
        if labels.setdefault(key, value) != value:
            raise InvalidError(f"--label: {key} is given twice, and a key has one value for each label.")
    settings.checked({f"labels.{key}": value for key, value in labels.items()})
    return labels


def _variables(home: Home, agent: str | None, url: str, key: str) -> dict[str, str]:
    return client_variables(registry.get(home, agent), url, key) if agent else {"TALLYGATE_KEY": key}


def _wanted(home: Home, caller: Caller, request: NamedKey, frees: bool = False) -> str:
    """An operation that `frees` a key could undo its suspension."""
    wanted = values.line(request.key)
    if (lead := Lead.of(home, caller)) is None:
        return wanted
    key = lead.key_named(wanted)
    if frees:
        lead.check_not_suspended_by_others(key)
    return key.run


def _whose(key: Key) -> str:
    if key.is_sign_on:
        return f"{key.run} of {key.name}"
    named = f"{key.run} ({key.name})" if key.name else key.run
    return f"{named} of {key.agent}" if key.agent else f"{named} of the role {key.role}"


def rotate_key(home: Home, caller: Caller, request: RotateKey) -> Rotated:
    """Give a key a new secret. It keeps its id, name, spend and limits."""
    grace_ms = parse_option("--grace", _grace_ms, request.grace)
    found, secret, until_ms = issued_keys.rotate(home, _wanted(home, caller, request), grace_ms)
    ends_at = timestamp_text(until_ms)
    ending = f"works until {minute_text(ends_at)}" if grace_ms else "no longer works"
    notes = [f"The new key is shown only this once. The old one {ending}."]
    if found.expires_ms is not None:
        notes.append(f"The key still expires at {minute_text(timestamp_text(found.expires_ms))}.")
    return Rotated(found.run, found.agent or None, secret, ends_at, notes)


def _grace_ms(text: str) -> int:
    return 0 if re.fullmatch(r"0+ ?[a-z]*", text.strip().lower()) else round(values.duration_s(text) * 1000)


def revoke_key(home: Home, caller: Caller, request: NamedKey) -> KeyChanged:
    """Revoke a key, from its next call on every replica."""
    key = issued_keys.revoke(home, _wanted(home, caller, request, frees=True))
    return KeyChanged(key.run, f"Revoked key {_whose(key)}.")


def suspend_key(home: Home, caller: Caller, request: NamedKey) -> KeyChanged:
    """Refuse a key, or somebody who signs in, from the next request on every replica."""
    key = issued_keys.suspend(home, _wanted(home, caller, request), True)
    text = f"Suspended key {_whose(key)}. To undo that, run: tallygate key resume {key.run}"
    if theirs := _suspended_keys_of(home, key):
        text += f"\nTheir issued keys are suspended too: {theirs}"
    return KeyChanged(key.run, text)


def _suspended_keys_of(home: Home, holder: Key) -> str:
    with home.database(only_reads=True) as database, database.read() as connection:
        theirs = issued_to(holder, issued_keys.live_keys(connection, database.now_ms(connection)))
    return ", ".join(each.name or each.run for each in theirs if each.suspended)


def resume_key(home: Home, caller: Caller, request: NamedKey) -> KeyChanged:
    """End a suspension."""
    key = issued_keys.suspend(home, _wanted(home, caller, request, frees=True), False)
    text = f"Key {_whose(key)} can {'spend' if key.agent else 'be used'} again."
    if theirs := _suspended_keys_of(home, key):
        text += f"\nTheir issued keys stay suspended until you resume each: {theirs}"
    return KeyChanged(key.run, text)


def list_keys(home: Home, caller: Caller, request: Request) -> KeyList:
    """The keys, and the people and repositories that have signed in."""
    lead = Lead.of(home, caller)
    with home.database(only_reads=True) as database, database.read() as connection:
        now_ms = database.now_ms(connection)
        return KeyList([_listed(key, now_ms) for key in (lead.keys if lead else read_keys(connection))])


def _listed(key: Key, now_ms: int) -> ListedKey:
    times = (key.created_ms, key.revoked_ms, key.expires_ms, key.last_used_ms)
    return ListedKey(
        key.run,
        key.agent or None,
        key.role,
        None if key.is_sign_on else f"{KEY_PREFIX}…{key.hint}",
        key.name,
        key.state(now_ms),
        json.loads(key.labels or "{}"),
        *(None if at_ms is None else timestamp_text(at_ms) for at_ms in times),
    )


LIST = Operation("GET", "/admin/keys", "read keys", Request, KeyList, list_keys)
CREATE = Operation("POST", "/admin/keys", "change keys", CreateKey, NewKey, create_key)
ROTATE = Operation("POST", "/admin/keys/rotate", "change keys", RotateKey, Rotated, rotate_key)
SUSPEND = Operation("POST", "/admin/keys/suspend", "change keys", NamedKey, KeyChanged, suspend_key)
RESUME = Operation("POST", "/admin/keys/resume", "change keys", NamedKey, KeyChanged, resume_key)
REVOKE = Operation("POST", "/admin/keys/revoke", "change keys", NamedKey, KeyChanged, revoke_key)
