"""`trunkline mcp --engine`: the tool `agent`."""

import asyncio
import json

import jsonschema
import pytest

from tests.support.mcp_clients import ASKABLE, LEGACY, MODERN
from tests.support.world import ALLOW_ALL, builtin, full, mcp, server, until
from trunkline.events import union as ev
from trunkline.events.parts import RunResult
from trunkline.interfaces.outcome import failed
from trunkline.sessions.tools import open_call
from trunkline.store.ledger import Entry, died
from trunkline_mcp.agent.receipt import Tally

FILES = {"files": server()}


async def test_the_receipt_comes_from_events_and_the_session_goes_on(world, serve):
    steps = [
        {"text": "I will now edit secret.txt.", **builtin("write", path="a.txt", content="one")},
        builtin("mbtx", source="echo hi"),
        mcp("files__echo"),
        mcp("files__die", n=1),
        {"text": "All went well."},
    ]
    flags = world.simulator({"work": steps})
    client = await (await serve("stdio", FILES, *flags, **ALLOW_ALL)).connect(LEGACY)
    tools = {tool["name"]: tool for tool in (await client.request("tools/list"))["tools"]}
    result = await client.call("agent", {"progressToken": 1}, prompt="work")
    jsonschema.validate(receipt := result["structuredContent"], tools["agent"]["outputSchema"])
    assert json.loads(result["content"][0]["text"]) == receipt
    assert (receipt["status"], receipt["conclusion"]) == ("completed", "All went well.")
    assert "secret.txt" not in json.dumps(result)
    assert receipt["changedFiles"] == [str(world.project / "a.txt")]
    assert [it["command"] for it in receipt["commands"]] == ["echo hi"]
    assert [it["status"] for it in receipt["evidence"]] == ["ok", "ok", "ok", "failed"]
    (doubt,) = receipt["uncertainty"]
    (recorded,) = world.listed("calls", "--verdict", "unknown")
    assert (doubt["callId"], doubt["tool"], doubt["delivered"]) == (
        recorded["callId"],
        "files__die",
        "unknown",
    )
    progress = client.heard("progress")
    assert receipt["session"] in progress[0]["message"]
    assert [it["progress"] for it in progress] == list(range(1, len(progress) + 1))
    assert len({it["pid"] for it in world.server_log("ran")}) == 1
    assert world.server_log("start")[0]["pid"] == world.server_log("ran")[0]["pid"]

    more = (await client.call("agent", prompt="more", session=receipt["session"]))["structuredContent"]
    assert (more["session"], more["evidence"], more["uncertainty"]) == (receipt["session"], [], [])
    assert world.model_saw("user")[0] == "work"


@pytest.mark.parametrize("ending", ["cancel", full("kill")])
async def test_the_doubts_of_a_call_that_got_no_receipt_are_in_the_next(world, serve, ending):
    flags = world.events_engine({"stall": [mcp("files__hold", until="never")]})
    client = await (await serve("stdio", FILES, *flags, **ALLOW_ALL)).connect(LEGACY)
    client.once("tools/call", name="agent", arguments={"prompt": "stall"}, _meta={"progressToken": 1})
    request_id = client.last_id
    await until(world.ran)
    session = (await until(lambda: client.heard("progress")))[0]["message"].split()[-1]
    # Its end is recorded after its answer. So the kill may leave it in doubt, and a repeat would be held.
    busy = await client.call("agent", prompt="meanwhile", session=session)
    assert "working on another call" in busy["content"][0]["text"]
    if ending == "cancel":
        client.cancel(request_id)
    else:
        await client.gateway.kill()
        client = await (await serve("stdio", FILES, *flags, **ALLOW_ALL)).connect(LEGACY)
    receipt = (await client.call("agent", prompt="hi", session=session))["structuredContent"]
    kind = {"cancel": "cancelled", "kill": "gateway_died"}[ending]
    assert [(it["tool"], it["kind"]) for it in receipt["uncertainty"]] == [("files__hold", kind)]
    assert (receipt["status"], receipt["evidence"]) == ("completed", [])
    assert receipt["conclusion"].endswith("hi")


@pytest.mark.parametrize(("transport", "revision"), [("stdio", LEGACY), ("http", MODERN)])
async def test_requests_reach_the_user_as_elicitations(world, serve, transport, revision):
    question = {"type": "question", "requestId": "q", "text": "Which?"}
    flags = world.events_engine({"go": [mcp("files__echo"), {"ask": question}, {"text": "{result}"}]})
    client = await (await serve(transport, FILES, *flags)).connect(revision, ASKABLE)
    client.answers["elicitation/create"] = {"action": "accept", "content": {"answer": "Blue"}}
    receipt = (await client.call("agent", prompt="go"))["structuredContent"]
    assert [it["params"]["message"] for it in client.questions] == ["Allow files__echo?\n{}", "Which?"]
    assert (world.ran(), json.loads(receipt["conclusion"])["value"]) == (["echo"], "Blue")


async def test_mistakes_and_one_sessions_bad_engine_leave_the_others_working(world, serve):
    script = {
        "call": [mcp("files__echo")],
        "crash": [{"raw": ["junk", {"type": "tool_start", "toolCallId": "c", "toolName": "sh"}], "exit": 3}],
        "hold": [{"text": "Held.", "wait_for_file": "go"}],
    }
    client = await (await serve("stdio", FILES, *world.events_engine(script))).connect(LEGACY)
    held = asyncio.ensure_future(client.call("agent", {"trunkline/idempotencyKey": "k"}, prompt="hold"))
    for arguments, cause in (({}, '"prompt"'), ({"prompt": "x", "session": "nope"}, "There is no session")):
        result = await client.call("agent", **arguments)
        assert (result["isError"], cause in result["content"][0]["text"]) == (True, True)
    refused = (await client.call("agent", prompt="call"))["structuredContent"]
    assert ([it["status"] for it in refused["evidence"]], world.ran()) == (["refused"], [])
    crashed = await client.call("agent", prompt="crash")
    assert (crashed["isError"], crashed["structuredContent"]["error"]["code"]) == (True, "engine_exited")
    assert [it["tool"] for it in crashed["structuredContent"]["uncertainty"]] == ["sh"]
    world.release()
    again = await client.call("agent", {"trunkline/idempotencyKey": "k"}, prompt="hold")
    assert again["structuredContent"] == (await held)["structuredContent"]
    assert again["structuredContent"]["conclusion"] == "Held."


def test_a_long_run_has_a_short_receipt_that_leaves_out_no_doubt():
    tally = Tally([])
    for number in range(500):
        tally.add(ev.ToolStart(tool_call_id=str(number), tool_name="t", args={"data": "x" * 10_000}))
        end = ev.ToolEnd(tool_call_id=str(number), tool_name="t", is_error=False, output="y" * 10_000)
        lost = failed(died(Entry(str(number), None, "t", "s", "t", None)).failure)
        tally.add(open_call.end_event(str(number), "t", lost) if number < 60 else end)
    receipt = tally.receipt("s", RunResult(status="completed"))
    assert (len(receipt.uncertainty), receipt.omitted) == (60, {"evidence": 450})
    assert {it.status for it in receipt.evidence} == {"failed"}
    assert len(json.dumps(receipt.to_wire())) < 60_000
