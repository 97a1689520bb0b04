"""Each limit at its default value: what just fits works, and one more gets a refusal that names the limit."""

import asyncio
import contextlib
import json
import resource

import httpx2
import pytest

from conformance import floods
from conformance.memory import MIB, growing_at_most
from tests.support.editor import Failed
from tests.support.mcp_clients import LEGACY, MODERN, PREFIX, Refused
from tests.support.world import server, tool, until

pytestmark = pytest.mark.timeout(60)

MESSAGE_BYTES = 64 * MIB
NESTING = 200
CALLS = SESSIONS = 1024
TOOLS = 10_000
PROMPTS = 32
FAILURE = "trunkline/failure"


def of_size(template, size):
    """A message of exactly that size, with a string in place of the template's `@`."""
    return template.replace("@", '"' + "x" * (size - len(template) - 1) + '"').encode()


def of_depth(template, depth):
    inner = depth - template.partition("@")[0].count("{")
    return template.replace("@", "[" * inner + "]" * inner).encode()


def read_long_lines(process):
    process.stdout._limit = 2 * MESSAGE_BYTES


EACH_MESSAGE_LIMIT = pytest.mark.parametrize(
    ("fill", "limit", "name", "memory"),
    [
        pytest.param(of_size, MESSAGE_BYTES, "limits.max_message_bytes", 6 * MESSAGE_BYTES, id="bytes"),
        pytest.param(of_depth, NESTING, "limits.max_nesting", 32 * MIB, id="nesting"),
    ],
)


@EACH_MESSAGE_LIMIT
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_message_from_a_client(serve, transport, fill, limit, name, memory):
    gateway = await serve(transport, {})
    meta = json.dumps({PREFIX + "protocolVersion": MODERN, PREFIX + "clientCapabilities": {}})
    template = f'{{"jsonrpc":"2.0","id":1,"method":"tools/list","params":{{"pad":@,"_meta":{meta}}}}}'
    headers = {
        "content-type": "application/json",
        "accept": "application/json, text/event-stream",
        "mcp-protocol-version": MODERN,
        "mcp-method": "tools/list",
    }

    async def ask(size):
        if transport == "stdio":
            gateway.process.stdin.write(fill(template, size) + b"\n")
            return json.loads(await gateway.process.stdout.readline())
        async with httpx2.AsyncClient(timeout=None, trust_env=False, verify=False) as http:
            return (await http.post(gateway.url, content=fill(template, size), headers=headers)).json()

    await ask(NESTING - 1)
    with growing_at_most(memory, gateway.process):
        assert name in (await ask(limit + 1))["error"]["message"]
        assert (await ask(limit))["result"]["tools"] == []


async def test_a_line_far_past_the_limit_takes_no_more_memory_than_one_at_it(serve):
    process = (await serve("stdio", {})).process

    async def ping(mebibytes):
        process.stdin.write(b'{"jsonrpc":"2.0","id":1,"method":"ping","params":{"pad":"')
        for _ in range(mebibytes):
            process.stdin.write(b"x" * MIB)
            await process.stdin.drain()
        process.stdin.write(b'"}}\n')
        return json.loads(await process.stdout.readline())

    assert (await ping(0))["result"] == {}
    with growing_at_most(2 * MESSAGE_BYTES, process):
        assert "limits.max_message_bytes" in (await ping(256))["error"]["message"]


@EACH_MESSAGE_LIMIT
async def test_a_message_from_a_server(world, serve, fill, limit, name, memory):
    gateway = await serve("stdio", {"s": floods.SERVER | {"repeats": "allow"}})
    read_long_lines(gateway.process)
    client = await gateway.connect(LEGACY)
    await client.request("tools/list")
    template = '{"jsonrpc":"2.0","id":"#########","result":{"structuredContent":{"a":@},"content":[]}}'

    async def call(size):
        (world.project / "answer").write_bytes(fill(template, size))
        return await client.call("s__answer")

    with growing_at_most(memory, gateway.process):
        failure = (await call(limit + 1))["_meta"][FAILURE]
        assert (failure["kind"], failure["delivered"], name in failure["detail"]) == (
            "too_large",
            "yes",
            True,
        )
        assert (await call(limit))["structuredContent"] == json.loads(fill(template, limit))["result"][
            "structuredContent"
        ]


@EACH_MESSAGE_LIMIT
async def test_a_message_from_an_engine(world, converse, fill, limit, name, memory):
    template = '{"type":"engine_event","engine":"e","name":"n","data":@}'
    (world.project / "over").write_bytes(fill(template, limit + 1) + b"\n")
    (world.project / "under").write_bytes(fill(template, limit) + b"\n")
    client = await converse(*floods.ENGINE)
    read_long_lines(client.process)
    await client.prompt("hello")
    with growing_at_most(memory, client.process):
        assert (await client.prompt("file over"))["status"] == "completed"
        assert [name in it["text"] for it in client.events("notice")] == [True]
        assert (await client.prompt("file under"))["status"] == "completed"
    assert [it["data"] for it in client.events("engine_event")] == [json.loads(fill(template, limit))["data"]]


async def test_calls_in_flight(world, serve):
    gateway = await serve("stdio", {"s": server()})
    client = await gateway.connect(LEGACY)
    await client.call("s__deafen", until="go")
    with growing_at_most(32 * MIB, gateway.process):
        calls = [client.once("tools/call", name="s__echo", arguments={"n": n}) for n in range(CALLS + 1)]
        failure = (await calls.pop())["_meta"][FAILURE]
        world.release()
        results = await asyncio.gather(*calls)
    assert (failure["kind"], failure["delivered"]) == ("overloaded", "no")
    assert "max_concurrency" in failure["detail"]
    assert [it["structuredContent"]["n"] for it in results] == list(range(CALLS))


async def test_tools_of_a_server(world, serve):
    def offering(count):
        tools = [tool(f"t{number}") for number in range(count)]
        return server("--tools", world.write_json(f"{count}.json", tools), "--page", "4000")

    gateway = await serve("stdio", {"under": offering(TOOLS), "over": offering(TOOLS + 1)})
    with growing_at_most(160 * MIB, gateway.process):
        client = await gateway.connect(LEGACY)
        await client.call(f"under__t{TOOLS - 1}")
        await client.call(f"over__t{TOOLS - 1}")
        with pytest.raises(Refused):
            await client.call(f"over__t{TOOLS}")
        assert len((await client.request("tools/list"))["tools"]) == 2 * TOOLS
    [warning] = [line for line in gateway.log.read_text().split("\n") if "max_tools" in line]
    assert "over" in warning


async def test_queued_prompts(world, launch):
    editor = await launch(*floods.ENGINE)
    thread = await editor.open()
    endings = [thread.begin("deaf")]
    await until(thread.text)
    with growing_at_most(32 * MIB, editor.process):
        endings += [thread.begin("hello") for _ in range(PROMPTS)]
        with pytest.raises(Failed, match=r"limits\.max_queued_prompts"):
            await thread.begin("hello")
        world.release()
        assert await asyncio.gather(*endings) == ["end_turn"] * (1 + PROMPTS)


@pytest.fixture
def many_descriptors():
    before = soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * SESSIONS), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


async def test_sessions_on_http(many_descriptors, serve):
    gateway = await serve("http", {"s": server()})
    identity = {"name": "test", "version": "1"}
    params = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": identity}
    greeting = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
    address = gateway.url.split("/")[2]
    async with httpx2.AsyncClient(timeout=None, trust_env=False, verify=False) as http:
        http.headers["accept"] = "application/json, text/event-stream"
        with growing_at_most(96 * MIB, gateway.process), contextlib.ExitStack() as streams:
            for _ in range(SESSIONS):
                session = (await http.post(gateway.url, json=greeting)).headers["mcp-session-id"]
                # An open stream keeps it from being ended for the next.
                reader, writer = await asyncio.open_connection(*address.split(":"))
                streams.callback(writer.close)
                head = f"host: {address}\r\naccept: text/event-stream\r\nmcp-session-id: {session}"
                writer.write(f"GET /mcp HTTP/1.1\r\n{head}\r\n\r\n".encode())
                assert b" 200 " in await reader.readline()
            refusal = await http.post(gateway.url, json=greeting)
    assert (refusal.status_code, "limits.max_sessions" in refusal.text) == (503, True)
