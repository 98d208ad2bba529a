"""The configuration that every engine on a ledger shares. Budgets have a table of their own."""

import json
from typing import Any, Literal, NamedTuple, get_args

from sqlalchemy import Connection, select

from ledger.rules.price_download import Download
from ledger.store import schema

Section = Literal["agents", "prices", "tables", "discounts"]


class Stored(NamedTuple):
    """`version` rises with every change."""

    version: int
    # Each agent's settings as text. A credential is there only as `secret:NAME`.
    agents: dict[str, dict[str, str]]
    # Each model's own rates as text, by its name in lower case.
    prices: dict[str, dict[str, str]]
    # The other tables of the team file, such as `oidc`.
    tables: dict[str, dict[str, Any]]
    # Each provider's discounts, by the day on which they begin.
    discounts: dict[str, dict[str, str]]


def configuration_version(connection: Connection) -> int:
    return int(connection.execute(select(schema.head.c.configuration)).scalar_one())


def read_configuration(connection: Connection) -> Stored:
    sections: dict[str, dict[str, Any]] = {section: {} for section in get_args(Section)}
    query = select(schema.configuration).where(schema.configuration.c.section.in_(sections))
    for section, name, value in sorted(map(tuple, connection.execute(query))):
        sections[section][name] = json.loads(value)
    return Stored(configuration_version(connection), **sections)


def read_entry(
    connection: Connection, section: Section | Literal["downloads"], name: str
) -> dict[str, Any] | None:
    """Downloads are large, so they are read only one by one."""
    table = schema.configuration
    text = connection.scalar(select(table.c.value).where(table.c.section == section, table.c.name == name))
    return None if text is None else dict(json.loads(text))


def read_download(connection: Connection) -> Download | None:
    entry = read_entry(connection, "downloads", "prices")
    return None if entry is None else Download(**entry)
