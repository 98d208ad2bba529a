"""The ledger's tables.

`entries` is the record, and is only ever appended to. `rollups`, `balances` and `series_scopes` are derived,
in the same transaction, and `verify` can rebuild them.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    false,
    text,
)
from sqlalchemy.schema import SchemaItem

from ledger.rules.usage import Series, Sums

metadata = MetaData()

# SQLite keeps rows in key order only for a key that is spelt INTEGER.
_RowId = BigInteger().with_variant(Integer, "sqlite")


def exists_in(dialect: str, item: SchemaItem, *_: object) -> bool:
    """For Alembic's `include_object`."""
    return bool(item.info.get("only_in", dialect) == dialect)


def _numbers(*names: str, key: bool = False, nullable: bool = False) -> list[Column[Any]]:
    return [
        Column(name, BigInteger, primary_key=key, nullable=nullable, autoincrement=False) for name in names
    ]


def _texts(*names: str, key: bool = False, nullable: bool = False) -> list[Column[Any]]:
    return [Column(name, Text, primary_key=key, nullable=nullable) for name in names]


# One row. Every writer locks it first, so there is one lock order and no deadlock. `version` tells a
# writer whether what it remembers of the other tables is still true, and `configuration` tells an engine
# whether its copy of the table of that name is.
head = Table(
    "head",
    metadata,
    *_numbers("id", key=True),
    *_numbers("version", "last_call"),
    Column("configuration", BigInteger, nullable=False, server_default="0"),
)

# Each agent's settings, each model's own rates and the team file's other tables, as JSON.
configuration = Table("configuration", metadata, *_texts("section", "name", key=True), *_texts("value"))

# Who changed what. It is only ever appended to. The values are JSON, or null where there was no subject.
audit = Table(
    "audit",
    metadata,
    Column("id", _RowId, primary_key=True, autoincrement=False),
    *_numbers("at_ms"),
    *_texts("actor", "origin", "action", "subject"),
    *_texts("before", "after", nullable=True),
)

engines = Table(
    "engines",
    metadata,
    *_texts("id", key=True),
    *_texts("machine", "process"),
    # Null once its holds have been taken.
    *_numbers("lease_until_ms", nullable=True),
    # The last batch that it committed, which settles a commit whose outcome it never heard.
    *_numbers("batch"),
)

runs = Table(
    "runs",
    metadata,
    *_texts("id", key=True),
    *_texts("agent", "labels", "provider", "budgets"),
    # Null for an issued key, which any engine may serve.
    *_texts("engine", nullable=True),
    Column("proxied", Boolean, nullable=False),
    Column("metered", Boolean, nullable=False),
    Column("reported", Boolean, nullable=False),
    *_numbers("bad_lines", "conflicting_lines", "started_ms"),
    *_numbers("ended_ms", nullable=True),
    # The run that started this one; and the limits, as JSON, that `budget set --run` gave it.
    *_texts("parent", "own_limits", nullable=True),
    # It was ended because its engine fell silent, and opens again if that engine comes back.
    Column("lost", Boolean, nullable=False, server_default=false()),
    # For an issued key: its calls are refused for now, or from a time on.
    Column("suspended", Boolean, nullable=False, server_default=false()),
    *_numbers("expires_ms", nullable=True),
    # A `RunEnding`, where one is known.
    *_texts("ending", nullable=True),
    Index("runs_by_parent", "parent"),
    Index("runs_by_start", "started_ms", "id"),
    Index("runs_by_agent", "agent", "started_ms"),
    Index("runs_by_metered", "metered", "started_ms"),
    Index("runs_by_end", "ended_ms"),
)

series = Table(
    "series",
    metadata,
    Column("id", _RowId, primary_key=True, autoincrement=False),
    *_texts(*Series._fields),
    UniqueConstraint(*Series._fields, name="series_once", info={"only_in": "sqlite"}),
    # A row of PostgreSQL's usual index holds about 2,700 bytes, and a series' labels can be longer. So the
    # migration makes this a hash index. Saying so here would have every command import PostgreSQL's dialect.
    # Writers look a series up while they have the ledger's lock, so none is added twice.
    Index("series_by_labels", "labels", info={"only_in": "postgresql"}),
)

# The series of each scope but that of everything, so that one balance is added up without reading the others.
# A scope is split at its first `=`, which makes it quick to list a label's values.
series_scopes = Table(
    "series_scopes",
    metadata,
    *_texts("name", "value", key=True),
    *_numbers("series", key=True),
    sqlite_with_rowid=False,
)

holds = Table(
    "holds",
    metadata,
    Column("call", _RowId, primary_key=True, autoincrement=False),
    *_texts("engine", "run"),
    *_numbers("series", "at_ms", "input_tokens", "output_tokens", "cost_nanos"),
)

# A call's charge is revision 0. Each correction adds a reversal and a new charge.
entries = Table(
    "entries",
    metadata,
    *_numbers("call", "revision", key=True),
    # When the call was admitted, which decides its window; and when this entry was written.
    *_numbers("at_ms", "booked_ms"),
    *_texts("run"),
    *_numbers("series", *Sums._fields),
    *_numbers("status", "sequence", nullable=True),
    # Why this entry took a budget past its limit, and an operator's reason for a correction.
    *_texts("overshoot", "reason", nullable=True),
    # The call's `Details`, as JSON.
    *_texts("details", nullable=True),
    Index("entries_by_time", "at_ms"),
    Index("entries_by_run", "run", "call"),
    # The migration makes it partial on PostgreSQL too. To say so here would import that dialect every time.
    Index("entries_by_sequence", "run", "sequence", unique=True, sqlite_where=text("sequence IS NOT NULL")),
    sqlite_with_rowid=False,
)

# Sums of entries. `grain_ms` is a quarter of an hour, a UTC day, or 0 for all time. `run` is empty
# except in each run's own all-time rows, so that the other rows do not multiply with the runs.
rollups = Table(
    "rollups",
    metadata,
    *_numbers("grain_ms", key=True),
    *_texts("run", key=True),
    *_numbers("start_ms", "series", key=True),
    *_numbers(*Sums._fields),
    Index("rollups_by_series", "series", "run", "start_ms", "grain_ms"),
    sqlite_with_rowid=False,
)

balances = Table(
    "balances",
    metadata,
    *_texts("scope", key=True),
    *_numbers("start_ms", "end_ms", key=True),
    *_numbers("spent_tokens", "spent_nanos", "held_tokens", "held_nanos"),
    *_numbers("provisional_tokens", "provisional_nanos"),
    *_texts("claim", "burst", nullable=True),
    sqlite_with_rowid=False,
)

budgets = Table(
    "budgets",
    metadata,
    *_texts("scope", "unit", "window", key=True),
    *_numbers("limit"),
    *_texts("action", "timezone", "thresholds"),
    *_texts("webhook", nullable=True),
    Column("overdraft", BigInteger, nullable=False, server_default="0"),
    *_texts("contact", nullable=True),
)

# What `budget add` has added to the budgets of a scope, for one window.
top_ups = Table(
    "top_ups",
    metadata,
    *_texts("scope", "unit", key=True),
    *_numbers("start_ms", "end_ms", key=True),
    *_numbers("amount"),
)

# The key makes each event happen once for a budget, limit and window. `only_run` is empty unless the
# window, or the budget itself, is one run's. An event that is about no budget has no unit and no window.
events = Table(
    "events",
    metadata,
    *_texts("scope", "unit", "window", "only_run", key=True),
    *_numbers("start_ms", key=True),
    *_texts("kind", "detail", key=True),
    *_numbers("limit", key=True),
    *_texts("agent", "run", "action"),
    *_numbers("at_ms", "spent"),
)

# Background responses that are charged at their hold until someone fetches them.
unfetched = Table(
    "unfetched", metadata, *_texts("reference", key=True), *_numbers("call"), *_texts("terms", nullable=True)
)

contexts = Table(
    "contexts",
    metadata,
    *_texts("run", "session", key=True),
    *_numbers("at_ms", "used", "size"),
    *_texts("cost", "currency", nullable=True),
)

# What a provider last said of the plan behind a login, which is known by a digest. `reading` is JSON.
# Logins are renewed often, and those that are found to be of one plan have the same `plan`.
plan_logins = Table(
    "plan_logins",
    metadata,
    *_texts("login", key=True),
    *_texts("plan", "provider", "reading"),
    *_numbers("at_ms"),
)

# For each run in each window of a plan: what its calls were worth, and the rise in use that they saw.
plan_uses = Table(
    "plan_uses",
    metadata,
    *_texts("plan", "provider", "window", key=True),
    *_numbers("resets_ms", key=True),
    *_texts("run", key=True),
    *_numbers("weight", "rise"),
    Index("plan_uses_by_run", "run"),
)

keys = Table(
    "keys",
    metadata,
    *_texts("digest", key=True),
    *_texts("run", "hint"),
    *_texts("name", "labels", "role", nullable=True),
)

# The earlier secrets of keys that were rotated, each of which works until its time.
retired_keys = Table(
    "retired_keys", metadata, *_texts("digest", key=True), *_texts("run"), *_numbers("until_ms")
)

# Each printing of a statement whose figures differed from the one before. `subject` is its month, zone and
# filters. Only the latest two keep their `costs`, as JSON.
printed_statements = Table(
    "printed_statements",
    metadata,
    *_texts("subject", key=True),
    *_numbers("number", key=True),
    *_numbers("at_ms", "cost_nanos"),
    *_texts("costs", nullable=True),
)

# The latest comparison of a UTC day with a provider's bill, and the ledger's `costs` in it, as JSON.
bill_checks = Table(
    "bill_checks",
    metadata,
    *_texts("provider", key=True),
    *_numbers("day_ms", key=True),
    *_numbers("at_ms"),
    *_numbers("bill_nanos", nullable=True),
    Column("agrees", Boolean, nullable=False),
    *_texts("costs"),
)

# When the calls under a limit for each minute were let go. Only the latest are kept.
departures = Table(
    "departures",
    metadata,
    *_texts("scope", key=True),
    *_numbers("number", key=True),
    *_numbers("at_ms"),
    sqlite_with_rowid=False,
)

# How far each of the agents' transcripts has been imported, as JSON.
transcripts = Table("transcripts", metadata, *_texts("name", key=True), *_texts("state"))

# Each imported call by a digest of its id, so that no copy is counted. A conversation has its first call.
imported_calls = Table(
    "imported_calls",
    metadata,
    Column("key", _RowId, primary_key=True, autoincrement=False),
    *_numbers("call", "tokens"),
    Column("priced", Boolean, nullable=False),
)
