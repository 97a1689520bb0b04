"""Calls of one turn of the loop share their commits, and none goes on before it is stored."""

import sqlite3
from contextlib import closing

import pytest

from trunkline.config.model import Retention
from trunkline.events import union as ev
from trunkline.hub.calls.gate import allowed
from trunkline.store.journal import Heading
from trunkline.store.ledger import Entry, StoredOutcome
from trunkline.store.store import Store


@pytest.fixture
def store(world):
    with closing(Store(world.state, Retention())) as store:
        assert store.ledger.is_ready()
        yield store


def committed(world, sql):
    """As another process would see it."""
    with closing(sqlite3.connect(world.state / "store" / "trunkline.db")) as database:
        return database.execute(sql).fetchone()[0]


def traced(store):
    store._database.open().set_trace_callback((statements := []).append)
    return statements


async def test_keyed_calls_share_one_sync_and_a_key_still_has_one_holder(world, store):
    statements, heard = traced(store), []
    for name, key in (("a", "one"), ("b", "two"), ("plain", None), ("c", "one")):
        store.ledger.begin(
            Entry(name, None, "n", "s", "t", {}, "digest", key),
            lambda it: heard.append((it and it.entry.id, committed(world, "SELECT count(*) FROM keys"))),
        )
    await store.ledger.settle()
    assert heard == [(None, 2), (None, 2), (None, 2), ("a", 2)]
    commits = [it for it in statements if it == "COMMIT" or "synchronous" in it]
    assert commits == ["PRAGMA synchronous = FULL", "COMMIT", "PRAGMA synchronous = NORMAL"]


async def test_an_engines_cards_are_covered_by_the_sync_and_its_endings_precede_its_answers(world, store):
    journal = store.sessions.create(Heading("thread", "e", "/"), [])
    entries = [Entry(name, "thread", "n", "s", "t", {}, name) for name in "abc"]
    statements, seen = traced(store), []
    stored = "SELECT group_concat(events) FROM journal"
    for entry in entries:
        journal.write(ev.ToolStart(tool_call_id=entry.id, tool_name="n", args={}, server="s"))
        store.ledger.begin(entry, lambda _: seen.append(committed(world, stored).count("tool_start")))
    await store.ledger.settle()
    assert seen == [3, 3, 3]
    before_sync = statements[: statements.index("PRAGMA synchronous = FULL")]
    assert (
        sum("INTO journal" in it for it in before_sync) == sum("INTO journal" in it for it in statements) == 2
    )

    def answer():
        seen.append(committed(world, "SELECT count(ended) FROM calls"))
        journal.write(ev.ToolEnd(tool_call_id="a", tool_name="n", is_error=False, gate=allowed("rule")))

    for entry in entries:
        store.ledger.end(entry, StoredOutcome("ok", {}))
        store.ledger.when_written(entry, answer, is_for_others=False)
    await store.ledger.settle()
    assert seen == [3] * 6 and committed(world, stored).count("tool_end") == 3
    journal.close()
