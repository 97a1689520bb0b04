"""Who may reach the HTTP endpoint, and its sessions."""

import asyncio
import contextlib
import json
import subprocess

import httpx2
import psutil
import pytest

from tests.support.linux import needs_evidence
from tests.support.mcp_clients import LEGACY, MODERN, PREFIX, Refused
from tests.support.world import TRUNKLINE, server, tool, until

INITIALIZE = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": LEGACY}}
PING = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
META = {PREFIX + "protocolVersion": MODERN, PREFIX + "clientCapabilities": {}}


@pytest.fixture
def http():
    with httpx2.Client(trust_env=False, verify=False, timeout=30) as client:
        yield client


async def test_only_this_machines_own_names_and_the_token_get_in(world, serve, http):
    world.env["TRUNKLINE_CLIENT_TOKEN"] = "sesame"
    gateway = await serve("http", {"s": server()})
    assert gateway.url.startswith("http://127.0.0.1:")
    for headers, status in [
        ({}, 200),
        ({"origin": "http://localhost:3000", "host": "localhost"}, 200),
        ({"authorization": ""}, 401),
        ({"authorization": "Bearer sesam"}, 401),
        ({"origin": "https://example.com"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "localhost.example.com"}, 403),
        ({"content-type": "text/plain"}, 415),
    ]:
        answer = http.post(
            gateway.url, json=INITIALIZE, headers={"authorization": "Bearer sesame", **headers}
        )
        assert answer.status_code == status, headers
    assert http.get(gateway.url).status_code == 401

    call = {**PING, "method": "tools/call", "params": {"name": "s__environment", "_meta": META}}
    mirrors = {"mcp-protocol-version": MODERN, "mcp-method": "tools/call", "mcp-name": "s__environment"}
    seen = http.post(gateway.url, json=call, headers={"authorization": "Bearer sesame", **mirrors}).text
    assert ("PATH" in seen, "sesame" in seen) == (True, False)


@pytest.mark.parametrize(
    ("address", "message"),
    [("0.0.0.0:0", "Set TRUNKLINE_CLIENT_TOKEN"), ("http", "[HOST:]PORT"), ("70000", "[HOST:]PORT")],
)
def test_a_bad_or_unsafe_address_is_refused(world, address, message):
    done = world.cli("mcp", "--http", address)
    assert (done.returncode, message in done.stderr) == (2, True)


async def test_a_body_at_the_limit_passes_and_one_byte_more_is_413(serve, http):
    gateway = await serve("http", {}, limits={"max_message_bytes": 2048})
    http.headers.update(gateway.headers)
    headers = {"content-type": "application/json"}
    for size, status in [(2049, 413), (2048, 200)]:
        body = json.dumps(INITIALIZE).ljust(size).encode()
        for content in (body, iter([body])):
            answer = http.post(gateway.url, content=content, headers=headers)
            assert (answer.status_code, "max_message_bytes" in answer.text) == (status, status == 413)
    for body in (b"{", b"[]", b"3", b'{"id":{},"method":"ping"}', b'{"id":1}'):
        assert http.post(gateway.url, content=body, headers=headers).status_code == 400


async def test_sessions_end_by_request_and_at_the_limit(serve, http):
    gateway = await serve("http", {}, limits={"max_sessions": 2})
    http.headers.update(gateway.headers)

    def open_session():
        return {"mcp-session-id": http.post(gateway.url, json=INITIALIZE).headers["mcp-session-id"]}

    def ping(headers):
        return http.post(gateway.url, json=PING, headers=headers).status_code

    oldest, deleted = open_session(), open_session()
    assert http.delete(gateway.url, headers=deleted).status_code == 200
    assert [ping(it) for it in ({}, deleted, oldest, oldest | {"mcp-protocol-version": "1"})] == [
        400,
        404,
        200,
        400,
    ]
    second, third = open_session(), open_session()
    assert [ping(it) for it in (oldest, second, third)] == [404, 200, 200]
    with http.stream("GET", gateway.url, headers=second), http.stream("GET", gateway.url, headers=third):
        full = http.post(gateway.url, json=INITIALIZE)
    assert (full.status_code, "max_sessions" in full.text) == (503, True)


async def test_an_idle_session_ends_and_takes_its_own_server_with_it(world, serve, http):
    gateway = await serve("http", {"s": server(shared=False)}, limits={"session_idle_sec": 1})
    http.headers.update(gateway.headers)
    await until(lambda: world.server_log("start"))
    alone = len(gateway.family())
    session = {"mcp-session-id": http.post(gateway.url, json=INITIALIZE).headers["mcp-session-id"]}
    await until(lambda: len(world.server_log("start")) == 2)
    await until(lambda: len(gateway.family()) == alone)
    assert http.post(gateway.url, json=PING, headers=session).status_code == 404


async def test_a_modern_requests_headers_must_match_its_body(world, serve, http):
    schema = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
    (world.project / "tools.json").write_text(json.dumps([tool("echo", inputSchema=schema)]))
    gateway = await serve("http", {"s": server("--tools", "tools.json")})
    http.headers.update(gateway.headers)
    client = await gateway.connect(MODERN)
    with pytest.raises(Refused, match="no method 'ping'"):
        await client.request("ping")
    await client.request("tools/list")
    call = {
        **PING,
        "method": "tools/call",
        "params": {"name": "s__echo", "arguments": {"region": "é"}, "_meta": META},
    }
    good = {
        "mcp-protocol-version": MODERN,
        "mcp-method": "tools/call",
        "mcp-name": "s__echo",
        "mcp-param-region": "=?base64?w6k=?=",
    }
    for header in good:
        for headers in (good | {header: "other"}, {name: it for name, it in good.items() if name != header}):
            answer = http.post(gateway.url, json=call, headers=headers)
            assert (answer.status_code, answer.json()["error"]["code"], answer.json()["id"]) == (
                400,
                -32020,
                2,
            )
    assert http.post(gateway.url, json=call, headers=good).status_code == 200
    assert world.ran() == ["echo"]


@pytest.mark.full
@needs_evidence
async def test_silent_connections_and_stalled_uploads_lock_nobody_out(world):
    command = ["sh", "-c", 'ulimit -n 256; exec "$@"', "sh", TRUNKLINE, "mcp", "--http", "0"]
    process = await asyncio.create_subprocess_exec(*command, env=world.env, stderr=subprocess.PIPE)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(process.terminate)
        url = (await process.stderr.readline()).split()[-1].decode()
        gateway, address = psutil.Process(process.pid), url.split("/")[2].split(":")

        async def connect():
            reader, writer = await asyncio.open_connection(*address)
            cleanup.callback(writer.close)
            return reader, writer

        silent = [await connect() for _ in range(260)]
        async with httpx2.AsyncClient(trust_env=False, verify=False, timeout=60) as http:
            assert (await http.post(url, json=INITIALIZE)).status_code == 200
            before = gateway.memory_info().rss
            head = b"POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
            for _ in range(12):
                _, writer = await connect()
                writer.write(head + b"content-length: 60000000\r\n\r\n" + bytes(40_000_000))
                await writer.drain()
            assert (await http.post(url, json=INITIALIZE)).status_code == 200
            assert gateway.memory_info().rss - before < 200_000_000
        assert b" 503 " in await silent[0][0].readline()
        assert b" 408 " in await silent[-1][0].readline()
    assert b"Traceback" not in (await process.communicate())[1]
    assert process.returncode == 0
