"""Serves a session's tools to its engine as an MCP server, on a socket in the session's private folder.

The engine's start waits for the socket, so the MCP server is imported only when the engine connects.
"""

import asyncio
import contextlib
import logging
import socket
import sys
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import TYPE_CHECKING

from trunkline.interfaces.tools import Endpoint, EngineToolSource
from trunkline.wire.limits import Limits
from trunkline.wire.posix.sockets import Listener, as_descriptors
from trunkline.wire.tasks import Tasks

if TYPE_CHECKING:
    from trunkline_mcp.front.engine_connection import EngineConnection

log = logging.getLogger(__name__)

_SHIM = Path(__file__).with_name("shim.py")
_CHECK_SEC = 2
_MOST_CONNECTIONS = 256


@contextlib.asynccontextmanager
async def serve(
    tools: EngineToolSource, folder: Callable[[], Path], limits: Limits, has_room: asyncio.Event | None = None
) -> AsyncIterator[Callable[[], Endpoint]]:
    connections: set[EngineConnection] = set()
    tasks = Tasks()

    def admit(connection: socket.socket) -> None:
        from trunkline_mcp.front.engine_connection import EngineConnection

        if len(connections) < _MOST_CONNECTIONS:
            descriptors = as_descriptors(connection)
            connections.add(EngineConnection(descriptors, tools, limits, has_room, connections.discard))
        else:
            connection.close()
            log.warning(
                "An engine has %d connections to its tools, so one more was refused.", len(connections)
            )

    def endpoint() -> Endpoint:
        return Endpoint(command=sys.executable, args=["-IS", str(_SHIM), str(listener.path())])

    async def keep_open() -> None:
        """An engine may connect again in the middle of a run, as for a subagent."""
        while True:
            await asyncio.sleep(_CHECK_SEC)
            listener.path()

    with contextlib.closing(Listener(folder, "hub", admit)) as listener:
        tasks.supervise("a session's socket", keep_open)
        try:
            yield endpoint
        finally:
            tasks.cancel()
            for connection in list(connections):
                connection.close()
