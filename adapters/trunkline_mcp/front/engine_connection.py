"""One connection of an engine to its session's tools.

It speaks the legacy revisions, and has tools alone. What else is special to an engine is in `SessionTools`.
"""

import asyncio
from collections.abc import Callable

from trunkline.events.record import Json
from trunkline.interfaces.connection import Requester
from trunkline.interfaces.tools import EngineToolSource
from trunkline.wire import codec, rpc
from trunkline.wire.channel import Channel
from trunkline.wire.limits import Limits
from trunkline.wire.tasks import Tasks
from trunkline_mcp.front.connection import McpConnection
from trunkline_mcp.front.methods import ToolMethods
from trunkline_mcp.front.request import ClientRequest
from trunkline_mcp.front.subscriptions import ToolFeed
from trunkline_mcp.protocol import CAPABILITY, IDENTITY, LEGACY


class EngineConnection(McpConnection):
    why_cancelled = "the engine cancelled the call"

    def __init__(
        self,
        descriptors: tuple[int, int],
        tools: EngineToolSource,
        limits: Limits,
        has_room: asyncio.Event | None,
        on_close: Callable[["EngineConnection"], None],
    ) -> None:
        super().__init__()
        self._tools = tools
        self._methods = ToolMethods(tools)
        self._has_room = has_room
        self._on_close = on_close
        self._channel = Channel(*descriptors, self, limits, self.close, "hub")
        self.peer = self._channel.peer
        self.peer.encode = codec.encode_for_engine
        self._feed = ToolFeed(tools, self.peer)
        self._tasks = Tasks()
        self._is_closed = False

    def close(self, reason: str = "the engine went away") -> None:
        if not self._is_closed:
            self._is_closed = True
            self._feed.close()
            self._channel.close()
            self._tasks.cancel()
            self._on_close(self)
            super().close(reason)

    def _begin(self, params: Json) -> Json:
        if isinstance(client := params.get("clientInfo"), dict) and client.get("name") == IDENTITY["name"]:
            self._tools.client_is_gateway()
        return {"capabilities": {"tools": {"listChanged": True}, "experimental": {CAPABILITY: {}}}}

    def _is_modern(self, message: rpc.Request) -> bool:
        return False  # So `server/discover` is an unknown method, and a modern engine sends `initialize`.

    def _sender_of(self, message: rpc.Request, is_modern: bool) -> tuple[str, Requester]:
        return self.revision or LEGACY[0], Requester(self)

    def _handle(self, request: ClientRequest) -> None:
        self._methods.handle(request)
        if request.method == "tools/list":
            self._feed.start()
        elif self._has_room and not (self._has_room.is_set() or self._channel.reader.paused):
            self._channel.reader.pause()
            self._tasks.start(self._resume_at(self._has_room))

    async def _resume_at(self, signal: asyncio.Event) -> None:
        await signal.wait()
        self._channel.reader.resume()
