"""An agent on the official Python SDK, which checks all that it is sent against the protocol's own types."""

import asyncio
from functools import partial

import acp
from acp import schema
from mcp import Client, StdioServerParameters

started = partial(schema.ToolCallStart, session_update="tool_call")
changed = partial(schema.ToolCallProgress, session_update="tool_call_update")


class Agent:
    def on_connect(self, connection):
        self.client = connection

    async def initialize(self, client_capabilities, **_):
        assert client_capabilities.fs.read_text_file
        return schema.InitializeResponse(protocol_version=1)

    async def new_session(self, mcp_servers, **_):
        [self.hub] = mcp_servers
        return schema.NewSessionResponse(session_id="s")

    async def prompt(self, session_id, prompt, **_):
        async def show(update):
            await self.client.session_update(session_id=session_id, update=update)

        await show(started(tool_call_id="read", title="Read notes", kind="read", status="pending"))
        option = schema.PermissionOption(option_id="yes", name="Yes", kind="allow_once")
        answer = await self.client.request_permission(
            session_id=session_id, tool_call=schema.ToolCallUpdate(tool_call_id="read"), options=[option]
        )
        notes = await self.client.read_text_file(session_id=session_id, path="/notes")
        await show(changed(tool_call_id="read", status="completed"))

        await show(started(tool_call_id="hub", title="mcp__hub__files__die", status="in_progress"))
        async with Client(StdioServerParameters(command=self.hub.command, args=self.hub.args)) as hub:
            result = await hub.call_tool("files__die", {})
        await show(changed(tool_call_id="hub", status="failed"))
        said = [prompt[0].text, answer.outcome.option_id, notes.content, result.content[0].text]
        text = schema.TextContentBlock(type="text", text=" ".join(said))
        await show(schema.AgentMessageChunk(session_update="agent_message_chunk", content=text))
        return schema.PromptResponse(stop_reason="end_turn")


asyncio.run(acp.run_agent(Agent()))
