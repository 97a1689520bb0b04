"""What is remembered of servers, and how a hub lists, starts and calls them by it."""

import asyncio
import contextlib
import os
import shutil
import time
from functools import partial
from pathlib import Path

import anyio
import pytest
from msgspec.structs import replace

from tests.support.hubs import CallListener, verdict
from tests.support.memory_hubs import MemoryServer, plan
from tests.support.world import tool, until
from trunkline.config.entries import ServerConfig
from trunkline.config.model import Retention
from trunkline.hub import first_list
from trunkline.hub.calls import delivery
from trunkline.hub.calls.gate import Gate
from trunkline.hub.calls.ledger_scope import LedgerScope
from trunkline.hub.holds import Holds
from trunkline.hub.hub import Hub
from trunkline.hub.resources import Resources
from trunkline.hub.servers import memory
from trunkline.hub.servers.memory import Memory, Offer
from trunkline.hub.servers.pool import ServerPool
from trunkline.interfaces.connection import ServerLaunch, StartFailure, Target
from trunkline.interfaces.hub import ClientProfile
from trunkline.redaction import REDACTOR
from trunkline.store.store import Store
from trunkline.wire.limits import Limits

READ_ONLY = {"annotations": {"readOnlyHint": True}}
LAZY = {"start": "on_use"}


def memory_of(world, folder="a", can=b"{}", *, args=(), client=None, **settings):
    config = ServerConfig.parse({"command": "serve", "args": args, **settings})
    launch = ServerLaunch(("serve", *args), frozenset(), world.root / folder, Limits())
    return Memory(world.state / "rosters", Target(launch, can, None, "s", client), config, world.project)


def offer(*names):
    return Offer([tool(it) for it in names], {"tools": {}})


def recalled(one):
    return (found := one.recall()) and [it["name"] for it in found.offer.tools]


def files(world):
    return list((world.state / "rosters").iterdir())


def test_another_folder_or_client_will_do_until_it_is_seen_to_matter(world):
    memory_of(world, "a").keep(offer("x"))
    memory_of(world, "b").keep(offer("x"))
    assert recalled(memory_of(world, "c", b"1")) == ["x"]
    memory_of(world, "a", b"1").keep(offer("x", "ask"))
    assert [recalled(memory_of(world, "c", it)) for it in (b"{}", b"1", b"2")] == [["x"], ["x", "ask"], None]
    memory_of(world, "b").keep(offer("y"))
    assert [recalled(memory_of(world, it)) for it in "abc"] == [["x"], ["y"], None]


def test_other_arguments_variables_scripts_and_named_clients_are_other_servers(world):
    (world.root / "b").mkdir()
    (world.root / "b/server.py").touch()
    memory_of(world, client="ann").keep(offer("anns"))
    memory_of(world, args=["server.py"]).keep(offer("local"))
    memory_of(world, env={"SETS": "all"}).keep(offer("all"))
    others = [{"client": "bob"}, {}, {"folder": "b", "args": ["server.py"]}, {"env": {"SETS": "few"}}]
    assert [recalled(memory_of(world, **it)) for it in others] == [None] * 4


def test_a_stored_sample_is_found_and_read_whole(world):
    shutil.copytree(Path(__file__).with_name("samples") / "rosters-1", world.state / "rosters")
    found = memory_of(world, "/project", args=["--all"], env={"REGION": "eu"}).recall()
    assert found.offer == Offer(
        [{"name": "charge", "inputSchema": {"type": "object"}}],
        {"tools": {}, "prompts": {}},
        "Charge once.",
        {"prompts/list": [{"name": "refund"}]},
        {"initialize 2025-06-18": {"result": {"protocolVersion": "2025-06-18"}}},
    )
    sample = files(world)
    memory_of(world, "/project", args=["--all"], env={"REGION": "eu"}).keep(offer("new"))
    assert files(world) == sample


def test_no_secret_is_kept_and_a_new_token_is_the_same_server(world):
    REDACTOR.add(["first-roster-token"])
    said = Offer([tool("x", description="first-roster-token")], {}, "Use first-roster-token")
    memory_of(world, args=["--token", "first-roster-token"]).keep(said)
    [path] = files(world)
    assert (b"roster-token" in path.read_bytes(), path.stat().st_mode & 0o077) == (False, 0)
    assert recalled(memory_of(world, args=["--token", "second-roster-token"])) == ["x"]


@pytest.mark.parametrize(
    "damage",
    [
        (b'"tools":[', b"\xff"),
        (b'"format":1', b'"format":2'),
        (b'"lists":{}', b'"lists":{"prompts/list":[1]}'),
    ],
)
def test_a_damaged_file_is_nothing_remembered_and_is_replaced(world, damage):
    memory_of(world).keep(offer("x"))
    [path] = files(world)
    path.write_bytes(path.read_bytes().replace(*damage))
    assert recalled(memory_of(world)) is recalled(memory_of(world, "b")) is None
    memory_of(world).keep(offer("y"))
    assert recalled(memory_of(world)) == ["y"]


def test_a_folder_that_cannot_be_written_costs_nothing(world):
    world.state.mkdir(exist_ok=True)
    (world.state / "rosters").touch()
    memory_of(world).keep(offer("x"))
    assert recalled(memory_of(world)) is None


async def test_a_reader_beside_two_writers_always_gets_a_whole_offer(world):
    names = [[f"{side}{n}" for n in range(200)] for side in "ab"]
    memory_of(world).keep(offer(*names[0]))
    writers = [lambda it=it: [memory_of(world).keep(offer(*it)) for _ in range(20)] for it in names]
    work = [lambda: [recalled(memory_of(world)) for _ in range(40)], *writers]
    seen, *_ = await asyncio.gather(*map(asyncio.to_thread, work))
    assert (all(it in names for it in seen), len(files(world))) == (True, 1)


def test_it_is_bounded(world, monkeypatch):
    for name, limit in {"MOST_VARIANTS": 2, "MOST_FILES": 4, "LARGEST_FILE_BYTES": 1000}.items():
        monkeypatch.setattr(memory, name, limit)
    for folder in "abc":
        memory_of(world, folder).keep(offer("x"))
    assert len(files(world)) == 2
    for word in "abcd":
        memory_of(world, args=[word]).keep(offer("x"))
    assert len(files(world)) == 4
    monkeypatch.setattr(memory, "MOST_BYTES", 300)
    memory_of(world, args=["e"]).keep(offer("x"))
    assert 0 < sum(it.stat().st_size for it in files(world)) <= 300
    memory_of(world).keep(replace(offer("x"), lists={"prompts/list": [{"name": "p" * 1000}]}))
    assert memory_of(world).recall().offer == offer("x")
    memory_of(world).keep(offer("x" * 1000))
    assert recalled(memory_of(world)) is None


class Offering(MemoryServer):
    def __init__(self, *tools, prompts=("greet",), is_slow=False, fault=None):
        super().__init__()
        self.capabilities, self.instructions = {"tools": {}, "prompts": {}}, "Be kind."
        self.tools, self.prompts, self.fault, self.launches = list(tools), prompts, fault, 0
        if is_slow:
            self.may_start.clear()

    async def greet(self):
        self.launches += 1
        if self.fault:
            raise self.fault
        await super().greet()

    async def list_page(self, cursor):
        return self.tools, None

    def request(self, method, params, requester, listener):
        request = super().request(method, params, requester, listener)
        prompts = {"prompts": [{"name": it} for it in self.prompts]}
        asyncio.get_running_loop().call_soon(lambda: request.answer(**prompts))
        return request

    @property
    def calls(self):
        return [it.params["name"] for it in self.requests if "name" in it.params]


@pytest.fixture
def launch(world, monkeypatch):
    """Each launch is another gateway, with the same state folder."""
    monkeypatch.setattr(first_list, "_MOMENT_SEC", 0)

    @contextlib.asynccontextmanager
    async def gateway(servers, settings=None, *, asks=False, program=None):
        def connect(target, notified):
            return contextlib.nullcontext(servers[target.name])

        store = Store(world.state, Retention())
        async with anyio.create_task_group() as group:
            pool = ServerPool(group, connect, Limits(), world.state / "rosters")
            gate, profile = Gate(store.grants, world.project, asks=asks), ClientProfile(world.project)
            entries = plan(dict.fromkeys(servers, settings or {}))
            scope, holds = LedgerScope(store.ledger), Holds(store.definitions)
            hub = Hub("test", entries, replace(profile, program=program), pool, gate, scope, holds)
            try:
                await hub.take_baseline()
                yield hub
            finally:
                hub.close()
                await store.ledger.settle()
                store.close()

    return gateway


async def seen_once(launch, *tools):
    async with launch({"s": Offering(*tools)}) as hub:
        await Resources(hub).items("prompts/list")


async def test_a_slow_server_is_listed_from_memory_and_an_exact_delta_follows(launch):
    await seen_once(launch, tool("same"), tool("gone"), tool("edited"))
    live = Offering(
        tool("same"), tool("new"), tool("edited", description="now"), prompts=["bye"], is_slow=True
    )
    async with launch({"s": live}) as hub:
        server, first, heard = hub.members[0].server, hub.roster, []
        server.listeners.append(lambda _, method, params: heard.append(method))
        assert (list(first.routes), server.instructions) == (["s__edited", "s__gone", "s__same"], "Be kind.")
        assert await Resources(hub).items("prompts/list") == [{"name": "s__greet"}]
        gone = CallListener(hub, "s__gone")
        live.may_start.set()
        assert await until(lambda: heard) == ["notifications/prompts/list_changed"]
        delta = hub.roster.delta_from(first.fingerprints, hub.source)
        assert (delta.added, delta.removed, delta.changed) == (["s__new"], ["s__gone"], ["s__edited"])
        assert ((await gone).error_code, live.calls) == ("tool.not_found", [])


@pytest.mark.parametrize("is_harmless_now", [False, True])
async def test_the_gate_judges_by_the_live_definition(launch, is_harmless_now):
    harmless, harmful = tool("t", **READ_ONLY), tool("t")
    await seen_once(launch, harmful if is_harmless_now else harmless)
    live = Offering(harmless if is_harmless_now else harmful, is_slow=True)
    async with launch({"s": live}, asks=True) as hub:
        hub.gate.mode = "read_only"
        call = CallListener(hub, "s__t")
        assert call.options is None
        live.may_start.set()
        await until(lambda: call.options or call.call.outcome)
        assert (call.options is None, live.calls) == (is_harmless_now, ["t"] * is_harmless_now)
        call.call.cancel("the test is over")


async def test_a_lazy_server_starts_at_its_first_call(launch):
    await seen_once(launch, tool("t"))
    async with launch({"s": (live := Offering(tool("t")))}, LAZY) as hub:
        assert await Resources(hub).items("prompts/list") == [{"name": "s__greet"}]
        assert (list(hub.roster.routes), hub.reports["s"].state, live.launches) == (
            ["s__t"],
            "not_started",
            0,
        )
        assert not (await CallListener(hub, "s__t")).is_error
        assert (hub.reports["s"].state, live.launches, live.calls) == ("ready", 1, ["t"])


async def test_a_lazy_server_starts_for_a_tool_or_a_list_that_is_not_remembered(launch):
    async with launch({"s": Offering(tool("t"))}):
        pass
    async with launch({"s": Offering(tool("t"))}, LAZY) as hub:
        assert await Resources(hub).items("prompts/list") == [{"name": "s__greet"}]
    async with launch({"s": (live := Offering(tool("new")))}, LAZY) as hub:
        await hub.wait_for_tool("other__new")
        assert live.launches == 0
        await hub.wait_for_tool("s__new")
        assert list(hub.roster.routes) == ["s__new"]


async def test_a_call_to_a_remembered_server_that_cannot_start_fails_at_once_undelivered(launch):
    await seen_once(launch, tool("t"))
    async with launch({"s": Offering(fault=StartFailure("spawn_failed", "no such file"))}, LAZY) as hub:
        assert verdict(await CallListener(hub, "s__t")) == ("spawn_failed", "no", True)
        assert hub.roster.routes == {}


async def test_a_remembered_servers_start_is_no_part_of_a_calls_timeout(launch, monkeypatch):
    await seen_once(launch, tool("t"))
    async with launch({"s": (live := Offering(tool("t"), is_slow=True))}, {"tool_timeout_sec": 60}) as hub:
        call, server = CallListener(hub, "s__t"), hub.members[0].server
        await until(lambda: server.calls)
        monkeypatch.setattr(delivery, "monotonic", lambda: time.monotonic() + 90)
        [waiting] = server.calls
        waiting.check_deadline()
        live.request = partial(MemoryServer.request, live)  # It no longer answers by itself.
        live.may_start.set()
        await until(lambda: live.calls or not server.calls)
        assert live.calls == ["t"]
        [sent] = server.calls
        monkeypatch.setattr(delivery, "monotonic", lambda: time.monotonic() + 180)
        sent.check_deadline()
        assert verdict(await call)[0] == "timeout"


@pytest.mark.parametrize("age_hours", [25, -25])
async def test_a_lazy_server_is_started_listed_and_stopped_when_its_memory_is_a_day_old(
    world, launch, age_hours
):
    await seen_once(launch, tool("old"))
    os.utime(*files(world), (then := time.time() - age_hours * 3600, then))
    async with launch({"s": (live := Offering(tool("new"), prompts=["bye"]))}, LAZY) as hub:
        await until(lambda: live.launches and hub.reports["s"].state == "not_started")
        assert list(hub.roster.routes) == ["s__new"]
        await CallListener(hub, "s__new")
        assert (live.launches, hub.members[0].server.starts) == (2, 1)
    async with launch({"s": (live := Offering())}, LAZY) as hub:
        assert (await Resources(hub).items("prompts/list"), live.launches) == ([{"name": "s__bye"}], 0)


async def test_with_nothing_remembered_claude_code_does_not_wait_out_a_slow_server(launch, monkeypatch):
    monkeypatch.setattr(Limits, "start_wait_sec", 10**6)
    servers = {"quick": Offering(tool("t")), "slow": Offering(tool("t"), is_slow=True)}
    async with launch(servers, program="claude-code") as hub:
        assert list(hub.roster.routes) == ["quick__t"]


def test_a_host_that_lists_once_and_a_wait_that_the_user_set_are_not_hurried(world):
    codex = ClientProfile(world.project, program="codex-mcp-client")
    patience = first_list.patience_of(codex, Limits())
    assert (patience.remembered < 0.5, patience.beside_others) == (True, 5)
    assert first_list.patience_of(codex, Limits(server_wait_sec=9)) == (9, 9, 9)
