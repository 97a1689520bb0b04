"""`agent` as a server inside the gateway, so that rules, keys and the ledger apply to it as to any tool."""

import asyncio
import math
from collections.abc import Collection

from trunkline.events.commands import Prompt, trace_in
from trunkline.events.record import Json
from trunkline.events.schema import schema_of
from trunkline.interfaces.connection import AttemptListener, Requester
from trunkline.interfaces.front import Gateway
from trunkline.interfaces.hub import ClientHub, ClientProfile
from trunkline_mcp.agent.receipt import Receipt
from trunkline_mcp.agent.run import AgentCall
from trunkline_mcp.agent.sessions import AgentSessions

_DESCRIPTION = (
    "Give a task to a coding agent that can read and edit this project's files and run commands. "
    "Returns a receipt: its conclusion, the files it changed, the commands it ran, and under `uncertainty` "
    "every call that may or may not have run. Check those before you ask for them again."
)
_INPUT: Json = {
    "type": "object",
    "properties": {
        "prompt": {"type": "string", "description": "The task. The agent sees nothing else of this chat."},
        "session": {"type": "string", "description": "From an earlier receipt, to go on with that session."},
    },
    "required": ["prompt"],
}

_sessions: dict[Gateway, AgentSessions] = {}
"""Each client has its own hub, but a gateway's clients share its sessions."""


def offer_agent(hub: ClientHub, gateway: Gateway, profile: ClientProfile) -> None:
    sessions = _sessions.setdefault(gateway, AgentSessions(gateway))
    hub.add_own_server("engine", gateway.engine_flag, _AgentServer(sessions, profile))


class _AgentServer:
    instructions: str | None = None
    is_open = True
    tasks = None
    tools_expire = math.inf

    def __init__(self, sessions: AgentSessions, profile: ClientProfile) -> None:
        self.capabilities: Json = {"tools": {}}
        self._sessions = sessions
        self._profile = profile

    async def list_page(self, cursor: str | None) -> tuple[list[object], None]:
        tool = {"name": "agent", "description": _DESCRIPTION, "inputSchema": _INPUT}
        return [tool | {"outputSchema": schema_of(Receipt)}], None

    def request(
        self, method: str, params: Json, requester: Requester, listener: AttemptListener
    ) -> AgentCall:
        call, arguments = AgentCall(listener), params.get("arguments") or {}
        prompt, session_id = arguments.get("prompt"), arguments.get("session")
        if isinstance(prompt, str) and prompt.strip() and isinstance(session_id, str | None):
            self._sessions.start(
                call, Prompt(text=prompt, trace=trace_in(params.get("_meta"))), session_id, self._profile
            )
        else:
            reason = 'Give the task as the string "prompt". A "session", if any, is a string too.'
            asyncio.get_running_loop().call_soon(call.refuse, reason)
        return call

    async def greet(self) -> None:
        pass

    async def watch(self, uris: Collection[str], log_level: str | None) -> None:
        pass

    def roots_changed(self) -> None:
        pass

    async def lost(self) -> str:
        return await asyncio.Future[str]()

    def diagnostics(self) -> str:
        return ""
