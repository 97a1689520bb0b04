"""Serves one MCP client on stdio."""

import asyncio

import anyio

from trunkline.app import Gateway
from trunkline.wire.channel import Channel
from trunkline.wire.stdio import claim_stdio
from trunkline_mcp.front.client import Client

_GRACE_SEC = 1.5  # With the three that servers get to stop, everything has ended within five.
_LAST_WORDS_SEC = 0.4


async def serve(gateway: Gateway) -> None:
    with claim_stdio() as (incoming, outgoing):
        hung_up = asyncio.Event()
        client = Client(gateway, is_alone=True)
        channel = Channel(incoming, outgoing, client, gateway.limits, hung_up.set)
        client.peer = channel.peer
        try:
            await hung_up.wait()
            with anyio.move_on_after(_GRACE_SEC):
                while client.is_awaited:
                    await anyio.sleep(0.01)
        finally:
            client.close("the gateway is closing")
            with anyio.move_on_after(_LAST_WORDS_SEC, shield=True):
                await channel.writer.emptied()
            channel.close()
