"""An agent that knows nothing of the gateway gains its gate and its verdicts, and each call is one card."""

import pytest

from tests.adapters.acp.engine.agents import YES_OR_NO, agent, ask, call, change, driver, sent
from tests.support.driver import each
from tests.support.editor import NOTICES, words
from tests.support.world import ALLOW_ALL, editors_server, tool, until
from trunkline.events import commands as cmd

CODEX = {"kind": "execute", "_meta": {"is_mcp_tool_call": True}}


async def test_a_hub_call_is_asked_about_once_and_shown_once_with_its_verdict(world, launch):
    steps = [
        {"say": "Trying."},
        {"hub": "files__echo", "ask": True},
        {"hub": "files__die"},
        {"say": "{result}"},
    ]
    editor = await launch(*agent(world, {"go": steps, "wrong": [{"hub": "files__none"}]}))
    thread = await editor.open(editors_server())
    editor.answer_with = "allow_once"
    assert "may have run" in await thread.prompt("go")
    echo, die = thread.cards()
    assert [it["params"]["toolCall"]["toolCallId"] for it in editor.asks()] == [
        echo["toolCallId"],
        die["toolCallId"],
    ]
    assert (echo["status"], die["_meta"]["trunkline/failure"]["delivered"]) == ("completed", "unknown")
    kinds = [it["type"] for it in thread.events()]
    assert kinds.index("text_end") < kinds.index("turn_end") < kinds.index("tool_start")
    [hub] = sent(world, "session/new")[0]["mcpServers"]
    assert (hub["name"], hub["_meta"]) == ("hub", {"trunkline/hub": True})

    editor.answer_with = "reject"
    await thread.prompt("go")
    assert [card["status"] for card in thread.cards()] == ["failed", "failed"]
    assert world.ran() == ["echo", "die"]

    await thread.prompt("wrong")
    assert ["no tool named" in words(card) for card in thread.cards()] == [True]


async def test_a_cancelled_hub_call_reaches_the_model_with_the_next_prompt_only(world, launch):
    script = {"go": [{"hub": "files__hold", "arguments": {"until": "never"}}]}
    editor = await launch(*agent(world, script), *world.config(ALLOW_ALL))
    thread = await editor.open(editors_server())
    run = thread.begin("go")
    await until(world.ran)
    thread.cancel()
    assert await run == "cancelled"
    assert [card["_meta"]["trunkline/failure"]["kind"] for card in thread.cards()] == ["cancelled"]
    await thread.prompt("next")
    await thread.prompt("last")
    assert ["may have run" in it["prompt"][0]["text"] for it in sent(world, "session/prompt")] == [
        False,
        True,
        False,
    ]


async def test_a_tool_that_came_later_is_known_for_the_hubs_with_no_restart(world, launch):
    retool = {"hub": "files__retool", "arguments": {"tools": [tool("late")]}}
    script = {"retool": [retool], "go": [{"hub": "files__late", "ask": True}]}
    editor = await launch(*agent(world, script), *world.config(ALLOW_ALL), capabilities=NOTICES)
    thread = await editor.open(editors_server("files", "--tools", "tools.json"))
    await thread.prompt("retool")
    await until(lambda: thread.notices("tool_roster_delta"))
    await thread.prompt("go")
    assert (world.ran(), editor.asks(), len(sent(world, "initialize"))) == (["retool", "late"], [], 1)


async def test_only_a_request_that_is_surely_about_a_hub_tool_is_left_to_the_hub(world):
    sure = [
        [call("c", "hub_echo", kind="other"), ask("c", title="hub_echo", kind="other")],
        [call("c", "Echo", _meta={"claudeCode": {"toolName": "mcp__hub__echo"}}), ask("c")],
        [call("c", "Echo", name="mcp__hub__echo"), ask("c")],
        [call("c", "mcp.hub.echo", **CODEX), ask("c", kind="execute")],
        [call("c", "Tool: hub/echo"), ask("c")],
        [ask("c", title="echo (hub MCP Server)", kind="other")],
    ]
    doubtful = [
        [ask("c", title="hub_echo", kind="execute")],
        [ask("c", title="hub/echo", kind="edit")],
        [ask("c", title="hub/echo", rawInput={"command": "hub/echo"})],
        [ask("c", title="hub_spot_echo", kind="other")],
        [ask("c", title="hub_echo", name="bash")],
        [ask("c", title="mcp.other.echo", rawInput={"server": "hub", "tool": "echo"}, **CODEX)],
        [call("c", "task"), ask("c", title="hub_echo")],
        [call("c", "hub_echo"), ask("c", title="doom_loop")],
        [call("c", "hub_echo"), ask("c", [YES_OR_NO[0] | {"kind": "allow_always"}, YES_OR_NO[1]])],
    ]
    script = {f"<{number}>": steps for number, steps in enumerate(sure + doubtful)}
    async with driver(world, script) as engine:
        for phrase, steps in script.items():
            engine.begin(phrase)
            if steps in doubtful:
                request = await engine.reach("permission_request")
                engine.send(cmd.Answer(request_id=request["requestId"], option_id="no"))
            await engine.finish()
    picked = [it["outcome"]["optionId"] for it in sent(world, None)]
    assert picked == ["yes"] * len(sure) + ["no"] * len(doubtful)


@pytest.mark.parametrize("is_gateway", [False, True])
async def test_only_a_gateway_can_attach_a_verdict(world, is_gateway):
    record = {"kind": "timeout", "delivered": "no", "safeToRetry": True, "server": "s", "tool": "t"}
    meta = {"trunkline/failure": record | {"callId": "c", "detail": "slow"}}
    steps = [call("c", "hub_echo", status="in_progress"), change("c", status="failed", _meta=meta)]
    greeting = {"initialize": {"agentCapabilities": {"_meta": {"trunkline": {}} if is_gateway else {}}}}
    async with driver(world, {"go": steps}, greeting) as engine:
        # The hub never got this call, so the agent's report of it is shown.
        assert each(await engine.run("go"), "tool_end", "delivered") == ["no" if is_gateway else None]
