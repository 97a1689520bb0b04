"""The forwarder on stdio, with a task for each call.

Its arguments are the event loop (asyncio or uvloop) and the server's command.
"""

import asyncio
import importlib
import sys

import orjson
from forwarder import Forwarder


async def main():
    loop, forwarder, requests = asyncio.get_running_loop(), Forwarder(), asyncio.StreamReader()
    await forwarder.start(sys.argv[2:])
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(requests), sys.stdin)
    client, _ = await loop.connect_write_pipe(asyncio.Protocol, sys.stdout)

    async def answer(line):
        client.write(await forwarder.forward(orjson.loads(line)))

    async with asyncio.TaskGroup() as tasks:
        async for line in requests:
            tasks.create_task(answer(line))


importlib.import_module(sys.argv[1]).run(main())
