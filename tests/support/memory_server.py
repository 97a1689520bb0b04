"""The twin of `server.py` as a `Connection` in the test's own process.

It takes the same config entry, obeys the same files and writes the same log, so a test of the hub reads the
same with either. It lacks the tools and flags that are about pipes and JSON-RPC.
"""

import argparse
import asyncio
import contextlib
import json
from itertools import count

from tests.support.world import SERVER, tool, until
from trunkline.events.verdict import Reach
from trunkline.interfaces.connection import AttemptFailure, StartFailure

TOOLS = [
    *map(tool, ("echo", "hold", "retool", "progress", "big", "raw", "environment")),
    tool("peek", annotations={"readOnlyHint": True}),
    tool("die", annotations={"idempotentHint": True}),
]
CRASH = "exited with status 3: disk full"

_parser = argparse.ArgumentParser()
_parser.add_argument("--log", default="server.log")
_parser.add_argument("--page", type=int, default=10**6)
_parser.add_argument("--stuck-cursor", action="store_true")
for _flag in ("--tools", "--start-when", "--down-while", "--instructions"):
    _parser.add_argument(_flag)
_pids = count(1)


@contextlib.asynccontextmanager
async def connect(target, notified):
    connection = _Connection(target.address, notified)
    try:
        yield connection
    finally:
        connection.end("it was stopped")


def _text(value):
    return {"content": [{"type": "text", "text": value}]}


class _Attempt:
    def __init__(self, connection, params, listener):
        self.listener, self.reach = listener, Reach.UNSENT
        self._connection = connection
        self._task = asyncio.create_task(self._run(params))
        connection.attempts.append(self)

    def withdraw(self, reason):
        self.end()
        if self.reach >= Reach.SENT:
            self._connection.log("cancelled")
        return self.reach

    def end(self):
        self._connection.attempts.remove(self)
        self._task.cancel()

    async def _run(self, params):
        name, arguments = params["name"], params.get("arguments", {})
        self.reach = Reach.SENT
        self._connection.log("ran", tool=name, arguments=arguments, meta=params.get("_meta"))
        result = await self._connection.run(self, name, arguments)
        if self in self._connection.attempts:
            self._connection.attempts.remove(self)
            self.listener.answered(result)


class _Connection:
    tasks = None
    tools_expire = float("inf")

    def __init__(self, launch, notified):
        self._options = _parser.parse_args(launch.argv[launch.argv.index(SERVER) + 1 :])
        self.capabilities, self.instructions = {"tools": {}}, self._options.instructions
        self.attempts, self.is_open = [], True
        self._launch, self._notified, self._pid = launch, notified, next(_pids)
        self._cause, self._ended = None, asyncio.Event()

    async def greet(self):
        self.log("start")
        if self._exists(self._options.down_while):
            raise StartFailure("handshake_failed", CRASH)
        if self._options.start_when:
            await until(lambda: self._exists(self._options.start_when), seconds=None)

    async def list_page(self, cursor):
        options, start = self._options, int(cursor or 0)
        has_file, end = self._exists(options.tools), start + options.page
        tools = json.loads((self._launch.cwd / options.tools).read_text() if has_file else json.dumps(TOOLS))
        following = str(options.page if options.stuck_cursor else end)
        return tools[start:end], following if end < len(tools) else None

    def request(self, method, params, requester, listener):
        return _Attempt(self, params, listener)

    async def watch(self, uris, log_level):
        pass

    def roots_changed(self):
        pass

    async def lost(self):
        await self._ended.wait()
        return self._cause

    def diagnostics(self):
        return ""

    def end(self, cause):
        self.is_open, self._cause = False, cause
        while self.attempts:
            (attempt := self.attempts[0]).end()
            attempt.listener.failed(AttemptFailure("connection_closed", attempt.reach, cause))
        self._ended.set()

    def log(self, what, **details):
        with open(self._launch.cwd / self._options.log, "a") as file:
            file.write(json.dumps({"what": what, "pid": self._pid, **details}) + "\n")

    async def run(self, attempt, name, arguments):
        folder = self._launch.cwd
        if name == "hold":
            await until(lambda: self._exists(arguments["until"]), seconds=None)
            return _text("released")
        if name == "retool":
            (folder / self._options.tools).write_text(json.dumps(arguments["tools"]))
            self._notified("notifications/tools/list_changed", {})
            return _text("retooled")
        if name == "big":
            return _text("x" * arguments["size"])
        if name == "raw":
            return arguments.get("result") or json.loads((folder / arguments["file"]).read_text())
        if name == "environment":
            return _text(json.dumps({"env": dict(self._launch.env), "cwd": str(folder), "pid": self._pid}))
        if name == "progress":
            await self._report_progress(attempt, **arguments)
        if name == "die" and not self._exists(arguments.get("unless")):
            if "unless" in arguments:
                (folder / arguments["unless"]).touch()
            self.end(CRASH)
        return {**_text(json.dumps(arguments, ensure_ascii=False)), "structuredContent": arguments}

    async def _report_progress(self, attempt, steps, pause=0, then=None):
        for step in range(steps):
            attempt.reach = Reach.HEARD
            attempt.listener.progressed({"progress": step, "message": "busy"})
            await asyncio.sleep(pause)
        if then == "die":
            self.end(CRASH)

    def _exists(self, name):
        return bool(name) and (self._launch.cwd / name).exists()
