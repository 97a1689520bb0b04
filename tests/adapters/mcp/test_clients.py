"""Named clients, and draining."""

import asyncio
import hashlib
import json

import httpx2
import pytest

from tests.support.mcp_clients import ASKABLE, LEGACY, MODERN, Refused, asking_server, said
from tests.support.world import server, until
from trunkline.config.errors import ConfigError
from trunkline.config.files import merge_file
from trunkline.config.model import Config

KEY = {"trunkline/idempotencyKey": "k"}
FAILURE = "trunkline/failure"
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


def status(gateway, token, **headers):
    headers["authorization"] = f"Bearer {token}"
    return httpx2.post(gateway.url, json=PING, headers=headers, trust_env=False, timeout=30).status_code


async def test_a_client_has_its_own_tools_keys_results_state_and_sessions(world, serve, either_store):
    world.env["ONES_TOKEN"] = "ones-token"
    narrow = [{"tool": "files__peek", "action": "ask"}, {"tool": "files__[be]*", "action": "allow"}]
    clients = {
        "one": {"token": "${ONES_TOKEN}", "rules": narrow[:1]},
        "two": {
            "token_sha256": hashlib.sha256(b"twos-token").hexdigest(),
            "rules": [*narrow, {"tool": "engine__*", "action": "allow"}, {"tool": "*", "action": "deny"}],
        },
    }
    servers, settings = {"files": server(), "more": asking_server("legacy")}, {"results": {"max_chars": 500}}
    flags = world.events_engine({"die": [{"tool_calls": [{"mcp": "files__die", "arguments": {}}]}]})
    gateway = await serve("http", servers, *flags, clients=clients, **settings)
    assert [status(gateway, it) for it in ("x", "other", clients["two"]["token_sha256"])] == [401] * 3
    one, two = [await gateway.connect(MODERN, ASKABLE, f"{it}s-token") for it in clients]

    assert [it["name"] for it in (await two.request("tools/list"))["tools"]] == [
        *("read_result", "agent", "files__big", "files__echo", "files__environment", "files__peek")
    ]
    assert [bool((await it.request("resources/list"))["resources"]) for it in (one, two)] == [True, False]
    assert "denies" in (await two.call("files__die"))["content"][0]["text"]
    assert [
        (await it.call("files__echo", KEY, n=n))["structuredContent"] for n, it in enumerate((one, two))
    ] == [{"n": 0}, {"n": 1}]
    ref = (await one.call("files__big", size=600))["_meta"]["trunkline/result"]["ref"]
    assert [bool((await it.call("read_result", ref=ref)).get("isError")) for it in (one, two)] == [
        False,
        True,
    ]

    asked = await one.once("tools/call", name="files__peek", arguments={})
    with pytest.raises(Refused, match="not one that this gateway gave"):
        await two.once("tools/call", name="files__peek", arguments={}, requestState=asked["requestState"])
    one.answers["elicitation/create"] = {"action": "accept", "content": {"choice": "allow_always"}}
    await one.call("files__peek")
    assert (await two.once("tools/call", name="files__peek", arguments={}))["resultType"] == "input_required"

    receipt = (await two.call("agent", prompt="die"))["structuredContent"]
    assert [it["status"] for it in receipt["evidence"]] == ["refused"]
    for session in (receipt["session"], receipt["session"][:8]):
        assert (
            "There is no session"
            in (await one.call("agent", prompt="hi", session=session))["content"][0]["text"]
        )
    assert not (await two.call("agent", prompt="hi", session=receipt["session"]))["isError"]
    session = {
        "mcp-session-id": (await gateway.connect(LEGACY, token="ones-token")).headers["mcp-session-id"]
    }
    assert [status(gateway, f"{it}s-token", **session) for it in clients] == [200, 404]
    assert [it["client"] for it in world.listed("calls", "--tool", "echo")] == ["one", "two"]

    world.config({"mcpServers": servers, **settings})
    await until(lambda: status(gateway, "ones-token") == 401)


async def test_a_client_past_its_rate_is_refused_unsent(world, serve):
    clients = {"slow": {"token": "slow-token", "calls_per_minute": 2}, "free": {"token": "free-token"}}
    gateway = await serve("http", {"files": server()}, clients=clients)
    slow, free = [await gateway.connect(MODERN, token=f"{it}-token") for it in clients]
    *_, refused = [await it.call("files__echo") for it in (slow, slow, free, slow)]
    failure = refused["_meta"][FAILURE]
    assert (failure["kind"], failure["delivered"], len(world.ran())) == ("rate_limited", "no", 3)
    assert "calls_per_minute" in failure["detail"]


@pytest.mark.parametrize(
    ("clients", "cause"),
    [
        ({"a": {}}, "either"),
        ({"a": {"token": "${UNSET}"}}, "UNSET"),
        ({"a": {"token": "t", "rule": []}}, "rule: There is no such key"),
        ({"a": {"token": "t"}, "b": {"token": "t"}}, "the same token"),
    ],
)
def test_a_mistake_in_a_client_is_fatal(tmp_path, clients, cause):
    (path := tmp_path / "config.json").write_text(json.dumps({"clients": clients}))
    with pytest.raises(ConfigError, match=cause):
        merge_file(Config(), path)


def is_draining(gateway):
    return httpx2.get(gateway.url.replace("/mcp", "/readyz"), trust_env=False, timeout=30).status_code == 503


async def test_sigterm_waits_for_a_call_whose_server_has_asked_the_user(serve):
    gateway = await serve("http", {"a": asking_server("legacy")}, limits={"drain_sec": 600})
    client = await gateway.connect(MODERN, ASKABLE)
    call = {"name": "a__ask", "arguments": {"kind": "elicit"}}
    parked = await client.once("tools/call", **call)
    gateway.process.terminate()
    await until(lambda: is_draining(gateway))
    answer = client.answers["elicitation/create"]
    responses, state = dict.fromkeys(parked["inputRequests"], answer), parked["requestState"]
    result = await client.once("tools/call", **call, inputResponses=responses, requestState=state)
    assert said(result) == {"result": answer}
    assert await gateway.process.wait() == 0


async def test_sigterm_refuses_new_calls_lets_some_finish_and_gives_the_rest_verdicts(
    world, serve, either_store
):
    gateway = await serve("http", {"files": server()}, limits={"drain_sec": 600})
    client = await gateway.connect(MODERN)
    ends, hangs = (asyncio.ensure_future(client.call("files__hold", until=it)) for it in ("go", "never"))
    await until(lambda: len(world.ran()) == 2)
    gateway.process.terminate()
    await until(lambda: is_draining(gateway))
    refused = (await client.call("files__echo"))["_meta"][FAILURE]
    assert (refused["kind"], refused["delivered"], refused["safeToRetry"]) == ("unavailable", "no", True)
    world.release()
    assert (await ends)["content"][0]["text"] == "released"
    gateway.process.terminate()
    assert (await hangs)["_meta"][FAILURE]["delivered"] == "unknown"
    assert await gateway.process.wait() == 0
    assert sorted(it.get("kind", "ok") for it in world.listed("calls")) == ["cancelled", "ok"]
