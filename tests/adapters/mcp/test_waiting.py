"""Progress for a client whose call is waiting, so that its own timeout does not end the call."""

import asyncio

import pytest

from tests.support.mcp_clients import ASKABLE, LEGACY, MODERN
from tests.support.world import TRUNKLINE, full, server, until
from trunkline.interfaces.heartbeat import WAITING_KEY
from trunkline_mcp.front.progress import ProgressCounter

BEAT = {"_meta": {WAITING_KEY: True}}
TOKEN = {"progressToken": "mine"}


@pytest.mark.parametrize(
    ("reports", "sent"),
    [
        ([5, 5, 2], [5, 5, 2]),
        ([None, None, 0, 0.5, 1], [0, 1e-6, 2e-6, 0.5, 1]),
        ([3, None, 1, 4], [3, 3.000001, 3.000002, 4]),
        ([2**52, None], [2**52, 2**52 + 1]),
        ([None, "half", 10**400, None], [0, "half", 10**400, 1e-6]),
    ],
)
def test_progress_increases_once_the_gateway_has_added_its_own(reports, sent):
    counter = ProgressCounter()
    assert [counter.numbered(BEAT if it is None else {"progress": it})["progress"] for it in reports] == sent


async def kill_server(world, client, prefix=""):
    """It starts again at once, and reads nothing until the file `up` is back."""
    await client.call(f"{prefix}files__echo")
    (world.project / "up").unlink()
    assert (await client.call(f"{prefix}files__progress", steps=0, then="die"))["isError"]


@pytest.mark.parametrize(("transport", "revision"), [("stdio", LEGACY), full("http", MODERN)])
async def test_a_call_that_awaits_a_restart_reports_until_its_server_does(world, serve, transport, revision):
    world.release("up")
    client = await (await serve(transport, {"files": server("--start-when", "up")})).connect(revision)
    await kill_server(world, client)
    calls = asyncio.gather(client.call("files__progress", TOKEN, steps=3), client.call("files__echo"))
    await until(lambda: client.heard("progress"))
    world.release("up")
    assert not any(it.get("isError") for it in await calls)
    heard = client.heard("progress")
    assert heard[0]["message"] == "Waiting for the server files to be ready"
    assert {it["progressToken"] for it in heard} == {"mine"}
    numbers = [it["progress"] for it in heard]
    assert (numbers, numbers[-2:]) == (sorted(set(numbers)), [1, 2])


@pytest.mark.full
async def test_a_call_reports_while_it_awaits_the_user_or_its_key(world, serve):
    rules = [{"tool": "files__echo", "action": "ask"}]
    client = await (await serve("stdio", {"files": server()}, rules=rules)).connect(LEGACY, ASKABLE)
    client.answers["elicitation/create"] = None
    key = {"trunkline/idempotencyKey": "k"}
    holder = asyncio.create_task(client.call("files__hold", key, until="go"))
    await until(world.ran)
    second = asyncio.create_task(client.call("files__hold", key | {"progressToken": "key"}, until="go"))
    client.once("tools/call", name="files__echo", _meta={"progressToken": "user"})
    await until(lambda: {it["progressToken"] for it in client.heard("progress")} == {"key", "user"})
    world.release()
    assert (await holder)["content"] == (await second)["content"]

    before = len(client.heard("progress"))
    await until(lambda: len(client.heard("progress")) >= before + 2)
    assert {it["progressToken"] for it in client.heard("progress")[before:]} == {"user"}


@pytest.mark.full
async def test_a_gateway_in_front_does_not_take_a_heartbeat_for_delivery(world, serve):
    world.release("up")
    flags = world.config({"mcpServers": {"files": server("--start-when", "up")}}, "inner.json")
    inner = {"command": TRUNKLINE, "args": ["mcp", *flags], "env": world.env}
    client = await (await serve("stdio", {"inner": inner})).connect(LEGACY)
    await kill_server(world, client, "inner__")
    client.once("tools/call", name="inner__files__peek", _meta=TOKEN)
    await until(lambda: client.heard("progress"))
    client.cancel(client.last_id)
    await client.request("ping")
    [call] = world.listed("calls", "--tool", "inner__files__peek")
    assert (call["kind"], call["delivered"]) == ("cancelled", "unknown")
