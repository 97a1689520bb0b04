"""Keys and repeats know a call by its server, its original tool name and its arguments by value."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.hubs import CallListener
from tests.support.memory_hubs import memory_hub, plan
from trunkline.events.verdict import Reach
from trunkline.interfaces.outcome import INVALID
from trunkline.store.ledger import Entry, StoredOutcome, died

DB, RENAMED = {"db": {}}, {"db": {"prefix": "new"}}
RELEASED_DIGEST = "51d4a2ce1918ff2448d068524438e4f4"
"""What the first release stored for `db__drop` with `{"n": 10}`."""


async def store_as_released(hub, ending, key=None):
    entry = Entry("old", hub.ledger_scope.session, "db__drop", "db", "drop", {"n": 10}, RELEASED_DIGEST, key)
    hub.ledger_scope.ledger.begin(entry, lambda holder: None)
    await hub.ledger_scope.ledger.settle()
    hub.ledger_scope.ledger.end(entry, ending or died(entry))


async def begun(hub, *arguments, **tools_arguments):
    """A call that the ledger has had its say on."""
    caller = CallListener(hub, *arguments, **tools_arguments)
    await hub.ledger_scope.ledger.settle()
    return caller


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ({"n": 10}, {"n": 10.0}, True),
        ({"a": [{"n": -0.0}], "b": 2**70}, {"b": float(2**70), "a": [{"n": 0}]}, True),
        ({"n": 1}, {"n": True}, False),
        ({"n": 10}, {"n": "10"}, False),
        ({"n": 2**53 + 1}, {"n": float(2**53)}, False),
    ],
)
async def test_a_call_in_doubt_is_known_by_value_after_its_prefix_is_edited(world, first, second, is_same):
    async with memory_hub(world, plan(DB), session="s") as (hub, running):
        await begun(hub, "db__drop", **first)
        running["db"].requests[0].fail()
        await hub.reconfigure(plan(RENAMED | {"other": {"prefix": "db"}}))
        assert (await begun(hub, "new__drop", **second)).call.awaits_user == is_same
        for other in ("new__peek", "db__drop"):
            assert not (await begun(hub, other, **first)).call.awaits_user


@pytest.mark.parametrize("is_released", [False, True], ids=["stored now", "stored by the first release"])
async def test_a_key_replays_under_any_name_and_after_its_tool_has_left(world, is_released):
    async with memory_hub(world, plan(DB)) as (hub, running):
        if is_released:
            await store_as_released(hub, StoredOutcome("ok", {"content": []}), "key")
        else:
            await begun(hub, "db__drop", "key", n=10)
            running["db"].requests.pop().answer()
        for servers, name in ((DB, "db__drop"), (RENAMED, "new__drop"), ({}, "db__drop")):
            await hub.reconfigure(plan(servers))
            assert (await CallListener(hub, name, "key", n=10.0)).replay
            assert (await CallListener(hub, name, "key", n=11)).error_code == INVALID
            assert (await CallListener(hub, name.replace("drop", "peek"), "key", n=10)).error_code == INVALID
        assert running["db"].requests == []


async def test_a_round_takes_over_a_key_that_the_first_release_stored(world):
    async with memory_hub(world, plan(DB)) as (hub, running):
        await store_as_released(hub, StoredOutcome("input_required", {"resultType": "input_required"}), "key")
        next_round = await begun(hub, "db__drop", "key", Reach.HEARD, n=10)
        running["db"].requests[0].answer()
        assert ((await next_round).status, (await next_round).replay) == ("ok", None)
        assert (await CallListener(hub, "db__drop", "key", n=10)).replay


@pytest.mark.parametrize(("servers", "name"), [(DB, "db__drop"), (RENAMED, "new__drop")])
async def test_a_doubt_that_the_first_release_stored_asks_until_a_repeat_is_answered(world, servers, name):
    async with memory_hub(world, plan(servers), session="s") as (hub, running):
        await store_as_released(hub, None)
        with closing(sqlite3.connect(world.state / "store" / "trunkline.db")) as database, database:
            database.execute("UPDATE calls SET guard = 'session s'")  # As the migration does.
        for end in ("fail", "answer"):
            repeat = await begun(hub, name, n=10.0)
            repeat.call.settle(repeat.options["allow_once"])
            await hub.ledger_scope.ledger.settle()
            getattr(running["db"].requests.pop(), end)()
        assert not (await begun(hub, name, n=10)).call.awaits_user
