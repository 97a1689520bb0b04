"""Three gateways, each with a home of its own, on one PostgreSQL and behind a real nginx."""

import asyncio
import contextlib
import copy
import re
from pathlib import Path
from urllib.parse import urlsplit

import httpx2

from conformance.nginx import nginx
from tests.support.mcp_clients import Gateway
from tests.support.postgres import free_port
from tests.support.world import server

SETTINGS = Path(__file__).parents[1] / "docs/nginx.conf"
FILES = {"files": server()}
KEY, FAILURE = "trunkline/idempotencyKey", "trunkline/failure"


async def readiness(gateway, wanted):
    async with httpx2.AsyncClient(trust_env=False) as http, asyncio.timeout(30):
        while (await http.get(gateway.url.replace("/mcp", "/readyz"))).json()["status"] != wanted:
            await asyncio.sleep(0.02)


@contextlib.asynccontextmanager
async def replicas(world, url, servers, *flags, count=3, **settings):
    """They start together. Their servers share the project folder, and so one log."""

    def start(number):
        own = copy.copy(world)
        own.root = world.root / f"replica-{number}"
        own.root.mkdir()
        own.env = world.env | {"TRUNKLINE_HOME": str(own.root / "home")}
        return Gateway.start(own, "http", servers, *flags, store=url, **settings)

    gateways = await asyncio.gather(*map(start, range(count)))
    try:
        yield gateways
    finally:
        await asyncio.gather(*(gateway.close() for gateway in gateways))


@contextlib.asynccontextmanager
async def balancer(world, gateways, port=None):
    """Yields something to `connect` to, as to a gateway."""
    port, settings = port or free_port(), SETTINGS.read_text()
    for number, real in enumerate([port, *(urlsplit(it.url).port for it in gateways)]):
        settings = settings.replace(f":{8800 + number};", f":{real};")
    settings = re.sub(r"server 127.0.0.1:880\d;", "", settings)  # There may be fewer than three.
    async with nginx(world, settings, port):
        front = Gateway(world, None, None)
        front.url = f"http://127.0.0.1:{port}/mcp"
        try:
            yield front
        finally:
            for client in front.clients:
                await client.close()
