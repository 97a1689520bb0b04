"""What an editor and an agent do with a session besides prompts, through the gateway."""

import json
import sys
from pathlib import Path

import pytest

from tests.adapters.acp.engine.agents import agent, can, sent, update
from tests.support.editor import Failed, Thread, values
from tests.support.world import SERVER, editors_server, until

pytestmark = pytest.mark.full

ASKING = {
    "command": sys.executable,
    "args": [str(Path(SERVER).with_name("asking_server.py")), "legacy", "docs"],
    "roots": True,
}
MODES = {"currentModeId": "build", "availableModes": [{"id": it, "name": it} for it in ("build", "plan")]}
MODELS = {"currentModelId": "a", "availableModels": [{"modelId": it, "name": it} for it in "ab"]}


def told(editor, method):
    return [it for it in editor.messages if it.get("method") == method]


async def test_an_agents_modes_and_older_models_are_offered_as_it_has_them(launch, world):
    opening = {"modes": MODES, "models": MODELS, "_meta": {"vendor": 1}}
    script = can(sessionCapabilities={"resume": {}}) | {"session/new": opening, "session/resume": opening}
    editor = await launch(*agent(world, {"die": [{"exit": 1}]}, script))
    await (first := await editor.open()).prompt("hello")
    thread = await editor.load(first.id)
    assert first.opening | opening == first.opening and thread.opening | opening == thread.opening
    assert values(thread.opening) == {"model": "a", "mode": "build", "mcp_mode": "ask"}

    await editor.request("session/set_model", sessionId=thread.id, modelId="b")
    await editor.request("session/set_mode", sessionId=thread.id, modeId="plan")
    assert await thread.set("mode", "allow_all") == {"model": "b", "mode": "plan", "mcp_mode": "allow_all"}
    assert (await thread.set("mcp_mode", "ask"))["mcp_mode"] == "ask"
    with pytest.raises(Failed):
        await thread.prompt("die")
    await thread.prompt("again")
    assert [it["modelId"] for it in sent(world, "session/set_model")] == ["b", "b"]
    assert [it["modeId"] for it in sent(world, "session/set_mode")] == ["plan", "plan"]


async def test_a_fork_has_the_history_the_doubts_and_a_conversation_of_its_own(launch, world):
    sessions = {
        "fork": {},
        "resume": {},
        "additionalDirectories": {},
        "systemPrompt": {"mode": {"override": {}}},
    }
    script = can(sessionCapabilities=sessions) | {"session/fork": {"sessionId": "branch"}}
    prompts = {
        "pay": [{"hub": "files__die"}, update("session_info_update", title="Generated"), {"say": "Hm."}]
    }
    editor = await launch(*agent(world, prompts, script))
    source = await editor.open(editors_server())
    await source.set("mode", "allow_all")
    await editor.request("session/set_title", sessionId=source.id, title="Mine")
    await source.prompt("pay")

    override = {"mode": "override", "content": [{"type": "text", "text": "Be terse."}]}
    asked = {"additionalDirectories": [str(world.root)], "systemPrompt": override, "_meta": {"vendor": 1}}
    place = {"cwd": str(world.project), "mcpServers": [editors_server()]}
    answer = await editor.request("session/fork", sessionId=source.id, **place, **asked)
    [request] = sent(world, "session/fork")
    assert request | asked | {"sessionId": "agents-own-id"} == request
    titles = {it["sessionId"]: it["title"] for it in (await editor.request("session/list"))["sessions"]}
    assert titles == {source.id: "Mine", answer["sessionId"]: "Mine"}

    fork = await editor.load(answer["sessionId"], editors_server())
    assert (fork.text("user_message_chunk"), fork.text()) == ("pay", "Hm.")
    running = fork.begin("pay")
    assert "trunkline/repeats" in (await editor.next_ask())["params"]["_meta"]
    fork.cancel()
    await running
    await source.prompt("go on")
    assert [it["sessionId"] for it in sent(world, "session/prompt")] == [
        "agents-own-id",
        "branch",
        "agents-own-id",
    ]
    assert len(sent(world, "session/fork")) == 1


async def test_a_fork_that_the_agent_refuses_leaves_no_thread(launch, world):
    script = can(sessionCapabilities={"fork": {}}) | {
        "session/fork": {"error": {"code": -32603, "message": "No"}}
    }
    editor = await launch(*agent(world, {}, script))
    await (source := await editor.open()).prompt("hello")
    with pytest.raises(Failed, match="No"):
        await editor.request("session/fork", sessionId=source.id, cwd=str(world.project))
    assert [it["sessionId"] for it in (await editor.request("session/list"))["sessions"]] == [source.id]


async def test_extensions_and_url_questions_pass_both_ways(launch, world):
    visit = {"mode": "url", "message": "Go", "url": "https://a.test/", "elicitationId": "e"}
    notes = [
        ("_vendor/note", {"sessionId": "agents-own-id"}),
        ("elicitation/complete", {"elicitationId": "e"}),
    ]
    steps = [
        {"request": "elicitation/create", "params": visit},
        {"request": "_vendor/ask"},
        *({"raw": json.dumps({"jsonrpc": "2.0", "method": method, "params": it})} for method, it in notes),
    ]
    script = {"_vendor/read": {"sessionId": "agents-own-id", "n": 1}, "unanswered": ["_vendor/slow"]}
    offered = {"elicitation": {"url": {}}, "plan": {}, "_meta": {"vendor": True}}
    editor = await launch(*agent(world, {"go": steps}, script), capabilities=offered)
    thread = await editor.open()
    session = {"sessionId": thread.id}
    running = editor.request(
        "session/prompt", **session, prompt=[{"type": "text", "text": "go"}], _meta={"a": 1}
    )
    ask = await editor.next_ask()
    assert ask["params"] == visit | session
    editor.send(id=ask["id"], result={"action": "accept"})
    await until(lambda: told(editor, "_vendor/ask"))
    editor.send(id=told(editor, "_vendor/ask")[0]["id"], result={"n": 2})
    await running
    assert sent(world, None) == [{"action": "accept"}, {"n": 2}]
    assert [it["params"] for method, _ in notes for it in told(editor, method)] == [
        session,
        {"elicitationId": "e"},
    ]
    assert sent(world, "session/prompt")[0]["_meta"] == {"a": 1}
    heard = sent(world, "initialize")[0]["clientCapabilities"]
    assert (heard["elicitation"], heard["plan"], heard["_meta"]["vendor"]) == ({"url": {}}, {}, True)

    editor.send(method="_vendor/hint", params=session)
    editor.send(id="slow", method="_vendor/slow", params={})
    slow = editor.expect("slow", "_vendor/slow")
    assert await editor.request("_vendor/read", **session) == session | {"n": 1}
    assert sent(world, "_vendor/hint") == sent(world, "_vendor/read") == [{"sessionId": "agents-own-id"}]
    editor.send(method="$/cancel_request", params={"requestId": "slow"})
    with pytest.raises(Failed) as cancelled:
        await slow
    assert cancelled.value.code == -32800
    await until(lambda: sent(world, "$/cancel_request"))


async def test_a_server_gets_every_root_can_ask_for_a_visit_and_offers_its_prompts(launch, world):
    def commands():
        return [
            it["name"]
            for it in thread.updates("available_commands_update", ever=True)[-1]["availableCommands"]
        ]

    prompts = {
        it: [{"hub": "docs__ask", "arguments": {"kind": it}}, {"say": "{result}"}]
        for it in ("roots", "visit")
    }
    editor = await launch(
        *world.config({"mcpServers": {"docs": ASKING}}),
        *agent(world, prompts | {"grow": [{"hub": "docs__grow"}]}),
        capabilities={"elicitation": {"url": {}}},
    )
    place = {"cwd": str(world.project), "additionalDirectories": [str(world.root)]}
    thread = Thread(editor, (await editor.request("session/new", **place))["sessionId"])
    await thread.set("mode", "allow_all")
    await thread.prompt("/docs__greet Ada Lovelace")
    assert sent(world, "session/prompt")[0]["prompt"][0]["text"].endswith("docs greet Ada Lovelace")
    with pytest.raises(Failed, match="/docs__greet needs who"):
        await thread.prompt("/docs__greet")

    roots = await thread.prompt("roots")
    assert all(f'"{it.as_uri()}"' in roots for it in (world.project, world.root)), roots
    running = thread.begin("visit")
    ask = await editor.next_ask()
    assert (ask["params"]["mode"], ask["params"]["url"]) == ("url", "https://a.test/")
    editor.send(id=ask["id"], result={"action": "accept"})
    await running
    assert "accept" in thread.text()
    assert told(editor, "elicitation/complete")[0]["params"] == {
        "elicitationId": ask["params"]["elicitationId"]
    }

    await thread.prompt("grow")
    await until(lambda: commands()[-2:] == ["docs__greet", "docs__grown"])
