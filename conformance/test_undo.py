"""/undo and /redo of an edit and of a command's changes, on the real Symphony and a real ACP agent."""

import json

import pytest

from conformance.peers.families import Claude
from tests.adapters.acp.engine.agents import behind
from tests.support.model import ScriptedModel
from tests.support.projects import contents, make_repository
from tests.support.world import until

COMMAND = "rm b.txt && mkdir made && echo x > made/c.txt && chmod +x a.txt && echo x > out.log"


def step(name, **arguments):
    return {"tool_calls": [{"name": name, "arguments": arguments}]}


async def allowing(thread, prompt):
    editor, run = thread.editor, thread.begin(prompt)
    answered = len(editor.asks())
    while await until(lambda seen=answered: run.done() or editor.asks()[seen:], 120) and not run.done():
        ask, answered = editor.asks()[answered], answered + 1
        editor.answer(
            ask, next(it["optionId"] for it in ask["params"]["options"] if it["kind"] == "allow_once")
        )
    assert await run == "end_turn"
    return thread.text()


async def undo_and_redo(world, model, editor):
    def state():
        return {name: it for name, it in contents(world.project).items() if name != "out.log"}

    thread, states = await editor.open(), [state()]
    for prompt in ("first task", "second task"):
        await allowing(thread, prompt)
        states.append(state())
    assert states[1]["a.txt"][1] == b"two\n"
    assert states[2].keys() - states[1].keys() == {"made", "made/c.txt"}
    await thread.prompt("/changes")
    assert [it["title"] for it in thread.cards()] == ["a.txt", "b.txt", "made/c.txt"]
    for command, expected in (("/undo", 1), ("/undo", 0), ("/redo", 1), ("/redo", 2), ("/undo", 1)):
        await allowing(thread, command)
        assert state() == states[expected]
    assert (world.project / "out.log").exists()
    await allowing(thread, "third task")
    assert json.dumps('- "made/c.txt": deleted')[1:-1] in json.dumps(model.saw("user"))


@pytest.fixture(autouse=True)
def project(world):
    make_repository(world.project, {"a.txt": "one\n", "b.txt": "one\r\n", ".gitignore": "*.log\n"})


async def test_symphony(world, model, launch):
    done = {"text": "Done."}
    model.script = {
        "third task": [done],
        "second task": [step("bash", command=COMMAND), done],
        "first task": [step("write_file", path="a.txt", content="two\n"), done],
    }
    await undo_and_redo(world, model, await launch("--engine", "symphony"))


async def test_claude(world, launch):
    done, path = {"text": "Done."}, str(world.project / "a.txt")
    with ScriptedModel(aside=done) as model:
        edit = step("Edit", file_path=path, old_string="one", new_string="two")
        model.script = {
            "third task": [done],
            "second task": [step("Bash", command=COMMAND), done],
            "first task": [step("Read", file_path=path), edit, done],
        }
        claude = Claude(world, model)
        world.env |= claude.prepare()
        await undo_and_redo(world, model, await launch(*behind(*claude.agent())))
