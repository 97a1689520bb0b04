"""Peers that we did not write: the Python ACP SDK as the editor, and the MCP SDK as the server."""

import subprocess
import sys
from pathlib import Path

import acp
import pytest
from acp import schema

from tests.support.acp_schema import check_message
from tests.support.world import ALLOW_ALL, SERVER, TRUNKLINE, builtin, mcp
from trunkline.events.laws import check_laws

pytestmark = pytest.mark.full

SDK_SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("maths")

@server.tool()
def add(a: int, b: int) -> str:
    return f"the sum is {a + b}"

server.run()
"""


def text_block(text):
    return schema.TextContentBlock(type="text", text=text)


class Client:
    def __init__(self):
        self.text = ""
        self.asked = []

    async def request_permission(self, options, tool_call, **_):
        self.asked.append(tool_call.title)
        outcome = schema.AllowedOutcome(outcome="selected", option_id=options[0].option_id)
        return schema.RequestPermissionResponse(outcome=outcome)

    async def session_update(self, update, **_):
        if update.session_update == "agent_message_chunk":
            self.text += update.content.text


@pytest.mark.parametrize("engine", ["openseek", "symphony"])
async def test_the_python_sdk_finishes_a_run_with_a_permission_request_and_an_mcp_call(world, model, engine):
    model.script = {"2 and 3": [builtin("mcp__hub__maths__add", a=2, b=3), {"text": "{result}"}]}
    simulator = world.simulator({"2 and 3": [mcp("maths__add", a=2, b=3), {"text": "{result}"}]})
    flags = ["--record", str(world.records), *(simulator if engine == "openseek" else ["--engine", engine])]
    maths = schema.McpServerStdio(name="maths", command=sys.executable, args=["-c", SDK_SERVER], env=[])
    client, wire = Client(), []
    spawned = acp.spawn_agent_process(
        client, TRUNKLINE, "acp", *flags, env=world.env, observers=[wire.append]
    )
    async with spawned as (agent, _):
        await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        session = await agent.new_session(cwd=str(world.project), mcp_servers=[maths])
        # On a busy machine the SDK's server can take longer to start than the first run waits.
        while "maths__add" not in str(world.streams()):
            await agent.prompt(session_id=session.session_id, prompt=[text_block("wait")])
        client.text = ""
        answer = await agent.prompt(session_id=session.session_id, prompt=[text_block("2 and 3")])
    assert (answer.stop_reason, client.asked) == ("end_turn", ["maths: add"])
    assert "the sum is 5" in client.text
    check_laws(*world.streams())
    methods = {
        it.message.get("id"): it.message.get("method")
        for it in wire[::-1]
        if it.direction == "outgoing" and "method" in it.message
    }
    for message in (it.message for it in wire if it.direction == "incoming"):
        check_message(message, methods.get(message.get("id")))


async def test_the_editors_http_and_sse_servers_become_the_engines_tools(world, launch):
    command = [sys.executable, Path(SERVER).with_name("sdk_http_server.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as remote:
        try:
            origin = f"http://127.0.0.1:{int(remote.stdout.readline())}"
            script = {"go": [mcp("http__add", a=1, b=2), mcp("sse__add", a=3, b=4)]}
            editor = await launch(*world.simulator(script), *world.config(ALLOW_ALL))
            thread = await editor.open(
                {"type": "http", "name": "http", "url": f"{origin}/mcp", "headers": []},
                {"type": "sse", "name": "sse", "url": f"{origin}/sse", "headers": []},
            )
            await thread.prompt("go")
            await editor.close()
        finally:
            remote.kill()
    assert [text.split("\n")[0] for text in world.model_saw("tool")] == ["3", "7"]
