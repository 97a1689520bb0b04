"""Runs an HTTP server for the length of a test."""

import subprocess
from contextlib import asynccontextmanager

import psutil

from tests.support.world import TRUNKLINE, until


@asynccontextmanager
async def listening(command, env):
    """Yields the server's origin, once it is known to listen on loopback and nowhere else."""
    with psutil.Popen(command, env=env, stdin=subprocess.DEVNULL) as server:

        def addresses():
            assert server.poll() is None
            return [it.laddr for it in server.net_connections() if it.status == psutil.CONN_LISTEN]

        try:
            [(host, port)] = await until(addresses)
            assert host == "127.0.0.1"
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
