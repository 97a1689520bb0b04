"""Sessions outlast their gateway."""

import asyncio
import json
import shlex

import pytest

from tests.support.editor import NOTICES, Failed, values, words
from tests.support.world import ALLOW_ALL, PIXEL, builtin, editors_server, full, living, mcp, until
from trunkline.events.laws import check_laws
from trunkline.store.journal import Heading

SYMPHONY = ("--engine", "symphony")
ODD = "a\u2028b\u2029c\u0085é😀" * 70_000
DRAWN = ("agent_message_chunk", "agent_thought_chunk", "tool_call", "tool_call_update", "plan")


def drawn(updates):
    """What an editor is left with, whichever way the text was cut into chunks."""
    picture = []
    for update in updates:
        kind = update["sessionUpdate"]
        if not kind.endswith("_chunk"):
            picture.append(update)
        elif picture and picture[-1].get("chunks") == kind:
            picture[-1]["text"] += update["content"]["text"]
        else:
            picture.append({"chunks": kind, "text": update["content"]["text"]})
    return picture


async def test_a_loaded_thread_is_drawn_as_it_was_and_the_model_remembers_it(world, launch):
    script = {
        "first": [
            {
                "reasoning": ["Hm", "m."],
                "text": ["Wri", "ting."],
                **builtin("write", path="a.txt", content="x"),
            },
            builtin("plan", steps=[{"title": "Charge", "status": "in_progress"}]),
            mcp("files__die"),
            {"retry": ["Void"], "text": ["Do", "ne."]},
        ],
        "second": [{"text": ODD}],
    }
    flags = world.simulator(script, generation="C")
    editor = await launch(*flags)
    editor.answer_with = "allow_once"
    thread = await editor.open(editors_server())
    file = {"type": "resource", "resource": {"uri": "file:///src/a%20b.py", "text": "pass"}}
    image = {"type": "image", "data": PIXEL, "mimeType": "image/png"}
    await thread.prompt("first ", file, image)
    await thread.prompt("second")
    assert await thread.set("thinking", "max") == {"model": "default", "thinking": "max", "mode": "ask"}
    live = drawn(thread.updates(*DRAWN, ever=True))
    await editor.close()

    editor = await launch(*flags)
    loaded = await editor.load(thread.id, editors_server())
    assert drawn(loaded.updates(*DRAWN)) == live
    assert loaded.text().endswith(ODD)
    assert [it["content"] for it in loaded.updates("user_message_chunk")] == [
        {"type": "text", "text": "first "},
        {"type": "resource_link", "uri": "file:///src/a%20b.py", "name": "a b.py"},
        image,
        {"type": "text", "text": "second"},
    ]
    assert values(loaded.opening)["thinking"] == "max"
    editor.answer_with = "reject"
    await loaded.prompt("first again")
    assert world.model_saw("user")[1:] == ["second", "first again"]
    assert len(loaded.cards(ever=True)) == 2 * len(loaded.cards())  # No id is used twice.
    assert "may have run already" in editor.asks()[0]["params"]["toolCall"]["title"]
    assert loaded.updates("session_info_update", ever=True)[0]["title"] == "first a b.py"


@pytest.mark.parametrize("engine", ["openseek", full("symphony")])
async def test_a_call_cut_by_a_kill_may_have_run_for_everyone_and_is_not_repeated_unasked(
    world, launch, model, engine
):
    hold = builtin("mcp__hub__files__hold", until="never")
    model.script = script = {"go": [hold], "again": [hold, {"text": "Left it."}]}
    flags = (*(SYMPHONY if engine == "symphony" else world.simulator(script)), *world.config(ALLOW_ALL))
    editor = await launch(*flags, record=False)
    thread = await editor.open(editors_server())
    await thread.prompt("hello")
    await thread.set("mode", "allow_all")
    cut = thread.begin("go")
    await until(world.ran)
    assert world.listed("calls")[0]["status"] == "running"
    orphans = await editor.kill()
    cut.cancel()

    (call,) = world.listed("calls", "--verdict", "unknown", "--session", thread.id)
    assert (call["kind"], call["delivered"], call["safeToRetry"]) == ("gateway_died", "unknown", False)
    exported = world.listed("sessions", "show", thread.id)
    check_laws(exported)

    editor = await launch(*flags)
    loaded = await editor.load(thread.id, editors_server())
    (card,) = loaded.cards()
    assert card["title"] == "files: hold: may have run (gateway_died)"
    assert card["_meta"]["trunkline/failure"].items() <= call.items()
    answer = loaded.begin("again")
    ask = await editor.next_ask()
    assert "gateway_died" in words(ask["params"]["toolCall"])
    assert [it["kind"] for it in ask["params"]["options"]] == ["allow_once", "reject_once"]
    editor.answer(ask, "reject")
    assert await answer == "end_turn"
    prompts = (model.saw if engine == "symphony" else world.model_saw)("user")
    assert prompts[0] == "hello"
    assert 'files__hold {"until":"never"}: failed (gateway_died, delivered: unknown)' in prompts[-1]
    assert world.ran() == ["hold"]
    assert world.listed("sessions", "show", thread.id)[: len(exported)] == exported
    await until(lambda: not living(orphans))


async def test_a_kill_while_the_user_is_asked_did_not_run_and_an_engines_own_call_may_have(world, launch):
    script = {"ask": [mcp("files__echo")], "shell": [builtin("mbtx", source="touch began; sleep 60")]}
    editor = await launch(*world.simulator(script), record=False)
    asking, running = await editor.open(editors_server()), await editor.open()
    answers = [asking.begin("ask"), running.begin("shell")]
    await editor.next_ask()
    await until(lambda: running.cards() and (world.project / "began").exists())
    await editor.kill()
    for answer in answers:
        answer.cancel()

    editor = await launch(*world.simulator(script))
    assert "It did not run" in words((await editor.load(asking.id)).cards()[0])
    loaded = await editor.load(running.id)
    assert loaded.cards()[0]["title"].endswith(": may have run")
    assert "ended during this run" in words(loaded.notices("run_failed")[0])
    assert world.listed("calls") == []


async def test_what_the_model_missed_and_a_change_of_tools_reach_it_once_after_a_resume(world, launch):
    flags = (*world.simulator({"go": [mcp("files__hold", until="never")]}), *world.config(ALLOW_ALL))
    editor = await launch(*flags)
    thread = await editor.open(editors_server())
    answer = thread.begin("go")
    await until(world.ran)
    assert await editor.request("session/close", sessionId=thread.id) == {}
    assert await answer == "cancelled"
    await until(lambda: len(editor.family()) <= 2)  # The gateway, and the watcher of its scratch folder.

    resumed = await editor.load(thread.id, editors_server("other"), method="session/resume")
    assert not resumed.updates(*DRAWN, "user_message_chunk")
    await resumed.prompt("next")
    note = world.model_saw("user")[-1]
    assert "(cancelled, delivered: unknown)" in note
    assert "Added: other__big" in note
    assert "Removed: files__big" in note
    await (await editor.load(thread.id, editors_server("other"))).prompt("last")
    assert world.model_saw("user")[-1] == "last"


@pytest.mark.full
async def test_one_process_owns_a_session_and_loading_again_leaves_one_engine_and_one_server(world, launch):
    flags = world.simulator({})
    editor, rival = await asyncio.gather(launch(*flags), launch(*flags))
    thread = await editor.open(editors_server())
    await thread.prompt("hi")
    size = len(editor.family())
    for attempt in (rival.load(thread.id), rival.request("session/delete", sessionId=thread.id)):
        with pytest.raises(Failed, match="open in another Trunkline process"):
            await attempt

    await asyncio.gather(*(editor.load(thread.id, editors_server()) for _ in range(5)))
    for _ in range(3):
        loaded = await editor.load(thread.id, editors_server())
        assert loaded.text() == "You said: hi"
    assert await loaded.prompt("more") == "You said: more"
    await until(lambda: len(living(editor.family())) == size)
    assert len(world.server_log("start")) == 1

    await editor.request("session/close", sessionId=thread.id)
    assert (await rival.load(thread.id)).text() == "You said: hiYou said: more"


async def test_the_engines_own_sessions_are_listed_loaded_and_deleted_with_ours(world, launch):
    flags = world.simulator({"old": [builtin("write", path="a.txt", content="x"), {"text": "Written."}]})
    command = [*shlex.split(flags[3]), "serve", "--dir", str(world.project), "--session", "theirs"]
    engine = await asyncio.create_subprocess_exec(*command, stdin=-1, stdout=-1)
    await engine.communicate(json.dumps({"command": "prompt", "text": "old work"}).encode() + b"\n")

    editor = await launch(*flags, capabilities=NOTICES)
    ours, unused = await editor.open(), await editor.open()
    await ours.prompt("/tools")
    await ours.prompt("new work\nin detail")
    await editor.request("session/close", sessionId=unused.id)

    async def listed(**params):
        return [
            (it["sessionId"], it["title"])
            for it in (await editor.request("session/list", **params))["sessions"]
        ]

    both = [(ours.id, "new work"), ("theirs", "old work")]
    assert await listed(cwd=str(world.project)) == await listed() == both
    assert await listed(cwd=str(world.home)) == []
    assert [it["sessionId"] for it in world.listed("sessions", *flags)] == [ours.id, "theirs"]

    theirs = await editor.load("theirs")
    assert (theirs.text("user_message_chunk"), theirs.text()) == ("old work", "Written.")
    assert theirs.cards()[0]["content"][0]["newText"] == "x"
    await theirs.prompt("go on")
    assert world.model_saw("user") == ["old work", "go on"]
    check_laws(world.listed("sessions", "show", "theirs"))

    for session_id in ("theirs", ours.id, ours.id):
        await editor.request("session/delete", sessionId=session_id)
    assert await listed(cwd=str(world.project)) == []
    with pytest.raises(Failed, match="no session"):
        await editor.load("theirs")


async def test_a_cursor_reaches_every_session_once(world, in_memory, store):
    for number in range(230):
        store.sessions.create(
            Heading(f"s{number}", "memory", str(world.project), "t", number // 2), []
        ).close()
    editor = await in_memory({})
    pages = [await editor.request("session/list")]
    while cursor := pages[-1].get("nextCursor"):
        pages.append(await editor.request("session/list", cursor=cursor))
    assert [len(page["sessions"]) for page in pages] == [100, 100, 30]
    assert len({it["sessionId"] for page in pages for it in page["sessions"]}) == 230
