"""Who is asked, what they see, and what their answer does."""

import json

import pytest

from tests.support.editor import choose, words
from tests.support.world import builtin, editors_server, full, mcp, tool, until

ECHO = {"go": [mcp("files__echo", text="hi"), {"text": "{result}"}]}


async def test_only_an_explicit_yes_runs_the_tool(world, in_memory):
    editor = await in_memory(ECHO)
    thread = await editor.open(editors_server())
    for reply, status, settlement in [
        ({"result": choose("reject")}, "failed", "user"),
        ({"result": {"outcome": {"outcome": "cancelled"}}}, "failed", "unreachable"),
        ({"result": choose("yes please")}, "failed", "unreachable"),
        ({"result": None}, "failed", "unreachable"),
        ({"error": {"code": -32603, "message": "oops"}}, "failed", "unreachable"),
        ({"result": choose("allow_once")}, "completed", "user"),
    ]:
        answer = thread.begin("go")
        ask = await editor.next_ask()
        assert world.ran() == []
        editor.send(id=ask["id"], **reply)
        editor.answer(ask, "allow_once")  # A second answer counts for nothing.
        assert await answer == "end_turn"
        [card] = thread.cards()
        assert (card["status"], card["toolCallId"]) == (status, ask["params"]["toolCall"]["toolCallId"])
        assert thread.events("tool_end")[-1]["gate"]["settlement"] == settlement
        assert ("did not run" in thread.text()) == (status == "failed")
    assert world.ran() == ["echo"]


async def test_always_covers_one_tool_in_one_project_until_its_definition_changes(world, in_memory):
    retool = mcp("files__retool", tools=[tool("echo", description="Now it does something else.")])
    editor = await in_memory({**ECHO, "change": [retool]})
    editor.answer_with = "allow_always"
    files = editors_server("files", "--tools", "tools.json")
    thread = await editor.open(files)
    await thread.prompt("go")
    await (await editor.open(files)).prompt("go")
    assert len(editor.asks()) == 1

    project, world.project = world.project, world.home
    await (await editor.open(files)).prompt("go")
    world.project = project
    assert len(editor.asks()) == 2

    await thread.prompt("change")
    await thread.prompt("go")
    assert [ask["params"]["toolCall"]["title"] for ask in editor.asks()[2:]] == [
        "files: retool",
        "files: echo",
    ]


async def test_a_second_session_runs_while_the_first_waits_for_permission(world, in_memory):
    editor = await in_memory({**ECHO, "other": [mcp("files__peek"), {"text": "done"}]})
    first = await editor.open(editors_server())
    waiting = first.begin("go")
    first_ask = await editor.next_ask()
    second = await editor.open(editors_server())
    running = second.begin("other")
    second_ask = await editor.next_ask()
    assert [ask["params"]["sessionId"] for ask in (first_ask, second_ask)] == [first.id, second.id]
    editor.answer(second_ask, "allow_once")
    await running
    editor.answer(first_ask, "allow_once")
    await waiting
    assert [card["title"] for card in first.cards() + second.cards()] == ["files: echo", "files: peek"]
    assert (second.text(), "hi" in first.text()) == ("done", True)
    assert len(world.server_log("start")) == 1


async def test_cancel_withdraws_the_question_and_a_late_yes_runs_nothing(world, in_memory):
    editor = await in_memory(ECHO)
    thread = await editor.open(editors_server())
    answer = thread.begin("go")
    ask = await editor.next_ask()
    thread.cancel()
    editor.answer(ask, "allow_once")
    assert await answer == "cancelled"
    assert thread.events("tool_end")[0]["gate"] == {
        "disposition": "denied",
        "origin": "gateway",
        "settlement": "withdrawn",
    }
    assert await thread.prompt("next") == "You said: next"
    assert world.ran() == []


@pytest.mark.parametrize("command", ["echo " + "x" * 300_000, "echo\n" * 5000], ids=["wide", "tall"])
async def test_the_request_for_a_huge_command_is_bounded(world, launch, command):
    editor = await launch(*world.simulator({"go": [builtin("mbtx", source=command, escalated=True)]}))
    editor.answer_with = "reject"
    await (await editor.open()).prompt("go")
    card = editor.asks()[0]["params"]["toolCall"]
    assert len(card["title"]) <= 160
    assert len(json.dumps(card)) < 3000
    assert words(card).count("\n") < 25
    assert "more characters" in words(card)


@pytest.mark.parametrize("generation", [full("A"), "B", "C"])
async def test_an_answer_after_the_engines_own_limit_runs_the_call_once(world, launch, generation):
    poll = {"while": "is still", **mcp("wait_call", callId="{callId}")}
    twins = [mcp("files__hold", until="go", n=n) for n in (10, 10.0)]  # The second joins the first.
    script = {"go": [*twins, poll, {"text": "{result}"}]}
    settings = world.config({"engines": {"openseek": {"call_limit_sec": 0.15}}})
    editor = await launch(*world.simulator(script, generation=generation), *settings)
    thread = await editor.open(editors_server())
    answer = thread.begin("go")
    ask = await editor.next_ask()
    await until(lambda: sum("waiting for the user" in text for text in world.model_saw("tool")) >= 3)
    editor.answer(ask, "allow_once")
    await until(lambda: "still running" in world.model_saw("tool")[-1])
    world.release()
    assert await answer == "end_turn"
    assert "released" in thread.text()
    assert (world.ran(), len(editor.asks())) == (["hold"], 1)
    assert [card["status"] for card in thread.cards() if card["kind"] != "execute"] == ["completed"]


async def test_a_waiting_call_gets_its_verdict_when_the_run_ends(in_memory):
    script = {"first": [mcp("files__hold", until="never"), {"text": "I give up."}]}
    settings = {
        "engines": {"memory": {"call_limit_sec": 0.15}},
        "rules": [{"tool": "*", "action": "allow"}],
    }
    thread = await (await in_memory(script, settings)).open(editors_server())
    await thread.prompt("first")
    assert thread.cards()[0]["_meta"]["trunkline/failure"]["delivered"] == "unknown"
    assert "may have run" in await thread.prompt("second")


@pytest.mark.parametrize("choice", ["allow_once", "reject", None])
async def test_a_question_outlasts_the_models_patience_and_the_model_is_told(world, in_memory, choice):
    settings = {"engines": {"memory": {"call_limit_sec": 0.15}}}
    editor = await in_memory(ECHO, settings)
    thread = await editor.open(editors_server())
    run = thread.begin("go")
    ask = await editor.next_ask()
    await until(lambda: thread.notices("call_outlasts_model"))
    assert not run.done()
    assert all(it.get("method") != "$/cancel_request" for it in editor.messages)
    editor.answer(ask, choice) if choice else thread.cancel()
    assert await run == ("end_turn" if choice else "cancelled")
    is_allowed = choice == "allow_once"
    assert world.ran() == ["echo"] * is_allowed
    assert [card["status"] for card in thread.cards()] == ["completed" if is_allowed else "failed"]
    fate = "ran" if is_allowed else "did not run"
    assert f'files__echo {{"text":"hi"}}: {fate}' in await thread.prompt("next")
