"""Serves MCP clients over Streamable HTTP."""

import asyncio
import contextlib
import os
import socket
import sys
from collections.abc import Iterator

import anyio
import uvicorn

from trunkline.app import Gateway
from trunkline.cli.hosting import on_stop_signal
from trunkline.config.model import ConfigError
from trunkline.http_settings import http_settings
from trunkline_mcp.front.guard import Guard
from trunkline_mcp.front.http_app import PATH, HttpApp
from trunkline_mcp.front.paired_writes import PairingProtocol

# Longer than clients keep an idle connection. Closing one as they reuse it leaves them in doubt.
_KEEP_ALIVE_SEC = 620


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The gateway handles them, so that open calls get their verdicts first.


async def serve(gateway: Gateway) -> None:
    guard = Guard(gateway.options.http or "", os.environ, lambda: gateway.config)
    with _listen(guard) as listener:
        app = HttpApp(gateway, guard)
        settings = http_settings(
            app, interface="asgi3", http=PairingProtocol, timeout_keep_alive=_KEEP_ALIVE_SEC
        )
        server = _Server(settings)
        serving = asyncio.create_task(server.serve([listener]))
        host = f"[{guard.host}]" if ":" in guard.host else guard.host
        gateway.url = f"http://{host}:{listener.getsockname()[1]}{PATH}"
        print(f"trunkline: serving {gateway.url}", file=sys.stderr, flush=True)
        try:
            while not serving.done():
                await asyncio.wait([serving], timeout=min(60, gateway.limits.session_idle_sec / 2))
                app.sessions.close_idle()
        finally:
            with anyio.move_on_after(gateway.limits.drain_sec, shield=True) as draining:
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
