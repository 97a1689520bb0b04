"""Waits aloud for servers that are slow to start, in a command that gets no second chance to use them."""

from collections.abc import Iterable

import anyio
import click

from trunkline.hub.servers.server import Server
from trunkline.text import inert

_QUIET_SEC = 2


async def until_started(servers: Iterable[Server]) -> None:
    """Or until they have failed to, which their `startup_timeout_sec` bounds."""
    quiet_until = anyio.current_time() + _QUIET_SEC
    for server in servers:
        with anyio.CancelScope(deadline=quiet_until):
            await server.started.wait()
        if not server.started.is_set():
            click.echo(inert(f"Waiting for the server {server.target.name} to start."), err=True)
            await server.started.wait()
