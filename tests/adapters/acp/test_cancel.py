"""Cancelling, and engines that fail."""

import asyncio
import json

import pytest

from tests.support.editor import Failed, words
from tests.support.world import ALLOW_ALL, builtin, editors_server, mcp, until
from trunkline.sessions import run_control


@pytest.mark.parametrize("ending", [{}, {"on_cancel": "finish"}, {"on_cancel": "fail"}], ids=str)
async def test_a_cancelled_prompt_says_cancelled_however_the_engine_ends_it(world, launch, ending):
    script = {"go": [{"text": "working", "wait_for_file": "never", **ending}]}
    thread = await (await launch(*world.simulator(script))).open()
    answer = thread.begin("go")
    await until(thread.text)
    thread.cancel()
    assert await answer == "cancelled"
    assert await thread.prompt("next") == "You said: next"
    assert len({step["pid"] for step in world.model_steps()}) == 1


async def test_an_engine_that_ignores_cancel_is_replaced_and_keeps_its_conversation(
    world, in_memory, monkeypatch
):
    monkeypatch.setattr(run_control, "_CANCEL_PAUSE_SEC", 0.01)
    thread = await (await in_memory({"go": [{"text": "stuck", "hang": True}]})).open()
    answer = thread.begin("go")
    await until(thread.text)
    thread.cancel()
    assert await answer == "cancelled"
    assert await thread.prompt("next") == "You said: next"
    assert world.model_saw("user") == ["go", "next"]
    assert len({step["pid"] for step in world.model_steps()}) == 2


async def test_cancel_does_not_wait_for_servers_that_are_starting(world, in_memory):
    thread = await (await in_memory({})).open(editors_server("slow", "--start-when", "go"))
    answers = [thread.begin("one"), thread.begin("two")]
    thread.cancel()
    assert await asyncio.gather(*answers) == ["cancelled", "cancelled"]
    assert thread.events("wiring_manifest") == []
    world.release()
    await thread.prompt("three")
    assert world.model_saw("user") == ["three"]


async def test_cancel_request_cancels_its_prompt(in_memory):
    editor = await in_memory({"go": [{"text": "working", "wait_for_file": "never"}]})
    thread = await editor.open()
    answer = thread.begin("go")
    await until(thread.text)
    editor.send(method="$/cancel_request", params={"requestId": 2})
    assert await answer == "cancelled"


@pytest.mark.parametrize(
    ("named", "endings", "heard"),
    [
        (0, ["cancelled", "end_turn", "end_turn"], ["go", "two", "three"]),
        (1, ["end_turn", "cancelled", "end_turn"], ["go", "three"]),
    ],
    ids=["running", "queued"],
)
async def test_cancel_request_spares_the_other_prompts(world, in_memory, named, endings, heard):
    editor = await in_memory({"go": [{"text": "working", "wait_for_file": "go"}]})
    thread = await editor.open()
    answers = [thread.begin(text) for text in ("go", "two", "three")]
    await until(thread.text)
    editor.send(method="$/cancel_request", params={"requestId": 2 + named})
    assert await answers[named] == "cancelled"
    world.release()
    assert await asyncio.gather(*answers) == endings
    assert world.model_saw("user") == heard


@pytest.mark.full
async def test_prompts_behind_a_slow_request_can_be_cancelled_and_are_bounded(world, launch):
    editor = await launch(*world.events_engine({}))
    thread = await editor.open(editors_server("slow", "--start-when", "go"))
    slow = editor.request("session/set_config_option", sessionId=thread.id, configId="none", value="x")
    unwanted, wanted = thread.begin("unwanted"), thread.begin("wanted")
    editor.send(method="$/cancel_request", params={"requestId": 3})
    assert await unwanted == "cancelled"
    flood = [editor.request("session/set_mode", sessionId=thread.id, modeId="ask") for _ in range(1023)]
    with pytest.raises(Failed, match="1024 requests are waiting"):
        await flood.pop()
    world.release()
    with pytest.raises(Failed, match="no option"):
        await slow
    await asyncio.gather(wanted, *flood)
    assert thread.text() == "You said: wanted"


async def test_a_cancelled_call_gets_a_verdict_and_the_model_hears_of_it_once(world, in_memory):
    script = {"first": [mcp("files__echo", n=1), mcp("files__hold", until="never")]}
    editor = await in_memory(script, ALLOW_ALL)
    thread = await editor.open(editors_server())
    answer = thread.begin("first")
    await until(lambda: "hold" in world.ran())
    thread.cancel()
    assert await answer == "cancelled"
    failure = thread.cards()[1]["_meta"]["trunkline/failure"]
    assert (failure["kind"], failure["delivered"], failure["safeToRetry"]) == ("cancelled", "unknown", False)
    await thread.prompt("second")
    await thread.prompt("third")
    _, second, third = world.model_saw("user")
    assert 'files__hold {"until":"never"}: failed (cancelled, delivered: unknown), and may have run' in second
    assert "files__echo" not in second
    assert (second.endswith("\n\nsecond"), third) == (True, "third")
    assert [note["source"] for note in thread.events("steering_injected")] == ["missed_calls"]
    assert len(world.server_log("cancelled")) == 1


async def test_a_providers_refusal_is_an_error_with_its_text(world, launch):
    thread = await (await launch(*world.simulator({"go": [{"fail": "HTTP 401: invalid key"}]}))).open()
    with pytest.raises(Failed, match="HTTP 401: invalid key") as failure:
        await thread.begin("go")
    assert (failure.value.code, failure.value.data) == (-32603, {"details": str(failure.value)})
    assert await thread.prompt("next") == "You said: next"


async def test_an_engine_that_dies_mid_tool_fails_the_prompt_and_its_calls_and_comes_back(world, launch):
    dying = {
        **mcp("files__hold", until="never"),
        "stderr": "panic: oh no\n",
        "exit": 7,
        "exit_when_file": "die",
    }
    editor = await launch(*world.simulator({"first": [mcp("files__echo"), dying]}), *world.config(ALLOW_ALL))
    thread = await editor.open(editors_server())
    answer = thread.begin("first")
    await until(lambda: "hold" in world.ran())
    world.release("die")
    with pytest.raises(Failed, match="exited with status 7: panic: oh no"):
        await answer
    assert [card["status"] for card in thread.cards()] == ["completed", "failed"]
    assert "may have run" in words(thread.cards()[1])
    await thread.prompt("second")
    assert "files__echo {}: ran" in world.model_saw("user")[-1]
    assert "may have run" in world.model_saw("user")[-1]
    assert world.ran() == ["echo", "hold"]


async def test_a_result_without_a_start_and_a_start_without_a_result_both_get_whole_cards(world, launch):
    orphan = {
        "event": "tool_result",
        "tool_call_id": "x",
        "tool_name": "read",
        "is_error": False,
        "content": "hi",
    }
    script = {"first": [{"raw": [json.dumps(orphan)] * 2, **builtin("mbtx", source="sleep 60")}]}
    thread = await (await launch(*world.simulator(script))).open()
    answer = thread.begin("first")
    await until(lambda: len(thread.cards()) == 3)
    thread.cancel()
    await answer
    assert [card["status"] for card in thread.cards()] == ["completed", "completed", "failed"]
    await thread.prompt("second")
    assert 'mbtx {"source":"sleep 60"}: cut off, and may have run' in world.model_saw("user")[-1]
