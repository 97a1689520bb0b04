"""A model on loopback that follows a script, so that real agents and hosts run offline.

It speaks chat completions and Responses at `url`, and Messages and generateContent at `origin`.

A script maps a phrase to steps. A request uses up the next step of the phrase in its latest user message
that has one; the last step repeats. Each key of a step is optional:

    reasoning, text   a string, or a list of chunks; `{result}` is the last tool result
    tool_calls        each has `arguments`, perhaps an `id`, and the `name` of a tool
    usage             None, to report none
    before            a function to call first, as for what the user does meanwhile
    hold              keep the stream open until `released` is set
    drop              cut the stream
    status, message   an HTTP error to send instead

A tool in a namespace of Responses is named `NAMESPACE__TOOL`.
"""

import contextlib
import json
import re
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.model.replies import Call, Turn, fresh_id, route
from tests.support.model.requests import Tool, is_aside, said_by, tools_of

USAGE = (100, 10)


class ScriptedModel(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, aside=None):
        """`aside` is the step for a request for a title, which quotes the prompt but is not in the script."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"
        self.script = {}
        self.requests = []
        self.released = threading.Event()
        self.aside = aside
        self._played = Counter()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def saw(self, role):
        return said_by(role, self.requests[-1])

    def tools(self):
        return [tool.full_name for tool in tools_of(self.requests[-1])]

    def step_for(self, request):
        if self.aside and is_aside(request):
            return self.aside
        self.requests.append(request)
        prompts = reversed(said_by("user", request))
        phrase = next((phrase for prompt in prompts for phrase in self.script if phrase in prompt), None)
        if phrase is None:
            return {"text": "Unscripted."}
        self._played[phrase] += 1
        return self.script[phrase][min(self._played[phrase], len(self.script[phrase])) - 1]


def _turn(step, request):
    offered = {tool.full_name: tool for tool in tools_of(request)}
    last_result = "".join(said_by("tool", request)[-1:])

    def chunks(key):
        value = step.get(key, [])
        return [it.replace("{result}", last_result) for it in ([value] if isinstance(value, str) else value)]

    def bound(call):
        name, arguments = call["name"], call["arguments"]
        raw = arguments if isinstance(arguments, str) else json.dumps(arguments)
        return Call(call.get("id") or fresh_id("call"), offered.get(name, Tool(name)), raw)

    calls = [bound(call) for call in step.get("tool_calls", [])]
    return Turn(
        request.get("model", ""), chunks("reasoning"), chunks("text"), calls, step.get("usage", USAGE)
    )


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):  # An interrupted client hangs up.
            super().handle()

    def do_GET(self):
        if self.path != "/v1/models":
            return self._refuse(404, "not found")
        return self._answer(200, {"data": [{"id": "first"}, {"id": "second"}]})

    def do_POST(self):
        body, path = self._read_body(), self.path.partition("?")[0]
        if path.endswith(("/count_tokens", ":countTokens")):
            return self._answer(200, {"input_tokens": USAGE[0], "totalTokens": USAGE[0]})
        request = json.loads(body) if body.startswith(b"{") else {}
        if not (found := route(path, request)):
            return self._refuse(404, "not found")
        if named := re.search(r"/models/([^:]+):", path):  # As generateContent has it.
            request["model"] = named[1]
        step = self.server.step_for(request)
        if "before" in step:
            step["before"]()
        if "status" in step:
            return self._refuse(step["status"], step["message"])
        api, is_stream = found
        reply = api(_turn(step, request))
        return self._stream(step, reply) if is_stream else self._answer(200, reply.whole())

    def _read_body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()
        return body

    def _head(self, status, **headers):
        self.send_response(status)
        for name, value in {"Connection": "close", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def _answer(self, status, body):
        data = json.dumps(body).encode()
        self._head(status, Content_Type="application/json", Content_Length=str(len(data)), Retry_After="0.01")
        self.wfile.write(data)

    def _refuse(self, status, message):
        self._answer(status, {"error": {"message": message}})

    def _stream(self, step, reply):
        self._head(200, Content_Type="text/event-stream", Transfer_Encoding="chunked")
        for event in (*reply.opening, *reply.chunks):
            self._event(event)
        if step.get("hold"):
            self.server.released.wait()
        if step.get("drop"):
            return
        for event in reply.closing:
            self._event(event)
        self.wfile.write(b"0\r\n\r\n")

    def _event(self, event):
        """Messages and Responses name each event by its type. The other two APIs have no such key."""
        name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
        payload = f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(payload), payload))
