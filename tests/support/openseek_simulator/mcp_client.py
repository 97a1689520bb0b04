"""One connection to a stdio MCP server, with openseek's habits."""

import asyncio
import itertools
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .jsonl import LINE_LIMIT, Json, json_line, loads
from .mcp_config import ServerConfig

_HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_STATELESS_VERSION = "2026-07-28"
_CLIENT_INFO = {"name": "openseek", "version": "0.0.0"}
_STATELESS_META = {
    "io.modelcontextprotocol/protocolVersion": _STATELESS_VERSION,
    "io.modelcontextprotocol/clientInfo": _CLIENT_INFO,
    "io.modelcontextprotocol/clientCapabilities": {},
}
_DISCOVER_SEC = 10  # openseek waits one second, which a busy machine can miss.
_EXIT_SEC = 1


class McpError(Exception):
    """The server refused, answered nonsense or went away."""


class McpClient:
    def __init__(self, process: asyncio.subprocess.Process, on_lost: Callable[[], None]) -> None:
        assert process.stdin and process.stdout
        self._process = process
        self._stdin = process.stdin
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[object]] = {}
        self._stateless = False
        self._reader = asyncio.create_task(self._read(process.stdout, on_lost))

    @classmethod
    async def spawn(cls, config: ServerConfig, workspace: Path, on_lost: Callable[[], None]) -> "McpClient":
        if config.transport != "stdio":
            raise McpError("the simulator has no HTTP transport")
        process = await asyncio.create_subprocess_exec(
            config.target,
            *config.args,
            cwd=workspace,
            env={**os.environ, **config.env},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            limit=LINE_LIMIT,
        )
        return cls(process, on_lost)

    async def handshake(self, discover_first: bool) -> None:
        if discover_first:
            with suppress(McpError, TimeoutError):
                async with asyncio.timeout(_DISCOVER_SEC):
                    found = await self.request("server/discover", {"_meta": _STATELESS_META})
                versions = found.get("supportedVersions")
                self._stateless = isinstance(versions, list) and _STATELESS_VERSION in versions
        if self._stateless:
            return
        offer = {"protocolVersion": _HANDSHAKE_VERSIONS[0], "capabilities": {}, "clientInfo": _CLIENT_INFO}
        version = (await self.request("initialize", offer)).get("protocolVersion")
        if version not in _HANDSHAKE_VERSIONS:
            raise McpError(f"unsupported protocol version: {version}")
        self._send(method="notifications/initialized")

    async def list_tools(self) -> list[Json]:
        tools: list[Json] = []
        params: Json = {}
        while True:
            page = await self.request("tools/list", params)
            if not isinstance(listed := page.get("tools"), list):
                raise McpError("tools/list gave no tools array")
            tools += [tool for tool in listed if isinstance(tool, dict) and isinstance(tool.get("name"), str)]
            if not page.get("nextCursor"):
                return tools
            params = {"cursor": page["nextCursor"]}

    async def request(self, method: str, params: Json) -> Json:
        if self._reader.done():
            raise McpError("connection closed")
        request_id = next(self._ids)
        reply = self._waiting[request_id] = asyncio.get_running_loop().create_future()
        meta = {"_meta": _STATELESS_META} if self._stateless else {}
        self._send(id=request_id, method=method, params={**params, **meta})
        try:
            message = await reply
        except asyncio.CancelledError:
            # After an `initialize` handshake openseek walks away without telling the server.
            if self._stateless:
                self._send(method="notifications/cancelled", params={"requestId": request_id})
            raise
        finally:
            del self._waiting[request_id]
        match message:
            case {"result": dict(result)}:
                return result
            case {"error": {"message": str(text)}}:
                raise McpError(text)
        raise McpError(f"malformed reply to {method}")

    async def close(self) -> None:
        self._reader.cancel()
        self._stdin.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), _EXIT_SEC)
        if self._process.returncode is None:
            self._process.kill()
            # Bounded, because this also waits for pipes that the server's children may hold.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._process.wait(), _EXIT_SEC)

    def _send(self, **message: object) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(json_line({"jsonrpc": "2.0", **message}))

    async def _read(self, stdout: asyncio.StreamReader, on_lost: Callable[[], None]) -> None:
        async for line in stdout:
            with suppress(ValueError):
                self._receive(loads(line))
        for request_id in self._waiting:
            self._receive({"id": request_id, "error": {"message": "connection closed"}})
        on_lost()

    def _receive(self, message: object) -> None:
        # A notification has no id, so it matches nothing: even `tools/list_changed` is ignored.
        match message:
            case {"method": "ping", "id": request_id}:
                self._send(id=request_id, result={})
            case {"method": _, "id": request_id}:
                self._send(id=request_id, error={"code": -32601, "message": "Method not found"})
            case {"id": int(request_id)}:
                if (waiter := self._waiting.get(request_id)) and not waiter.done():
                    waiter.set_result(message)
