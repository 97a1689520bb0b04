"""/undo, /redo and /changes in a session. While a run waits, the test changes files as its tools would."""

import os
import shutil
import stat

import pytest

from tests.adapters.acp.engine.agents import agent, ask, call, change, sent, update
from tests.support import buffers
from tests.support.projects import contents, make_repository, write
from tests.support.world import ALLOW_ALL, mcp, server, until
from tests.trunkline.sessions.test_switch import other_saw, with_other
from trunkline.sessions.undo import tracker

FILES = {"a.txt": "one", "b.txt": "one", ".gitignore": "go\n*.log\n"}
WAIT = {"text": "Working.", "wait_for_file": "go"}
SCRIPT = {"talk": [{"text": "Yes."}], "work": [WAIT]}  # In this order, since a note quotes "work".


async def work(thread, files, prompt="work"):
    world = thread.editor.world
    run = thread.begin(prompt)
    await until(thread.text)
    write(world.project, files)
    world.release()
    assert await run == "end_turn"
    (world.project / "go").unlink()


async def opened(world, in_memory, script=SCRIPT, settings=None):
    make_repository(world.project, FILES)
    editor = await in_memory(script, settings)
    editor.answer_with = "allow_once"
    return await editor.open()


def diffs(thread):
    return {
        card["title"]: [(it["oldText"], it["newText"]) for it in card["content"] if it["type"] == "diff"]
        for card in thread.cards()
    }


async def test_undo_lists_asks_spares_later_work_and_tells_the_model(world, in_memory):
    script = SCRIPT | {"pay": [mcp("files__echo", text="5"), WAIT]}
    thread = await opened(world, in_memory, script, ALLOW_ALL | {"mcpServers": {"files": server()}})
    await thread.set("mode", "allow_all")
    await work(thread, {"a.txt": "two", "b.txt": "two", "new`*": "x"}, "pay")
    write(world.project, {"b.txt": "mine"})
    edited, thread.editor.answer_with = contents(world.project), "reject"
    said = await thread.prompt("/undo")
    assert 'To undo the run for "pay":\n\n- Delete `` new`* ``\n- Change `a.txt`\n' in said
    assert "- `b.txt`: it has changed since" in said
    assert "cannot be undone" in said and 'files__echo {"text":"5"}' in said
    assert contents(world.project) == edited

    thread.editor.answer_with = "allow_once"
    assert "Undid the changes to 2 files." in await thread.prompt("/undo")
    assert [(world.project / it).read_text() for it in ("a.txt", "b.txt")] == ["one", "mine"]
    assert not (world.project / "new`*").exists()
    await thread.prompt("talk")
    assert '"a.txt": put back\n- "new`*": deleted\n- "b.txt": left as it was' in world.model_saw("user")[-1]
    assert "Restored 2 files." in await thread.prompt("/redo")
    assert contents(world.project) == edited


async def test_outside_a_work_tree_there_are_none(world, in_memory):
    thread = await (await in_memory(SCRIPT)).open()
    await thread.prompt("talk")
    for command in ("/undo", "/redo", "/changes"):
        assert "not in a git work tree" in await thread.prompt(command)
    assert not (world.state / "store/checkpoints").exists()


@pytest.mark.full
async def test_changes_are_exact_and_runs_are_undone_in_turn_after_a_reload(world, in_memory):
    thread = await opened(world, in_memory)
    await work(thread, {"a.txt": "two", "b.txt": "two", "binary": "\0", "empty": "", "x.log": "ignored"})
    write(world.project, {"b.txt": "mine", "notes": "mine"})
    await work(thread, {"a.txt": "three", "b.txt": "three"})
    await thread.prompt("talk")
    assert await thread.prompt("/changes") == "This thread's runs have changed 4 files."
    assert diffs(thread) == {
        "a.txt": [("one", "three")],
        "b.txt": [("one", "two"), ("mine", "three")],
        "binary": [],
        "empty": [(None, "")],
    }
    assert "new, and empty" in thread.events("tool_end")[-1]["output"]
    await thread.prompt("/undo")
    await thread.editor.close()
    editor = await in_memory(SCRIPT)
    editor.answer_with = "allow_once"
    thread = await editor.load(thread.id)
    await thread.prompt("/changes")
    assert diffs(thread)["a.txt"] == [("one", "two")]
    await thread.prompt("/undo")
    assert [(world.project / it).read_text() for it in ("a.txt", "b.txt", "notes")] == ["one", "mine", "mine"]
    assert "nothing to undo" in await thread.prompt("/undo")
    await thread.prompt("talk")
    assert world.model_saw("user")[-1].count("The user undid") == 2
    await thread.prompt("talk")
    assert world.model_saw("user")[-1] == "talk"

    assert stat.S_IMODE((world.state / "store/checkpoints").stat().st_mode) == 0o700
    await editor.request("session/delete", sessionId=thread.id)
    assert not list((world.state / "store/checkpoints").iterdir())


@pytest.mark.full
async def test_every_engine_of_a_thread_learns_what_a_run_changed_and_that_it_was_undone(world, in_memory):
    thread = await opened(world, in_memory, settings=with_other(world, {}))
    await work(thread, {"a.txt": "two"})
    await work(thread, {"b.txt": "two"}, "more work")
    for prompt in ("/undo", "/engine other", "talk"):
        await thread.prompt(prompt)
    note = other_saw(world)[0]
    assert "edit them):\n- a.txt\n- b.txt" in note and "/undo" not in note
    assert ["undid that run's" in it for it in note.split("> more work")] == [False, True]
    for prompt in ("/undo", "talk"):
        await thread.prompt(prompt)
    assert (world.project / "a.txt").read_text() == "one" and '"a.txt": put back' in other_saw(world)[-1]
    for prompt in ("/engine memory", "talk"):
        await thread.prompt(prompt)
    assert all(f'"{it}": put back' in world.model_saw("user")[-1] for it in ("a.txt", "b.txt"))


@pytest.mark.full
async def test_an_engines_own_undo_wins_only_where_there_are_no_checkpoints(world, launch):
    own = update("available_commands_update", availableCommands=[{"name": "undo", "description": "Its own"}])
    editor = await launch(*agent(world, {"start": [own], "/undo": [{"say": "Mine."}]}))
    for expected in ("Mine.", "There is nothing to undo."):
        thread = await editor.open()
        await thread.prompt("start")
        assert (await thread.prompt("/undo")).startswith(expected)
        make_repository(world.project, FILES | {expected: ""})


@pytest.mark.full
async def test_a_cancel_and_a_save_during_the_question_lose_nothing(world, in_memory):
    thread = await opened(world, in_memory)
    editor = thread.editor
    await work(thread, {"a.txt": "two", "b.txt": "two"})
    editor.answer_with = None
    run = thread.begin("/undo")
    await editor.next_ask()
    thread.cancel()
    assert await run == "cancelled"
    run = thread.begin("/undo")
    question = await editor.next_ask()
    write(world.project, {"b.txt": "mine"})
    editor.answer(question, "allow_once")
    await run
    assert [(world.project / it).read_text() for it in ("a.txt", "b.txt")] == ["one", "mine"]
    assert "`b.txt`: it has changed since" in thread.text()


@pytest.mark.full
async def test_two_threads_undo_their_own_runs_and_are_told_of_an_overlap(world, in_memory):
    one = await opened(world, in_memory)
    other = await one.editor.open()
    await work(one, {"a.txt": "two"})
    await work(other, {"b.txt": "two"})
    assert "Another thread" not in await one.prompt("/undo")
    assert [(world.project / it).read_text() for it in ("a.txt", "b.txt")] == ["one", "two"]
    beside = other.begin("work")
    await until(other.text)
    run = one.begin("work")
    await until(one.text)
    write(world.project, {"a.txt": "three", "go": ""})
    assert [await run, await beside] == ["end_turn"] * 2
    for thread in (one, other):
        one.editor.answer_with = "reject"
        assert "Another thread" in await thread.prompt("/undo")


@pytest.mark.full
async def test_without_git_a_run_goes_ahead_and_the_user_is_told_once(world, in_memory, monkeypatch):
    make_repository(world.project, FILES)
    (programs := world.root / "bin").mkdir()
    for name in ("true", "sleep"):
        (programs / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(programs))
    thread = await (await in_memory(SCRIPT)).open()
    for _ in range(2):
        assert await thread.prompt("talk") == "Yes."
    [notice] = [it for it in thread.events("notice") if it["code"] == "no_checkpoint"]
    assert "git was not found" in notice["text"]
    assert "git was not found" in await thread.prompt("/changes")


@pytest.mark.full
async def test_the_run_of_a_killed_gateway_is_undone_without_what_came_later(world, launch):
    make_repository(world.project, FILES)
    flags = agent(world, {"work": [{"say": "Working."}, {"until": "go"}]})
    thread = await (await launch(*flags, record=False)).open()
    run = thread.begin("work")
    await until(thread.text)
    write(world.project, {"a.txt": "two"})
    run.cancel()
    await thread.editor.kill()
    # The record's time says when the gateway died. Put that between the two edits.
    first = (world.project / "a.txt").stat().st_ctime
    await until(
        lambda: (
            write(world.project, {"b.txt": "mine"})
            or (world.project / "b.txt").stat().st_ctime > first + 0.02
        )
    )
    [record] = (world.state / "store/checkpoints").glob("*/sessions/*[0-9a-f]")
    os.utime(record, (0, first + 0.01 - tracker.BEAT_SEC - tracker._ENGINE_LINGERS_SEC))
    editor = await launch(*flags, record=False)
    editor.answer_with = "allow_once"
    said = await (await editor.load(thread.id)).prompt("/undo")
    assert "cut short" in said and "`b.txt`: it has changed since" in said
    assert [(world.project / it).read_text() for it in ("a.txt", "b.txt")] == ["one", "mine"]


@pytest.mark.full
async def test_a_run_that_the_engine_begins_is_undone_without_what_the_user_did_before(world, launch):
    make_repository(world.project, FILES)
    answer = {"end": {"result": {"stopReason": "end_turn"}}, "goes_on": True}
    own = [{"until": "go"}, call("w", "Write", kind="edit"), ask("w"), change("w", status="completed")]
    editor = await launch(*agent(world, {"start": [answer, *own]}))
    thread = await editor.open()
    await thread.prompt("start")
    write(world.project, {"b.txt": "mine", "go": ""})
    question = await editor.next_ask()
    write(world.project, {"a.txt": "two"})
    editor.answer(question, "yes")
    await until(lambda: sent(world, None))
    editor.answer_with = "allow_once"
    assert "a run that the engine began by itself" in await thread.prompt("/undo")
    assert [(world.project / it).read_text() for it in ("a.txt", "b.txt")] == ["one", "mine"]


@pytest.mark.full
async def test_unsaved_changes_that_the_editor_saved_with_an_edit_are_named_before_they_go(world, launch):
    def through_editor(method, name, **more):
        return {"request": f"fs/{method}_text_file", "params": {"path": str(world.project / name), **more}}

    make_repository(world.project, FILES | {"b.txt": "one\r\n"})
    steps = [through_editor("read", it) for it in ("a.txt", "b.txt")]
    steps += [through_editor("write", it, content="two typed") for it in ("a.txt", "b.txt")]
    editor = await launch(*agent(world, {"edit": steps}), capabilities=buffers.FILES)
    buffers.Buffers(editor).unsaved["a.txt"] = "one typed"
    editor.answer_with = "allow_once"
    thread = await editor.open()
    await thread.prompt("edit")
    assert "only /redo brings them back:\n\n- `a.txt`\nUndid" in await thread.prompt("/undo")
    asked = editor.asks()[-1]["params"]["toolCall"]["title"]
    assert asked == "Undo the changes to 2 files, and your own unsaved changes to one file?"
    assert "unsaved" not in await thread.prompt("/redo")
    assert (world.project / "a.txt").read_text() == "two typed"
