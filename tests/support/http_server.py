"""An MCP server on raw sockets that fails on demand, and logs each request and each call that it runs.

    http_server.py FOLDER LISTENING_FD SEED FAULT_RATE

A call's `do` argument lists what to do with it, as `[name, *arguments]` of the methods of `Handler`.
Its `first` argument, if any, is done in place of that on the first attempt. As a program, the server
picks the faults itself. The URL's query can set `get`, the status of the standing stream; `token`, the
bearer token to demand, with a challenge unless `bare` is set; `endpoint`, the one that `/sse` announces;
`expired` and `says`, the status and the body for an unknown session; and `ping`, the error code for a ping.
"""

import asyncio
import contextlib
import json
import os
import random
import signal
import socket
import struct
import sys
import types
import uuid
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit


def error(message, request_id=None, code=-32001):
    return {"id": request_id, "error": {"code": code, "message": message}}


EXPIRED_BODIES = {"error": error("Session not found"), "text": "Could not find session", "nothing": ""}

CAPABILITIES = {"tools": {}, "prompts": {"listChanged": True}, "resources": {"subscribe": True}}
SUCCESS = [["run"], ["stream"], ["progress"], ["answer"]]
RANDOM_FAULTS = [
    (0.01, [["reset"]]),
    (0.01, [["run"], ["reset"]]),
    (0.01, [["run"], ["stream"], ["progress"], ["reset"]]),
    (0.01, [["run"], ["stream"], ["bookmark", [["stream"], ["answer"]]], ["hang_up"]]),
    (0.01, [["run"], ["stream"], ["bookmark", [["status", 404]]], ["progress"], ["hang_up"]]),
    (0.01, [["run"], ["stream"], ["bookmark", [["status", 429]]], ["hang_up"]]),
    (0.01, [["status", 503]]),
    (0.01, [["run"], ["status", 502]]),
    (0.02, [["status", 429, {"Retry-After": "0"}]]),
    (0.01, [["run"], ["status", 429, {"Retry-After": "0"}]]),
    (0.005, [["status", 403, {"WWW-Authenticate": "Bearer"}]]),
    (0.005, [["run"], ["status", 401]]),
    (0.005, [["run"], ["status", 403]]),
    (0.005, [["run"], ["status", 500]]),
    (0.005, [["run"], ["status", 503]]),
    (0.005, [["run"], ["status", 404]]),
    (0.005, [["run"], ["status", 404, {}, error("Browser session not found", "ID")]]),
    (0.001, [["run"], ["expire"], ["status", 404]]),
    (0.002, [["expire"], ["status", 404, {}, EXPIRED_BODIES["error"]]]),
    (0.001, [["die"]]),
    (0.001, [["run"], ["die"]]),
]


class Site:
    """What one life of the server remembers."""

    def __init__(self, folder, seed=None, fault_rate=1):
        with open(folder / "starts", "ab", buffering=0) as starts:  # A byte each, as two may start together.
            starts.write(b".")
            life = starts.tell() - 1
        self.chance = seed and random.Random(f"{seed}:{life}")
        self.sessions, self.attempted, self.resumable, self.standing = {}, set(), {}, []
        self.overrides = {}
        """By method, the plan for all later requests."""
        self.folder, self._fault_rate = folder, fault_rate

    async def serve(self, listener, until):
        """Leaves no connection open, as if its process had ended."""
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        accepted = []

        def accept():
            with contextlib.suppress(BlockingIOError, ConnectionError):
                connection = listener.accept()[0]
                accepted.append((connection, loop.create_task(self._converse(connection))))

        loop.add_reader(listener, accept)
        await asyncio.to_thread(until)
        loop.remove_reader(listener)
        listener.close()
        for connection, _ in accepted:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        await asyncio.gather(*(task for _, task in accepted))

    def pick_fault(self):
        weights = [weight * self._fault_rate for weight, _ in RANDOM_FAULTS]
        plans = [*(plan for _, plan in RANDOM_FAULTS), [["run"], ["answer"]], SUCCESS]
        return self.chance.choices(plans, [*weights, 0.3, 0.7 - sum(weights)])[0]

    def log(self, name, line):
        with open(self.folder / name, "ab", buffering=0) as file:
            file.write(f"{line}\n".encode())

    def record(self, **entry):
        self.log("requests.log", json.dumps(entry))

    async def _converse(self, connection):
        reader, writer = await asyncio.open_connection(sock=connection)
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                await Handler(self, reader, writer, await reader.readuntil(b"\r\n\r\n")).serve()


class Handler:
    """One HTTP request."""

    def __init__(self, site, reader, writer, head):
        self.site, self.reader, self.writer = site, reader, writer
        first, *lines = head.decode().strip().split("\r\n")
        self.verb, target, _ = first.split()
        self.path, self.query = urlsplit(target).path, dict(parse_qsl(urlsplit(target).query))
        self.headers = {name.lower(): value.strip() for name, value in (each.split(":", 1) for each in lines)}
        self.message, self.sink = {}, None

    async def serve(self):
        if self.site.chance and self.site.chance.random() < 0.01:
            self.reset()  # With the body unread.
        body = await self.reader.readexactly(int(self.headers.get("content-length", 0)))
        self.message = json.loads(body or "{}")
        port = self.writer.get_extra_info("peername")[1]
        self.site.record(verb=self.verb, path=self.path, headers=self.headers, port=port, **self.message)
        self.sink = self.site.sessions.get(self.query.get("session"))
        for name, *arguments in self.plan():
            if waiting := getattr(self, name)(*arguments):
                await waiting
        if self.sink is self:
            self.writer.write(b"0\r\n\r\n")

    def plan(self):
        session = self.headers.get("mcp-session-id") or self.query.get("session")
        if "token" in self.query and self.headers.get("authorization") != f"Bearer {self.query['token']}":
            return [
                ["status", 401, {} if "bare" in self.query else {"WWW-Authenticate": "Bearer realm=test"}]
            ]
        if plan := self.site.overrides.get(self.message.get("method")):
            return plan
        if self.path == "/moved":
            return [["status", int(self.query["status"]), {"Location": self.query["to"]}]]
        if session and session not in self.site.sessions:
            says = self.query.get("says", "error")
            body = EXPIRED_BODIES.get(says, error(says, "ID" if "id" in self.message else None))
            return [["status", int(self.query.get("expired", 404)), {}, body]]
        if self.verb == "DELETE":
            return [["status", 200]]
        if self.verb == "GET":
            return self.plan_get()
        return self.plan_post()

    def plan_get(self):
        if resumed := self.site.resumable.get(self.headers.get("last-event-id")):
            self.message, plan = resumed
            return plan
        if "get" in self.query:
            return [["status", int(self.query["get"])]]
        self.site.standing.append(self)
        self.site.sessions[session := uuid.uuid4().hex] = self
        own = f"/messages?{urlencode({**self.query, 'session': session})}"
        endpoint = f"event: endpoint\ndata: {self.query.get('endpoint', own)}\n\n"
        return [["stream"], ["raw", endpoint if self.path == "/sse" else ":\n\n"], ["wait"]]

    def plan_post(self):
        accept = [["status", 202]] if self.sink else []
        match self.message:
            case {"method": "initialize"}:
                self.site.sessions[session := uuid.uuid4().hex] = None
                result = {"protocolVersion": "2025-11-25", "capabilities": CAPABILITIES}
                return [*accept, ["answer", result, {"Mcp-Session-Id": session}]]
            case {"method": "notifications/initialized"}:
                return [["announce", "notifications/early"], ["status", 202]]
            case {"method": "ping"} if "ping" in self.query:
                return [*accept, ["send", error("no", "ID", int(self.query["ping"]))]]
            case {"method": "ping" | "resources/subscribe"}:
                return [*accept, ["send", {"id": "ID", "result": {}}]]
            case {"method": "tools/list"}:
                return [*accept, ["answer", {"tools": [{"name": "work", "inputSchema": {"type": "object"}}]}]]
            case {"method": "tools/call", "params": {"arguments": arguments}}:
                if "first" in arguments and arguments["n"] not in self.site.attempted:
                    self.site.attempted.add(arguments["n"])
                    return arguments["first"]
                return (
                    self.site.pick_fault()
                    if self.site.chance
                    else arguments.get("do", [*accept, ["run"], ["answer"]])
                )
            case {"method": _, "id": _}:
                return [*accept, ["send", {"id": "ID", "error": {"code": -32601, "message": "unknown"}}]]
        return [["status", 202]]

    def run(self):
        self.site.log("ran.log", self.message["params"]["arguments"]["n"])

    def status(self, code, headers=None, body=""):
        body = (body if isinstance(body, str) else self.encode(body)).encode()
        self.head(code, {"Content-Length": len(body), **(headers or {})}, body)

    def head(self, code, headers, body=b""):
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.writer.write(f"HTTP/1.1 {code} Status\r\n{lines}\r\n".encode() + body)

    def stream(self):
        self.sink = self
        self.head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})

    def raw(self, text, encoding="utf-8"):
        data = text.encode(encoding)
        self.sink.writer.write(b"%x\r\n%s\r\n" % (len(data), data))

    def encode(self, message):
        """The id "ID" stands for the request's own."""
        own = {"id": self.message["id"]} if message.get("id") == "ID" else {}
        return json.dumps({"jsonrpc": "2.0", **message, **own})

    def send(self, message, headers=None):
        if self.sink:
            self.raw(f"data: {self.encode(message)}\n\n")
        else:
            self.status(200, {"Content-Type": "application/json", **(headers or {})}, message)

    def answer(self, result=None, headers=None):
        result = result or {
            "content": [{"type": "text", "text": str(self.message["params"]["arguments"]["n"])}]
        }
        self.send({"id": "ID", "result": result}, headers)

    def answer_in_bytes(self, size):
        self.answer({"text": "x" * (size - len(self.encode({"id": "ID", "result": {"text": ""}})))})

    def progress(self):
        token = self.message["params"].get("_meta", {}).get("progressToken")
        self.send({"method": "notifications/progress", "params": {"progressToken": token, "progress": 1}})

    def bookmark(self, resumption, retry_ms=0):
        self.site.resumable[event_id := uuid.uuid4().hex] = self.message, resumption
        self.raw(f"id: {event_id}\nretry: {retry_ms}\ndata:\n\n")

    def announce(self, method):
        for stream in self.site.standing:
            stream.raw(f"id: {method}\n")
            stream.send({"method": method})

    def drop_standing(self):
        while self.site.standing:
            self.site.standing.pop().writer.close()

    def expire(self):
        self.site.sessions.clear()

    def override(self, method, *plan):
        self.site.overrides[method] = plan

    def mute_standing(self):
        for stream in self.site.standing:
            stream.writer = types.SimpleNamespace(write=len)

    def ask(self, count):
        for number in range(count):
            self.send({"id": number, "method": "elicitation/create", "params": {}})

    async def wait(self):
        with contextlib.suppress(ConnectionError):
            await self.reader.read()
        self.site.record(verb="CLOSED", id=self.message.get("id"))
        self.hang_up()

    async def until_cancelled(self):
        log = self.site.folder / "requests.log"
        while f'"requestId": {self.message["id"]},' not in (log).read_text():
            await asyncio.sleep(0.005)

    def hang_up(self):
        raise ConnectionAbortedError

    def reset(self):
        linger = struct.pack("ii", 1, 0)
        self.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        self.hang_up()

    def die(self):
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    site = Site(Path(sys.argv[1]), sys.argv[3], float(sys.argv[4]))
    # It ends with its stdin, so that it cannot outlive the test.
    asyncio.run(site.serve(socket.socket(fileno=int(sys.argv[2])), sys.stdin.read))
