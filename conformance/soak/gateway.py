"""A gateway process on bare pipes. The usual test clients check and keep each message, at too high a cost."""

import asyncio
import contextlib
import sys
from itertools import count
from pathlib import Path
from typing import NamedTuple

import orjson
import psutil

from tests.support.world import ALLOW_ALL, SERVER, TRUNKLINE, World, until

FLAKY_SERVER = str(Path(SERVER).with_name("flaky_server.py"))
SERVERS = ("left", "right")
RULES = {"rules": [{"tool": "*__risk", "action": "ask"}, *ALLOW_ALL["rules"]]}
NO_PRUNING = {"retention": {"max_bytes": 2**40}}


class Footprint(NamedTuple):
    resident_kib: int
    descriptors: int
    threads: int
    processes: int


class Gateway:
    """It has a world of its own, so that it never waits for the lock of another gateway on the store."""

    def __init__(self, root, front, seed, calls_a_death):
        (root / front).mkdir()
        self.front = front
        self.servers = SERVERS[:1] if front == "wrap" else SERVERS
        self.world = World(root / front)
        self.folder = self.world.project
        self._edits = 0
        self._seed = seed
        # A call has three points of death, and changes of tools are to be more common than deaths.
        self._odds = (str(1 / (3 * calls_a_death)), str(4 / calls_a_death))
        self._ids = count()
        self._awaited = {}
        self._unsent = []
        for name in self.servers:
            (self.folder / name).mkdir()

    @contextlib.asynccontextmanager
    async def running(self, *flags, on_notification):
        folder = self.folder
        if self.front == "wrap":
            [name] = self.servers
            flags, folder = (*flags, "--name", name, "--", *self._command_of(name)), folder / name
        with open(self.folder / "stderr.log", "wb") as stderr:
            self._process = await asyncio.create_subprocess_exec(
                *(TRUNKLINE, self.front, *self._write_config(), *flags),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=stderr,
                env=self.world.env,
                cwd=folder,
            )
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._read(on_notification))
                yield
                self._process.stdin.close()
            assert await self._process.wait() == 0
        finally:
            if self._process.returncode is None:
                self._process.kill()
        await until(lambda: not self.family())
        log = (self.folder / "stderr.log").read_text()
        assert "Traceback" not in log, log[log.find("Traceback") :][:3000]

    def send(self, **message):
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent.append(orjson.dumps({"jsonrpc": "2.0", **message}) + b"\n")

    def request(self, method, **params):
        """A future of the whole response."""
        request_id = next(self._ids)
        self.send(id=request_id, method=method, params=params)
        response = self._awaited[request_id] = asyncio.get_running_loop().create_future()
        return response

    async def result(self, method, **params):
        response = await self.request(method, **params)
        assert "result" in response, response
        return response["result"]

    async def control(self, method, **params):
        """Asks as an operator does."""
        link = self.world.state / "gateways" / str(self._process.pid)
        reader, writer = await asyncio.open_unix_connection(link.resolve())
        with contextlib.closing(writer):
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            writer.write(orjson.dumps(request) + b"\n")
            response = orjson.loads(await reader.readline())
        assert "result" in response, response

    def edit_config(self):
        """Replaces one server's process while it has calls in flight, and renames a spare tool.

        A wrap's server is not the config's, so there the edit denies a spare tool.
        """
        self._edits += 1
        self._write_config()

    def family(self):
        """The gateway, its children and any orphans, which only their folder gives away."""
        return [
            process
            for process in psutil.process_iter(["cwd", "ppid", "cmdline"])
            if process.info["ppid"] == self._process.pid
            or Path(process.info["cwd"] or "/").is_relative_to(self.folder)
        ]

    def count_running(self, program):
        """Not a wrap, which has its server's command further on."""
        return sum(program in (process.info["cmdline"] or ())[:3] for process in self.family())

    def footprint(self):
        own = psutil.Process(self._process.pid)
        return Footprint(own.memory_info().rss // 1024, own.num_fds(), own.num_threads(), len(self.family()))

    def ran(self):
        for name in self.servers:
            yield from map(int, (self.folder / name / "ran.log").read_bytes().split())

    def server_starts(self):
        return sum((self.folder / name / "starts").stat().st_size for name in self.servers)

    def _flush(self):
        self._process.stdin.write(b"".join(self._unsent))
        self._unsent.clear()

    def _command_of(self, name):
        return [sys.executable, "-IS", FLAKY_SERVER, f"{self._seed}:{self.front}:{name}", *self._odds]

    def _write_config(self):
        if self.front == "wrap":
            denial = {"tool": f"*__spare{self._edits % 3}", "action": "deny"}
            return self.world.config({**NO_PRUNING, "rules": [denial, *RULES["rules"]]})
        servers = {
            name: {
                "command": sys.executable,
                "args": self._command_of(name)[1:],
                "cwd": str(self.folder / name),
                "env": {"EDITION": str((self._edits + place) // len(SERVERS))},
                "overrides": {"spare0": {"name": f"renamed{self._edits}"}},
            }
            for place, name in enumerate(SERVERS)
        }
        return self.world.config({**RULES, **NO_PRUNING, "mcpServers": servers})

    async def _read(self, on_notification):
        rest = b""
        while data := await self._process.stdout.read(2**16):
            *lines, rest = (rest + data).split(b"\n")
            for message in map(orjson.loads, lines):
                if "method" in message:
                    on_notification(message)
                else:
                    self._awaited.pop(message["id"]).set_result(message)
        assert not self._awaited, f"{self.front} ended with requests unanswered"
