"""Timeouts and cancels as the real SDKs make and answer them."""

import asyncio
import json
import sys

import pytest

from conformance.real_clients import HERE, output_of
from tests.support.mcp_clients import LEGACY
from tests.support.world import TRUNKLINE, server, until

CANCELLED_SERVERS = {
    "typescript": {"command": "node", "args": [str(HERE / "ts_cancelled_server.mjs")]},
    "python": {"command": sys.executable, "args": [str(HERE / "sdk_cancelled_server.py")]},
}


@pytest.mark.parametrize("awaited", ["user", "restart"])
async def test_the_typescript_sdk_waits_past_its_timeout_if_progress_resets_it(world, awaited):
    blocker = world.project / "down"
    settings = {
        "mcpServers": {"files": server("--down-while", str(blocker))},
        "rules": [{"tool": "files__peek", "action": "ask" if awaited == "user" else "allow"}],
        "limits": {"server_wait_sec": 30},
    }
    first = {"name": "files__echo"}
    if awaited == "restart":
        first = {"name": "files__progress", "arguments": {"steps": 0, "then": "die"}}
    entry = {"command": TRUNKLINE, "args": ["mcp", *world.config(settings)], "env": world.env}
    job = {"entry": entry | {"cwd": str(world.project)}, "first": first, "call": {"name": "files__peek"}}
    job |= {"answer": {"action": "accept", "content": {}}, "blocker": str(blocker)}
    ended = await asyncio.to_thread(
        output_of, world, ["node", HERE / "ts_waiting_client.mjs"], json.dumps(job)
    )
    assert (ended["impatient"], ended["patient"]) == ("MCP error -32001: Request timed out", "ok")
    numbers = [it["progress"] for it in ended["heard"]]
    assert numbers == sorted(set(numbers))


@pytest.mark.parametrize("sdk", CANCELLED_SERVERS)
async def test_a_server_that_obeys_the_cancel_leaves_the_call_in_doubt(world, serve, sdk):
    client = await (await serve("stdio", {"it": CANCELLED_SERVERS[sdk]})).connect(LEGACY)
    client.once("tools/call", name="it__work", arguments={}, _meta={"progressToken": 1})
    await until(lambda: client.heard("progress"))
    client.cancel(client.last_id)
    assert not (await client.call("it__after")).get("isError")
    await client.gateway.close()
    [call] = world.listed("calls", "--tool", "work")
    assert (call["kind"], call["delivered"], call.get("finding")) == ("cancelled", "yes", None)
