"""A request with an idempotency key runs at most once."""

import asyncio

import pytest

from tests.support.mcp_clients import ASKABLE, LEGACY, MODERN, Refused, asking_server, said
from tests.support.world import server, until

pytestmark = pytest.mark.usefixtures("either_store")
FILES = {"files": server(env={"API_TOKEN": "hunter2-hunter2"})}


def key(name):
    return {"trunkline/idempotencyKey": name}


def replay(result):
    return result.get("_meta", {}).get("trunkline/replay")


def verdict(result):
    failure = result["_meta"]["trunkline/failure"]
    return failure["kind"], failure["delivered"]


async def test_callers_in_two_gateways_share_one_run_and_a_third_gets_it_without_the_server(world, serve):
    gateways = [await serve("stdio", FILES), await serve("http", FILES)]
    clients = [await gateways[0].connect(LEGACY), await gateways[1].connect(MODERN)]
    calls = asyncio.gather(*(client.call("files__hold", key("k"), until="go") for client in clients * 10))
    await until(world.ran)
    with pytest.raises(Refused, match="other arguments") as refusal:
        await clients[1].call("files__hold", key("k"), until="other")
    assert refusal.value.code == -32602
    world.release()
    results = await calls
    assert {result["content"][0]["text"] for result in results} == {"released"}
    assert sum(replay(result) is None for result in results) == 1
    (ran,) = world.server_log("ran")
    assert "trunkline" not in str(ran["meta"])

    later = await (await serve("stdio", {})).connect(LEGACY)
    mark = replay(await later.call("files__hold", key("k"), until="go"))
    assert [(mark["callId"], mark["redacted"])] == [(call["callId"], False) for call in world.listed("calls")]


async def test_each_kind_of_outcome_is_replayed_but_one_that_is_safe_to_retry(world, serve):
    client = await (await serve("stdio", {"files": FILES["files"] | {"max_concurrency": 1}})).connect(LEGACY)
    first = await client.call("files__echo", key("secret"), a="hunter2-hunter2", b=2**70)
    again = await client.call("files__echo", key("secret"), b=2**70, a="hunter2-hunter2")
    assert first["structuredContent"] == {"a": "hunter2-hunter2", "b": 2**70}
    assert (again["structuredContent"], replay(again)["redacted"]) == ({"a": "[redacted]", "b": 2**70}, True)

    for _ in range(2):
        assert (
            len((await client.call("files__big", key("big"), size=200_000))["content"][0]["text"]) == 200_000
        )
        assert verdict(await client.call("files__die", key("die"))) == ("connection_closed", "unknown")
        with pytest.raises(Refused, match="No") as error:
            await client.call("files__raw", key("error"), error={"code": 7, "message": "No"})
    assert "trunkline/replay" in error.value.data
    assert world.ran() == ["echo", "big", "die", "raw"]

    held = asyncio.ensure_future(client.call("files__hold", until="go"))
    await until(lambda: "hold" in world.ran())
    assert verdict(await client.call("files__peek", key("retry"))) == ("overloaded", "no")
    world.release()
    await held
    assert not (await client.call("files__peek", key("retry"))).get("isError")
    for bad in ("", 7, "k" * 1025):
        with pytest.raises(Refused, match="1 to 1024 characters"):
            await client.call("files__echo", key(bad))


async def test_a_key_whose_gateway_was_killed_is_unknown_to_a_caller_that_was_waiting(world, serve):
    doomed = await serve("stdio", FILES)
    first, second = await doomed.connect(LEGACY), await (await serve("stdio", FILES)).connect(LEGACY)
    cut = asyncio.ensure_future(first.call("files__hold", key("k"), until="never"))
    await until(world.ran)
    waiting = asyncio.ensure_future(second.call("files__hold", key("k"), until="never"))
    await second.request("tools/list")
    await doomed.kill()
    cut.cancel()
    assert verdict(await waiting) == ("gateway_died", "unknown")
    assert world.ran() == ["hold"]


async def test_a_key_covers_every_round_of_a_call_and_lapses_in_time(world, serve):
    client = await (await serve("stdio", {"a": asking_server("modern")})).connect(MODERN, ASKABLE)
    first, again = [await client.call("a__ask", key("k"), kind="elicit") for _ in range(2)]
    assert (said(again), len(client.questions), world.ran()) == (said(first), 1, ["ask", "ask"])

    brief = await (await serve("stdio", FILES, retention={"key_hours": 1e-12})).connect(LEGACY)
    assert [replay(await brief.call("files__echo", key("brief"))) for _ in range(2)] == [None, None]
