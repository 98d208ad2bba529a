"""Issue, suspend and revoke keys for clients that Tallygate does not start."""

from collections.abc import Mapping

from sqlalchemy import Connection

from ledger.errors import InvalidError, NotFoundError, WrongStateError
from ledger.rules.budgets import Account, Unit, labels_text
from ledger.rules.key_format import KEY_PREFIX
from ledger.store.stored_budgets import account_of, standings
from ledger.transactions.key_rotation import retired_key, rotate_key
from ledger.transactions.keys import Key, create_key, find_key, issued_to, read_keys, revoke_key
from ledger.transactions.runs import new_run_id, set_own_limit, set_suspended
from ledger.transactions.transaction import Transaction, locked
from supervisor.config.presets import providers
from supervisor.config.registry import registry
from supervisor.config.registry.stored import read_stored
from supervisor.config.settings.settings import limit_in, upstream_names
from supervisor.config.state.home import Home

MAX_NAMED = 10


def no_upstream_text(agent: str) -> str:
    return f"{agent} has no upstream. Run: tallygate agent config set {agent} metering.upstream_base_url URL"


def issue(
    home: Home,
    agent_name: str,
    name: str | None = None,
    expires_ms: int | None = None,
    labels: Mapping[str, str] | None = None,
    budget: tuple[Unit, int] | None = None,
) -> tuple[str, str]:
    """Gives the key's id and the key. The agent's secrets are not read: those are the host's to have."""
    agent = registry.get(home, agent_name)
    given, own = agent.settings(), labels or {}
    named = upstream_names(given)
    if not names_upstream(given):
        raise InvalidError(no_upstream_text(agent.name))
    provider = providers.provider_name(given.get("metering.upstream_base_url", "").strip()) or "".join(
        named[:1]
    )
    account = Account(new_run_id(), agent.name, provider, labels_text({**agent.labels(), **own}))
    with home.database() as database, locked(database) as transaction:
        _check_unused(transaction, name)
        key = create_key(transaction, account, name, expires_ms, labels_text(own))
        if budget:
            set_own_limit(transaction, account.run, *budget)
        return account.run, key


def issue_for_role(
    home: Home, role: str, name: str | None, expires_ms: int | None, labels: Mapping[str, str]
) -> tuple[str, str]:
    """A key for the admin API, which has no agent. Gives its id and the key."""
    account = Account(new_run_id(), "", "", labels_text(labels))
    with home.database() as database, locked(database) as transaction:
        _check_unused(transaction, name)
        return account.run, create_key(transaction, account, name, expires_ms, account.labels, role)


def _check_unused(transaction: Transaction, name: str | None) -> None:
    keys = read_keys(transaction.connection)
    if name and any(name == key.run or (_is_named(key, name) and key.revoked_ms is None) for key in keys):
        raise WrongStateError(f"A key is already named {name}. Revoke that one, or choose another name.")


def rotate(home: Home, wanted: str, grace_ms: int) -> tuple[Key, str, int]:
    """Gives the key, its new secret, and the time at which the old one stops working."""
    with home.database() as database, locked(database) as transaction:
        key = _unexpired_key(transaction, wanted)
        if key.is_sign_on:
            raise WrongStateError("That is a sign-on, which has no secret to replace.")
        return key, rotate_key(transaction, key, grace_ms), transaction.now_ms + grace_ms


def names_upstream(given: Mapping[str, str]) -> bool:
    return bool(upstream_names(given) or given.keys() & {"metering.upstream_base_url", "preset"})


def notes_on(home: Home, key_id: str) -> list[str]:
    """Say so if no budget binds a key, or if it lacks a label that a budget goes by."""
    with home.database(only_reads=True) as database, database.read() as connection:
        account = account_of(connection, key_id)
        over = [each.budget for each in standings(connection, account, database.now_ms(connection))]
    if over or any(map(limit_in, registry.get(home, account.agent).settings())):
        lacking = {each.label for budget in over if (each := budget.scope.unlabelled)}
        return [
            f"This key has no label {label}, so it has a balance of its own under the budget for {label}=*. "
            f"To share one, create it with: --label {label}=VALUE"
            for label in sorted(lacking)
        ]
    command = f"tallygate budget set '$50' --window monthly --agent {account.agent}"
    return [f"No budget limits this key. To set one, run: {command}"]


def live_keys(connection: Connection, now_ms: int) -> list[Key]:
    return [key for key in read_keys(connection) if key.is_live(now_ms)]


def revoke(home: Home, wanted: str) -> Key:
    with home.database() as database, locked(database) as transaction:
        key = _live_key(transaction, wanted)
        if key.is_sign_on:
            raise InvalidError(
                f"{key.name} signs in, and has no key to revoke. Run: tallygate key suspend {key.run}"
            )
        revoke_key(transaction, key)
    return key


def suspend(home: Home, wanted: str, suspended: bool) -> Key:
    """Somebody who signs in is suspended along with their issued keys. Each is resumed by itself."""
    with home.database() as database, locked(database) as transaction:
        key = _unexpired_key(transaction, wanted)
        theirs = issued_to(key, live_keys(transaction.connection, transaction.now_ms)) if suspended else []
        for each in (key, *theirs):
            set_suspended(transaction, each.run, suspended)
    return key


def _unexpired_key(transaction: Transaction, wanted: str) -> Key:
    key = _live_key(transaction, wanted)
    if key.state(transaction.now_ms) == "expired":
        raise WrongStateError(f"That key has expired. Issue another with: tallygate key create {key.agent}")
    return key


def _live_key(transaction: Transaction, wanted: str) -> Key:
    """`wanted` is a key's id, its name, the key itself, or the name of an agent that has just one."""
    keys = read_keys(connection := transaction.connection)
    found = (
        [key for key in keys if wanted in (key.run, key.name)]
        or [key for key in keys if key.agent == wanted]
        or [key for key in keys if _is_named(key, wanted)]
    )
    if not found and wanted.startswith(KEY_PREFIX):
        found = list(
            filter(
                None, [find_key(connection, wanted) or retired_key(connection, wanted, transaction.now_ms)]
            )
        )
    live = [key for key in found if key.revoked_ms is None]
    live = live or [key for key in keys if _is_named(key, wanted) and key.revoked_ms is None]
    if not found:
        raise NotFoundError("There is no such key. List them with: tallygate key list")
    if not live:
        raise WrongStateError("That key is already revoked.")
    if len(live) > 1:
        names = (key.name if key.name and not _is_named(key, wanted) else key.run for key in live)
        raise InvalidError(f"{wanted} has several keys. Name one: {', '.join(names)}")
    return live[0]


def _is_named(key: Key, name: str) -> bool:
    return key.name is not None and key.name.casefold() == name.casefold()


def has_sign_on(home: Home) -> bool:
    return "oidc" in read_stored(home).tables


def notes_on_lasting_keys(keys: list[Key]) -> list[str]:
    """For a gateway that begins to use sign-on."""
    if not (names := [key.name or key.run for key in keys if not (key.is_sign_on or key.expires_ms)]):
        return []
    more = f" and {len(names) - MAX_NAMED:,} more" if len(names) > MAX_NAMED else ""
    return [
        "These keys never expire, and removing their holders at the identity provider will not end them: "
        f"{', '.join(names[:MAX_NAMED])}{more}. Once a holder signs in, run: tallygate key revoke NAME"
    ]
