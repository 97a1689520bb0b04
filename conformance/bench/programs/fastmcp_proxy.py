"""FastMCP's proxy. Its arguments are a port, or `stdio`, and the server's command."""

import asyncio
import sys

from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy


async def main(place, command, *arguments):
    # A connected client makes the proxy keep one session, instead of opening one for each request.
    async with Client(StdioTransport(command, list(arguments))) as client:
        proxy = create_proxy(client)
        if place == "stdio":
            await proxy.run_stdio_async(show_banner=False)
        else:
            await proxy.run_http_async(
                show_banner=False, host="127.0.0.1", port=int(place), json_response=True
            )


asyncio.run(main(*sys.argv[1:]))
