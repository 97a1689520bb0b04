"""Puts a stdio server on HTTP for the official suite, changing nothing but the ids of requests.

It mends nothing, so a server that is behind it directly and one that is wrapped can be compared. Clients that
send the same `initialize` take turns at one process, and so do all modern ones.
"""

import contextlib
import json
import queue
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

LISTEN = "io.modelcontextprotocol/subscriptionId"


class Process:
    def __init__(self, start):
        self.child = start(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.greeting = None
        self.streams = {}
        self._ids = count(1)
        self._writing = threading.Lock()
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def send(self, message):
        with self._writing, contextlib.suppress(ValueError):  # It has been closed.
            self.child.stdin.write(json.dumps(message).encode() + b"\n")
            self.child.stdin.flush()

    def exchange(self, request):
        """Yields what the server says until it has answered."""
        own_id, stream = next(self._ids), queue.Queue()
        self.streams[own_id] = request["method"], stream
        self.send(request | {"id": own_id})
        while (message := stream.get()) and "method" in message:
            if LISTEN in (meta := message.get("params", {}).get("_meta", {})):
                meta[LISTEN] = request["id"]
            yield message
        if message:
            yield message | {"id": request["id"]}

    def close(self):
        with self._writing:
            self.child.stdin.close()
        self._reader.join()
        self.child.stdout.close()
        assert self.child.wait() == 0

    def _read(self):
        for message in map(json.loads, self.child.stdout):
            if "method" not in message:
                self.streams.pop(message["id"])[1].put(message)
                continue
            calls = [
                key for key, (method, _) in list(self.streams.items()) if method != "subscriptions/listen"
            ]
            key = message.get("params", {}).get("_meta", {}).get(LISTEN, max(calls, default=None))
            if key in self.streams:
                self.streams[key][1].put(message)
        for _, stream in list(self.streams.values()):
            stream.put(None)


@contextlib.contextmanager
def bridge(start):
    """Yields a URL. `start` takes the pipes, as `subprocess.Popen` does."""
    processes, sessions, starting = {}, {}, threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["content-length"])))
            method, session = message.get("method"), self.headers.get("mcp-session-id", "")
            with starting:
                if method == "initialize":
                    terms = [message["params"].get(key) for key in ("protocolVersion", "capabilities")]
                    session = sessions.setdefault(json.dumps(terms), f"session{len(sessions)}")
                process = processes[session] = processes.get(session) or Process(start)
            if method is None or "id" not in message:
                process.send(message)
                self.begin(202)
            elif method == "initialize":
                process.greeting = process.greeting or list(process.exchange(message))[-1]
                self.answer(session, [process.greeting | {"id": message["id"]}])
            else:
                self.answer(session, process.exchange(message))

        def do_GET(self):
            self.begin(405)

        do_DELETE = do_GET

        def begin(self, status, headers=()):
            self.send_response(status)
            for name, value in dict(headers).items():
                if value:
                    self.send_header(name, value)
            self.end_headers()

        def answer(self, session, messages):
            with contextlib.suppress(ConnectionError):
                for place, message in enumerate(messages):
                    is_whole = place == 0 and "method" not in message
                    if place == 0:
                        kind = "application/json" if is_whole else "text/event-stream"
                        self.begin(200, {"content-type": kind, "mcp-session-id": session})
                    text = json.dumps(message)
                    self.wfile.write((text if is_whole else f"data: {text}\n\n").encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/mcp"
        finally:
            server.shutdown()
            for process in processes.values():
                process.close()
