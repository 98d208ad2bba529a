"""Format 3: add the shared configuration, the audit trail, top-ups, discounts, plans and imported calls.

No entry is changed.
"""

import json

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_SERIES_AT_ONCE = 1_000


def upgrade() -> None:
    _add_configuration_and_audit()
    op.add_column("runs", sa.Column("ending", sa.Text(), nullable=True))
    _add_imports()
    _index_scopes()
    _key_events_by_limit()
    _extend_budgets()
    _add_statements()
    _add_plans()
    op.add_column("keys", sa.Column("role", sa.Text()))


def _is_sqlite() -> bool:
    return op.get_bind().dialect.name == "sqlite"


def _add_configuration_and_audit() -> None:
    op.add_column("head", sa.Column("configuration", sa.BigInteger(), nullable=False, server_default="0"))
    op.create_table(
        "configuration",
        *(sa.Column(name, sa.Text(), primary_key=True) for name in ("section", "name")),
        sa.Column("value", sa.Text(), nullable=False),
    )
    op.create_table(
        "retired_keys",
        sa.Column("digest", sa.Text(), primary_key=True),
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("until_ms", sa.BigInteger(), nullable=False),
    )
    row_id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.create_table(
        "audit",
        sa.Column("id", row_id, primary_key=True, autoincrement=False),
        sa.Column("at_ms", sa.BigInteger(), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("actor", "origin", "action", "subject")),
        *(sa.Column(name, sa.Text()) for name in ("before", "after")),
    )


def _extend_budgets() -> None:
    """Add overdrafts, contacts, top-ups, and the models that calls asked for."""
    op.add_column("budgets", sa.Column("overdraft", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("budgets", sa.Column("contact", sa.Text()))
    op.create_table(
        "top_ups",
        *(sa.Column(name, sa.Text(), primary_key=True) for name in ("scope", "unit")),
        *(
            sa.Column(name, sa.BigInteger(), primary_key=True, autoincrement=False)
            for name in ("start_ms", "end_ms")
        ),
        sa.Column("amount", sa.BigInteger(), nullable=False),
    )
    unique = "agent labels provider model tier kind basis outcome priced_by credential marks inherited asked"
    with op.batch_alter_table("series") as series:
        series.add_column(sa.Column("asked", sa.Text(), nullable=False, server_default=""))
        series.add_column(sa.Column("discount", sa.Text(), nullable=False, server_default=""))
        series.drop_constraint("series_once", type_="unique")
        if _is_sqlite():
            series.create_unique_constraint("series_once", [*unique.split(), "discount"])
        else:
            series.create_index("series_by_labels", ["labels"], postgresql_using="hash")


def _add_statements() -> None:
    op.create_table(
        "printed_statements",
        sa.Column("subject", sa.Text(), primary_key=True),
        sa.Column("number", sa.BigInteger(), primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("at_ms", "cost_nanos")),
        sa.Column("costs", sa.Text()),
    )
    op.create_table(
        "bill_checks",
        sa.Column("provider", sa.Text(), primary_key=True),
        sa.Column("day_ms", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("at_ms", sa.BigInteger(), nullable=False),
        sa.Column("bill_nanos", sa.BigInteger()),
        sa.Column("agrees", sa.Boolean(), nullable=False),
        sa.Column("costs", sa.Text(), nullable=False),
    )


def _add_imports() -> None:
    op.create_table(
        "transcripts",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("state", sa.Text(), nullable=False),
    )
    row_id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.create_table(
        "imported_calls",
        sa.Column("key", row_id, primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("call", "tokens")),
        sa.Column("priced", sa.Boolean(), nullable=False),
    )


def _add_plans() -> None:
    op.create_table(
        "plan_logins",
        sa.Column("login", sa.Text(), primary_key=True),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("plan", "provider", "reading")),
        sa.Column("at_ms", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "plan_uses",
        *(sa.Column(name, sa.Text(), primary_key=True) for name in ("plan", "provider", "window")),
        sa.Column("resets_ms", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("run", sa.Text(), primary_key=True),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("weight", "rise")),
    )
    op.create_index("plan_uses_by_run", "plan_uses", ["run"])
    # Earlier balances counted a subscription's calls as money. Each is worked out afresh when it is needed.
    op.execute("DELETE FROM balances WHERE EXISTS (SELECT 1 FROM series WHERE credential = 'subscription')")


def _index_scopes() -> None:
    op.create_index("rollups_by_series", "rollups", ["series", "run", "start_ms", "grain_ms"])
    table = op.create_table(
        "series_scopes",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("value", sa.Text(), primary_key=True),
        sa.Column("series", sa.BigInteger(), primary_key=True, autoincrement=False),
        sqlite_with_rowid=False,
    )
    following = sa.text(
        "SELECT id, agent, labels, inherited FROM series WHERE id > :after ORDER BY id LIMIT :most"
    )
    after = -1
    while some := op.get_bind().execute(following, {"after": after, "most": _SERIES_AT_ONCE}).all():
        rows = []
        for series, agent, labels, inherited in some:
            own = (f"label:{key}={value}" for key, value in json.loads(labels).items())
            for scope in {f"agent:{agent}", *own, *json.loads(inherited or "[]")}:
                name, _, value = scope.partition("=")
                rows.append({"name": name, "value": value, "series": series})
        op.bulk_insert(table, rows)
        after = some[-1].id


def _key_events_by_limit() -> None:
    op.rename_table("events", "earlier_events")
    if not _is_sqlite():
        # The new table's key should get the usual name.
        op.drop_constraint("events_pkey", "earlier_events", type_="primary")
    table = op.create_table(
        "events",
        *(sa.Column(name, sa.Text(), primary_key=True) for name in ("scope", "unit", "window", "only_run")),
        sa.Column("start_ms", sa.BigInteger(), primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Text(), primary_key=True) for name in ("kind", "detail")),
        sa.Column("limit", sa.BigInteger(), primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("agent", "run", "action")),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("at_ms", "spent")),
    )
    names = ", ".join(f'"{column.name}"' for column in table.c)
    op.execute(f"INSERT INTO events ({names}) SELECT {names} FROM earlier_events")
    op.drop_table("earlier_events")
