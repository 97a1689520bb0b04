"""`agent` as a server inside the gateway, so that rules, keys and the ledger apply to it as to any tool."""

import asyncio
from collections.abc import Collection
from functools import cache

from trunkline.app import Gateway
from trunkline.config.entries import ServerConfig
from trunkline.events.commands import Prompt, trace_in
from trunkline.events.record import Json
from trunkline.events.schema import schema_of
from trunkline.hub.connection import Asker, AttemptListener
from trunkline.hub.hub import Hub
from trunkline.hub.pool import Offer
from trunkline_mcp.agent.receipt import Receipt
from trunkline_mcp.agent.tasks import Task
from trunkline_mcp.agent.threads import Threads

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
_NO_DEADLINE_SEC = 10**8

_threads_of = cache(Threads)  # Each client has its own hub, but a gateway's clients share its sessions.


def offer_agent(hub: Hub, gateway: Gateway, offer: Offer) -> None:
    options = gateway.options
    config = ServerConfig(
        command=options.engine_command or options.engine,
        prefix="",
        pinned_tools=["*"],
        results=False,
        tool_timeout_sec=_NO_DEADLINE_SEC,
    )
    hub.add_own_server("engine", config, _AgentServer(_threads_of(gateway), offer))


class _AgentServer:
    instructions: str | None = None
    is_open = True

    def __init__(self, threads: Threads, offer: Offer) -> None:
        self.capabilities: Json = {"tools": {}}
        self._threads = threads
        self._offer = offer

    async def list_page(self, cursor: str | None) -> tuple[list[object], None]:
        tool = {"name": "agent", "description": _DESCRIPTION, "inputSchema": _INPUT}
        return [tool | {"outputSchema": schema_of(Receipt)}], None

    def request(self, method: str, params: Json, asker: Asker, listener: AttemptListener) -> Task:
        task, arguments = Task(listener), params.get("arguments") or {}
        prompt, session_id = arguments.get("prompt"), arguments.get("session")
        if isinstance(prompt, str) and prompt.strip() and isinstance(session_id, str | None):
            self._threads.start(
                task, Prompt(text=prompt, trace=trace_in(params.get("_meta"))), session_id, self._offer
            )
        else:
            reason = 'Give the task as the string "prompt". A "session", if any, is a string too.'
            asyncio.get_running_loop().call_soon(task.refuse, reason)
        return task

    async def greet(self) -> None:
        pass

    async def watch(self, uris: Collection[str], log_level: str | None) -> None:
        pass

    def roots_changed(self) -> None:
        pass

    async def lost(self) -> str:
        return await asyncio.Future[str]()

    def last_words(self) -> str:
        return ""
