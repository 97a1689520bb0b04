"""A forwarder from stdio to the server at a URL, with a task and a deadline for each call.

It runs on uvloop and pyreqwest, the fastest of the HTTP clients that were tried.
"""

import asyncio
import sys

import orjson
import uvloop
from pyreqwest.client import ClientBuilder

URL = sys.argv[1]
headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}


async def forward(http, line, client):
    message = orjson.loads(line)
    async with asyncio.timeout(300):
        response = await http.post(URL).headers(headers).body_bytes(orjson.dumps(message)).build().send()
        body = bytes(await response.bytes())
    if message["method"] == "initialize":
        headers["mcp-session-id"] = response.get_header("mcp-session-id")
    if "id" in message:
        client.write(orjson.dumps(orjson.loads(body.removeprefix(b"data:"))) + b"\n")


async def main():
    loop, requests = asyncio.get_running_loop(), asyncio.StreamReader()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(requests), sys.stdin)
    client, _ = await loop.connect_write_pipe(asyncio.Protocol, sys.stdout)
    async with ClientBuilder().no_proxy().build() as http, asyncio.TaskGroup() as tasks:
        async for line in requests:
            tasks.create_task(forward(http, line, client))


uvloop.run(main())
