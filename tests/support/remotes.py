"""Runs the HTTP fault server, and reads its logs."""

import asyncio
import contextlib
import json
import socket
import sys
import threading
from pathlib import Path
from urllib.parse import urlencode

from tests.support.http_server import Site

SUPPORT = Path(__file__).parent


class FaultServer:
    """Runs in a thread. It keeps its port from one life to the next, and in between refuses connections."""

    def __init__(self, folder):
        self.folder, self.port = folder, 0

    async def start(self):
        self._stopping = threading.Event()
        life = Site(self.folder).serve(self._listen(), self._stopping.wait)
        self._thread = threading.Thread(target=asyncio.run, args=[life], daemon=True)
        self._thread.start()

    async def stop(self):
        self._stopping.set()
        self._thread.join()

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

    def _listen(self):
        listener = socket.create_server(("127.0.0.1", self.port), backlog=1024)
        self.port = listener.getsockname()[1]
        return listener


class RandomFaultServer(FaultServer):
    """A process of its own, since one of its faults is to be killed."""

    def __init__(self, folder, seed, fault_rate):
        super().__init__(folder)
        self._arguments = str(seed), str(fault_rate)

    async def start(self):
        with self._listen() as listener:
            command = [sys.executable, "-IS", SUPPORT / "http_server.py", self.folder, str(listener.fileno())]
            self.process = await asyncio.create_subprocess_exec(
                *command, *self._arguments, stdin=asyncio.subprocess.PIPE, pass_fds=[listener.fileno()]
            )

    async def stop(self):
        self.process.stdin.close()
        await self.process.wait()


@contextlib.asynccontextmanager
async def fault_server(folder, seed=None, fault_rate=1):
    folder.mkdir(exist_ok=True)
    server = RandomFaultServer(folder, seed, fault_rate) if seed else FaultServer(folder)
    await server.start()
    try:
        yield server
    finally:
        await server.stop()
