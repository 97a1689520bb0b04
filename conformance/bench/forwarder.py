"""The floor for a gateway on asyncio: parse, map the id, encode, with a task and a deadline for each call.

Its arguments are the event loop (asyncio or uvloop) and the server's command.
"""

import asyncio
import sys
from itertools import count
from subprocess import PIPE

import orjson
import uvloop


async def main():
    loop = asyncio.get_running_loop()
    server = await asyncio.create_subprocess_exec(*sys.argv[2:], stdin=PIPE, stdout=PIPE)
    requests = asyncio.StreamReader()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(requests), sys.stdin)
    client, _ = await loop.connect_write_pipe(asyncio.Protocol, sys.stdout)
    ids, waiting = count(), {}

    async def forward(request):
        waiting[upstream_id := next(ids)] = answer = loop.create_future()
        server.stdin.write(orjson.dumps({**request, "id": upstream_id}) + b"\n")
        async with asyncio.timeout(300):
            client.write(orjson.dumps({**await answer, "id": request["id"]}) + b"\n")

    async def read_answers():
        async for line in server.stdout:
            answer = orjson.loads(line)
            waiting.pop(answer["id"]).set_result(answer)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(read_answers())
        async for line in requests:
            if "id" in (message := orjson.loads(line)):
                tasks.create_task(forward(message))
            else:
                server.stdin.write(line)
        server.stdin.close()
    await server.wait()


{"asyncio": asyncio, "uvloop": uvloop}[sys.argv[1]].run(main())
