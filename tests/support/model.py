"""An OpenAI-compatible chat model on loopback that follows a script, so that the real Symphony runs offline.

A script maps a phrase to steps. A request uses up the next step of the phrase in its latest user message
that has one; the last step repeats. A step may have `reasoning`, `text` (`{result}` is the last tool result),
`tool_calls`, `usage: None`, `drop` (cut the stream), `hold` (keep it open) or `status` with `message`.
"""

import contextlib
import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else " ".join(part.get("text", "") for part in content)


class ScriptedModel(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script = {}
        self.requests = []
        self.released = threading.Event()
        self._played = Counter()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def saw(self, role):
        return [text_of(message) for message in self.requests[-1]["messages"] if message["role"] == role]

    def tools(self):
        return [tool["function"]["name"] for tool in self.requests[-1]["tools"]]

    def step_for(self, request):
        self.requests.append(request)
        prompts = [text_of(message) for message in reversed(request["messages"]) if message["role"] == "user"]
        phrase = next((phrase for prompt in prompts for phrase in self.script if phrase in prompt), None)
        if phrase is None:
            return {"text": "Unscripted."}
        self._played[phrase] += 1
        return self.script[phrase][min(self._played[phrase], len(self.script[phrase])) - 1]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self._answer(200, {"data": [{"id": "first"}, {"id": "second"}]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        step = self.server.step_for(request)
        with contextlib.suppress(ConnectionError):  # An interrupted client hangs up.
            if "status" in step:
                self._answer(step["status"], {"error": {"message": step["message"]}})
            else:
                self._stream(step, text_of(request["messages"][-1]))

    def _head(self, status, **headers):
        self.send_response(status)
        for name, value in {"Connection": "close", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def _answer(self, status, body):
        data = json.dumps(body).encode()
        self._head(status, Content_Type="application/json", Content_Length=str(len(data)), Retry_After="0.01")
        self.wfile.write(data)

    def _stream(self, step, last_result):
        self._head(200, Content_Type="text/event-stream", Transfer_Encoding="chunked")
        for key, field in (("reasoning", "reasoning_content"), ("text", "content")):
            pieces = step.get(key, [])
            for piece in [pieces] if isinstance(pieces, str) else pieces:
                self._delta({field: piece.replace("{result}", last_result)})
        for index, call in enumerate(calls := step.get("tool_calls", [])):
            arguments = (
                call["arguments"] if isinstance(call["arguments"], str) else json.dumps(call["arguments"])
            )
            opening = {"name": call["name"], "arguments": ""}
            self._delta({"tool_calls": [{"index": index, "id": call["id"], "function": opening}]})
            for piece in (arguments[:5], arguments[5:]):
                self._delta({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        if step.get("hold"):
            self.server.released.wait()
        if step.get("drop"):
            return
        self._delta({}, "tool_calls" if calls else "stop")
        if step.get("usage", True):
            usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
            self._event(json.dumps({"choices": [], "usage": usage}))
        self._event("[DONE]")
        self.wfile.write(b"0\r\n\r\n")

    def _delta(self, delta, finish_reason=None):
        self._event(json.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}))

    def _event(self, data):
        payload = f"data: {data}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(payload), payload))
