"""A thread passes between the real Symphony and the real Claude agent, each with a scripted model."""

import json

from conformance.peers.families import Claude
from tests.support.model import ScriptedModel
from tests.support.projects import make_repository
from tests.support.world import ALLOW_ALL, builtin, server


def step(name, **arguments):
    return {"tool_calls": [{"name": name, "arguments": arguments}]}


async def test_each_model_gets_the_facts_that_it_missed_and_keeps_its_own(world, model, launch):
    make_repository(world.project, {"a.txt": "one\n"})
    with ScriptedModel(aside={"text": json.dumps({"title": "A title"})}) as claudes:
        family = Claude(world, claudes)
        engines = {"claude": {"command": family.agent()[0], "env": family.prepare()}}
        config = world.config({"engines": engines, "mcpServers": {"files": server()}} | ALLOW_ALL)
        # A hand-over quotes earlier prompts, and the first phrase that is found wins.
        model.script = {
            "third task": [{"text": "The owner is Quokka."}],
            "first task": [
                builtin("write_file", path="notes.txt", content="noted\n"),
                step("mcp__hub__files__die", amount=5),
                {"text": "The port is 8431."},
            ],
        }
        claudes.script = {
            "last task": [{"text": "All done."}],
            "second task": [
                step("Bash", command="echo stamp-77 | tee stamp.txt", description="Stamp"),
                step("mcp__hub__files__die", amount=5),
                {"text": "The colour is teal."},
            ],
        }
        editor = await launch("--engine", "symphony", *config)
        editor.answer_with = "reject"
        thread = await editor.open()
        await thread.set("mode", "allow_all")
        await thread.prompt("first task")

        await thread.prompt("/engine claude")
        await thread.prompt("second task")
        told = "\n".join(claudes.saw("user"))
        for fact in ("> first task", "port is 8431", "notes.txt", 'files__die {"amount":5}: may have run'):
            assert fact in told
        assert claudes.saw("tool")[0].startswith("stamp-77")
        assert (len(editor.asks()), world.ran()) == (1, ["die"])

        assert (await thread.set("engine", "symphony"))["model"].endswith("first")
        await thread.prompt("third task")
        first, note = model.saw("user")
        assert "first task" in first and "The port is 8431." in model.saw("assistant")
        for fact in ("> second task", "colour is teal", "echo stamp-77", "- stamp.txt", "may have run"):
            assert fact in note
        assert "8431" not in note

        editor.answer_with = "allow_once"
        await thread.prompt("/undo")
        assert [(world.project / it).exists() for it in ("notes.txt", "stamp.txt")] == [True, False]
        await thread.prompt("/engine claude")
        await editor.close()
        done = world.cli("run", *config, "--session", thread.id[:8], "last task", input="A piped line.")
        assert (done.returncode, done.stdout) == (0, "All done.\n"), done.stderr
        [note] = [it for it in claudes.saw("user") if "last task" in it]
        assert "owner is Quokka" in note and "A piped line." in note and "teal" not in note
        assert '"stamp.txt": deleted' in note
        assert "The colour is teal." in claudes.saw("assistant")
