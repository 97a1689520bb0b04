"""The configured MCP servers, the names given to their tools, and the `mcp_*` events."""

import asyncio
import re

from .events import Events
from .jsonl import Json, dumps, loads
from .mcp_client import McpClient, McpError
from .mcp_config import ServerConfig, load_mcp_config
from .options import Options
from .result import Result

_SETUP_SEC = 30
_TOOL_CAP = 100
_NAME_LENGTH = 64


class McpCatalogue:
    def __init__(self, options: Options, events: Events) -> None:
        # Exposed name -> the connection, and the name that its server lists.
        self.tools: dict[str, tuple[McpClient, str]] = {}
        # The tools as their servers listed them, which each model request carries.
        self.definitions: list[Json] = []
        self._options = options
        self._events = events
        # Generation C hides the tools behind `mbtx` scripts, and connects when one first needs them.
        self._scripted = options.generation == "C"
        self._servers: dict[str, ServerConfig] = {}
        self._config_states: list[Json] = []
        self._server_states: dict[str, Json] = {}
        self._clients: list[McpClient] = []
        self._connecting: asyncio.Task[None] | None = None

    async def start(self) -> None:
        for path in self._options.mcp_configs:
            try:
                self._servers |= load_mcp_config(path, expand=self._scripted)
                self._config_states.append({"path": path, "state": "loaded"})
            except (OSError, ValueError) as error:
                problem = "mcp_config_unreadable" if isinstance(error, OSError) else "mcp_config_invalid"
                self._events.emit(problem, path=path, error=str(error))
                self._config_states.append({"path": path, "state": "failed", "error": str(error)})
        if self._scripted:
            self._emit_status()
        else:
            await self.connected()

    async def connected(self) -> None:
        self._connecting = self._connecting or asyncio.create_task(self._connect_all())
        # Shielded, because the connections outlive a cancelled turn.
        await asyncio.shield(self._connecting)

    def exposed_name(self, tool: str) -> str:
        """For a tool that no server listed, this is the name that a model would guess."""
        guess = self._qualify(next(iter(self._servers), "unknown"), tool)
        return next((name for name, (_, listed) in self.tools.items() if listed == tool), guess)

    async def call(self, name: str, arguments: Json) -> Result:
        if name not in self.tools:
            return Result(f"error: unknown tool {name}", is_error=True)
        client, tool = self.tools[name]
        try:
            async with asyncio.timeout(self._options.call_limit):
                reply = await client.request("tools/call", {"name": tool, "arguments": arguments})
        except (McpError, TimeoutError) as error:
            text = f"MCP call {name} failed: {str(error) or 'timed out'}"
            return Result(text, text, is_error=True)
        text = _flatten(reply)[: 60_000 if self._scripted else 50_000]
        return Result(text, text, reply.get("isError") is True)

    async def close(self) -> None:
        if self._connecting:
            self._connecting.cancel()
        await asyncio.gather(*(client.close() for client in self._clients))

    async def _connect_all(self) -> None:
        for server in self._servers:
            if self._full():
                self._events.emit("mcp_server_skipped_over_cap", server=server)
            else:
                await self._connect(server)
        if any(config["state"] == "loaded" for config in self._config_states):
            names = list(self.tools)
            self._events.emit(
                "mcp_tools_registered", servers=len(self._servers), tools=len(names), names=names
            )

    async def _connect(self, server: str) -> None:
        self._set_state(server, "connecting")
        client, problem = None, "mcp_connect_failed"
        try:
            client = await McpClient.spawn(
                self._servers[server], self._options.workspace, lambda: self._set_state(server, "lost")
            )
            self._clients.append(client)
            await asyncio.wait_for(client.handshake(discover_first=self._scripted), _SETUP_SEC)
            problem = "mcp_list_tools_failed"
            if listed := await asyncio.wait_for(client.list_tools(), _SETUP_SEC):
                self._register(server, client, listed)
                return
            self._events.emit("mcp_no_tools", server=server)
            self._set_state(server, "no_tools")
        except (McpError, OSError, ValueError) as error:
            reason = str(error) or "timed out"
            if isinstance(error, TimeoutError) and problem == "mcp_list_tools_failed":
                self._events.emit("mcp_list_tools_timeout", server=server)
            else:
                self._events.emit(problem, server=server, error=reason)
            self._set_state(server, "failed", error=reason)
        if client:
            await client.close()

    def _register(self, server: str, client: McpClient, listed: list[Json]) -> None:
        descriptions: dict[str, str] = {}
        for tool in listed:
            name = tool["name"]
            if name in descriptions:
                self._events.emit("mcp_tool_duplicate", server=server, tool=name)
            elif self._full():
                self._events.emit("mcp_tools_capped", server=server, kept=_TOOL_CAP)
                break
            else:
                descriptions[name] = str(tool.get("description") or "")[:1024]
                self.definitions.append(tool)
                qualified = self._qualify(server, name)
                self.tools[qualified if self._scripted else self._model_name(qualified)] = (client, name)
        tools = [{"name": name, "description": text} for name, text in descriptions.items()]
        self._set_state(server, "connected", tools=tools)

    def _full(self) -> bool:
        return not self._scripted and len(self.tools) >= _TOOL_CAP

    def _qualify(self, server: str, tool: str) -> str:
        return f"{server}/{tool}" if self._scripted else f"mcp__{server}__{tool}"

    def _model_name(self, qualified: str) -> str:
        name = base = re.sub(r"[^A-Za-z0-9_-]", "-", qualified)[:_NAME_LENGTH]
        copies = 1
        while name in self.tools:
            copies += 1
            name = base[: _NAME_LENGTH - len(f"-{copies}")] + f"-{copies}"
        if name != qualified:
            self._events.emit("mcp_tool_renamed", **{"from": qualified, "to": name})
        return name

    def _set_state(self, server: str, state: str, **details: object) -> None:
        self._server_states[server] = {"state": state, **details}
        if self._scripted:
            self._emit_status()

    def _emit_status(self) -> None:
        servers = [
            {"name": name, "transport": config.transport, "target": config.target}
            | self._server_states.get(name, {"state": "idle"})
            for name, config in self._servers.items()
        ]
        self._events.emit("mcp_status", status={"configs": self._config_states, "servers": servers})


def _flatten(reply: Json) -> str:
    blocks = reply.get("content")
    texts = [_block_text(block) for block in blocks] if isinstance(blocks, list) else []
    structured = reply.get("structuredContent")
    if structured is not None and not any(_spells(text, structured) for text in texts):
        texts.append(dumps(structured))
    return "\n".join(texts)


def _block_text(block: object) -> str:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image", "mimeType": media_type}:
            return f"[image: {media_type}]"
        case {"type": "resource", "resource": {"uri": uri, "text": text}}:
            return f"[resource {uri}]\n{text}"
        case {"type": "resource", "resource": {"uri": uri}}:
            return f"[resource {uri}]"
        case {"type": kind}:
            return f"[unsupported content: {kind}]"
    return "[unsupported content: unknown]"


def _spells(text: str, value: object) -> bool:
    try:
        return bool(loads(text) == value)
    except ValueError:
        return False
