"""What an engine or an editor can pile up is bounded, and what is lost on the way is named."""

import pytest

from tests.adapters.acp.engine.agents import YES_OR_NO, agent, ask, driver, sent
from tests.support.driver import each, statuses
from tests.support.editor import Failed
from tests.support.events_client import manifest_with
from tests.support.world import read_lines, until


@pytest.mark.full
async def test_an_engine_that_asks_20000_times_is_refused_past_the_limit(world, converse):
    kinds = [
        {"type": "question", "text": "Which?"},
        {"type": "permission_request", "title": "May I?", "options": YES_OR_NO},
    ]
    flood = [kinds[it % 2] | {"requestId": str(it)} for it in range(20_000)]
    client = await converse(*world.events_engine({"go": [{"raw": flood, "wait_for_file": "go"}]}))
    client.begin("go")
    log = world.project / "commands.log"
    await until(lambda: log.exists() and b'"19999"' in log.read_bytes()[-100:])
    world.release()
    assert (await client.next("done"))["result"]["status"] == "completed"
    assert len(client.events("question") + client.events("permission_request")) == 1024
    assert [it["code"] for it in client.events("notice")] == ["too_many_requests"]
    assert read_lines(log)[1:] == [{"type": "answer", "requestId": str(it)} for it in range(1024, 20_000)]


@pytest.mark.full
async def test_an_agents_requests_to_the_user_and_to_the_editor_are_bounded(world, launch):
    read = {"request": "fs/read_text_file", "params": {"path": "/a"}}
    steps = [it | {"wait": False} for it in (ask("c"), read) for _ in range(1025)]
    editor = await launch(
        *agent(world, {"go": [*steps, {"until": "cancel"}]}), capabilities={"fs": {"readTextFile": True}}
    )
    thread = await editor.open()
    answer = thread.begin("go")
    await until(lambda: len(sent(world, None)) == 2 and len(editor.asks()) == 1024)
    refusals = {it.get("message") or it["outcome"]["optionId"] for it in sent(world, None)}
    assert refusals == {"no", "1024 requests wait for the editor already."}
    thread.cancel()
    assert await answer == "cancelled"


async def test_an_editors_open_sessions_are_bounded(in_memory):
    editor = await in_memory({}, {"limits": {"max_sessions": 1}})
    thread = await editor.open()
    with pytest.raises(Failed, match=r"limits\.max_sessions"):
        await editor.open()
    await editor.load(thread.id)
    await editor.request("session/close", sessionId=thread.id)
    await editor.open()


async def test_a_steer_that_dies_with_its_engine_is_named(world, converse):
    step = {"raw": [manifest_with("steer")], "text": "working", "wait_for_file": "go", "exit": 1}
    client = await converse(*world.events_engine({"go": [step]}))
    client.begin("go")
    await client.next("text_delta")
    client.send("steer", text="left")
    await until(lambda: len(read_lines(world.project / "commands.log")) == 2)
    world.release()
    await client.next("done")
    assert [it["code"] for it in client.events("notice")] == ["steer_unconfirmed"]


async def test_an_unknown_stop_reason_is_named(world):
    async with driver(world, {"go": [{"end": {"result": {"stopReason": "out_of_credit"}}}]}) as engine:
        events = await engine.run("go")
    assert statuses(events) == ["completed"]
    assert "out_of_credit" in each(events, "notice", "text")[0]


def test_openseeks_key_reaches_no_other_engine(world):
    program = "env > seen; while read -r line; do :; done"
    flags = ["--engine", "events", "--engine-command", f"sh -c '{program}'"]
    assert world.cli("openseek", "serve", "--api-key", "sk-for-openseek", *flags).returncode == 0
    seen = (world.project / "seen").read_text()
    assert "TRUNKLINE_HUB" in seen and "sk-for-openseek" not in seen
