"""An agent's own logins, through the gateway."""

import shlex

import pytest

from tests.adapters.acp.engine.agents import agent, can, sent
from tests.support.editor import Failed
from trunkline_acp.front.login_methods import agents_methods

KEY = {"methodId": "key", "_meta": {"api-key": "a-key-that-was-typed"}}
METHODS = [
    {"id": "key", "name": "Key"},
    {"id": "account", "name": "Account", "type": "terminal", "args": ["--sign-in"]},
]
CAPABILITIES = {"auth": {"logout": {}, "status": {}}, "sessionCapabilities": {"resume": {}}}
TERMINAL = {"auth": {"terminal": True}}


def agent_that_refuses(world, *methods):
    script = {
        "initialize": {"authMethods": METHODS, "agentCapabilities": CAPABILITIES},
        "auth/status": {"state": "unauthenticated"},
        "needs_login": methods,
    }
    return agent(world, {"hi": [{"say": "Hello"}]}, script)


async def refusal(attempt):
    with pytest.raises(Failed) as failure:
        await attempt
    return failure.value.code, str(failure.value)


async def test_a_new_user_is_offered_the_agents_logins_and_a_key_reaches_each_process(world, launch):
    command = agent_that_refuses(world, "session/new", "session/prompt")[-1]
    editor = await launch("--engine", "claude", "--engine-command", command, greet=False)
    greeting = await editor.request("initialize", protocolVersion=1, clientCapabilities=TERMINAL)
    assert greeting["authMethods"] == [METHODS[0], METHODS[1] | {"args": ["--login-method=account"]}]
    assert greeting["agentCapabilities"]["auth"] == CAPABILITIES["auth"]
    assert await editor.request("auth/status") == {"state": "unauthenticated"}
    assert await refusal(editor.open()) == (-32000, "Authentication required")
    assert await editor.request("session/list") == {"sessions": []}

    await editor.request("authenticate", **KEY)
    thread = await editor.open()
    assert await thread.prompt("hi a-key-that-was-typed") == "Hello"
    assert sent(world, "authenticate") == [KEY]
    assert b"a-key-that-was-typed" not in world.stored_bytes()

    await editor.request("authenticate", methodId="key", _meta={"traceparent": "00"})
    assert (await refusal(editor.open()))[0] == -32000  # This agent stores none, and it is not sent again.

    await editor.request("logout")
    assert await refusal(thread.prompt("hi")) == (-32000, "Authentication required")
    told = [it["params"]["state"] for it in editor.messages if it.get("method") == "auth/status_update"]
    assert (told[0], told[-1]) == ("authenticated", "unauthenticated")


async def test_a_login_in_a_terminal_has_the_engines_variables_and_reaches_a_refused_thread(world, launch):
    program, *args = shlex.split(agent_that_refuses(world, "session/prompt")[-1])
    entry = {"kind": "acp", "command": program, "args": args, "env": {"ACCOUNT": "work"}}
    flags = ["--engine", "mine", "--config", world.write_json("mine.json", {"engines": {"mine": entry}})]
    editor = await launch(*flags, greet=False)
    greeting = await editor.request("initialize", protocolVersion=1, clientCapabilities=TERMINAL)
    [ours] = greeting["authMethods"]  # An unknown agent is not waited for.
    thread = await editor.open()
    assert await refusal(thread.prompt("hi")) == (-32000, "Authentication required")

    login = world.cli("acp", *flags, *ours["args"], input="2\n", cwd=world.project)
    assert (login.returncode, (world.project / "logged-in").read_text()) == (0, "work")
    assert await thread.prompt("hi") == "Hello"
    assert len(sent(world, "session/resume")) == 1


def test_every_spelling_of_a_terminal_method_becomes_a_command_of_ours():
    zeds = {"id": "z", "name": "Z", "_meta": {"terminal-auth": {"command": "z", "args": [], "label": "Go"}}}
    qwens = {"id": "q", "name": "Q", "_meta": {"type": "terminal", "args": ["--auth-type=openai"]}}
    for_zed, for_qwen = agents_methods({"authMethods": [zeds, 7, {"id": "nameless"}, qwens]})
    command = for_zed["_meta"]["terminal-auth"]
    assert (command["label"], command["args"][-1], "PATH" in command["env"]) == (
        "Go",
        "--login-method=z",
        True,
    )
    assert for_qwen["_meta"]["args"] == ["--login-method=q"]


async def test_a_login_does_not_reach_an_agent_that_a_thread_is_handed_to(world, launch):
    program, *args = shlex.split(agent(world, {"hi": [{"say": "Hello"}]}, can())[-1])
    entry = {"kind": "acp", "command": program, "args": args}
    editor = await launch("--engine", "mine", *world.config({"engines": {"mine": entry, "other": entry}}))
    await editor.request("authenticate", **KEY)
    thread = await editor.open()
    assert sent(world, "authenticate") == [KEY]

    await thread.prompt("/engine other")
    await editor.request("authenticate", **KEY)
    await thread.prompt("hi")
    assert (len(sent(world, "session/new")), sent(world, "authenticate")) == (2, [KEY])
