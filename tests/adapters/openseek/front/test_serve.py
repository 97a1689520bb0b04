"""The front as a process, with the simulator as its engine."""

import json

from tests.support.openseek_ui import named, names, text_of
from tests.support.world import builtin, mcp, server, tool, until

SCRIPT = {
    "crash": [{"text": "Bye", "exit": 7}],
    "again": [{"text": "Back."}],
    "think": [{"reasoning": ["Hm", "m."], "text": ["One ", "two\u2028."]}],
    "echo": [{"text": "Calling.", **mcp("files__echo", word="hi")}, {"text": "Got {result}"}],
    "die": [mcp("files__die"), {"text": "Oh."}],
    "retool": [mcp("files__retool", tools=[tool("echo"), tool("fresh")]), {"text": "Done."}],
    "escalate": [builtin("mbtx", source="touch ran", escalated=True), {"text": "Done."}],
}


async def test_a_conversation_with_tools_approvals_and_a_crash(world, open_ui):
    servers = {"files": server("--tools", "tools.json"), "gone": {"command": "no-such-program"}}
    flags = [*world.simulator(SCRIPT), *world.config({"mcpServers": servers})]
    ui = await open_ui(*flags, "--session=work", "--approval", "ask")
    failed, registered = await ui.read_to("mcp_tools_registered")
    assert (failed["event"], failed["server"]) == ("mcp_connect_failed", "gone")
    assert registered["servers"] == 2 and "files__echo" in registered["names"]

    lines = await ui.turn("think")
    assert names(lines) == [
        *("agent_step", "reasoning_delta", "reasoning_delta", "assistant_delta", "assistant_delta"),
        *("reasoning_message", "assistant_message", "usage", "agent_finished"),
    ]
    assert text_of(lines) == lines[-1]["answer"] == "One two\u2028."

    ui.send("prompt", text="echo")
    request = await ui.next("approval_requested")
    assert (request["tool_name"], json.loads(request["body"])) == ("files__echo", {"word": "hi"})
    running = ui.log("work")[-1]["payload"]
    assert (running["content"], running["tool_calls"][0]["arguments"]) == ("Calling.", '{"word":"hi"}')
    ui.send("approval", id="no such request", allow=True)
    ui.send("approval", id=request["id"], allow=False)
    resolved, result = await ui.read_to("tool_result")
    assert (resolved["outcome"], result["is_error"], world.ran()) == ("rejected", True, [])
    await ui.finish()

    ui.allows = True
    await ui.turn("escalate")
    assert (world.project / "ran").exists()

    (result,) = named(await ui.turn("die"), "tool_result")
    failure = result["trunkline/failure"]
    assert (failure["kind"], failure["delivered"]) == ("connection_closed", "unknown")
    assert result["is_error"] and "may have run" in result["content"]

    ui.send("prompt", text="retool")
    registered = await ui.next("mcp_tools_registered")
    assert registered["names"] == ["files__echo", "files__fresh"]
    assert registered["trunkline/roster"]["added"] == ["files__fresh"]
    await until(lambda: len(named(ui.lines, "agent_finished")) == 5)
    ui.send("prompt", text="crash")
    assert "status 7" in (await ui.next("turn_failed"))["error"]
    assert (await ui.turn("again"))[-1]["event"] == "agent_finished"
