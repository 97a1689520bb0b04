"""A session keeps its engine entry, and its link to each agent's own conversation."""

import contextlib
import shlex
import sqlite3
from pathlib import Path

import pytest

from tests.adapters.acp.engine.agents import agent, can, driver, sent
from tests.support.driver import each
from tests.support.editor import NOTICES, Failed, values, words
from tests.trunkline.store.test_formats import SAMPLES, restore
from trunkline.config.model import NamedEngine
from trunkline.interfaces.errors import WrongPlace
from trunkline.runtime.choose_engine import entry_of
from trunkline.sessions.stored import SessionIndex
from trunkline.store.journal import Heading
from trunkline_acp.engine.memory import EngineMemory

RESUMES = can(sessionCapabilities={"resume": {}})


def entry(command, name="acp"):
    return entry_of(NamedEngine(name, "acp", None, shlex.split(command)))


def an_agent(world, name, *words, **script):
    """Its ids are NAME-id. The flags depend on `name` and `words` alone."""
    *flags, command = agent(world, {}, RESUMES | {"session/new": {"sessionId": f"{name}-id"}} | script)
    path = (world.root / "agent.json").rename(world.root / f"{name}.json")
    return [*flags, shlex.join([*shlex.split(command)[:-1], str(path), *words])]


def prompted(world):
    return [it["sessionId"] for it in sent(world, "session/prompt")]


def begin(catalogue, cwd, name=None):
    journal, advice = catalogue.create(cwd, name)
    journal.heading.title = "A prompt"
    journal.store_now([])
    journal.close()
    return journal.heading.id, advice and advice.text


def test_an_entry_is_its_name_or_its_command_without_secrets():
    assert entry("", "mine") == "mine"
    # Stored sessions are found by these very strings.
    assert entry("/opt/bin/opencode acp") == "acp:opencode:4fd4891f"
    assert entry("agent --api-key sk-one --model m") == "acp:agent:8b29781c"
    for command in ("agent --api-key {}", "env TOKEN={} agent", "agent https://u:{}@h/", "sh -c 'KEY={} a'"):
        assert entry(command.format("hunter22")) == entry(command.format("swordfish"))
    others = ("npx one", "npx two", "sh -c 'KEY=secret one'", "sh -c 'KEY=secret two'")
    assert len({*map(entry, others), entry("npx one", "work")}) == 5


async def test_each_entry_has_its_own_sessions_and_a_new_one_is_told_of_the_others(world, store):
    first, second = (SessionIndex(store.sessions, "acp", None, it) for it in ("first", "second"))
    theirs, advice = begin(first, world.project)
    assert advice is None
    assert await second.headings(world.project) == await second.headings(None) == []
    with pytest.raises(WrongPlace, match=f"belongs to the engine first.*sessions move {theirs}"):
        second.check(theirs, world.project)
    ours, advice = begin(second, world.project)
    assert "sessions move --from first" in advice
    assert begin(SessionIndex(store.sessions, "acp", None, "second"), world.project)[1] is None
    assert [it.id for it in await first.headings(None)] == [theirs]
    with pytest.raises(WrongPlace, match="--engine second"):
        await SessionIndex(store.sessions, "events", None, "events").take_over(store.sessions.find(ours))


async def test_a_name_leads_each_entry_to_its_own_session_and_follows_a_move(world, store):
    first, second, third = (
        SessionIndex(store.sessions, "acp", None, it) for it in ("first", "second", "third")
    )
    theirs, _ = begin(first, world.project, "work")
    assert second.find_named("work", world.project) is None
    ours, advice = begin(second, world.project, "work")
    assert "sessions move" in advice
    assert [it.find_named("work", world.project) for it in (first, second, third)] == [theirs, ours, None]
    await second.take_over(store.sessions.find(theirs))
    assert second.find_named("work", world.project) == theirs
    await third.take_over(store.sessions.find(ours))
    assert third.find_named("work", world.project) == ours
    assert begin(first, world.project, "work")[0] == first.find_named("work", world.project)


def test_a_named_session_of_an_earlier_release_is_found(store):
    earlier = "c0c19f1c-c4da-5058-a588-ba0f0165286f"
    store.sessions.create(Heading(earlier, "acp", "/", "A prompt"), []).close()
    assert SessionIndex(store.sessions, "acp", None, "any").find_named("work", Path("/")) == earlier


@pytest.mark.parametrize(
    ("stored", "ids"),
    [
        ({"sessionId": "old", "wasPrompted": False}, ["new"]),
        ({"sessionId": "old", "wasPrompted": True}, ["old", "new"]),
        ({"sessionId": "old"}, ["old", "new"]),
    ],
)
def test_only_an_id_that_surely_had_no_prompt_is_replaced(stored, ids):
    memory = EngineMemory(stored)
    memory.begun("new")
    memory.prompted("new")
    assert memory.ids == ids
    for number in range(20):
        memory.prompted(str(number))
    assert memory.ids == [ids[0], *map(str, range(13, 20))]


async def test_a_refused_resume_keeps_the_old_id_and_the_one_begun_in_its_place(world):
    async def restart(**script):
        agent(world, {}, RESUMES | script)
        engine.begin()
        await engine.restart()
        said = each(engine.events, "notice", "text")
        await engine.run("go")
        return " ".join(said)

    async with driver(world, {}, RESUMES | {"session/new": {"sessionId": "a"}}) as engine:
        await engine.run("go")
        assert "starts afresh" in await restart(unknown=["a"], **{"session/new": {"sessionId": "b"}})
        assert await restart(unknown=["a"]) == ""
        assert "has its conversation a back" in await restart()
    assert prompted(world) == ["a", "b", "b", "a"]


@pytest.mark.full
async def test_another_agent_cannot_reach_a_thread_until_the_user_moves_it(world, launch):
    editor = await launch(*an_agent(world, "a", "--token", "first-token", "unnamed-secret"))
    thread = await editor.open()
    await thread.prompt("hi")
    await editor.close()
    assert b"first-token" not in world.stored_bytes() and b"unnamed-secret" not in world.stored_bytes()

    changed = an_agent(world, "a", "--new-flag")
    editor = await launch(*changed, capabilities=NOTICES)
    assert (await editor.request("session/list"))["sessions"] == []
    for method in ("session/load", "session/resume", "session/delete"):
        with pytest.raises(Failed, match="belongs to the engine acp:"):
            await editor.load(thread.id, method=method)
    for command in (["run", "hi"], ["events"]):
        assert (
            f"sessions move {thread.id}" in world.cli(*command, "--session", thread.id[:8], *changed).stderr
        )
    fresh = await editor.open()
    await fresh.prompt("hi")
    old = words(fresh.notices("other_sessions")[0]).partition("--from ")[2].partition("`")[0]

    assert thread.id in world.cli("sessions", "move", "--from", old, *changed).stdout
    await (await editor.load(thread.id)).prompt("again")
    assert [it["sessionId"] for it in sent(world, "session/resume")] == ["a-id"]


@pytest.mark.full
async def test_a_thread_of_an_earlier_release_outlasts_the_wrong_agent(world, launch):
    async def go_on(name, model, **script):
        choices = [{"value": it, "name": it} for it in (f"{name}-small", f"{name}-large")]
        option = {"id": "model", "name": "M", "type": "select", "options": choices}
        state = {"configOptions": [option | {"currentValue": f"{name}-small"}]}
        script |= {"session/resume": state, "session/new": state | {"sessionId": f"{name}-id"}}
        editor = await launch(*an_agent(world, name, **script), *world.config(for_ever))
        [listed] = (await editor.request("session/list"))["sessions"]
        thread = await editor.load(listed["sessionId"])
        assert thread.text().startswith("Noted.")
        await thread.prompt("go")
        if model:
            await thread.set("model", model)
        await editor.close()
        return values(thread.opening).get("model")

    restore(world, 2)
    with contextlib.closing(sqlite3.connect(world.state / "store/trunkline.db")) as connection:
        connection.executescript((SAMPLES / "acp-session-0.1.0.sql").read_text())
    for_ever = {"retention": {"max_age_days": 10**6}}
    await go_on("wrong", "wrong-large", unknown=["first-agents-id"])
    await go_on("right", "right-large")
    assert await go_on("wrong", None, unknown=["first-agents-id"]) == "wrong-large"
    assert await go_on("right", None) == "right-large"
    assert prompted(world) == ["wrong-id", "first-agents-id"] * 2
