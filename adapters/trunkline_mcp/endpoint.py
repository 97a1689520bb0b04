"""Serves a session's tools to its engine as an MCP server, on a socket in the session's private folder."""

import asyncio
import contextlib
import os
import socket
import sys
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from trunkline.events.record import Json
from trunkline.events.roster import ROSTER_KEY, RosterDelta
from trunkline.hub.outcome import NOT_FOUND, Outcome
from trunkline.sessions.endpoint import Endpoint, ToolService
from trunkline.wire import rpc
from trunkline.wire.channel import Channel
from trunkline.wire.limits import Limits
from trunkline_mcp.protocol import CAPABILITY, IDENTITY, LEGACY

_SHIM = Path(__file__).with_name("shim.py")


@contextlib.asynccontextmanager
async def serve(
    tools: ToolService, folder: Path, limits: Limits, has_room: asyncio.Event | None = None
) -> AsyncIterator[Endpoint]:
    loop = asyncio.get_running_loop()
    clients: set[_Client] = set()
    path = str(folder / "hub")

    def accept() -> None:
        with contextlib.suppress(BlockingIOError, ConnectionError):
            clients.add(_Client(listener.accept()[0].detach(), tools, limits, has_room, clients.discard))

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path)
        listener.listen()
        listener.setblocking(False)
        loop.add_reader(listener.fileno(), accept)
        try:
            yield Endpoint(command=sys.executable, args=["-IS", str(_SHIM), path])
        finally:
            loop.remove_reader(listener.fileno())
            for client in list(clients):
                client.close()


class _Client:
    def __init__(
        self,
        fd: int,
        tools: ToolService,
        limits: Limits,
        has_room: asyncio.Event | None,
        on_close: Callable[["_Client"], None],
    ) -> None:
        self._tools = tools
        self._has_room = has_room
        self._on_close = on_close
        self._channel = Channel(fd, os.dup(fd), self, limits, self.close, "hub")
        self._cancels: dict[rpc.RequestId, Callable[[str], None]] = {}
        self._has_listed = False
        self._resuming: asyncio.Task[None] | None = None
        tools.roster_watchers.append(self._roster_changed)

    def close(self) -> None:
        if self._roster_changed in self._tools.roster_watchers:
            self._tools.roster_watchers.remove(self._roster_changed)
            self._channel.close()
            if self._resuming:
                self._resuming.cancel()
            self._on_close(self)
            while self._cancels:
                self._cancels.popitem()[1]("the engine went away")

    def on_request(self, request: rpc.Request) -> None:
        match request.method:
            case "initialize":
                asked, client = request.params.get("protocolVersion"), request.params.get("clientInfo")
                if isinstance(client, dict) and client.get("name") == IDENTITY["name"]:
                    self._tools.client_is_gateway()
                request.reply(
                    {
                        "protocolVersion": asked if asked in LEGACY else LEGACY[0],
                        "capabilities": {"tools": {"listChanged": True}, "experimental": {CAPABILITY: {}}},
                        "serverInfo": IDENTITY,
                    }
                )
            case "ping":
                request.reply({})
            case "tools/list":
                self._has_listed = True
                definitions, digest = self._tools.list_tools()
                request.reply({"tools": definitions, "_meta": {ROSTER_KEY: {"digest": digest}}})
            case "tools/call":
                self._call(request)
            case _:
                raise rpc.no_such_method(request)

    def on_notification(self, method: str, params: Json) -> None:
        request_id = params.get("requestId")
        is_cancel = method == "notifications/cancelled" and isinstance(request_id, rpc.RequestId)
        if is_cancel and (cancel := self._cancels.pop(params["requestId"], None)):
            cancel("the engine cancelled the call")

    def on_garbage(self, error: rpc.RpcError, line: bytes) -> None:
        self._channel.peer.send_error(None, error)

    def _call(self, request: rpc.Request) -> None:
        name, arguments = request.params.get("name"), request.params.get("arguments")
        if not isinstance(name, str) or not isinstance(arguments, dict | None):
            raise rpc.RpcError(rpc.INVALID_PARAMS, 'tools/call needs a string "name" and object "arguments"')

        def reply(outcome: Outcome) -> None:
            self._cancels.pop(request.id, None)
            if outcome.error_code == NOT_FOUND:
                request.fail(rpc.RpcError(rpc.INVALID_PARAMS, outcome.result["content"][0]["text"]))
            else:
                request.reply(outcome.result)

        if cancel := self._tools.call_tool(name, arguments or {}, reply):
            self._cancels[request.id] = cancel
        if self._has_room and not (self._has_room.is_set() or self._channel.reader.paused):
            self._channel.reader.pause()
            self._resuming = asyncio.create_task(self._resume_at(self._has_room))

    async def _resume_at(self, signal: asyncio.Event) -> None:
        await signal.wait()
        self._channel.reader.resume()

    def _roster_changed(self, delta: RosterDelta | None) -> None:
        if self._has_listed and not self._channel.writer.is_full:
            self._channel.peer.notify(
                "notifications/tools/list_changed", {"_meta": {ROSTER_KEY: delta.summary()}} if delta else {}
            )
