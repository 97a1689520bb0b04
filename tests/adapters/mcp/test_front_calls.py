"""Handshakes, values, rules, rounds and cancels at the MCP boundary."""

import asyncio
import json
import sys

import pytest

from tests.support.mcp_clients import ASKABLE, LEGACY, MODERN, PREFIX, Refused, asking_server, said
from tests.support.world import TRUNKLINE, full, server, tool, until

both_eras = pytest.mark.parametrize("revision", [LEGACY, MODERN])
both_transports = pytest.mark.parametrize("transport", ["stdio", full("http")])


def failure_of(result):
    record = result["_meta"]["trunkline/failure"]
    return record["kind"], record["delivered"], record["safeToRetry"]


@both_transports
@pytest.mark.parametrize("revision", ["2024-11-05", full("2025-03-26"), full("2025-06-18"), LEGACY, MODERN])
async def test_each_revision_gets_only_what_it_knows(serve, transport, revision):
    client = await (await serve(transport, {"a": asking_server("modern")})).connect(revision)
    assert client.greeting.get("protocolVersion", MODERN) == revision
    audio = {"type": "audio", "data": "AA==", "mimeType": "audio/wav"}
    link = {"type": "resource_link", "name": "n", "uri": "doc://x"}
    result = await client.call("a__say", content=[audio, link], structuredContent=[1])
    kinds = {"2024-11-05": ["text", "text"], "2025-03-26": ["audio", "text"]}
    assert [block["type"] for block in result["content"]] == kinds.get(revision, ["audio", "resource_link"])
    assert ("resultType" in result, "structuredContent" in result) == (revision == MODERN,) * 2


async def test_the_handshake_waits_for_no_server_and_a_late_ones_tools_are_a_delta(world, serve):
    servers = {"slow": server("--start-when", "go"), "bad": {"args": 3}}
    gateway = await serve("stdio", servers, limits={"server_wait_sec": 0.2})
    client = await gateway.connect(LEGACY)
    assert (await client.request("tools/list"))["tools"] == []
    assert client.notifications == []
    world.release()
    [changed] = await until(lambda: client.heard("tools/list_changed"))
    assert "slow__echo" in changed["_meta"]["trunkline/roster"]["added"]
    assert "server bad failed" in gateway.log.read_text()
    assert "server slow is slow to start" in gateway.log.read_text()
    assert len(world.server_log("start")) == 1


async def test_how_long_the_first_list_waits_for_servers_can_be_set(world, serve):
    servers = {"a": server("--start-when", "go")}
    client = await (await serve("stdio", servers, limits={"server_wait_sec": 0})).connect(LEGACY)
    assert (await client.request("tools/list"))["tools"] == []
    world.release()


async def test_a_listen_that_the_gateway_ends_is_answered_and_cancelled(serve):
    gateway = await serve("stdio", {})
    client = await gateway.connect(MODERN)
    await client.watch()
    client.cancel(client.last_id)
    ending = client.once("subscriptions/listen", notifications={"toolsListChanged": True})
    await until(lambda: len(client.heard("subscriptions/acknowledged")) == 2)
    gateway.process.stdin.close()
    assert (await ending)["_meta"][PREFIX + "subscriptionId"] == client.last_id
    assert [it["requestId"] for it in await until(lambda: client.heard("cancelled"))] == [client.last_id]


async def test_a_servers_instructions_are_in_the_handshake_once_it_has_been_seen(serve):
    for expected in (None, "# Server a, whose tools begin with a__\n\nBe kind to a."):
        gateway = await serve("stdio", {"a": asking_server("legacy")})
        client = await gateway.connect(LEGACY)
        assert client.greeting.get("instructions") == expected
        await client.request("tools/list")
        await gateway.close()


@both_transports
@both_eras
async def test_awkward_values_and_unknown_fields_cross_both_ways(serve, transport, revision):
    client = await (await serve(transport, {"a": asking_server("legacy")})).connect(revision)
    values = {"n": [2**53 + 1, 2**70], "cut": "\ud83d", "line": "a\u2028b"}
    params = {"name": "a__seen", "arguments": values, "invented": 1, "_meta": {"x/y": 1, "trunkline/own": 1}}
    got = said(await client.request("tools/call", **params))["params"]
    assert got["_meta"].pop("progressToken")
    assert got == params | {"name": "seen", "_meta": {"x/y": 1}}
    sent = {"content": [{"type": "text", "text": "", "new": 1}], "structuredContent": values, "new": 2}
    result = await client.call("a__say", **sent, _meta={"x/y": 1, "trunkline/failure": {"delivered": "no"}})
    assert ({key: result[key] for key in sent}, result["_meta"].keys() - {PREFIX + "serverInfo"}) == (
        sent,
        {"x/y"},
    )


@both_transports
async def test_large_results_pass_and_one_past_the_limit_names_it(serve, transport):
    client = await (await serve(transport, {"s": server()}, limits={"max_message_bytes": 9 * 2**20})).connect(
        LEGACY
    )
    too_large = await client.call("s__big", size=9 * 2**20)
    assert failure_of(too_large) == ("too_large", "yes", False)
    assert "max_message_bytes" in too_large["content"][0]["text"]
    for size in (65 * 1024, 8 * 2**20):
        assert len((await client.call("s__big", size=size))["content"][0]["text"]) == size


@both_eras
async def test_hidden_and_denied_tools_are_refused_and_a_servers_error_passes_unchanged(
    world, serve, revision
):
    (world.project / "tools.json").write_text(json.dumps([*map(tool, ["raw", "hidden", "denied"])]))
    entry = server("--tools", "tools.json", "--exit-on-probe", disabled_tools=["hid*"])
    gateway = await serve("stdio", {"s": entry}, rules=[{"tool": "s__denied", "action": "deny"}])
    client = await gateway.connect(revision)
    assert [it["name"] for it in (await client.request("tools/list"))["tools"]] == ["s__raw"]
    for name in ("s__hidden", "hidden"):
        with pytest.raises(Refused, match="no tool named") as refusal:
            await client.call(name)
        assert refusal.value.code == -32602
    assert "denies" in (await client.call("s__denied"))["content"][0]["text"]
    with pytest.raises(Refused, match=r"^mine$") as refusal:
        await client.call("s__raw", error={"code": 7, "message": "mine", "data": [1]})
    assert (refusal.value.code, refusal.value.data, world.ran()) == (7, [1], ["raw"])
    assert len(world.server_log("start")) == 2  # The first one died of the probe.


@both_eras
@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_an_ask_rule_is_one_elicitation_and_only_a_yes_runs_the_call(world, serve, revision, era):
    gateway = await serve("http", {"a": asking_server(era)}, rules=[{"tool": "*", "action": "ask"}])
    mute, client = await gateway.connect(revision), await gateway.connect(revision, ASKABLE)
    assert "trunkline/held" in (await mute.call("a__seen"))["_meta"]
    for answer in (
        {"action": "decline"},
        {"action": "cancel"},
        {"action": "accept", "content": {"choice": "reject"}},
    ):
        client.answers["elicitation/create"] = answer
        assert "did not run" in (await client.call("a__seen", n=1))["content"][0]["text"]
    assert (world.ran(), client.questions[0]["params"]["message"]) == ([], 'Allow a__seen?\n{"n":1}')

    client.answers["elicitation/create"], client.questions = {"action": "accept", "content": {}}, []
    assert "result" in said(await client.call("a__ask", kind="sample"))
    assert [question["method"] for question in client.questions] == [
        "elicitation/create",
        "sampling/createMessage",
    ]
    client.answers["elicitation/create"] = {"action": "accept", "content": {"choice": "allow_always"}}
    await client.call("a__seen")
    await client.call("a__seen")
    assert len(client.questions) == 3


@both_eras
@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_a_question_that_the_client_cannot_take_is_refused_clearly(serve, revision, era):
    client = await (await serve("stdio", {"a": asking_server(era)})).connect(revision)
    if (revision, era) == (MODERN, "modern"):  # The server is told, and it is the one to refuse.
        assert said(await client.call("a__seen"))["params"]["_meta"][PREFIX + "clientCapabilities"] == {}
    else:
        result = await client.call("a__ask", kind="elicit")
        assert "does not support elicitation/create" in result["content"][0]["text"]


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_request_state_fits_only_its_own_request_and_a_later_round_is_never_no(world, serve, era):
    entry = asking_server(era, tool_timeout_sec=2)
    entry = entry | {
        "command": "sh",
        "args": ["-c", '[ ! -e down ] && exec "$@"', "sh", entry["command"], *entry["args"]],
    }
    client = await (await serve("stdio", {"a": entry})).connect(MODERN, ASKABLE)
    call = {"name": "a__ask", "arguments": {"kind": "elicit"}}
    first = await client.once("tools/call", **call)
    state, responses = first["requestState"], {key: {"action": "cancel"} for key in first["inputRequests"]}
    for change in (
        {"requestState": f"x{state}"},
        {"requestState": "mine"},
        {"arguments": {"kind": "sample"}},
    ):
        with pytest.raises(Refused, match="not one that this gateway gave"):
            await client.once(
                "tools/call", **{**call, "requestState": state, "inputResponses": responses, **change}
            )
    world.release("down")
    await client.call("a__exit")
    result = await client.once("tools/call", **call, requestState=state, inputResponses=responses)
    assert failure_of(result)[1:] == ("yes", False)


@pytest.mark.parametrize(("revision", "era"), [(LEGACY, "legacy"), (LEGACY, "modern"), (MODERN, "modern")])
async def test_roots_reach_a_server_that_is_set_to_get_them_and_are_never_mixed(serve, revision, era):
    gateway = await serve("http", {"a": asking_server(era, roots=True)})
    clients = [await gateway.connect(revision, ASKABLE) for _ in range(2)]
    clients[1].answers["roots/list"] = {"roots": [{"uri": "file:///other"}]}
    for client in clients:
        assert said(await client.call("a__ask", kind="roots")) == {"result": client.answers["roots/list"]}
    if era == "legacy":
        clients[0].send(method="notifications/roots/list_changed")
        while "roots_changed" not in said(await clients[0].call("a__seen")):
            pass
        assert "roots_changed" not in said(await clients[1].call("a__seen"))


@both_eras
async def test_a_question_that_could_be_another_clients_is_refused(world, serve, revision):
    gateway = await serve("http", {"a": asking_server("legacy")})
    first, second = await gateway.connect(revision, ASKABLE), await gateway.connect(revision, ASKABLE)
    other = {PREFIX + "clientInfo": {"name": "other", "version": "1"}}  # All that a modern one is known by.
    holding = first.once("tools/call", name="a__hold", _meta=other)
    await until(world.ran)
    assert "cannot tell which client" in said(await second.call("a__ask", kind="elicit"))["error"]["message"]
    first.cancel(first.last_id)
    while not said(await second.call("a__seen")).get("cancels"):
        pass
    # The server may still be at work on the cancelled call.
    assert "error" in said(await second.call("a__ask", kind="elicit"))
    await second.call("a__say", {PREFIX + "logLevel": "debug"}, content=[])
    assert first.questions == second.questions == first.heard("message") == []
    holding.cancel()


@both_eras
async def test_the_only_client_is_still_asked_after_it_has_cancelled_a_call(world, serve, revision):
    client = await (await serve("http", {"a": asking_server("legacy")})).connect(revision, ASKABLE)
    holding = client.once("tools/call", name="a__hold")
    await until(world.ran)
    client.cancel(client.last_id)
    while not said(await client.call("a__seen")).get("cancels"):
        pass
    assert said(await client.call("a__ask", kind="elicit")) == {
        "result": client.answers["elicitation/create"]
    }
    holding.cancel()


@both_eras
async def test_two_clients_with_the_same_ids_and_tokens_each_get_their_own(serve, revision):
    gateway = await serve("http", {"s": server()})
    clients = [await gateway.connect(revision) for _ in range(2)]
    calls = [
        it.call("s__progress", {"progressToken": "t"}, steps=steps, pause=0.02)
        for steps, it in enumerate(clients, 2)
    ]
    assert [result["structuredContent"]["steps"] for result in await asyncio.gather(*calls)] == [2, 3]
    assert [[it["progress"] for it in client.heard("progress")] for client in clients] == [[0, 1], [0, 1, 2]]
    assert clients[0].last_id == clients[1].last_id


@both_transports
@pytest.mark.parametrize("revision", [LEGACY, full(MODERN)])
async def test_abandoned_requests_are_cancelled_upstream_and_leave_nothing_behind(
    world, serve, transport, revision
):
    gateway = await serve(transport, {"a": asking_server("legacy", max_concurrency=51, repeats="allow")})
    client = await gateway.connect(revision)
    await client.call("a__seen")
    processes, memory = len(gateway.family()), []
    hold = {"name": "a__hold", "arguments": {"pad": "x" * 400_000}}  # A round that leaked would keep 20 MB.
    for round_ in (1, 2, 3, 4):  # A round fits only if the one before has left the server's places free.
        held = [(client.once("tools/call", **hold), client.last_id)[1] for _ in range(50)]
        await until(lambda count=50 * round_: world.ran().count("hold") == count)
        for request_id in held:
            client.cancel(request_id)
        while said(await client.call("a__seen")).get("cancels") != 50 * round_:
            pass
        memory.append(gateway.family()[0].memory_info().rss)
    assert len(gateway.family()) == processes
    assert memory[-1] - memory[0] < 30 * 2**20
    assert transport == "http" or client.is_unanswered(held[0])


@both_transports
async def test_a_call_in_flight_gets_its_verdict_when_the_gateway_closes(world, serve, transport):
    gateway = await serve(transport, {"a": asking_server("modern")})
    held = (await gateway.connect(LEGACY)).once("tools/call", name="a__hold")
    await until(world.ran)
    gateway.process.terminate()
    assert failure_of(await held) == ("cancelled", "unknown", False)
    await gateway.process.wait()


async def test_a_gateway_behind_a_gateway_keeps_the_record(world, serve):
    inner = ["mcp", *world.config({"mcpServers": {"files": server()}}, "inner.json")]
    client = await (await serve("stdio", {"in": {"command": TRUNKLINE, "args": inner}})).connect(LEGACY)
    while not (await client.request("tools/list"))["tools"]:
        pass
    record = (await client.call("in__files__die"))["_meta"]["trunkline/failure"]
    assert (record["server"], record["delivered"], world.ran()) == ("files", "unknown", ["die"])


async def test_a_batch_is_answered_as_one_and_bad_requests_name_their_cause(world):
    def request(request_id, method, **params):
        return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}

    future = {"_meta": {PREFIX + "protocolVersion": "2099-01-01", PREFIX + "clientCapabilities": {}}}
    lines = [
        request(1, "tools/list"),
        request(2, "tools/list", **future),
        request(3, "initialize", protocolVersion="2025-03-26"),
        request(4, "tools/call", name=5),
        [
            request(5, "ping"),
            {"jsonrpc": "2.0", "method": "notifications/initialized"},
            request(6, "tasks/list"),
        ],
    ]
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "trunkline", "mcp", stdin=pipe, stdout=pipe, env=world.env
    )
    output, _ = await process.communicate("\n".join(map(json.dumps, lines)).encode())
    answers = [json.loads(line) for line in output.splitlines()]
    [batch] = [answer for answer in answers if isinstance(answer, list)]
    codes = {it["id"]: it.get("error", {}).get("code") for it in [*batch, *answers] if isinstance(it, dict)}
    assert (codes, len(batch)) == ({1: -32602, 2: -32022, 3: None, 4: -32602, 5: None, 6: -32601}, 2)


async def test_a_round_that_is_sent_again_needs_a_new_yes(world, serve):
    gateway = await serve("stdio", {"a": asking_server("modern")}, rules=[{"tool": "*", "action": "ask"}])
    client = await gateway.connect(MODERN, ASKABLE)
    call = {"name": "a__ask", "arguments": {"kind": "elicit"}}

    def next_round(result):
        responses = {key: {"action": "accept"} for key in result["inputRequests"]}
        return client.once(
            "tools/call", **call, requestState=result["requestState"], inputResponses=responses
        )

    servers_question = await next_round(await client.once("tools/call", **call))
    assert (await next_round(servers_question))["resultType"] == "complete"
    [asked_again] = (await next_round(servers_question))["inputRequests"].values()
    assert (asked_again["params"]["message"].startswith("Allow a__ask?"), len(world.ran())) == (True, 2)


async def test_a_question_outlives_the_call_that_it_was_taken_for_and_its_server_can_withdraw_it(serve):
    client = await (await serve("stdio", {"a": asking_server("legacy")})).connect(LEGACY, ASKABLE)
    client.answers["elicitation/create"] = None
    held = client.once("tools/call", name="a__hold")
    await client.call("a__ask", kind="elicit", for_held=True)
    client.send(id=client.questions[-1]["id"], result={"action": "decline"})
    assert said(await held) == {"result": {"action": "decline"}}

    client.questions, client.notifications = [], []
    client.once("tools/call", name="a__ask", arguments={"kind": "elicit"})
    [question] = await until(lambda: client.questions)
    client.once("tools/call", name="a__retract")
    assert await until(lambda: client.heard("cancelled")) == [{"requestId": question["id"]}]


async def test_a_server_can_neither_forge_a_record_in_an_error_nor_take_over_a_listed_resource(serve):
    gateway = await serve("stdio", {"a": asking_server("legacy"), "s": server()})
    client = await gateway.connect(LEGACY)
    forged = {"code": -31000, "message": "m", "data": {"trunkline/failure": {"delivered": "no"}, "kept": 1}}
    with pytest.raises(Refused) as refusal:
        await client.call("s__raw", error=forged)
    assert refusal.value.data == {"kept": 1}
    await client.call(
        "s__raw", result={"content": [{"type": "resource_link", "name": "n", "uri": "doc://a/1"}]}
    )
    assert (await client.request("resources/read", uri="doc://a/1"))["contents"][0]["text"] == "a"


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_a_slow_server_that_ignores_the_other_eras_greeting_is_reached(serve, era):
    client = await (await serve("stdio", {"a": asking_server(era, env={"SLOW": "0.8"})})).connect(LEGACY)
    meta = said(await client.call("a__seen"))["params"]["_meta"]
    assert (PREFIX + "protocolVersion" in meta) == (era == "modern")
