"""Serves MCP clients over Streamable HTTP, with uvicorn."""

import asyncio
import os
import socket
import sys

import anyio

from trunkline.interfaces.errors import ConfigError
from trunkline.interfaces.front import AnswerControl, Gateway
from trunkline.wire.http_connections import Connections
from trunkline.wire.http_server import HttpServer
from trunkline.wire.posix.signals import on_stop_signal
from trunkline.wire.posix.socket_owner import can_name_peers
from trunkline.wire.tasks import Tasks
from trunkline_mcp.front.http.app import PATH, HttpApp
from trunkline_mcp.front.http.auth import Guard
from trunkline_mcp.front.http.connection import ClientConnection

# Longer than clients keep an idle connection. Closing one as they reuse it leaves them in doubt.
_KEEP_ALIVE_SEC = 620
_MOST_CONNECTIONS = 4096
_MOST_BUFFERED_BYTES = 128 * 1024 * 1024


async def serve(gateway: Gateway, address: str, answer_control: AnswerControl) -> None:
    guard = Guard(address, os.environ, lambda: gateway.client_tokens, lambda: gateway.oidc is not None)
    limits = gateway.limits
    with _listen(guard) as listener:
        guard.check_can_tell_users(lambda: can_name_peers(listener.getsockname()[0]))
        app, tasks = HttpApp(gateway, guard, answer_control), Tasks()
        connections = Connections(
            max(_MOST_CONNECTIONS, 4 * limits.max_sessions),
            max(_MOST_BUFFERED_BYTES, 2 * limits.max_message_bytes),
        )
        server = HttpServer(
            app, connections, ClientConnection, interface="asgi3", timeout_keep_alive=_KEEP_ALIVE_SEC
        )
        serving = tasks.start(server.serve([listener]))
        closing = tasks.supervise("closing idle sessions", app.sessions.keep_closing_idle)
        host = f"[{guard.host}]" if ":" in guard.host else guard.host
        gateway.url = f"http://{host}:{listener.getsockname()[1]}{PATH}"
        print(f"trunkline: serving {gateway.url}", file=sys.stderr, flush=True)
        try:
            await asyncio.wait([serving])
        finally:
            closing.cancel()
            with anyio.move_on_after(limits.drain_sec, shield=True) as draining:
                on_stop_signal(draining.cancel)  # A second signal does not wait.
                await app.drain()
            app.close()
            server.should_exit = True
            with anyio.CancelScope(shield=True):
                await serving


def _listen(guard: Guard) -> socket.socket:
    family = socket.AF_INET6 if ":" in guard.host else socket.AF_INET
    try:
        return socket.create_server((guard.host, guard.port), family=family, backlog=2048)
    except OSError as error:
        raise ConfigError(f"--http: {error.strerror}. Choose another address.") from None
