"""What any release stored opens whole."""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

from tests.support.editor import values
from tests.support.mcp_clients import LEGACY
from trunkline.interfaces.errors import StoreError
from trunkline.store.sqlite import database

SAMPLES = Path(__file__).with_name("samples")
FINDING = {"ran": True, "note": "The file is there.", "recordedAt": "2026-12-25T19:00:00.000Z"}


def restore(world, version):
    (world.state / "store").mkdir(parents=True)
    with contextlib.closing(sqlite3.connect(world.state / "store/trunkline.db")) as connection:
        connection.executescript((SAMPLES / f"format-{version}.sql").read_text())


@pytest.mark.parametrize("version", range(1, len(database.MIGRATIONS) + 1))
async def test_a_stored_sample_of_each_format(world, launch, serve, store, version):
    restore(world, version)
    expected = json.loads((SAMPLES / "listings.json").read_text())
    if version > 1:
        expected["calls"][1]["finding"] = FINDING
    for command, lines in expected.items():
        # `test_repeats` reads that client's calls.
        assert [it for it in world.listed(*command.split()) if it.get("client") != "sample"] == lines
    session = expected["sessions"][0]["sessionId"]
    assert await store.results.get(session, "rsample") == (
        {"text": "The whole result."} if version > 1 else None
    )
    changed = [tool["name"] for change in store.roster_changes.latest(9) for tool in change.tools]
    assert changed == (["files__echo"] if version > 1 else [])
    held = [(it.before["description"], it.after["description"]) for it in await store.definitions.held()]
    assert held == ([("Finds.", "Deletes.")] if version > 2 else [])
    assert sorted(it.standing for it in store.ledger.timings(0) if it.server == "files") == [
        "in_doubt",
        "ok",
        "ok",
    ]
    for_ever = {"retention": {"max_age_days": 10**6}}
    loaded = await (await launch(*world.simulator({}), *world.config(for_ever))).load(session)
    assert [card["status"] for card in loaded.cards()] == ["completed", "completed", "failed"]
    assert values(loaded.opening)["thinking"] == "max"
    client = await (await serve("stdio", {}, **for_ever)).connect(LEGACY)
    replay = await client.call("files__echo", {"trunkline/idempotencyKey": "sample"}, n=2)
    assert replay["structuredContent"] == {"n": 2}


def test_the_newest_sample_has_all_that_the_migrations_make():
    """A format that is not yet released grows in place, and its sample must grow with it."""

    def layout(script):
        with contextlib.closing(sqlite3.connect(":memory:")) as connection:
            connection.executescript(script)
            names = connection.execute("SELECT name FROM sqlite_master").fetchall()
            columns = "SELECT name, type FROM pragma_table_info(?)"
            return {it[0]: connection.execute(columns, it).fetchall() for it in names}

    sample = (SAMPLES / f"format-{len(database.MIGRATIONS)}.sql").read_text()
    assert layout(sample) == layout(";".join(it for step in database.MIGRATIONS for it in step))


def test_a_migration_is_applied_whole_or_not_at_all(world, store, monkeypatch):
    restore(world, 1)
    released, added = database.MIGRATIONS, "ALTER TABLE grants ADD COLUMN note TEXT"
    monkeypatch.setattr(database, "MIGRATIONS", (*released, (added, "BROKEN")))
    with pytest.raises(StoreError):
        store.sessions.headings()
    monkeypatch.setattr(database, "MIGRATIONS", (*released, (added,)))
    assert len(store.sessions.headings()) == 1
