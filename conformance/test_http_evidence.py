"""A real nginx's 404 proves nothing about a call, and the real SDKs' does."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from conformance.nginx import proxy
from tests.support import transports
from tests.support.mcp_clients import LEGACY
from tests.support.remotes import SUPPORT
from tests.support.transports import evidence
from trunkline_mcp.network.client import Connectors
from trunkline_mcp.network.messages import Request

server, connect = transports.server, transports.connect
PYTHON_SDK = [sys.executable, SUPPORT / "sdk_http_server.py"]
TYPESCRIPT_SDK = ["node", Path(__file__).with_name("ts_http_server.mjs")]
STANDING = "proxy_http_version 1.1; proxy_buffering off; proxy_read_timeout 1h;"
KEY = {"trunkline/idempotencyKey": "k"}


@pytest.mark.parametrize(("path", "kind"), [("/mcp", "http"), ("/sse", "sse")])
@pytest.mark.parametrize(
    ("ending", "status"), [(["wait"], 404), (["status", 429], 429)], ids=["timeout", "passed-on-429"]
)
async def test_a_keyed_call_that_ran_behind_nginx_runs_once_and_keeps_its_key(
    world, serve, server, path, kind, ending, status
):
    settings = f"proxy_read_timeout 2s; location /sse {{ proxy_pass {server.url('')}; {STANDING} }}"
    async with proxy(world, settings, server.url("")) as origin:
        gateway = await serve("stdio", {"web": {"url": origin + path, "type": kind}})
        client = await gateway.connect(LEGACY)
        first, again = [await client.call("web__work", KEY, n=1, do=[["run"], ending]) for _ in range(2)]
        assert (await client.call("web__work", n=2))["content"][0]["text"] == "2"
    failure = first["_meta"]["trunkline/failure"]
    assert (failure["delivered"], failure["safeToRetry"]) == ("unknown", False)
    assert f"HTTP {status}" in failure["detail"]
    assert again["_meta"]["trunkline/replay"]["callId"] == failure["callId"]
    assert server.runs() == [1, 2]
    assert len(server.requests(method="initialize")) == 1


@pytest.mark.parametrize(
    ("command", "path"),
    [(PYTHON_SDK, "/mcp"), (PYTHON_SDK, "/sse"), (TYPESCRIPT_SDK, "/mcp")],
    ids=["python", "python-sse", "typescript"],
)
async def test_an_sdks_404_for_an_unknown_session_is_a_refusal(connect, monkeypatch, command, path):
    send, forgotten = Connectors.send, []

    async def send_as_if_forgotten(connectors, request, body, watcher):
        """The first session that a call names is swapped for one that the server never had."""
        in_url = re.search(r"session_id=(\w+)", str(request.url))
        session = in_url[1] if in_url else request.headers.get("mcp-session-id")
        if b"tools/call" in body:
            forgotten.append(session)
        url, headers = request.url, request.headers.copy()
        if session in forgotten and in_url:
            url = url.copy_set_param("session_id", "0" * 32)
        elif session in forgotten:
            headers["mcp-session-id"] = "0" * 32
        return await send(connectors, Request(request.method, url, headers), body, watcher)

    monkeypatch.setattr(Connectors, "send", send_as_if_forgotten)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            link = await connect(f"http://127.0.0.1:{int(process.stdout.readline())}{path}")
            assert evidence(await link.call()) == ("connection_closed", "REFUSED", 404)
        finally:
            process.kill()
