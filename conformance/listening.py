"""Runs an HTTP server for the length of a test."""

import subprocess
from contextlib import asynccontextmanager

import psutil

from tests.support.world import TRUNKLINE, until


@asynccontextmanager
async def listening(command, env):
    """Yields the server's origin, once it is known to listen on loopback and nowhere else."""
    with psutil.Popen(command, env=env, stdin=subprocess.DEVNULL) as server:

        def only_address():
            """A gateway also listens on a second port for a moment, to see if it can tell who connects."""
            assert server.poll() is None
            addresses = {it.laddr for it in server.net_connections() if it.status == psutil.CONN_LISTEN}
            assert {host for host, _ in addresses} <= {"127.0.0.1"}
            return len(addresses) == 1 and addresses.pop()

        try:
            host, port = await until(only_address)
            yield f"http://{host}:{port}"
        finally:
            if server.poll() is None:
                server.terminate()


def patient_config(world, servers):
    """These clients list the tools once, and on a busy machine a real server is slow to start."""
    return world.config({"mcpServers": servers, "limits": {"server_wait_sec": 60}})


@asynccontextmanager
async def http_gateway(world, servers):
    """Yields the URL of a gateway in front of these servers."""
    command = [TRUNKLINE, "mcp", "--http", "0", *patient_config(world, servers)]
    async with listening(command, world.env) as origin:
        yield f"{origin}/mcp"
