"""Each real ACP agent does one task directly and behind Trunkline, and the editor's views are compared."""

import json
import re
import sys
from pathlib import Path

import pytest

from conformance.peers import task
from conformance.peers.agents import real_agent
from conformance.peers.differences import DIFFERENCES, explanation
from conformance.peers.families import AGENTS
from conformance.peers.view import conversation, differing, settings, steady
from tests.support.editor import Thread, words
from tests.support.world import SERVER, until

NAMES = {"claude": "Claude", "codex": "Codex", "gemini": "Gemini CLI", "qwen": "Qwen Code"}
ASKING = Path(SERVER).with_name("asking_server.py")
TURNS = r"stage called \w+|I will|That was \w+"


async def view_of(agent):
    """Does the task, and loads its thread in a second launch."""
    shop = task.shop(agent.world)
    async with agent.launched() as editor:
        work = task.Task(agent, await editor.open(shop))
        await work.work()
        await lose_the_server(agent, work)
        await work.switch()
        view = work.stages | {"opening": work.thread.opening, "settings": settings(editor.messages)}
        for name in work.stages.keys() - {"command", "read", "edit"}:
            # Codex counts an interrupted step in that prompt's usage or in the next one's, as it happens.
            view[name]["answer"] = view[name]["answer"]["stopReason"]
        view["own_tools"] = {it: True for it in agent.model.tools() if not re.search("shop|hub", it)}
        shown = Thread(editor, work.thread.id).text(), conversation(editor.messages)["cards"]
    async with agent.launched() as editor:
        thread = await editor.load(work.thread.id, shop)
        await until(lambda: "That was model." in thread.text(), 60)  # An agent may replay after its answer.
        view["load"] = [re.findall(TURNS, thread.text(f"{it}_message_chunk")) for it in ("user", "agent")]
        view["greeting"] = editor.greeting
        if not agent.is_direct:
            assert not list(differing(shown[1], conversation(editor.messages)["cards"]))
            assert thread.text() == shown[0]
            await lose_the_agent(agent, thread)
    return steady(view)


async def lose_the_server(agent, work):
    """Also directly, so that both threads cost the same."""
    await work.stage("crash", task.mcp(agent, "die", order=8))
    crash = work.stages.pop("crash")
    if not agent.is_direct:
        [card] = crash["cards"]
        assert (card["status"], len(crash["asks"])) == ("failed", 1)
        assert card["_meta"]["trunkline/failure"]["delivered"] == "unknown"
        assert "may have run" in card["title"] and "disk full" in words(card)
        assert "delivered: unknown" in agent.model.saw("tool")[-1]
        assert agent.world.ran() == ["echo", "die"]


async def lose_the_agent(agent, thread):
    work = task.Task(agent, thread)
    await work.stage("loaded")
    await agent.kill(thread.editor)
    assert (await work.stage("killed"))["answer"]["stopReason"] == "end_turn"
    remembered = " ".join(agent.model.saw("user"))
    assert all(f"stage called {it}," in remembered for it in ("command", "loaded", "killed"))
    assert work.has_other_model()


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", AGENTS)
async def test_an_editor_ends_up_with_the_same_but_for_the_listed_differences(name, tmp_path):
    views = []
    for folder in ("direct", "behind"):
        with real_agent(name, tmp_path / folder, is_direct=folder == "direct") as agent:
            views.append(await view_of(agent))

    direct, _ = views
    assert [it["status"] for it in direct["mcp"]["cards"]] == ["completed"]
    assert [len(direct[it]["asks"]) for it in ("command", "refusal")] == [1, 1]
    found = [(explanation(name, path, was), path, was, now) for path, was, now in differing(*views)]
    assert not [it[1:] for it in found if it[0] is None]
    assert {it[0] for it in found} == {it for it in DIFFERENCES if name in it.agents}


@pytest.mark.timeout(300)
async def test_an_mcp_prompt_an_extra_folder_and_a_fork_reach_the_model(tmp_path):
    with real_agent("codex", tmp_path / "behind", is_direct=False) as agent:
        world = agent.world
        (extra := world.root / "library").mkdir()
        docs = {"name": "docs", "command": sys.executable, "args": [str(ASKING), "legacy", "docs"], "env": []}
        place = {"cwd": str(world.project), "mcpServers": [docs], "additionalDirectories": [str(extra)]}
        agent.model.script["docs greet Ada Lovelace"] = [{"text": "Greeted."}]
        async with agent.launched() as editor:
            thread = Thread(editor, (await editor.request("session/new", **place))["sessionId"])
            assert await thread.prompt("/docs__greet Ada Lovelace") == "Greeted."

            forked = await editor.request("session/fork", sessionId=thread.id, **place)
            fork, remembered = Thread(editor, forked["sessionId"]), {}
            for stage, branch in (("left", thread), ("right", fork), ("last", thread)):
                assert await branch.prompt(task.script(agent, stage)) == f"That was {stage}."
                remembered[stage] = re.findall(r"greet Ada|called \w+", " ".join(agent.model.saw("user")))
                assert str(extra) in json.dumps(agent.model.requests[-1])
    assert remembered["right"] == ["greet Ada", "called right"]
    assert remembered["last"] == ["greet Ada", "called left", "called last"]


def test_the_docs_have_the_listed_differences():
    def agents(names):
        return "All" if len(names) == len(AGENTS) else ", ".join(NAMES.get(it, it) for it in names)

    page = (Path(__file__).parent.parent / "docs/acp-engine.md").read_text()
    table = page.partition("| What differs | With | Why |\n|---|---|---|\n")[2].partition("\n\n")[0]
    assert table.split("\n") == [f"| {it.what} | {agents(it.agents)} | {it.why} |" for it in DIFFERENCES]
