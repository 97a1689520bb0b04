"""Named clients in front of a real SDK's server and behind a real nginx, and a gateway that is paused."""

import asyncio
import signal
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from conformance.listening import listening
from conformance.team import balancer, replicas
from tests.support.mcp_clients import LEGACY, MODERN
from tests.support.named_clients import CLIENTS, connect, marking_server, texts
from tests.support.world import until


@asynccontextmanager
async def typescript_server(world):
    command = ["node", Path(__file__).with_name("ts_server.mjs"), world.project]
    async with listening(command, world.env) as origin:
        yield {"url": f"{origin}/mcp"}


@pytest.mark.parametrize("is_calling", [False, True])
@pytest.mark.parametrize("settings", [{}, {"shared": True}])
async def test_a_client_gets_none_of_anothers_log_from_the_typescript_sdk(world, serve, settings, is_calling):
    async with typescript_server(world) as entry:
        gateway = await serve("http", {"s": entry | settings}, clients=CLIENTS)
        ann, bob = [await connect(gateway, it) for it in CLIENTS]
        await bob.request("tools/list")
        if is_calling:
            bob.once("tools/call", name="s__hold", arguments={})
            await until((world.project / "held").exists)
        await ann.call("s__chatter")

        def lines():
            return [
                "".join(it).count("private line")
                for it in (ann.received, bob.received, [gateway.log.read_text()])
            ]

        await until(lambda: sum(lines()) >= 200)
        assert lines() == ([0, 0, 200] if settings else [200, 0, 0])
        await gateway.close()


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
async def test_nginx_keeps_each_client_on_the_replica_that_has_its_page(world, postgres, revision):
    url, servers = postgres.new_database(), {"s": marking_server()}
    async with (
        replicas(world, url, servers, count=2, clients=CLIENTS) as gateways,
        balancer(world, gateways) as front,
    ):
        for name in CLIENTS:
            client = await connect(front, name, revision)
            assert texts(await client.call("s__snapshot")) == ["blank"]
            await client.call("s__open", mark=name)
            assert [texts(await client.call("s__snapshot")) for _ in range(3)] == [[f"page {name}"]] * 3


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_an_answer_that_came_during_a_pause_beats_the_deadline(world, serve, transport):
    async with typescript_server(world) as remote:
        entry = remote if transport == "http" else marking_server()
        gateway = await serve("stdio", {"s": entry | {"tool_timeout_sec": 2}})
        call = asyncio.ensure_future((await gateway.connect(LEGACY)).call("s__hold", size=300_000))
        await until(lambda: world.ran() or (world.project / "held").exists())
        gateway.process.send_signal(signal.SIGSTOP)
        try:
            world.release()
            await asyncio.sleep(2.5)
        finally:
            gateway.process.send_signal(signal.SIGCONT)
        assert texts(await call) == ["released" if transport == "http" else "x" * 300_000]
        await gateway.close()
