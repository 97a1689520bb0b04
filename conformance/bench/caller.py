"""An MCP client that makes calls, and checks each answer against the text that only that call carried."""

import secrets
import time
from contextlib import ExitStack, closing, contextmanager
from itertools import count, islice
from statistics import median

from conformance.bench.channels import Http, Pipes
from conformance.bench.processes import running

LEGACY, MODERN = "2025-11-25", "2026-07-28"
IN_FLIGHT, PHASE_SEC = 32, 0.4


class CallListener:
    def __init__(self, channel, revision):
        self.channel, self.tools, self.is_keyed, self.calls = channel, [], False, 0
        self._revision, self._ids, self._meta = revision, count(1), {}
        self._headers = channel.headers if isinstance(channel, Http) else {}
        self._key_prefix = secrets.token_hex(8)

    def greet(self, token=None):
        """Starts a new session, if the revision has sessions."""
        self._headers.clear()
        if token:
            self._headers["authorization"] = f"Bearer {token}"
        if self._revision == MODERN:
            self._headers["mcp-protocol-version"] = MODERN
            self._meta = {
                "io.modelcontextprotocol/protocolVersion": MODERN,
                "io.modelcontextprotocol/clientCapabilities": {},
            }
            return
        identity = {"name": "bench", "version": "1"}
        self.ask("initialize", protocolVersion=LEGACY, capabilities={}, clientInfo=identity)
        self._headers["mcp-protocol-version"] = LEGACY
        self.channel.send({"jsonrpc": "2.0", "method": "notifications/initialized"})

    def list_tools(self):
        page = self.ask("tools/list")
        tools = page["tools"]
        while cursor := page.get("nextCursor"):
            page = self.ask("tools/list", cursor=cursor)
            tools += page["tools"]
        self.tools = [tool["name"] for tool in tools if "echo" in tool["name"]]
        assert tools
        return tools

    def call(self, tools, width=1, padding="", **arguments):
        """Calls each of the tools, `width` at a time. Returns how many seconds each took."""
        tools, waiting, times = iter(tools), {}, []
        while True:
            for tool in islice(tools, width - len(waiting)):
                number = next(self._ids)
                # Unique, or it would be held as a repeat if an earlier turn's kill left that call in doubt.
                text = f"call {self._key_prefix}-{number}{padding}"
                key = {"trunkline/idempotencyKey": f"{self._key_prefix}-{number}"} if self.is_keyed else {}
                waiting[number] = text, time.perf_counter()
                self._send(
                    number, "tools/call", {"name": tool, "arguments": {"text": text, **arguments}}, key
                )
            if not waiting:
                self.calls += len(times)
                return times
            number, result = self._receive()
            text, began = waiting.pop(number)
            times.append(time.perf_counter() - began)
            assert result["content"] == [{"type": "text", "text": text}], str(result)[:500]

    def time_calls(self, seconds):
        """Warms up, then spends that long on one call at a time, and as long on many."""
        self.call(self._tools_for(seconds), IN_FLIGHT)
        self.call(self._tools_for(seconds))
        p50 = median(self.call(self._tools_for(seconds)))
        began = time.perf_counter()
        rate = len(self.call(self._tools_for(seconds), IN_FLIGHT)) / (time.perf_counter() - began)
        return {"p50_us": p50 * 1e6, "loaded_us": 1e6 / rate, "calls_a_second": rate}

    def _tools_for(self, seconds):
        end = time.perf_counter() + seconds
        yield self.tools[0]
        while time.perf_counter() < end:
            yield self.tools[0]

    def ask(self, method, **params):
        self._send(number := next(self._ids), method, params, {})
        answered, result = self._receive()
        assert answered == number
        return result

    def _send(self, number, method, params, meta):
        if meta := self._meta | meta:
            params["_meta"] = meta
        if self._revision == MODERN:
            self._headers |= {"mcp-method": method, "mcp-name": params.get("name", "")}
        self.channel.send({"jsonrpc": "2.0", "id": number, "method": method, "params": params})

    def _receive(self):
        while "method" in (message := self.channel.receive()):
            pass
        assert "result" in message, message
        return message["id"], message["result"]


@contextmanager
def calling(command, world, port=None, revision=LEGACY):
    """Yields the process and a caller that has greeted it: on HTTP if there is a port, or else on stdio."""
    with running(command, world) as process, ExitStack() as stack:
        channel = stack.enter_context(closing(Http(process, port))) if port else Pipes(process)
        caller = CallListener(channel, revision)
        caller.greet()
        yield process, caller
