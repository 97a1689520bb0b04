"""The repeat guard as an MCP client meets it."""

import pytest

from tests.support.mcp_clients import ASKABLE, LEGACY, MODERN
from tests.support.world import server, until
from trunkline.store.ledger import Query
from trunkline_mcp.front import questions

HELD, REPEATS = "trunkline/held", "trunkline/repeats"
ELICIT = "elicitation/create"
CALL = {"name": "files__hold", "arguments": {"until": "go"}}


async def begun(world, client):
    sent = len(world.ran())
    answer = client.once("tools/call", **CALL)
    await until(lambda: len(world.ran()) > sent)
    return answer


@pytest.mark.parametrize(
    ("action", "seconds", "is_unseen"), [("decline", 0.05, True), ("decline", 3, False), ("accept", 0, False)]
)
def test_a_decline_that_nobody_had_time_for_is_the_hosts_own(action, seconds, is_unseen):
    assert questions.is_unseen({"result": {"action": action}}, seconds) == is_unseen


@pytest.mark.full
@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_a_repeat_is_guarded_after_the_gateway_is_killed(world, serve, store, revision):
    first = await serve("stdio", {"files": server()})
    await begun(world, await first.connect(revision))
    await first.kill()
    world.release()
    gateway = await serve("stdio", {"files": server()}, disclosure="always")
    client = await gateway.connect(revision, ASKABLE)
    client.answers[ELICIT] = {"action": "cancel"}
    direct = await client.request("tools/call", **CALL)
    indirect = await client.request(
        "tools/call", name="call_tool", arguments={"tool": CALL["name"], "arguments": CALL["arguments"]}
    )
    assert [it["_meta"][REPEATS]["kind"] for it in (direct, indirect)] == ["gateway_died"] * 2
    assert "may have run" in client.questions[0]["params"]["message"]
    assert len(world.ran()) == 1
    store.ledger.approve(indirect["_meta"][HELD]["callId"])
    assert not any([(await client.request("tools/call", **CALL)).get("isError") for _ in range(2)])
    assert (len(world.ran()), len(client.questions)) == (3, 2)


@pytest.mark.full
async def test_a_repeat_is_guarded_on_another_replica(world, serve, either_store):
    one, two = [await serve("http", {"files": server(tool_timeout_sec=0.5)}) for _ in range(2)]
    mute, askable = await two.connect(LEGACY), await two.connect(MODERN, ASKABLE)
    verdict = (await (await one.connect(MODERN)).request("tools/call", **CALL))["_meta"]["trunkline/failure"]
    assert (await mute.request("tools/call", **CALL))["_meta"][REPEATS] == verdict
    askable.answers[ELICIT] = {"action": "accept", "content": {"choice": "reject"}}
    assert "user rejected" in (await askable.request("tools/call", **CALL))["content"][0]["text"]
    await until(world.ran)
    assert len(world.ran()) == 1


@pytest.mark.full
@pytest.mark.parametrize(
    ("transport", "reason", "is_held"),
    [("stdio", "AbortError", False), ("stdio", "Request timed out", True), ("http", None, True)],
    ids=["a person", "the host's timeout", "a closed connection"],
)
async def test_only_a_persons_cancel_needs_no_approval(world, serve, store, transport, reason, is_held):
    client = await (await serve(transport, {"files": server()})).connect(MODERN)
    await begun(world, client)
    if reason:
        client.send(method="notifications/cancelled", params={"requestId": client.last_id, "reason": reason})
    else:
        client.cancel(client.last_id)
    await until(lambda: world.server_log("cancelled"))
    meta = (await client.request("tools/call", **CALL))["_meta"]
    assert (HELD in meta, meta[REPEATS]["kind"], len(world.ran())) == (is_held, "cancelled", 1)


@pytest.mark.full
async def test_an_answer_that_crossed_the_hosts_timeout_is_given_to_the_repeat(world, serve, store):
    client = await (await serve("stdio", {"files": server()})).connect(LEGACY)
    for reason in ("AbortError: The operation was aborted.", "Request timed out"):
        assert REPEATS not in (await client.call("files__echo", n=1)).get("_meta", {})
        client.send(method="notifications/cancelled", params={"requestId": client.last_id, "reason": reason})
    await until(lambda: list(store.ledger.calls(Query(has_finding=True))))
    assert [it.entry.arguments for it in store.ledger.calls(Query(has_finding=True))] == [{"n": 1}]
    told = await client.call("files__echo", n=1)
    assert (told["structuredContent"], "did run" in told["content"][0]["text"]) == ({"n": 1}, True)
    assert HELD in (await client.call("files__echo", n=1))["_meta"]
    assert len(world.ran()) == 2
