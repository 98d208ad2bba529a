"""Nothing that was released changes, and the newest stored format shows all that can be stored."""

import hashlib
import json
import sqlite3
from contextlib import closing

from ledger.queries.calls import calls
from ledger.queries.plans import plan_of
from ledger.queries.selection import Selection
from ledger.store import schema
from ledger.store.formats import MIGRATIONS
from ledger.store.stored_configuration import read_download
from ledger.transactions.identities import find_identity
from ledger.transactions.key_rotation import retired_key
from supervisor.config.login import saved
from supervisor.config.setup.record import Record
from supervisor.config.state.home import Home
from supervisor.metering.account_defaults_file import account_defaults_in
from tests.compatibility import later_features, stored

# For each released format, the digests of its migration and of its folder. Only add to this table.
RELEASED = {
    1: ("d8d7ea8f25fb6dc2", "b91feca4a84f6049"),
    2: ("9d839a5373516822", "ec4dc286aefc2e3b"),
    3: ("2a01b37204d0dc97", "a65e484432c4b299"),
}


def digest_of(paths):
    return hashlib.sha256(
        b"\0".join(path.read_bytes() for path in sorted(paths) if path.is_file())
    ).hexdigest()[:16]


def test_released_migrations_and_stored_formats_are_unchanged():
    found = {int(folder.name.removeprefix("format-")): folder for folder in stored.HERE.glob("format-*")}
    digests = {
        number: (digest_of(MIGRATIONS.glob(f"versions/{number:04}_*.py")), digest_of(folder.rglob("*")))
        for number, folder in found.items()
    }
    assert digests == RELEASED, "Users' ledgers were made by these. Put a change into a new migration."


def test_the_newest_format_has_a_row_in_each_of_its_tables():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript((stored.HERE / f"format-{max(RELEASED)}/ledger.sql").read_text())
        tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        empty = [
            name
            for name in tables & schema.metadata.tables.keys()
            if not connection.execute(f'SELECT 1 FROM "{name}"').fetchone()
        ]
    assert empty == []


def test_what_no_report_shows_of_format_3_can_be_read(tmp_path, monkeypatch):
    release, folder = stored.HERE / "format-3", tmp_path / "state"
    stored.lay_out(release, folder)
    home = Home.open(folder)
    with home.database() as database, database.read() as connection:
        old_secret = (release / "made-up-rotated-key.txt").read_text().strip()
        assert retired_key(connection, old_secret, 0).name == "rotated"
        assert find_identity(connection, later_features.SUBJECT).role == "viewer"
        assert [each.used for each in plan_of(connection, later_features.PLAN_LOGIN).windows] == [2_000]
        first = next(call for call in calls(connection, Selection()) if call.details.session == "a-session")
        assert (first.details.server_tokens, list(first.details.next_nanos)) == (
            {"docs": 50},
            [3_000, 2_000, 1_000],
        )
        assert json.loads(read_download(connection).text)[0]["id"] == "house"
    assert saved.read(home).url == later_features.GATEWAY
    assert list(Record.read(folder / "shims").programs) == ["claude"]
    defaults = account_defaults_in(folder / "served-unasked.json")
    assert defaults.variants(later_features.UPSTREAM, later_features.DAY) == [later_features.DEFAULT_TIER]
    team = stored.tallygate(folder, "export")
    assert all(each in team for each in ("https://id.example", "the platform team", "other-model"))

    # The transcripts were imported, so no call is added, whether they are read on or read again.
    listed = stored.tallygate(folder, "calls", "--json")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(release / "user/.claude"))
    monkeypatch.setenv("CODEX_HOME", str(release / "user/.codex"))
    for options in ((), ("--again",)):
        assert "Codex" in stored.tallygate(folder, "import", *options)
        assert stored.tallygate(folder, "calls", "--json") == listed
