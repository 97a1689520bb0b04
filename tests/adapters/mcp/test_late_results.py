"""A tool's result that comes after its verdict becomes the server's finding."""

import json

import pytest

from tests.support import transports
from tests.support.mcp_clients import LEGACY
from tests.support.transports import text
from tests.support.world import ALLOW_ALL, editors_server, mcp, until
from tests.support.world import server as stdio_server
from trunkline.hub.calls.late_results import proves_run
from trunkline.interfaces.outcome import failed, text_result
from trunkline.store.ledger import Entry, Query, died
from trunkline_mcp.upstream import late

server, connect = transports.server, transports.connect


@pytest.mark.parametrize(
    ("result", "is_proof"),
    [
        (text_result("Charged", is_error=False), True),
        (text_result("The order is cancelled", is_error=False), True),
        ({"content": []}, True),
        (text_result("Card declined", is_error=True), True),
        (text_result("context canceled", is_error=True), False),
        (text_result("This operation was aborted", is_error=True), False),
        (text_result("no answer within 1 s (tool_timeout_sec)", is_error=True), False),
        ({"content": [], "isError": True}, False),
        ({}, False),
        ({"task": {"taskId": "t"}}, False),
        ({"resultType": "input_required", "content": []}, False),
        (failed(died(Entry("c", None, "t", "s", "t", None)).failure).result, False),
    ],
)
def test_only_the_tools_own_result_proves_that_it_ran(result, is_proof):
    assert proves_run(result) is is_proof


@pytest.mark.parametrize(("ending", "kind"), [("timeout", "timeout"), ("cancel", "cancelled")])
async def test_a_late_result_is_recorded_beside_the_verdict(world, serve, store, ending, kind):
    entry = stdio_server(tool_timeout_sec=0.2) if ending == "timeout" else stdio_server()
    client = await (await serve("stdio", {"files": entry})).connect(LEGACY)
    client.once("tools/call", name="files__hold", arguments={"until": "go"})
    await until(world.ran)
    if ending == "cancel":
        client.cancel(client.last_id)
    await until(lambda: world.server_log("cancelled"))
    world.release()
    [call] = await until(lambda: list(store.ledger.calls(Query(has_finding=True))))
    assert (call.ran, call.finding.by) == (True, "server")
    assert call.finding.result["content"] == [{"type": "text", "text": "released"}]
    assert (call.ending.failure.kind, call.ending.failure.delivered) == (kind, "unknown")


@pytest.mark.parametrize(
    ("path", "opening"),
    # The stand-in reads no more from a connection while it works, so the cancel must come on another.
    [("/mcp", []), ("/mcp", [["stream"]]), ("/sse", [["status", 202, {"connection": "close"}]])],
)
async def test_over_http_a_legacy_servers_late_reply_is_heard(server, connect, path, opening):
    link, heard = await connect(server.url(path)), []
    call = link.call(*opening, ["run"], ["until_cancelled"], ["answer"], n=7)
    await until(server.runs)
    call.withdraw("too slow", heard.append)
    assert [text(it) for it in await until(lambda: heard)] == ["7"]
    assert not call.ending.done()


@pytest.mark.parametrize(
    ("limit", "value", "closed"), [("MOST_AWAITED", 2, 1), ("MOST_BYTES", 1, 2), ("AWAITED_SEC", 0, 3)]
)
async def test_streams_that_await_a_late_reply_are_closed_at_a_limit(
    server, connect, monkeypatch, limit, value, closed
):
    monkeypatch.setattr(late, limit, value)
    link = await connect(server.url())
    for n in range(3):
        call = link.call(["stream"], ["run"], ["wait"], n=n)
        await until(lambda n=n: n in server.runs())
        call.withdraw("too slow", pytest.fail)
    ids = [it["id"] for it in server.requests(method="tools/call")]
    await until(lambda: len(server.requests(method="notifications/cancelled")) == 3)
    await until(lambda: sorted(it["id"] for it in server.requests(verb="CLOSED")) == ids[:closed])


async def test_an_error_that_answers_the_cancel_is_no_finding(world, serve, server, store):
    client = await (await serve("stdio", {"web": {"url": server.url()}})).connect(LEGACY)
    error = {"id": "ID", "error": {"code": 0, "message": "Request cancelled"}}
    for n, answer in enumerate([["send", error], ["answer"]]):
        client.once(
            "tools/call", name="web__work", arguments={"n": n, "do": [["run"], ["until_cancelled"], answer]}
        )
        await until(lambda n=n: n in server.runs())
        client.cancel(client.last_id)
    await until(lambda: list(store.ledger.calls(Query(has_finding=True))))
    assert [it.ran for it in store.ledger.calls(Query())] == [True, None]


async def test_the_editor_and_the_model_get_the_late_result(world, launch):
    flags = world.simulator({"begin": [mcp("files__hold", until="go")]})
    thread = await (await launch(*flags, *world.config(ALLOW_ALL))).open(editors_server())
    answer = thread.begin("begin")
    await until(world.ran)
    thread.cancel()
    assert await answer == "cancelled"
    world.release()
    [card] = await until(lambda: [it for it in thread.cards() if it["status"] == "completed"])
    assert card["title"] == "files: hold: ran, and answered late"
    assert "released" in json.dumps(card["content"])
    await thread.prompt("next")
    assert 'ran, and answered late. Its result: "released"' in world.model_saw("user")[-1]


@pytest.mark.full
async def test_the_agents_receipt_has_the_finding_in_place_of_the_doubt(world, serve, store):
    flags = world.events_engine({"stall": [mcp("files__hold", until="go")]})
    client = await (await serve("stdio", {"files": stdio_server()}, *flags, **ALLOW_ALL)).connect(LEGACY)
    client.once("tools/call", name="agent", arguments={"prompt": "stall"})
    await until(world.ran)
    client.cancel(client.last_id)
    await until(lambda: world.server_log("cancelled"))
    world.release()
    [call] = await until(lambda: list(store.ledger.calls(Query(tool="hold", has_finding=True))))
    receipt = (await client.call("agent", prompt="hi", session=call.entry.session))["structuredContent"]
    assert receipt["uncertainty"] == []
    assert [(it["callId"], it["ran"], it["by"]) for it in receipt["findings"]] == [
        (call.entry.id, True, "server")
    ]
    again = (await client.call("agent", prompt="hi", session=call.entry.session))["structuredContent"]
    assert "findings" not in again
