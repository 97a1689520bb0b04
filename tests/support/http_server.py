"""An MCP server on raw sockets that fails on demand, and logs each request and each call that it runs.

    http_server.py FOLDER LISTENING_FD [SEED]

A call's `do` argument lists what to do with it, as `[name, *arguments]` of the methods of `Handler`.
Its `first` argument, if any, is done in place of that on the first attempt. With a seed, the server
picks the faults itself. The URL's query can set `get`, the status of the standing stream; `token`, the
bearer token to demand; and `endpoint`, the one that `/sse` announces.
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
import uuid
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

folder = Path(sys.argv[1])
with open(folder / "starts", "ab", buffering=0) as starts:  # A byte for each, since two may start together.
    starts.write(b".")
    life = starts.tell() - 1
chance = random.Random(f"{sys.argv[3]}:{life}") if sys.argv[3:] else None
requests_log, runs_log = (
    os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND) for name in ("requests.log", "ran.log")
)
sessions, attempted, resumable, standing = set(), set(), {}, []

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
    (0.005, [["status", 403]]),
    (0.002, [["expire"], ["status", 404]]),
    (0.001, [["die"]]),
    (0.001, [["run"], ["die"]]),
    (0.3, [["run"], ["answer"]]),
]


def pick_fault():
    weights, plans = zip(*RANDOM_FAULTS, strict=True)
    return chance.choices([*plans, SUCCESS], [*weights, 1 - sum(weights)])[0]


def record(**entry):
    os.write(requests_log, json.dumps(entry).encode() + b"\n")


class Handler:
    """One HTTP request."""

    def __init__(self, reader, writer, head):
        self.reader, self.writer = reader, writer
        first, *lines = head.decode().strip().split("\r\n")
        self.verb, target, _ = first.split()
        self.path, self.query = urlsplit(target).path, dict(parse_qsl(urlsplit(target).query))
        self.headers = {name.lower(): value.strip() for name, value in (each.split(":", 1) for each in lines)}
        self.message, self.sink = {}, None

    async def serve(self):
        if chance and chance.random() < 0.01:
            self.reset()  # With the body unread.
        body = await self.reader.readexactly(int(self.headers.get("content-length", 0)))
        self.message = json.loads(body or "{}")
        port = self.writer.get_extra_info("peername")[1]
        record(verb=self.verb, path=self.path, headers=self.headers, port=port, **self.message)
        if self.path == "/messages":
            self.sink = standing[-1]
        for name, *arguments in self.plan():
            if waiting := getattr(self, name)(*arguments):
                await waiting
        if self.sink is self:
            self.writer.write(b"0\r\n\r\n")

    def plan(self):
        session = self.headers.get("mcp-session-id")
        if "token" in self.query and self.headers.get("authorization") != f"Bearer {self.query['token']}":
            return [["status", 401, {"WWW-Authenticate": "Bearer realm=test"}]]
        if self.path == "/moved":
            return [["status", int(self.query["status"]), {"Location": self.query["to"]}]]
        if session and session not in sessions:
            return [["status", int(self.query.get("expired", 404))]]
        if self.verb == "DELETE":
            return [["status", 200]]
        if self.verb == "GET":
            return self.plan_get()
        return self.plan_post()

    def plan_get(self):
        if resumed := resumable.get(self.headers.get("last-event-id")):
            self.message, plan = resumed
            return plan
        if "get" in self.query:
            return [["status", int(self.query["get"])]]
        standing.append(self)
        endpoint = f"event: endpoint\ndata: {self.query.get('endpoint', '/messages')}\n\n"
        return [["stream"], ["raw", endpoint if self.path == "/sse" else ":\n\n"], ["wait"]]

    def plan_post(self):
        accept = [["status", 202]] if self.sink else []
        match self.message:
            case {"method": "initialize"}:
                sessions.add(session := uuid.uuid4().hex)
                result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
                return [*accept, ["answer", result, {"Mcp-Session-Id": session}]]
            case {"method": "notifications/initialized"}:
                return [["announce", "notifications/early"], ["status", 202]]
            case {"method": "tools/list"}:
                return [*accept, ["answer", {"tools": [{"name": "work", "inputSchema": {"type": "object"}}]}]]
            case {"method": "tools/call", "params": {"arguments": arguments}}:
                if "first" in arguments and arguments["n"] not in attempted:
                    attempted.add(arguments["n"])
                    return arguments["first"]
                return pick_fault() if chance else arguments.get("do", [*accept, ["run"], ["answer"]])
            case {"method": _, "id": _}:
                return [*accept, ["send", {"id": "ID", "error": {"code": -32601, "message": "unknown"}}]]
        return [["status", 202]]

    def run(self):
        os.write(runs_log, b"%d\n" % self.message["params"]["arguments"]["n"])

    def status(self, code, headers=None, body=""):
        body = (body if isinstance(body, str) else self.encode(body)).encode()
        self.head(code, {"Content-Length": len(body), **(headers or {})}, body)

    def head(self, code, headers, body=b""):
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.writer.write(f"HTTP/1.1 {code} Status\r\n{lines}\r\n".encode() + body)

    def stream(self):
        self.sink = self
        self.head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})

    def raw(self, text):
        self.sink.writer.write(b"%x\r\n%s\r\n" % (len(text.encode()), text.encode()))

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
        resumable[event_id := uuid.uuid4().hex] = self.message, resumption
        self.raw(f"id: {event_id}\nretry: {retry_ms}\ndata:\n\n")

    def announce(self, method):
        for stream in standing:
            stream.raw(f"id: {method}\n")
            stream.send({"method": method})

    def drop_standing(self):
        while standing:
            standing.pop().writer.close()

    def expire(self):
        sessions.clear()

    async def wait(self):
        with contextlib.suppress(ConnectionError):
            await self.reader.read()
        record(verb="CLOSED", id=self.message.get("id"))
        self.hang_up()

    def hang_up(self):
        raise ConnectionAbortedError

    def reset(self):
        linger = struct.pack("ii", 1, 0)
        self.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        self.hang_up()

    def die(self):
        os.kill(os.getpid(), signal.SIGKILL)


async def converse(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
        while True:
            await Handler(reader, writer, await reader.readuntil(b"\r\n\r\n")).serve()


async def main():
    await asyncio.start_server(converse, sock=socket.socket(fileno=int(sys.argv[2])), backlog=1024)
    await asyncio.to_thread(sys.stdin.read)  # It must not outlive the test.
    os._exit(0)


asyncio.run(main())
