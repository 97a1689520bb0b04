"""A server's tasks through whole gateways: after a kill, and with a real server."""

import asyncio
from collections import Counter

import pytest

from conformance.listening import patient_config
from conformance.real_clients import python_sdk
from conformance.test_real_servers import EVERYTHING
from tests.support import task_server
from tests.support.mcp_clients import LEGACY, MODERN, said
from tests.support.named_clients import CLIENTS
from tests.support.world import ALLOW_ALL, TRUNKLINE, builtin, until
from trunkline.config.model import Retention
from trunkline.store.ledger import Query
from trunkline.store.store import Store

CALLS = 100
RESEARCH = "simulate-research-query"


@pytest.fixture
def calls(world, either_store):
    store = Store(world.state, Retention(), either_store)
    yield lambda: {it.entry.arguments["n"]: it for it in store.ledger.calls(Query())}
    store.close()


def begin(client, n, **arguments):
    return client.once("tools/call", name="jobs__required", arguments={"n": n, "until": "go", **arguments})


@pytest.mark.parametrize(
    ("either_store", "era", "transport"),
    [("sqlite", "legacy", "stdio"), ("sqlite", "modern", "http"), ("postgres", "legacy", "http")],
    indirect=["either_store"],
)
async def test_after_a_kill_every_call_that_had_its_handle_ends_with_a_known_outcome(
    world, serve, calls, era, transport
):
    """Of every ten, one has ended, one has no handle yet, and two will end with an error."""
    kinds = {0: {"until": "."}, 1: {"slow": "never"}, 2: {"end": "tool_error"}, 3: {"end": "rpc_error"}}
    async with task_server.on_http(world, era) as remote:
        servers = {
            "jobs": (remote if transport == "http" else task_server.entry(era)) | {"max_concurrency": CALLS}
        }
        first = await serve("stdio", servers)
        client = await first.connect(LEGACY)
        answers = [begin(client, n, poll_ms=1000, **kinds.get(n % 10, {})) for n in range(CALLS)]
        await asyncio.gather(*answers[::10])
        await until(
            lambda: len(world.ran()) == CALLS and sum(bool(it.entry.handle) for it in calls().values()) == 80
        )
        await first.kill()

        await (await (await serve("stdio", servers)).connect(MODERN)).request("tools/list")
        world.release()
        await until(lambda: sum(it.ran is True for it in calls().values()) == 80, seconds=60)

    ran = {it["arguments"]["n"]: it for it in world.server_log("ran")}
    assert Counter(it["arguments"]["n"] for it in world.server_log("ran")) == Counter(range(CALLS))
    for n, call in calls().items():
        told = call.to_wire()
        assert ran[n]["task"] not in str(told)
        if n % 10 == 0:
            assert told["status"] == "ok"
        elif n % 10 == 1:
            assert (told["kind"], told["delivered"], call.finding) == ("gateway_died", "unknown", None)
        else:
            assert (told["kind"], told["delivered"], call.finding.by) == ("gateway_died", "yes", "server")
            assert call.finding.result["isError"] == (n % 10 in (2, 3))
            if n % 10 == 3:
                assert "the job broke" in str(call.finding.result)
            else:
                assert said(call.finding.result) == ran[n]["arguments"]


@pytest.mark.parametrize("either_store", ["sqlite"], indirect=True)
async def test_only_the_same_client_and_server_settle_a_task_and_a_forgotten_one_stays_in_doubt(
    world, serve, calls
):
    async with task_server.on_http(world, "modern") as remote:
        first = await serve("http", {"jobs": remote}, clients=CLIENTS)
        ann, bob = [await first.connect(LEGACY, token=f"{name}-token") for name in CLIENTS]
        for client, n in (ann, "kept"), (ann, "expired"), (bob, "bob's"):
            begin(client, n, poll_ms=60_000, id=f"{n}-task-of-some-length".replace("'", ""))
        await until(lambda: sum(bool(it.entry.handle) for it in calls().values()) == 3)
        while first.clients:  # For a legacy client, this cancels nothing.
            await first.clients.pop().close()
        await first.kill()
        (world.project / "tasks/expired-task-of-some-length").unlink()
        world.release()
        (world.project / "server.log").unlink()

        elsewhere = await serve("http", {"jobs": {"url": remote["url"] + "/other"}}, clients=CLIENTS)
        await (await elsewhere.connect(LEGACY, token="ann-token")).call("jobs__plain", n=1)
        await elsewhere.close()
        second = await serve("http", {"jobs": remote}, clients=CLIENTS)
        await (await second.connect(LEGACY, token="bob-token")).call("jobs__plain", n=2)
        await until(lambda: calls()["bob's"].ran)
        assert {it["task"] for it in world.server_log("tasks/get")} == {"bobs-task-of-some-length"}

        ann = await second.connect(LEGACY, token="ann-token")
        await ann.call("jobs__plain", n=3)
        await until(lambda: calls()["kept"].ran and not calls()["expired"].entry.handle)
        repeat = await ann.call("jobs__required", **calls()["kept"].entry.arguments)
    assert (calls()["expired"].standing, calls()["expired"].finding) == ("in_doubt", None)
    assert "stays in doubt" in second.log.read_text()
    assert "kept" in str(repeat["content"])
    assert "required" not in world.ran()


async def test_a_client_without_tasks_can_use_a_real_tool_that_requires_them(world):
    entry, arguments = {"command": EVERYTHING, "args": ["stdio"]}, {"topic": "python", "ambiguous": True}
    gateway = {"command": TRUNKLINE, "args": ["mcp", *patient_config(world, {"real": entry})]}
    [direct], [relayed] = await asyncio.gather(
        python_sdk(world, entry, [("tools/call", {"name": RESEARCH, "arguments": arguments})], "legacy"),
        python_sdk(
            world, gateway, [("tools/call", {"name": f"real__{RESEARCH}", "arguments": arguments})], "legacy"
        ),
    )
    assert direct["result"]["isError"]
    assert "Research Report: python (User accepted" in relayed["result"]["content"][0]["text"]
    assert sum("multiple interpretations" in it.get("message", "") for it in relayed["heard"]) == 1
    assert any("progress" in it for it in relayed["heard"])


async def test_an_engine_can_use_a_real_tool_that_requires_tasks(world, launch, model):
    model.script = {"<go>": [builtin(f"mcp__hub__real__{RESEARCH}", topic="owls"), {"text": "Done."}]}
    editor = await launch("--engine", "symphony", *world.config(ALLOW_ALL))
    thread = await editor.open({"name": "real", "command": EVERYTHING, "args": ["stdio"], "env": []})
    assert await thread.prompt("<go>") == "Done."
    [card] = thread.cards()
    assert card["status"] == "completed"
    assert "Research Report: owls" in str(card["content"])
    assert "Research Report: owls" in str(model.requests[-1])
