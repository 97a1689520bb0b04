"""The rival: an agent on the Python ACP SDK that does nothing but send text. Its argument is how much."""

import asyncio
import sys

import acp
from acp import schema


class Agent:
    def on_connect(self, connection):
        self.client = connection

    async def initialize(self, **_):
        return schema.InitializeResponse(protocol_version=1)

    async def new_session(self, **_):
        return schema.NewSessionResponse(session_id="s")

    async def prompt(self, session_id, prompt, **_):
        for _ in range(int(sys.argv[1]) if prompt[0].text == "flood" else 0):
            text = schema.TextContentBlock(type="text", text="word ")
            update = schema.AgentMessageChunk(session_update="agent_message_chunk", content=text)
            await self.client.session_update(session_id=session_id, update=update)
        return schema.PromptResponse(stop_reason="end_turn")


asyncio.run(acp.run_agent(Agent()))
