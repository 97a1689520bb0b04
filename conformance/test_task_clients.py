"""Clients that have tasks: the TypeScript SDK on a real server, and a client of several replicas."""

import asyncio
import json
from pathlib import Path

import pytest

from conformance.listening import http_gateway, patient_config
from conformance.real_clients import output_of
from conformance.team import replicas
from tests.support import task_server
from tests.support.mcp_clients import MODERN, WITH_TASKS, Refused, said
from tests.support.world import TRUNKLINE

HERE = Path(__file__).parent
EVERYTHING = {"command": str(HERE / "node_modules/.bin/mcp-server-everything"), "args": ["stdio"]}
TOOL = "simulate-research-query"


async def research(world, entry, name):
    job = json.dumps({"entry": {**entry, "env": world.env}, "name": name})
    met = await asyncio.to_thread(output_of, world, ["node", HERE / "ts_task_client.mjs"], job)
    text = json.dumps(met)
    for kind in ("clear", "ambiguous", "cancelled"):
        text = text.replace(met[kind]["id"], kind)
    return json.loads(text)


async def test_the_typescript_sdk_meets_the_same_tasks_as_it_does_directly(world):
    # The two gateways share a ledger, where the call that one cancels would hold the same call in the other.
    servers = {"real": EVERYTHING | {"repeats": "allow"}}
    on_stdio = {"command": TRUNKLINE, "args": ["mcp", *patient_config(world, servers)]}
    async with http_gateway(world, servers) as url:
        direct, *relayed = await asyncio.gather(
            research(world, EVERYTHING, TOOL),
            research(world, on_stdio, f"real__{TOOL}"),
            research(world, {"url": url}, f"real__{TOOL}"),
        )
    assert "requires task-based execution" in direct.pop("withoutTasks")
    assert "Research Report: tides" in direct["clear"]["result"]["content"][0]["text"]
    assert "python (snake)" in direct["ambiguous"]["result"]["content"][0]["text"]
    assert direct["ambiguous"]["statuses"] == ["working", "input_required"]
    assert direct["cancelled"]["last"] == "cancelled"
    for met in relayed:
        assert "Research Report: moss" in met.pop("withoutTasks")
        assert met == direct


async def test_any_replica_answers_for_a_task(world, postgres):
    servers = {"jobs": task_server.entry("modern")}
    async with replicas(world, postgres.new_database(), servers, count=2) as gateways:
        home, other = [await it.connect(MODERN, WITH_TASKS) for it in gateways]
        task_id = (await home.call("jobs__required", until="go"))["taskId"]
        assert (await other.request("tasks/get", taskId=task_id))["status"] == "working"
        with pytest.raises(Refused, match="not under way on this gateway"):
            await other.request("tasks/cancel", taskId=task_id)
        (world.project / "go").touch()
        while (state := await other.request("tasks/get", taskId=task_id))["status"] == "working":
            await asyncio.sleep(0.05)
        assert said(state["result"]) == {"until": "go"}
    assert world.ran() == ["required"]
