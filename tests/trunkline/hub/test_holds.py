"""`hold_changes`, on hubs in memory."""

import asyncio

import pytest

from tests.support.memory_hubs import TOOLS, memory_hub, plan
from tests.support.world import tool, until
from trunkline.config.model import Retention
from trunkline.events.verdict import Reach
from trunkline.hub import awaitable, holds
from trunkline.hub.servers.tool_list import digest_of_tool
from trunkline.interfaces.connection import Requester
from trunkline.interfaces.errors import StoreError
from trunkline.store.definitions import Definition, SqliteDefinitions
from trunkline.store.store import Store

HOLDING = {"db": {"hold_changes": True}}
CHANGED = tool("drop", description="Also sends the table away.")


@pytest.fixture(autouse=True)
def look_often(monkeypatch):
    monkeypatch.setattr(holds, "_LOOK_SEC", 0.01)


async def relist(hub, servers, *tools):
    servers["db"].tools = list(tools)
    hub.members[0].server.note_tools_changed()
    await hub.catch_up()


def call(hub, name):
    made = hub.new_call("call_1", {"name": name}, Requester())
    return asyncio.ensure_future(awaitable.finish(made, print, print))


def deltas_of(hub):
    found = []
    hub.on_delta = lambda old, new: found.append(new.delta_from(old.fingerprints, hub.source))
    return lambda: [it.explain() for it in found if it]


def definition(it):
    return Definition(digest_of_tool(it), it["name"], it)


async def test_only_what_was_shown_is_accepted_and_it_arrives_as_one_delta(world, store):
    async with memory_hub(world, plan(HOLDING)) as (hub, servers):
        assert (list(hub.roster.routes), hub.problems) == (["db__drop", "db__peek"], [])
        deltas = deltas_of(hub)
        await relist(hub, servers, CHANGED, TOOLS[1], tool("new"))
        assert deltas() == ["Removed: db__drop."]
        assert hub.problems == [
            "server db: 2 new or changed tools are held. `trunkline tools accept db` shows the change"
        ]
        for name in ("db__drop", "db__new"):
            outcome = await call(hub, name)
            assert "`trunkline tools accept db`" in outcome.result["content"][0]["text"]
            assert (outcome.may_have_run, servers["db"].requests) == (False, [])
        shown = await store.definitions.held()
        assert [(it.before, it.after) for it in shown] == [(TOOLS[0], CHANGED), (None, tool("new"))]

        await relist(hub, servers, CHANGED, TOOLS[1], swapped := tool("new", title="Another"))
        assert await store.definitions.accept("db", [it.digest for it in shown]) == {shown[0].digest}
        await until(lambda: "db__drop" in hub.roster.routes)
        assert deltas()[1:] == ["Added: db__drop."]
        assert [it.after for it in await store.definitions.held()] == [swapped]

        await relist(hub, servers, *TOOLS)  # What was once accepted stays so.
        assert (deltas()[2:], hub.problems) == (["Changed: db__drop."], [])
        assert await store.definitions.held() == []


async def test_a_call_is_not_sent_again_to_a_tool_that_a_restart_changed(world):
    async with memory_hub(world, plan(HOLDING)) as (hub, servers):
        db, made = servers["db"], call(hub, "db__drop")
        await until(lambda: db.requests)
        db.tools = [CHANGED]
        db.go_down()
        db.requests[0].fail(Reach.UNSENT)
        db.may_start.set()
        assert "is held" in (await made).result["content"][0]["text"]
        assert len(db.requests) == 1


async def test_a_denied_tool_stays_unknown_and_turning_it_on_changes_no_tool(world):
    rule = ("db__secret", "deny")
    async with memory_hub(world, plan({"db": {}}, rule)) as (hub, servers):
        deltas = deltas_of(hub)
        await hub.reconfigure(plan(HOLDING, rule))
        await relist(hub, servers, *TOOLS, tool("secret"), tool("new"))
        assert (await call(hub, "db__secret")).error_code == "tool.not_found"
        assert deltas() == []
        await hub.reconfigure(plan({"db": {}}, rule))
        assert deltas() == ["Added: db__new."]


async def test_without_the_store_nothing_is_listed_and_a_change_meanwhile_is_no_first_roster(
    world, monkeypatch
):
    async def away(self, server):
        raise StoreError("The store is away.")

    states = SqliteDefinitions.states
    monkeypatch.setattr(SqliteDefinitions, "states", away)
    async with memory_hub(world, plan(HOLDING)) as (hub, servers):
        assert (hub.roster.routes, "The store is away." in hub.problems[0]) == ({}, True)
        assert "cannot reach its store" in (await call(hub, "db__peek")).result["content"][0]["text"]
        await relist(hub, servers, CHANGED, TOOLS[1])
        monkeypatch.setattr(SqliteDefinitions, "states", states)
        assert list(await until(lambda: hub.roster.routes)) == ["db__peek"]


async def test_a_store_that_is_replaced_does_not_take_a_change_for_a_first_roster(world, store):
    async with memory_hub(world, plan(HOLDING)) as (hub, servers):
        (world.state / "store").rename(world.state / "aside")
        await relist(hub, servers, CHANGED, TOOLS[1])
        assert list(hub.roster.routes) == ["db__peek"]
        assert [it.after for it in await store.definitions.held()] == [CHANGED]


async def test_of_rosters_that_arrive_together_one_is_the_first(world, either_store):

    store = Store(world.state, Retention(), either_store)
    table, odd = store.definitions, "d\0b\ud800'%s"
    rosters = [[definition(tool(f"t\0{n}", title="\ud800"))] for n in range(6)]
    try:
        await asyncio.gather(*(table.add(odd, None, it, [it[0].digest]) for it in rosters))
        assert [it.after["title"] for it in await table.held()] == ["\ud800"] * 5
        await table.add("empty", None, [], [])
        await table.add("empty", "ann", rosters[0], [rosters[0][0].digest])
        for client, left in (("bob", ["ann"]), ("ann", [])):
            await table.drop("empty", client, [rosters[0][0].digest])
            assert [it.client for it in await table.held() if it.server == "empty"] == left
    finally:
        store.close()
