"""Serves one MCP client on stdio."""

import asyncio

import anyio

from trunkline.interfaces.channel import ClientChannel
from trunkline.interfaces.front import Gateway
from trunkline_mcp.front.connection import Client

_GRACE_SEC = 1.5  # With the three that servers get to stop, everything has ended within five.


async def serve(gateway: Gateway, channel: ClientChannel) -> None:
    hung_up = asyncio.Event()
    if gateway.is_wrap:
        from trunkline_mcp.front.wrap.client import WrapClient  # `trunkline mcp` need not wait for it.

        client: Client = WrapClient(gateway, hung_up.set)
    else:
        client = Client(gateway, is_alone=True)
    client.peer = channel.take_rpc(client, hung_up.set)
    try:
        await hung_up.wait()
        with anyio.move_on_after(_GRACE_SEC):
            while client.is_awaited:
                await anyio.sleep(0.01)
    finally:
        client.close("the gateway is closing")
