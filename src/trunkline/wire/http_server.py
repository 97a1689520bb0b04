"""How uvicorn is set up, for the MCP front and the page alike."""

import contextlib
import socket
from collections.abc import Iterator
from functools import partial
from typing import Any

import uvicorn

from trunkline.wire.http_connections import Connection, Connections
from trunkline.wire.tasks import Tasks


class HttpServer(uvicorn.Server):
    def __init__(
        self, app: Any, connections: Connections, protocol: type[Connection] = Connection, **more: Any
    ) -> None:
        factory: Any = partial(protocol, connections)
        settings = uvicorn.Config(
            app,
            http=factory,
            ws="none",
            lifespan="off",
            log_config=None,  # Its own handlers would not redact.
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=1,
            **more,
        )
        super().__init__(settings)
        self._connections = connections

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        deadlines = Tasks()
        deadlines.supervise("enforcing HTTP deadlines", self._connections.keep_checking)
        try:
            await super().serve(sockets)
        finally:
            deadlines.cancel()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The gateway handles them, so that open calls get their verdicts first.
