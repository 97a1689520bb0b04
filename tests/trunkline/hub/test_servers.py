"""Who shares a server, and how one is kept running. The servers are in memory."""

import asyncio
import contextlib
import time
from pathlib import Path

import anyio
import pytest

from tests.support.world import tool, until
from trunkline.config.entries import ServerConfig
from trunkline.config.files import read_client
from trunkline.config.model import Config
from trunkline.hub.servers import pool as pool_module
from trunkline.hub.servers import relisting
from trunkline.hub.servers.alarm import Alarm
from trunkline.hub.servers.pool import ServerPool
from trunkline.interfaces.connection import StartFailure
from trunkline.interfaces.hub import ClientProfile
from trunkline.wire.limits import Limits


class Fake:
    instructions = None

    def __init__(self, notified):
        self.capabilities, self.notified = {}, notified
        self.is_open, self.tools, self.troubles = True, ["old"], []
        self.ending = asyncio.get_running_loop().create_future()

    async def greet(self):
        pass

    async def watch(self, uris, log_level):
        pass

    async def list_page(self, cursor):
        if self.troubles:
            raise self.troubles.pop() or await asyncio.Future()
        return [tool(it) for it in self.tools], None

    async def lost(self):
        return await self.ending


class Call:
    is_waiting = False
    fate = None

    def __init__(self, server):
        self._server = server
        server.admit(self)

    def abandon(self, kind, detail):
        self.fate = kind, detail
        self._server.forget(self)


def unheeding():
    pass


@contextlib.asynccontextmanager
async def servers(**limits):
    """Yields the pool, and a function that gives a server once it has started or failed to."""

    @contextlib.asynccontextmanager
    async def connect(target, notified):
        fake = Fake(notified)
        try:
            yield fake
        finally:
            fake.is_open = False

    async def get(client=None, name="s", watcher=unheeding, **settings):
        config = ServerConfig.parse({"command": "x", **settings})
        server = pool.acquire(
            pool.target_for(name, config, ClientProfile(Path(), client=client)), config, watcher
        )
        await server.started.wait()
        return server

    async with anyio.create_task_group() as group:
        pool = ServerPool(group, connect, Limits(**limits))
        try:
            yield pool, get
        finally:
            pool.stop_all()


@pytest.mark.parametrize(
    ("shared", "copies"), [(None, [0, 0, 2, 2, 4]), (True, [0, 0, 2, 2, 2]), (False, [0, 1, 2, 3, 4])]
)
async def test_who_shares_a_server(shared, copies):
    async with servers() as (_, get):
        got = [await get(it, shared=shared) for it in (None, None, "ann", "ann", "bob")]
        assert [got.index(it) for it in got] == copies
        assert await get(name="launched alike", shared=shared) not in got


async def test_a_clients_server_outlives_its_sessions_but_not_its_entry_or_the_client():
    clients = {it: read_client(it, {"token": it}, "") for it in ("ann", "bob")}
    async with servers() as (pool, get):
        kept, edited, removed, held = [
            await get(*it) for it in (["ann"], ["ann", "t"], ["bob"], ["bob", "u"])
        ]
        entries = dict.fromkeys("stu", kept.config)
        pool.reconfigure(Config(entries, clients=clients))
        for server in (kept, edited, removed):
            pool.release(server, unheeding)
        assert await get("bob") is removed
        pool.release(removed, unheeding)
        pool.reconfigure(Config(entries | {"t": ServerConfig(command="y")}, clients={"ann": clients["ann"]}))
        pool.release(held, unheeding)
        await until(lambda: pool.servers == [kept])


async def test_only_the_servers_of_an_idle_client_stop_and_a_call_starts_one_again():
    async with servers(session_idle_sec=0.2) as (_, get):
        Call(busy := await get("bob"))
        (watched := await get("cy")).subscriptions["doc://a"] += 1
        others = [busy, watched, await get("bob", "t"), await get(), await get("ann", "t", shared=True)]
        idle = await get("ann")
        connection, copy = idle.connection, idle.copy
        await until(lambda: not connection.is_open)
        assert (idle.state, list(idle.listing.tools)) == ("stopped", ["old"])
        assert {it.state for it in others} == {"ready"}
        Call(idle)
        await until(lambda: idle.connection)
        assert idle.copy is not copy


async def test_at_the_limit_an_unused_server_makes_room_or_else_the_call_is_refused(monkeypatch, caplog):
    async with servers(max_client_servers=2) as (_, get):
        await get()
        called, unused, refused = [await get(it) for it in ("ann", "bob", "cy")]
        assert (refused.state, list(refused.listing.tools)) == ("stopped", ["old"])
        call = Call(refused)
        assert await until(lambda: call.fate) == (
            "overloaded",
            "2 servers are in use (limits.max_client_servers)",
        )
        assert "server s of client cy is down (overloaded)" in caplog.text

        called.forget(Call(called))
        monkeypatch.setattr(pool_module, "_SPARED_SEC", 0)
        Call(refused)
        await until(lambda: refused.connection)
        assert (called.state, unused.state) == ("ready", "stopped")


@pytest.mark.parametrize("trouble", [StartFailure("list_failed", "busy"), KeyError("our bug"), None])
async def test_the_tools_catch_up_after_a_relist_that_fails_or_gets_no_answer(monkeypatch, trouble):
    monkeypatch.setattr(relisting, "_PATIENCE_SEC", 0.05)
    problems = []
    async with servers() as (_, get):
        server = await get()
        server.watchers.append(lambda: problems.append(len(server.listing.problems)))
        server.connection.tools, server.connection.troubles = ["new"], [trouble]
        server.connection.notified("notifications/tools/list_changed", {})
        await until(lambda: "new" in server.listing.tools, seconds=10)
        assert (problems, server.starts) == ([1, 0], 1)


async def test_a_fault_in_a_servers_own_task_is_logged_ends_its_calls_and_heals(caplog):
    async with servers() as (_, get):
        call = Call(server := await get())
        server.connection.ending.set_exception(KeyError("our bug"))
        await until(lambda: server.starts == 2)
        assert (call.fate[0], "our bug" in caplog.text) == ("protocol_error", True)


async def test_a_hub_that_fails_to_take_a_change_is_told_again_and_costs_the_others_nothing(caplog):
    told = []

    def fails_twice():
        told.append("failing")
        if told.count("failing") <= 2:
            raise KeyError("our bug")

    async with servers() as (_, get):
        server, _ = await asyncio.gather(get(watcher=fails_twice), get(watcher=lambda: told.append("sound")))
        await until(lambda: told.count("failing") == 3)
        assert (told[:2], server.starts, "our bug" in caplog.text) == (["failing", "sound"], 1, True)


async def test_after_a_stall_what_takes_several_turns_to_read_comes_before_the_deadline():
    order = []
    Alarm(lambda: order.append("deadline")).ring_by(time.monotonic() + 0.01)
    time.sleep(0.1)
    for _ in range(20):
        await asyncio.sleep(0)
    order.append("answer")
    await until(lambda: len(order) == 2)
    assert order == ["answer", "deadline"]
