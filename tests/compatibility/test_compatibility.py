"""No change to the public interface goes unnoticed, and what each release stored opens whole."""

import json
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy
from alembic import command
from alembic.config import Config

from ledger.store.connections import connect
from ledger.store.formats import MIGRATIONS
from ledger.transactions.keys import find_key
from supervisor import Engine
from supervisor.config.state import secrets
from supervisor.config.state.home import Home
from tests.compatibility import stored, surface

FORMATS = sorted(stored.HERE.glob("format-*"))
PROSE = {"note", "notes", "text"}


def test_the_public_interface_is_the_pinned_one():
    pinned, now = set(surface.PINNED.read_text().splitlines()), surface.surface()
    assert sorted(pinned - now) == [], "Removing these needs an upgrade step in CHANGELOG.md."
    assert sorted(now - pinned) == [], "To record the change, run: python -m tests.compatibility.surface"


def as_far_as(now, then):
    """`now` without the fields that were added since `then`, and without sentences, which may be reworded."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {
            name: as_far_as(value, then[name]) for name, value in now.items() if name in then.keys() - PROSE
        }
    if isinstance(now, list) and isinstance(then, list):
        # A budget for each value of a label did not yet bind the runs that lack it.
        if "unlabelled:" not in str(then):
            now = [
                each
                for each in now
                if not (isinstance(each, dict) and "unlabelled:" in str(each.get("scope")))
            ]
        return list(map(as_far_as, now, then)) if len(now) == len(then) else now
    return now


def copy_to_postgres(path, url):
    """The same rows, under the schema that PostgreSQL had at that ledger's revision."""
    engine, tables = connect(url), sqlalchemy.MetaData()
    with closing(sqlite3.connect(path)) as source, engine.begin() as target:
        source.row_factory = sqlite3.Row
        config = Config(attributes={"connection": target})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, source.execute("SELECT version_num FROM alembic_version").fetchone()[0])
        tables.reflect(target)
        for table in tables.sorted_tables:
            target.execute(table.delete())
            for row in source.execute(f'SELECT * FROM "{table.name}"'):
                target.execute(table.insert(), dict(row))
    engine.dispose()
    path.unlink()


@pytest.mark.parametrize("release", FORMATS, ids=lambda path: path.name)
async def test_what_a_release_stored_opens_whole(release, ledger_address, tmp_path):
    folder, url = tmp_path / "state", ledger_address if isinstance(ledger_address, str) else None
    stored.lay_out(release, folder)
    if url:
        copy_to_postgres(folder / "ledger.db", url)
        stored.tallygate(folder, "migrate", ledger=url)
    then = json.loads((release / "answers.json").read_text())
    if release.name == "format-1":
        # It counted two keys that had never been used as runs of unknown usage.
        then[stored.QUESTIONS[0]][0]["unmetered_runs"] -= 2
    assert as_far_as(stored.answers(folder, url, then), then) == as_far_as(then, then)

    home = Home.open(folder, url)
    assert secrets.stored(home.secrets)["GATEWAY_KEY"] == "made-up"
    with home.database() as database, database.read() as connection:
        assert find_key(connection, (release / "made-up-key.txt").read_text().strip()).revoked_ms is None

    # It can be written too: an engine charges the hold that was left open, and the figures still add up.
    async with Engine.open(folder, url):
        pass
    assert len(stored.tallygate(folder, "calls", "--json", ledger=url).splitlines()) == len(then["calls"]) + 1
    assert "consistent" in stored.tallygate(folder, "verify", ledger=url)
