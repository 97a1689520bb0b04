"""The least that a gateway on asyncio can do: parse, map the id and encode, with a deadline for each call."""

import asyncio
from itertools import count
from subprocess import PIPE

import orjson


class Forwarder:
    async def start(self, command):
        self._server = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
        self._ids, self._waiting = count(), {}
        self._reader = asyncio.create_task(self._read_answers())

    async def forward(self, message):
        """Returns the answer's line, which is empty for a notification."""
        if "id" not in message:
            self._server.stdin.write(orjson.dumps(message) + b"\n")
            return b""
        self._waiting[upstream_id := next(self._ids)] = answer = asyncio.get_running_loop().create_future()
        self._server.stdin.write(orjson.dumps({**message, "id": upstream_id}) + b"\n")
        async with asyncio.timeout(300):
            return orjson.dumps({**await answer, "id": message["id"]}) + b"\n"

    async def _read_answers(self):
        async for line in self._server.stdout:
            answer = orjson.loads(line)
            self._waiting.pop(answer["id"]).set_result(answer)
