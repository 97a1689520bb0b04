"""An agent's requests: for permission, for a form, and for the editor's files and terminals."""

import json

import pytest

from tests.adapters.acp.engine.agents import agent, ask, call, change, driver, only, sent
from tests.support.driver import each, statuses
from tests.support.editor import Failed
from tests.support.world import until
from trunkline.events import commands as cmd


async def test_the_users_choice_reaches_the_agent_and_no_choice_is_a_no(world):
    diff = {"type": "diff", "path": "/a", "oldText": "1", "newText": "2"}
    steps = [call("c", "edit", status="in_progress"), ask("c", content=[diff])]
    async with driver(world, {"edit": steps, "question": [ask("q", title="Tea?")]}) as engine:
        for option_id in ("yes", "no", None):
            engine.begin("edit")
            request = await engine.reach("permission_request")
            engine.send(cmd.Answer(request_id=request["requestId"], option_id=option_id))
            await engine.finish()
        assert (request["toolCallId"], request["detail"].splitlines()[-2:]) == ("c", ["-1", "+2"])
        engine.begin("question")
        assert (await engine.reach("permission_request"))["title"] == "Tea?"
        engine.send(cmd.Cancel())
        events = await engine.finish()
        assert (statuses(events), each(events, "tool_start", "toolName")) == (["cancelled"], [])
    assert [it["outcome"].get("optionId") for it in sent(world, None)] == ["yes", "no", "no", None]


async def test_a_form_is_filled_in_declined_or_withdrawn(world):
    schema = {"type": "object", "properties": {"drink": {"type": "string", "enum": ["tea", "milk"]}}}
    form = {
        "request": "elicitation/create",
        "params": {"mode": "form", "message": "Which?", "requestedSchema": schema},
    }
    withdrawal = json.dumps({"jsonrpc": "2.0", "method": "$/cancel_request", "params": {"requestId": 0}})
    async with driver(
        world, {"withdraw": [form | {"wait": False}, {"raw": withdrawal}], "ask": [form]}
    ) as engine:
        assert only(await engine.run("withdraw"), "question_resolved")["outcome"] == "cancelled"
        for value in ("tea", {"drink": "milk"}, None):
            engine.begin("ask")
            question = await engine.reach("question")
            engine.send(cmd.Answer(request_id=question["requestId"], value=value))
            await engine.finish()
    assert (question["text"], question["choices"], question["schema"]) == ("Which?", ["tea", "milk"], schema)
    assert sent(world, None) == [
        {"action": "cancel"},
        {"action": "accept", "content": {"drink": "tea"}},
        {"action": "accept", "content": {"drink": "milk"}},
        {"action": "decline"},
    ]


async def test_a_borrowed_request_that_the_agent_cancels_is_cancelled_at_the_editor_once(world, launch):
    wait = {"request": "terminal/wait_for_exit", "params": {"terminalId": "t"}, "wait": False}
    cancels = [{"method": "$/cancel_request", "params": {"requestId": it}} for it in (1, 1, [], 7)]
    steps = [wait, wait, *({"raw": json.dumps(it)} for it in cancels)]
    editor = await launch(*agent(world, {"go": steps}), capabilities={"terminal": True})
    await (await editor.open()).prompt("go")
    _, second = [it["id"] for it in editor.messages if it.get("method") == wait["request"]]
    cancelled = [it["params"] for it in editor.messages if it.get("method") == "$/cancel_request"]
    assert cancelled == [{"requestId": second}]
    editor.send(id=second, error=(error := {"code": -32800, "message": "Cancelled"}))
    assert await until(lambda: sent(world, None)) == [error]


async def test_the_editor_lends_what_it_has_and_gets_back_a_dead_agents_terminal(world, launch):
    steps = [
        {"request": "fs/read_text_file", "params": {"path": "/a"}},
        {"request": "fs/read_text_file", "params": {"path": "/b"}},
        {"request": "fs/write_text_file", "params": {"path": "/a", "content": ""}},
        {"request": "terminal/create", "params": {"command": "make"}},
        call("c", "make", kind="execute", status="in_progress"),
        change("c", content=[{"type": "terminal", "terminalId": "t1"}]),
        {"exit": 1},
    ]
    lent = {"fs": {"readTextFile": True, "writeTextFile": False}, "terminal": True}
    editor = await launch(*agent(world, {"go": steps}), capabilities=lent)
    thread = await editor.open()
    await thread.set("mode", "allow_all")
    run = thread.begin("go")

    def requests():
        return [it for it in editor.messages if "method" in it and "id" in it]

    missing = {"code": -32002, "message": "No such file"}
    answers = [
        {"result": {"content": "unsaved"}},
        {"error": missing},
        {"result": {"terminalId": "t1"}},
        {"result": {}},
    ]
    for number, answer in enumerate(answers):
        editor.send(id=(await until(lambda number=number: requests()[number:]))[0]["id"], **answer)
    with pytest.raises(Failed, match="status 1"):
        await run
    assert sent(world, "initialize")[0]["clientCapabilities"].items() >= lent.items()
    assert [it["method"] for it in requests()][2:] == ["terminal/create", "terminal/release"]
    assert {it["params"]["sessionId"] for it in requests()} == {thread.id}
    read, unread, unwritten, _ = sent(world, None)
    assert (read, unread, unwritten["code"]) == ({"content": "unsaved"}, missing, -32601)
    assert thread.cards()[0]["content"] == [{"type": "terminal", "terminalId": "t1"}]
