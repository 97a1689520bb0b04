"""The adapter against the simulator's three generations."""

import json

import pytest

from tests.support.editor import NOTICES, Failed, words
from tests.support.world import PIXEL, builtin, editors_server, mcp, tool, until

IMAGE = {"type": "image", "data": PIXEL, "mimeType": "image/png"}
WAIT_FOR_GO = "until [ -e go ]; do sleep 0.01; done; echo finished"


@pytest.mark.parametrize("generation", "ABC")
async def test_a_turn_shows_thoughts_a_plan_diffs_a_running_command_and_its_answer_once(
    world, launch, generation
):
    file = world.project / "a.txt"
    file.write_text("one\n")
    command = builtin("shell", cmd=WAIT_FOR_GO) if generation == "A" else builtin("mbtx", source=WAIT_FOR_GO)
    batch = [
        {
            "name": "edit",
            "arguments": {"path": "./a.txt", "old_string": "one", "new_string": "two", "start_line": 1},
        },
        *command["tool_calls"],
        {"id": "call_3", "name": "write", "arguments": {"path": "sub/../b.txt", "content": "new"}},
    ]
    batch[1]["id"] = "call_2"
    steps = [
        {
            "reasoning": ["Think", "ing."],
            "text": ["Plan", "ned."],
            **builtin("plan", steps=[{"title": "Do it", "status": "pending"}]),
        },
        {"tool_calls": batch},
        {"text": "Finishing.", **builtin("finish", answer="All done.")},
    ]
    thread = await (await launch(*world.simulator({"go": steps}, generation=generation))).open()
    answer = thread.begin("go")
    await until(lambda: len(thread.cards()) == 2)
    edit, running = thread.cards()
    assert (running["status"], running["kind"], WAIT_FOR_GO in running["title"]) == (
        "in_progress",
        "execute",
        True,
    )
    assert edit["content"][0] == {"type": "diff", "path": str(file), "oldText": "one", "newText": "two"}
    assert edit["locations"] == [{"path": str(file), "line": 1}]
    world.release()
    assert await answer == "end_turn"
    assert [card["status"] for card in thread.cards()] == ["completed"] * 3
    assert thread.cards()[2]["locations"] == [{"path": str(world.project / "b.txt")}]
    assert thread.updates("plan")[0]["entries"] == [
        {"content": "Do it", "status": "pending", "priority": "medium"}
    ]
    assert (thread.text("agent_thought_chunk"), thread.text()) == (
        "" if generation == "A" else "Thinking.",  # A's comes after the text that it led to.
        "Planned.Finishing.\n\nAll done.",
    )


async def test_without_the_log_calls_are_finished_cards_and_approvals_still_work(world, launch):
    (world.project / "a.txt").write_text("one\n")
    script = {"go": [builtin("read", path="a.txt"), builtin("mbtx", source="touch ran", escalated=True)]}
    editor = await launch(*world.simulator(script, "--no-log"))
    editor.answer_with = "allow_once"
    thread = await editor.open()
    await thread.prompt("go")
    read, approval, _ = thread.cards()
    assert (read["title"], read["kind"], "rawInput" in read) == ("read a.txt", "read", False)
    assert (approval["title"], approval["status"], (world.project / "ran").exists()) == (
        "Allow mbtx?",
        "completed",
        True,
    )


@pytest.mark.parametrize(("choice", "status"), [("allow_once", "completed"), ("reject", "failed")])
async def test_an_approval_is_asked_on_its_calls_card(world, launch, choice, status):
    made = {"go": "ran", "again": "again"}
    script = {word: [builtin("mbtx", source=f"touch {it}", escalated=True)] for word, it in made.items()}
    editor = await launch(*world.simulator(script))
    editor.answer_with = choice
    thread = await editor.open()
    await thread.prompt("go")
    [card], [ask] = thread.cards(), editor.asks()
    assert (card["status"], card["toolCallId"]) == (status, ask["params"]["toolCall"]["toolCallId"])
    assert (world.project / "ran").exists() == (choice == "allow_once")
    assert thread.events("tool_end")[0]["gate"]["settlement"] == "user"
    await thread.set("mode", "allow_all")
    await thread.prompt("again")
    assert (len(editor.asks()), (world.project / "again").exists()) == (1, True)


async def test_the_users_own_approval_policy_and_session_root_are_kept(world, launch):
    settings = {"engines": {"openseek": {"args": ["--approval=always", "--session-root", "kept"]}}}
    script = {"go": [builtin("mbtx", source="true", escalated=True)]}
    editor = await launch(*world.simulator(script), *world.config(settings))
    thread = await editor.open()
    await thread.prompt("go")
    assert (editor.asks(), thread.cards()[0]["title"]) == ([], "mbtx: true")
    assert [path.name for path in world.project.iterdir()] == ["kept"]


@pytest.mark.parametrize("generation", "BC")
async def test_an_image_reaches_a_build_that_takes_it_and_is_otherwise_owned_up_to(world, launch, generation):
    thread = await (await launch(*world.simulator({}, generation=generation))).open()
    await thread.prompt("look", IMAGE)
    assert (
        (PIXEL in json.dumps(world.model_saw("user")))
        == (generation == "C")
        != bool(thread.notices("no_images"))
    )
    if generation == "C":
        with pytest.raises(Failed, match="invalid content"):
            await thread.begin("look", IMAGE | {"mimeType": "image/gif"})
        assert await thread.prompt("hi") == "You said: hi"


async def test_unknown_malformed_and_oversized_lines_never_end_the_session(world, launch):
    junk = [
        "not json",
        "[]",
        '{"event":"new","n":1}',
        '{"event":"agent_finished"}',
        "x" * 5000,
        "[" * 300 + "]" * 300,
    ]
    script = {
        "go": [{"raw": junk, "text": "fine"}],
        "long": [{"text": "x" * 100, "repeat": 50}],
        "ask": [builtin("mbtx", source="x" * 5000, escalated=True)],
    }
    limits = world.config({"limits": {"max_message_bytes": 4096}})
    thread = await (await launch(*world.simulator(script), *limits)).open()
    assert await thread.prompt("go") == "fine"
    seen = [event["data"] for event in thread.events("engine_event") if "runId" in event]
    assert seen == ["not json", [], {"event": "new", "n": 1}, {"event": "agent_finished"}]
    assert len(thread.notices("too_large")) == 2
    with pytest.raises(Failed, match="max_message_bytes"):  # Without its ending, the run would never end.
        await thread.begin("long")
    assert await thread.begin("ask") == "cancelled"


async def test_no_session_leaves_no_files_and_still_keeps_the_conversation_over_a_restart(world, launch):
    settings = world.config({"engines": {"openseek": {"args": ["--no-session"]}}})
    thread = await (await launch(*world.simulator({"die": [{"exit": 1}]}), *settings)).open()
    with pytest.raises(Failed):
        await thread.begin("die")
    await thread.prompt("again")
    assert (world.model_saw("user"), list(world.project.iterdir())) == (["die", "again"], [])


async def test_limits_become_stop_reasons_and_a_retry_voids_its_text(world, launch):
    script = {
        "steps": [builtin("plan", steps=[])] * 3,
        "context": [{"context_yield": True, **builtin("plan", steps=[])}],
        "retry": [{"retry": "Hel", "text": "Hello"}],
    }
    settings = world.config({"engines": {"openseek": {"args": ["--max-steps", "2"]}}})
    thread = await (
        await launch(*world.simulator(script, generation="C"), *settings, capabilities=NOTICES)
    ).open()
    assert [await thread.begin("steps"), await thread.begin("context")] == ["max_turn_requests", "max_tokens"]
    await thread.prompt("retry")
    assert [event["content"] for event in thread.events("text_end")] == ["Hello"]
    assert thread.notices("text_retracted")


async def test_long_names_survive_its_prefix_and_its_cap_is_reported(world, launch):
    tools = [tool("a" * 70 + str(number)) for number in range(120)]
    (world.project / "tools.json").write_text(json.dumps(tools))
    editor = await launch(*world.simulator({"go": [mcp("gone")]}), *world.config({"disclosure": "never"}))
    thread = await editor.open(editors_server("files", "--tools", "tools.json"))
    await thread.prompt("go")
    exposed = [it["name"] for it in thread.events("wiring_manifest")[0]["manifest"]["tools"]]
    assert world.model_steps()[0]["tools"] == [
        f"mcp__hub__{name}" for name in ["wait_call", "read_result", *exposed[:98]]
    ]
    assert "only 100" in words(thread.notices("mcp_tools_capped")[0])
    assert [card["status"] for card in thread.cards()] == [
        "failed"
    ]  # It never reached the hub, yet it shows.
