"""JSON-RPC on raw pipes and sockets, light enough that the client is not what gets measured."""

import selectors
import socket
import time
from collections import deque

import httptools
import orjson


class Pipes:
    def __init__(self, process):
        self._requests, self._answers = process.stdin, process.stdout

    def send(self, message):
        self._requests.write(orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE))
        self._requests.flush()

    def receive_line(self):
        line = self._answers.readline()
        assert line, "It ended without an answer."
        return line

    def receive(self):
        return orjson.loads(self.receive_line())


class Http:
    """Streamable HTTP, on as many keep-alive connections as there are requests in flight."""

    def __init__(self, process, port):
        self.headers = {}
        self._port, self._idle, self._messages = port, [], deque()
        self._selector = selectors.DefaultSelector()
        while not self._idle:
            assert process.poll() is None, "It ended without listening."
            try:
                self._idle.append(self._connect())
            except ConnectionRefusedError:
                time.sleep(0.002)

    def close(self):
        for key in self._selector.get_map().values():
            key.fileobj.close()
        self._selector.close()

    def send(self, message):
        body = orjson.dumps(message)
        headers = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
        head = (
            f"POST /mcp HTTP/1.1\r\nhost: 127.0.0.1:{self._port}\r\ncontent-type: application/json\r\n"
            f"accept: application/json, text/event-stream\r\ncontent-length: {len(body)}\r\n{headers}\r\n"
        )
        connection = self._idle.pop() if self._idle else self._connect()
        connection.socket.sendall(head.encode() + body)
        while "id" not in message and connection not in self._idle:  # Nothing may overtake a notification.
            self._read()

    def receive(self):
        while not self._messages:
            self._read()
        return self._messages.popleft()

    def _connect(self):
        peer = socket.create_connection(("127.0.0.1", self._port))
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection = _Connection(peer, self.headers, self._messages, self._idle)
        self._selector.register(peer, selectors.EVENT_READ, connection)
        return connection

    def _read(self):
        for key, _ in self._selector.select():
            if data := key.fileobj.recv(65536):
                key.data.parser.feed_data(data)
            else:
                assert key.data in self._idle, "It hung up without an answer."
                self._idle.remove(key.data)
                self._selector.unregister(key.fileobj).fileobj.close()


class _Connection:
    """Takes httptools' callbacks. An event counts when it arrives, not when its stream ends."""

    def __init__(self, peer, headers, messages, idle):
        self.socket, self.parser = peer, httptools.HttpResponseParser(self)
        self._headers, self._messages, self._idle = headers, messages, idle
        self._body, self._is_stream = b"", False

    def on_header(self, name, value):
        if (name := name.lower()) == b"content-type":
            self._is_stream = value.startswith(b"text/event-stream")
        elif name == b"mcp-session-id":
            self._headers["mcp-session-id"] = value.decode()

    def on_body(self, data):
        self._body += data
        if self._is_stream:
            *lines, self._body = self._body.split(b"\n")
            events = (line[5:].strip() for line in lines if line.startswith(b"data:"))
            self._messages.extend(orjson.loads(event) for event in events if event)

    def on_message_complete(self):
        status = self.parser.get_status_code()
        assert status in (200, 202), (status, self._body)
        if status == 200 and not self._is_stream:
            self._messages.append(orjson.loads(self._body))
        self._body = b""
        self._idle.append(self)
