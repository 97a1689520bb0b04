"""An engine's socket is served by the same methods as a client, and differs only where it is meant to."""

import asyncio
import contextlib
import json

from tests.support.world import mcp, server, until
from trunkline.interfaces.outcome import Outcome, text_result
from trunkline.wire.limits import Limits
from trunkline.wire.posix.scratch import Scratch
from trunkline_mcp.front import engine_socket


async def test_a_structured_result_that_is_no_object_reaches_a_legacy_engine_as_text(world, converse):
    result = {"resultType": "complete", "content": [], "structuredContent": [1, 2, 3]}
    script = {"list": [mcp("s__raw", result=result), {"text": "{result}"}]}
    config = world.config({"mcpServers": {"s": server()}, "rules": [{"tool": "*", "action": "allow"}]})
    client = await converse(*world.events_engine(script), *config)
    client.begin("list")
    await client.next("done")
    assert client.text() == "[1,2,3]"


class Tools:
    def __init__(self):
        self.listeners, self.cancelled, self.watchers = [], [], []

    def list_tools(self):
        return [], "digest"

    def call_tool(self, request, listener):
        self.listeners.append(listener)
        return self.cancelled.append

    def watch(self, watcher):
        self.watchers.append(watcher)
        return lambda: self.watchers.remove(watcher)


class Engine:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    def send(self, method, number=None, **params):
        message = {"jsonrpc": "2.0", "method": method, "params": params} | ({"id": number} if number else {})
        self.writer.write(json.dumps(message).encode() + b"\n")

    async def read(self):
        return json.loads(await asyncio.wait_for(self.reader.readline(), 30))

    async def ask(self, method, **params):
        self.send(method, "asked", **params)
        return await self.read()


@contextlib.asynccontextmanager
async def connected(tools, has_room=None):
    with contextlib.closing(Scratch()) as scratch:
        async with engine_socket.serve(tools, scratch.path, Limits(), has_room) as endpoint:
            engine = Engine(*await asyncio.open_unix_connection(endpoint().args[-1]))
            with contextlib.closing(engine.writer):
                yield engine


async def test_an_engine_gets_tools_alone_and_hears_of_changes_once_it_has_listed_them():
    async with connected(tools := Tools()) as engine:
        agreed = (await engine.ask("initialize", protocolVersion="2025-06-18"))["result"]
        assert set(agreed["capabilities"]) == {"tools", "experimental"}
        for method in ("server/discover", "prompts/list", "resources/list", "logging/setLevel"):
            assert (await engine.ask(method))["error"]["code"] == -32601
        assert not tools.watchers
        await engine.ask("tools/list")
        await engine.ask("tools/list")
        (watcher,) = tools.watchers
        watcher.tools_changed(None)
        assert (await engine.read())["method"] == "notifications/tools/list_changed"
    assert not tools.watchers


async def test_a_lone_surrogate_is_replaced_and_a_cancelled_call_is_not_answered():
    async with connected(tools := Tools()) as engine:
        for number in (1, 2, 3):
            engine.send("tools/call", number, name="t")
        engine.send("notifications/cancelled", requestId=1)
        await until(lambda: tools.cancelled)
        tools.listeners[1].finished(Outcome(text_result("a\ud800b", is_error=False)))
        answer = await engine.read()
        assert (answer["id"], answer["result"]["content"][0]["text"]) == (2, "a\ufffdb")
    assert tools.cancelled == ["the engine cancelled the call", "the engine went away"]
