"""What a session makes of an engine's own tools: modes, rules, questions and grants."""

import asyncio
import sqlite3

import pytest

from tests.support.editor import words
from tests.support.memory_engine import MemoryEngine
from tests.support.world import mcp, until
from trunkline.events import union as ev
from trunkline.interfaces.permissions import Use


@pytest.fixture(autouse=True)
def decided(monkeypatch):
    """Makes each call of the script one to the engine's own tools, which checks twice as some engines do."""
    outcomes = []

    async def call(self, name, arguments):
        call_id, context = "1", self.context  # Some models use one id for every call.
        context.emit(ev.ToolStart(tool_call_id=call_id, tool_name=name))
        for its_call in (call_id, None):
            answered = asyncio.Event()
            context.permissions.check(
                Use(**arguments),
                its_call,
                lambda it, answered=answered: (outcomes.append(it), answered.set()),
            )
            await answered.wait()
            if outcomes[-1].disposition == "denied":
                break
        context.emit(ev.ToolEnd(tool_call_id=call_id, tool_name=name, is_error=False))
        return ""

    monkeypatch.setattr(MemoryEngine, "_call", call)
    return outcomes


def run(line):
    return mcp("shell", command=line)


def edit(path):
    return mcp("write", edits=[path])


async def settlements(thread, prompt):
    before = len(thread.events("tool_end"))
    await thread.prompt(prompt)
    gates = [it["gate"] for it in thread.events("tool_end")[before:]]
    assert {it["origin"] for it in gates} == {"gateway"}
    return " ".join(f"{'+' if it['disposition'] == 'allowed' else '-'}{it['settlement']}" for it in gates)


async def test_each_mode_covers_what_it_says_and_a_deny_holds_in_all(world, in_memory):
    (world.project / "linked.json").symlink_to(world.root / "config.json")
    rules = [
        {"command": "ls *", "action": "allow"},
        {"command": "rm *", "action": "deny"},
        {"edit": "migrations/**", "action": "ask"},
        {"read": "**/.env", "action": "deny"},
    ]
    script = {
        "fixed": [
            run("ls"),
            run("ls; rm a"),
            run("sh -c ls"),
            *(mcp("read", reads=[it]) for it in ("a", ".env")),
        ],
        "rest": [edit("a"), *map(edit, ("migrations/1", ".git/config", "../a", "linked.json")), run("make")],
    }
    editor = await in_memory(script, {"rules": rules})
    editor.answer_with = "reject"
    thread = await editor.open()
    await thread.prompt("hello")
    for mode, rest in {
        "ask": "-user " * 6,
        "read_only": "-user " * 6,
        "accept_edits": "+grant " + "-user " * 5,
        "allow_all": "+grant " * 6,
    }.items():
        await thread.set("mode", mode)
        assert await settlements(thread, "fixed") == "+rule -rule -user +rule -rule"
        assert await settlements(thread, "rest") == rest.strip()


async def test_accept_edits_does_not_cover_a_servers_env_file_even_before_it_exists(world, in_memory):
    server = {"command": "absent", "envFile": str(world.project / "server.env")}
    editor = await in_memory({"go": [edit("other.env"), edit("server.env")]}, {"mcpServers": {"a": server}})
    editor.answer_with = "reject"
    thread = await editor.open()
    await thread.prompt("hello")
    await thread.set("mode", "accept_edits")
    assert await settlements(thread, "go") == "+grant -user"


async def test_always_covers_its_scope_in_every_thread_until_it_is_revoked(world, in_memory):
    script = {
        "first": [run("git status -s"), edit("a")],
        "second": [
            run("git status"),
            edit("b/c"),
            *map(run, ("git push", "git status >a", "git status; id")),
        ],
        "third": [edit(".git/config"), edit("migrations/1"), edit("../a")],
    }
    editor = await in_memory(script, {"rules": [{"edit": "migrations/**", "action": "ask"}]})
    editor.answer_with = "allow_always"
    await (await editor.open()).prompt("first")
    offered = [it["params"]["options"][1]["name"] for it in editor.asks()]
    assert offered == ["Always allow `git status *`", "Always allow edits in this project"]

    editor.answer_with, thread = "reject", await editor.open()
    await thread.prompt("hello")
    assert await settlements(thread, "second") == "+grant +grant -user -user -user"
    assert await settlements(thread, "third") == "-user -user -user"
    assert [it["tool"] for it in world.listed("grants")] == ["command git status *", "edit **"]
    world.cli("grants", "revoke", "command git status *")
    assert await settlements(thread, "first") == "-user +grant"


async def test_a_yes_holds_for_its_call_alone_and_a_cancel_withdraws_the_question(in_memory, decided):
    editor = await in_memory({"go": [run("make"), run("make")]})
    thread = await editor.open()
    answer = thread.begin("go")
    editor.answer(await editor.next_ask(), "allow_once")
    await editor.next_ask()
    thread.cancel()
    assert await answer == "cancelled"
    await until(lambda: len(decided) == 3)
    assert [it.settlement for it in decided] == ["user", "user", "withdrawn"]


async def test_allow_all_from_an_earlier_release_asks_once_before_it_covers_commands(world, in_memory):
    script = {"go": [edit("a"), run("make"), run("id")]}
    editor = await in_memory(script)
    thread = await editor.open()
    await thread.set("mode", "allow_all")
    await thread.prompt("hello")
    await editor.close()
    (path,) = world.state.rglob("*.db")
    with sqlite3.connect(path) as store:
        old = "json_remove(CAST(state AS TEXT), '$.modeCoversCommands')"
        store.execute(f"UPDATE sessions SET state = CAST({old} AS BLOB)")
    store.close()

    for answer, asks in (("reject", 2), ("allow_once", 1), ("reject", 0)):
        editor = await in_memory(script)
        editor.answer_with = answer
        await (await editor.load(thread.id)).prompt("go")
        assert len(editor.asks()) == asks
        assert all("now covers commands" in str(it) for it in editor.asks())
        await editor.close()


async def test_the_user_is_told_once_what_the_engine_cannot_be_held_to(in_memory, monkeypatch):
    monkeypatch.setattr(MemoryEngine, "gated", {"command": "always", "edit": "when_it_asks"})
    rules = [{kind: "a", "action": "deny"} for kind in ("command", "edit", "read")]
    editor = await in_memory({}, {"rules": [*rules, {"read": "b", "action": "allow"}]})
    thread = await editor.open()
    await thread.prompt("one")
    await thread.prompt("two")
    (told,) = map(words, thread.notices("rules_unbound"))
    assert "reads are not covered. So it cannot be held to these rules: deny edit 'a', deny read 'a'." in told
    for mode in thread.opening["modes"]["availableModes"]:
        assert "own edits are covered only when it asks" in mode["description"]
    await editor.request("session/close", sessionId=thread.id)
    await (await editor.load(thread.id, method="session/resume")).prompt("three")
    assert len(thread.notices("rules_unbound")) == 1
