"""One named client's data never reaches another, whether their servers are their own or shared."""

import asyncio
import contextlib
import json
import random
import re

import psutil
import pytest

from tests.support.mcp_clients import LEGACY, MODERN, PREFIX, Refused
from tests.support.named_clients import CLIENTS, connect, marking_server, texts
from tests.support.world import full, living, until

FAILURE = "trunkline/failure"


def running(world):
    pids = [it["pid"] for it in world.server_log("start")]
    with contextlib.suppress(psutil.NoSuchProcess):
        return len(living([psutil.Process(it) for it in pids if psutil.pid_exists(it)]))
    return running(world)


@pytest.mark.parametrize(
    ("shared", "era", "seed"),
    [
        *((None, "legacy", 1), (True, "legacy", 2)),
        *(full(None, "modern", 3), full(True, "modern", 4), full(False, "legacy", 5)),
    ],
)
async def test_no_message_to_one_client_has_anothers_mark(serve, shared, era, seed):
    entry = marking_server(era, **({} if shared is None else {"shared": shared}))
    gateway = await serve("http", {"s": entry}, clients=CLIENTS)
    sessions = {name: [await connect(gateway, name, it) for it in (LEGACY, MODERN)] for name in CLIENTS}
    for name, both in sessions.items():
        for client in both:
            await client.watch(f"doc://{name}")
    # What a shared server keeps, it shows to all its clients. That is what sharing it means.
    acts = ["work", "work", "work", "fail", "ask", "touch", "read", *([] if shared else ["open", "snapshot"])]
    chance = random.Random(seed)

    async def act(name, client, what, pause=0):
        mark, meta = f"MARK-{name}", {"progressToken": 1, PREFIX + "logLevel": "debug"}
        with contextlib.suppress(Refused):
            if what == "read":
                await client.request("resources/read", uri=f"doc://{name}/resource {mark}")
                await client.request("resources/list")
            else:
                await client.call(f"s__{what}", meta, mark=mark, pause=pause, under=f"doc://{name}")

    def any_act():
        name = chance.choice(list(sessions))
        return act(name, chance.choice(sessions[name]), chance.choice(acts), chance.random() / 50)

    for name in sessions:  # Each kind once by itself, so that all are sure to arrive.
        for what in acts:
            await act(name, sessions[name][0], what)
    for turn in range(12):
        batch = [any_act() for _ in range(chance.randint(1, 6))]
        if turn % 6 == 5:
            name = list(sessions)[turn // 6]
            batch.append(act(name, chance.choice(sessions[name]), "crash"))
        await asyncio.gather(*batch)

    for name, both in sessions.items():
        found = re.findall(r"(\w+) MARK-(\w+)", "".join(it for client in both for it in client.received))
        assert {(kind, owner) for kind, owner in found if owner != name} == set()
        tied = {"result", "progress", "error", "question", "update", "resource"}
        if shared and era == "legacy":  # Its questions name no call, and so reach nobody.
            tied.remove("question")
        assert {kind for kind, _ in found} >= (tied if shared else {*tied, "log", "page", "stderr"})


async def test_a_shared_servers_log_and_stderr_go_to_the_operator_alone(world, serve):
    flags = world.events_engine({"crash": [{"tool_calls": [{"mcp": "s__crash", "arguments": {}}]}]})
    rules = [{"tool": "*", "action": "allow"}]
    gateway = await serve("http", {"s": marking_server(shared=True)}, *flags, clients=CLIENTS, rules=rules)
    ann, bob = [await connect(gateway, it) for it in CLIENTS]
    session = (await bob.call("agent", prompt="hello"))["structuredContent"]["session"]
    holding = asyncio.ensure_future(bob.call("s__hold", size=1))
    await until(world.ran)
    await ann.call("s__work", mark="MARK-ann")
    await until(lambda: "afterword MARK-ann" in gateway.log.read_text())
    receipt = await bob.call("agent", prompt="crash", session=session)
    failure = (await holding)["_meta"][FAILURE]
    assert (failure["kind"], failure["delivered"]) == ("connection_closed", "unknown")
    assert "only the gateway's log has its output" in failure["detail"]
    assert "connection_closed" in json.dumps(receipt)
    await bob.call("agent", prompt="/mcp", session=session)
    assert "MARK-ann" not in "".join(bob.received)
    assert "stderr MARK-ann" in gateway.log.read_text()
    assert len({it["pid"] for it in world.server_log("ran")}) == 1


async def test_a_clients_sessions_and_its_agent_meet_one_copy_which_ends_when_it_is_removed(world, serve):
    flags = world.events_engine({"look": [{"tool_calls": [{"mcp": "s__snapshot", "arguments": {}}]}]})
    settings = {"rules": [{"tool": "*", "action": "allow"}], "clients": CLIENTS}
    gateway = await serve("http", servers := {"s": marking_server()}, *flags, **settings)
    await until(lambda: world.server_log("start") and not running(world))  # It was only checked and listed.
    ann, bob = [await connect(gateway, it) for it in CLIENTS]
    await ann.call("s__open", mark="of ann")
    assert texts(await bob.call("s__snapshot")) == ["blank"]
    assert texts(await (await connect(gateway, "ann", MODERN)).call("s__snapshot")) == ["page of ann"]
    await ann.call("agent", prompt="look")
    opened, others, *own = [it["pid"] for it in world.server_log("ran")]
    assert (own, running(world)) == ([opened, opened], 2)

    await ann.watch("page://1")
    world.config({"mcpServers": servers, **settings, "clients": {"bob": CLIENTS["bob"]}})
    await until(lambda: not psutil.pid_exists(opened))
    assert psutil.pid_exists(others)


@pytest.mark.full
async def test_a_removed_clients_subscription_to_a_shared_server_ends(world, serve):
    gateway = await serve("http", servers := {"s": marking_server(shared=True)}, clients=CLIENTS)
    ann, bob = [await connect(gateway, it) for it in CLIENTS]
    await ann.watch("doc://a", "doc://b")
    await bob.watch("doc://a")
    world.config({"mcpServers": servers, "clients": {"bob": CLIENTS["bob"]}})
    await until(lambda: world.server_log("resources/unsubscribe"))
    await bob.call("s__touch", under="doc://a")
    await until(lambda: bob.heard("resources/updated"))
    assert ann.heard("resources/updated") == []


@pytest.mark.full
async def test_an_idle_clients_server_stops_and_its_model_is_told_once(world, serve):
    limits = {"session_idle_sec": 2, "drain_sec": 0}
    gateway = await serve("http", {"s": marking_server()}, clients=CLIENTS, limits=limits)
    ann = await connect(gateway, "ann", MODERN)
    assert texts(await ann.call("s__open", mark="of ann")) == ["opened"]
    await until(lambda: not running(world))
    blank, note = texts(await ann.call("s__snapshot"))
    assert (blank, "the server s was started afresh" in note) == ("blank", True)
    assert texts(await ann.call("s__snapshot")) == ["blank"]

    await until(lambda: not running(world))
    assert [it["name"] for it in (await ann.request("resources/list"))["resources"]] == ["blank"]
    assert texts(await (await connect(gateway, "ann")).call("s__snapshot")) == [blank, note]
