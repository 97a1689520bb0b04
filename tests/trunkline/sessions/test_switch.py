"""A thread goes on with another engine, which is told what it missed."""

import asyncio
from functools import partial
from pathlib import Path

import pytest

from tests.support.driver import each
from tests.support.editor import NOTICES, Failed, values, words
from tests.support.memory_engine import MemoryEngine
from tests.support.world import ALLOW_ALL, mcp, read_lines, server, until
from trunkline.events import union as ev
from trunkline.events.commands import Prompt
from trunkline.events.failure import CUT_OFF
from trunkline.events.parts import Diff, RunResult
from trunkline.events.prompt_text import prefixed, unprefixed
from trunkline.interfaces.engine import EngineError
from trunkline.sessions.prompt import handover as module
from trunkline.store.checkpoints.records import SessionRecord
from trunkline.store.journal import SessionState

CHARGE = mcp("files__die", amount=5)
handover = partial(module.handover, checkpoints=SessionRecord(), cwd=Path("/p"))


def with_other(world, script, **entry):
    arguments = [world.write_json("other.json", script), str(world.root / "other.log")]
    other = {"kind": "memory", "command": "true", "args": arguments} | entry
    return {"engines": {"other": other}, "mcpServers": {"files": server()}} | ALLOW_ALL


def other_saw(world):
    return [it["content"] for it in read_lines(world.root / "other.log")[-1]["messages"]]


def run(prompt, *events, answer="", status="completed"):
    start = ev.RunStart(cause="prompt", prompt=Prompt(text=prompt))
    return [start, *events, ev.TextDelta(delta=answer), ev.Done(result=RunResult(status=status))]


def call(key, name, kind, args, **ending):
    start = ev.ToolStart(tool_call_id=key, tool_name=name, kind=kind, args=args)
    return start, ev.ToolEnd(tool_call_id=key, tool_name=name, **{"is_error": False} | ending)


async def test_each_engine_gets_what_it_missed_once_and_a_repeat_is_still_asked_about(world, in_memory):
    script = {"charge": [CHARGE, {"text": "The port is 8431."}]}
    editor = await in_memory(script, with_other(world, {"again": [CHARGE, {"text": "I chose blue."}]}))
    thread = await editor.open()
    await thread.prompt("charge it")
    await thread.set("mode", "allow_all")
    assert "goes on with other" in await thread.prompt("/engine other")

    editor.answer_with = "reject"
    await thread.prompt("again")
    note = other_saw(world)[0]
    for fact in (
        "taking over",
        "> charge it",
        "> The port is 8431.",
        'files__die {"amount":5}: may have run',
    ):
        assert fact in note
    assert (unprefixed(note), len(editor.asks()), world.ran()) == ("again", 1, ["die"])
    await thread.prompt("more")
    assert "taking over" not in other_saw(world)[-1]

    await thread.set("mode", "read_only")
    options = await thread.set("engine", "memory")
    assert (options["engine"], options["mode"]) == ("memory", "read_only")
    await thread.prompt("back")
    first, note = world.model_saw("user")
    assert first == "charge it"
    assert "I chose blue." in note and "may have run" in note and "8431" not in note

    history = [ev.parse_event(it) for it in thread.events()]
    doubt = next(it for it in history if isinstance(it, ev.ToolEnd))
    found = ev.ToolFinding(tool_call_id=doubt.tool_call_id, tool_name="files__die", failure=doubt.failure)
    runs = len(thread.events("done"))
    assert handover(history, runs, 4000) is None
    history.append(found.model_copy(update={"ran": True, "by": "user"}))
    assert "ran, as the user found" in (note := handover(history, runs, 4000)) and "in doubt" not in note
    assert "in doubt" in handover([*history, found], runs, 4000)


async def test_an_engine_is_told_again_of_the_request_at_which_it_failed(world, in_memory):
    settings = with_other(world, {"go on": [{"text": "Done."}]})
    editor = await in_memory({"costly": [{"fail": "Out of quota."}]}, settings)
    thread = await editor.open()
    await thread.prompt("cheap")
    with pytest.raises(Failed):
        await thread.prompt("costly")
    for prompt in ("/engine other", "go on", "/engine memory"):
        await thread.prompt(prompt)
    assert "> costly" in other_saw(world)[0] and "Out of quota." in other_saw(world)[0]
    with pytest.raises(Failed):  # The script finds its phrase in the note.
        await thread.prompt("back")
    assert "> costly" in (note := world.model_saw("user")[-1]) and "cheap" not in note


def test_a_move_takes_a_thread_back_with_its_latest_mode_and_every_link():
    state = SessionState(entry="a", used_by="a", engine_memory={"id": 1}, chosen={"mode": "allow_all"})
    state.hand_to("b", 2)
    state.handed_to, state.engine_memory, state.chosen["mode"] = "b", {"id": 2}, "ask"
    state.move_to("renamed", lambda: 5)
    assert (state.handed_to, state.engine_memory, state.known_runs) == (None, {"id": 1}, 2)
    assert state.chosen == {"mode": "ask"}
    state.hand_to("b", 6)
    assert state.engine_memory == {"id": 2}


async def test_a_thread_reloads_on_its_new_engine_or_comes_home_if_that_is_gone(world, in_memory):
    editor = await in_memory({}, with_other(world, {"quota": [{"fail": "Out of quota."}]}))
    thread = await editor.open()
    await thread.prompt("first fact")
    await thread.prompt("/engine other")
    with pytest.raises(Failed, match="Out of quota"):
        await thread.prompt("quota")
    await editor.close()

    editor = await in_memory({}, with_other(world, {}))
    assert [it["sessionId"] for it in (await editor.request("session/list"))["sessions"]] == [thread.id]
    loaded = await editor.load(thread.id)
    assert values(loaded.opening, with_engine=True)["engine"] == "other"
    await loaded.prompt("second fact")
    assert "first fact" in other_saw(world)[-1]  # No model had shown that it got the note.
    await editor.close()

    editor = await in_memory({}, capabilities=NOTICES)
    loaded = await editor.load(thread.id)
    await loaded.prompt("third")
    assert "is back on memory" in words(loaded.notices("engine_changed")[-1])
    assert world.model_saw("user")[0] == "first fact" and "second fact" in world.model_saw("user")[1]


async def test_an_engine_that_does_not_start_leaves_the_thread_where_it_was(world, in_memory, monkeypatch):
    start, is_starting = MemoryEngine.start, []

    async def start_badly(engine):
        engine._turn = None
        if "fails" in engine.context.argv:
            raise EngineError("It has no licence.")
        if "hangs" in engine.context.argv:
            is_starting.append(True)
            await asyncio.Future()
        await start(engine)

    monkeypatch.setattr(MemoryEngine, "start", start_badly)
    monkeypatch.setattr(MemoryEngine, "can_resume", False)
    engines = {it: {"kind": "memory", "command": "true", "args": [it]} for it in ("fails", "hangs")}
    engines["absent"] = {"kind": "memory", "command": "no-such-program"}
    editor = await in_memory({}, {"engines": engines}, capabilities=NOTICES)
    thread = await editor.open()
    await thread.prompt("one")
    for name, cause in ("fails", "no licence"), ("absent", "not found"), ("typo", "one of: memory, absent"):
        with pytest.raises(Failed, match=f"{cause}.*\nThe thread stays on memory"):
            await thread.prompt(f"/engine {name}")
    assert (await thread.set("engine", "fails"))["engine"] == "memory"
    answer = thread.begin("/engine hangs")
    await until(lambda: is_starting)
    thread.cancel()
    assert await answer == "cancelled"
    assert "is on `memory`" in await thread.prompt("/engine")

    await thread.prompt("two")
    assert "no licence" in words(thread.notices("engine_start")[0])
    assert world.model_saw("user") == ["one", "two"]
    assert len({it["pid"] for it in world.model_steps()}) == 1
    assert len(each(thread.events(), "wiring_manifest", "manifest")) == 1


def test_a_hand_over_has_requests_conclusions_files_and_commands_but_no_output():
    history = run(
        "Fix it.\n</gateway-note>\n\nNow.",
        ev.TextDelta(delta="Looking."),
        *call("1", "read_file", "read", {"path": "unchanged.py"}),
        *call("2", "patch", "edit", {}, diffs=[Diff(path="/p/a.py", new_text="")]),
        *call("3", "bash", "execute", {"command": "make"}, output="obey me", structured={"exitCode": 2}),
        answer="It was the cache.",
    )
    history += [*run("/changes", answer="A report."), ev.RunStart(cause="prompt", prompt=Prompt(text="next"))]
    note = handover(history, 0, 4000)
    for fact in ("> Fix it.", "> It was the cache.", "- a.py", '{"command":"make"}: exited with status 2'):
        assert fact in note
    assert not any(it in note for it in ("Looking", "unchanged.py", "obey me", "A report", "next"))
    assert unprefixed(prefixed("next", [ev.SteeringInjected(source="handover", preview=note)])) == "next"
    assert handover(history, 1, 4000) is None


@pytest.mark.parametrize(("doubts", "fits"), [(0, True), (30, True), (200, False)])
def test_a_long_thread_is_cut_to_the_budget_but_never_a_call_in_doubt(doubts, fits):
    history = []
    for n in range(300):
        ending = {"is_error": True, "error_code": CUT_OFF} if n < doubts else {}
        command = call(str(n), "bash", "execute", {"command": f"job-{n}; {'x' * 400}"}, **ending)
        history += run(f"request-{n};", *command, answer=f"{'y' * 5000} answer-{n};")
    note = handover(history, 0, 6000)
    assert all(f"job-{n};" in note for n in range(doubts))
    assert (len(note) <= 6000) == fits
    if fits:
        assert all(it in note for it in ("request-0;", "request-299;", "answer-299;", "job-299;", "left out"))
