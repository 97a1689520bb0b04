"""Runs the HTTP fault server, and reads its logs."""

import asyncio
import contextlib
import json
import socket
import sys
from pathlib import Path
from urllib.parse import urlencode

SUPPORT = Path(__file__).parent


class FaultServer:
    """Keeps its port from one life to the next. While it is down, connections are refused."""

    def __init__(self, folder, *arguments):
        self.folder, self._arguments = folder, arguments
        self.port, self.process = 0, None

    async def start(self):
        with socket.create_server(("127.0.0.1", self.port), backlog=1024) as listener:
            self.port, fd = listener.getsockname()[1], listener.fileno()
            command = [
                sys.executable,
                "-IS",
                SUPPORT / "http_server.py",
                self.folder,
                str(fd),
                *self._arguments,
            ]
            self.process = await asyncio.create_subprocess_exec(
                *command, stdin=asyncio.subprocess.PIPE, pass_fds=[fd]
            )

    async def stop(self):
        self.process.stdin.close()
        await self.process.wait()

    def url(self, path="/mcp", **query):
        return f"http://127.0.0.1:{self.port}{path}{'?' if query else ''}{urlencode(query)}"

    def requests(self, **wanted):
        entries = map(json.loads, self._lines("requests.log"))
        return [entry for entry in entries if wanted.items() <= entry.items()]

    def runs(self):
        return [int(line) for line in self._lines("ran.log")]

    def _lines(self, name):
        log = self.folder / name
        return log.read_text().split("\n")[:-1] if log.exists() else []


@contextlib.asynccontextmanager
async def fault_server(folder, *arguments):
    folder.mkdir(exist_ok=True)
    server = FaultServer(folder, *arguments)
    await server.start()
    try:
        yield server
    finally:
        await server.stop()
