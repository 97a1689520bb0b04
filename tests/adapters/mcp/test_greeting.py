"""Servers whose greeting, ids or streams stray from the specification, as real ones do."""

import contextlib
import sys
from pathlib import Path

import httpx2
import pytest

from tests.support import transports
from tests.support.http_server import CAPABILITIES, Handler, error
from tests.support.transports import Caller, evidence, text
from tests.support.world import tool, until
from trunkline.interfaces.connection import Remote, Requester, ServerLaunch, StartFailure, Target
from trunkline.wire.limits import Limits
from trunkline_mcp.upstream.connection import connect as open_connection
from trunkline_mcp.upstream.http.client import redirect_target

server, connect = transports.server, transports.connect
JSON = {"Content-Type": "application/json"}
QUOTES_IDS = r"""
import json, sys
for message in map(json.loads, sys.stdin):
    if "id" in message:
        print(json.dumps({"id": str(message["id"]), "level": "info", "msg": "a log line"}))
        result = {"protocolVersion": "2025-06-18", "capabilities": {}, "content": []}
        print(json.dumps({"jsonrpc": "2.0", "id": str(message["id"]), "result": result}), flush=True)
"""


@pytest.fixture
def stray(monkeypatch):
    """Takes a function that gives the plan for a request, or nothing for the usual one."""
    usual = Handler.plan
    return lambda own: monkeypatch.setattr(Handler, "plan", lambda it: own(it) or usual(it))


def method_of(handler):
    return handler.message.get("method", handler.verb)


@contextlib.asynccontextmanager
async def greeted(address):
    if isinstance(address, str):
        address = Remote("web", address, frozenset(), False, None, Limits())
    async with open_connection(Target(address, b"{}", None), lambda *_: None) as connection:
        await connection.greet()
        yield connection


async def call(connection, *steps):
    caller, arguments = Caller(), {"n": 1, "do": steps} if steps else {"n": 1}
    connection.request("tools/call", {"name": "work", "arguments": arguments}, Requester(), caller)
    return await caller.ending


async def works(url):
    async with greeted(url) as connection:
        return await call(connection) == {"content": [{"type": "text", "text": "1"}]}


async def failure_of(url):
    with pytest.raises(StartFailure) as raised:
        await works(url)
    return raised.value


@pytest.fixture
def quoted_ids(monkeypatch):
    usual = Handler.encode

    def encode(handler, message):
        own = {"id": str(handler.message["id"])} if message.get("id") == "ID" else {}
        return usual(handler, message | own)

    monkeypatch.setattr(Handler, "encode", encode)


async def test_an_id_echoed_as_a_string_is_matched_on_stdio_but_not_in_a_log_line():
    launch = ServerLaunch((sys.executable, "-ISc", QUOTES_IDS), frozenset(), Path.cwd(), Limits())
    async with greeted(launch) as connection:
        assert (await call(connection))["content"] == []


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
async def test_and_over_http(server, connect, quoted_ids, path):
    assert text(await (await connect(server.url(path))).call()) == "1"


async def test_and_in_an_error_with_the_same_evidence(server, connect, quoted_ids):
    link = await connect(server.url())
    assert (await link.call(["status", 500, JSON, error("no", "ID")])).message == "no"
    assert evidence(await link.call(["status", 429, JSON, error("no", "ID")])) == (
        "rate_limited",
        "SENT",
        429,
    )


async def test_a_progress_token_echoed_as_a_string_is_matched(server):
    progress = {"method": "notifications/progress", "params": {"progressToken": "1", "progress": 1}}
    async with greeted(server.url()) as connection:
        caller, steps = Caller(), [["stream"], ["send", progress], ["answer"]]
        connection.request(
            "tools/call", {"name": "work", "arguments": {"n": 1, "do": steps}}, Requester(), caller
        )
        await caller.ending
    assert [it["progress"] for it in caller.progress] == [1]


@pytest.mark.parametrize("status", [401, 403, 500])
async def test_a_server_that_turns_away_only_the_probe_is_greeted_the_old_way(server, stray, status):
    stray(lambda it: method_of(it) == "server/discover" and [["status", status]])
    assert await works(server.url())


@pytest.mark.parametrize("to_initialize", [403, 400])
async def test_a_server_that_lets_no_greeting_in_is_unauthorized(server, stray, to_initialize):
    stray(lambda it: [["status", 403 if method_of(it) == "server/discover" else to_initialize]])
    assert (await failure_of(server.url())).kind == "unauthorized"


def refusal(message="Unsupported protocol version", **data):
    body = {"id": "ID", "error": {"code": -32602, "message": message, "data": data}}
    return ["send", body, {"Mcp-Session-Id": "stillborn"}]


@pytest.mark.parametrize(
    ("path", "step"),
    [
        ("/mcp", refusal(supported=["2024-11-05", "2025-03-26"], requested="2025-11-25")),
        ("/sse", refusal(supported=["2025-03-26"])),
        ("/mcp", refusal(expected="2025-03-26")),
        ("/mcp", refusal("Unsupported protocol version: 2025-11-25. Supported: 2025-03-26")),
        ("/mcp", ["status", 400, {}, "Bad Request: Unsupported protocol version (supported: 2025-03-26)\n"]),
    ],
)
async def test_a_revision_that_a_refusal_names_is_offered(server, stray, path, step):
    def plan(it):
        if it.path == "/sse" and it.verb == "POST":
            return [["status", 405]]
        if method_of(it) == "initialize" and it.message["params"]["protocolVersion"] != "2025-03-26":
            return [["status", 202], step] if it.sink else [step]
        return None

    stray(plan)
    assert await works(server.url(path))
    *_, first, second = server.requests(method="initialize")
    assert [it["params"]["protocolVersion"] for it in (first, second)] == ["2025-11-25", "2025-03-26"]
    assert "mcp-session-id" not in second["headers"]


async def test_no_revision_is_offered_twice(server, stray):
    stray(
        lambda it: method_of(it) == "initialize" and [refusal(supported=["2025-11-25", "2025-06-18", "1.0"])]
    )
    assert "1.0" in (await failure_of(server.url())).detail
    assert len(server.requests(method="initialize")) == 2


async def test_the_revision_before_the_first_release_is_taken(server, stray):
    result = {"protocolVersion": "2024-10-07", "capabilities": CAPABILITIES}
    stray(lambda it: method_of(it) == "initialize" and [["answer", result]])
    assert await works(server.url())


@pytest.mark.parametrize("capabilities", [{}, {"tools": [{"name": "work"}]}])
async def test_tools_are_listed_though_their_capability_is_missing_or_a_list(server, stray, capabilities):
    result = {"protocolVersion": "2025-11-25", "capabilities": capabilities}
    stray(lambda it: method_of(it) == "initialize" and [["answer", result]])
    async with greeted(server.url()) as connection:
        assert await connection.list_page(None) == ([tool("work")], None)


async def test_an_answer_may_be_in_an_array_and_have_a_null_error(server, monkeypatch):
    usual = Handler.encode
    monkeypatch.setattr(Handler, "encode", lambda it, message: f"[{usual(it, {'error': None} | message)}]")
    assert await works(server.url())


async def test_an_answer_without_its_blank_line_is_not_taken(server, connect):
    link = await connect(server.url())
    ending = await link.call(["stream"], ["raw", 'data: {"jsonrpc": "2.0", "id": 2, "result": {}}\n'])
    assert evidence(ending) == ("connection_closed", "SENT", None)


async def test_a_stream_whose_headers_never_come_holds_nothing_up(server, stray):
    stray(lambda it: it.verb == "GET" and [["wait"]])
    assert await works(server.url())


@pytest.mark.parametrize(
    "step", [["status", 200], ["head", 204, {}], ["status", 200, JSON, "{}"], ["status", 200, JSON, "null"]]
)
async def test_any_success_acknowledges_a_notification(server, stray, step):
    stray(lambda it: method_of(it) == "notifications/initialized" and [step])
    assert await works(server.url())


async def test_a_balancers_cookie_is_sent_back(server, stray):
    def plan(it):
        if method_of(it) == "initialize":
            return [["answer", {"protocolVersion": "2025-11-25"}, {"Set-Cookie": "AWSALB=node2; Path=/"}]]
        return it.headers.get("cookie") != "AWSALB=node2" and [["status", 404]]

    stray(plan)
    assert await works(server.url())


@pytest.mark.parametrize("status", [400, 403, 406, 500, 501, 301])
async def test_a_stream_that_is_refused_is_not_polled(server, connect, status):
    link = await connect(server.url(get=status))
    assert text(await link.call()) == "1"
    await until(lambda: not list(link.transport._tasks), seconds=10)
    assert link.transport.is_open and len(server.requests(verb="GET")) <= 2


async def test_a_stream_that_is_refused_only_until_the_greeting_ends_or_an_outage_does_is_opened(
    server, connect, stray
):
    refusals = [[["status", 503]], [["status", 503]], [["status", 400]]]
    stray(lambda it: it.verb == "GET" and refusals and refusals.pop())
    await (await connect(server.url())).transport.reconnected.wait()
    assert len(server.requests(verb="GET")) == 4


async def test_an_endpoint_on_another_origin_is_named_as_the_cause(server, stray):
    stray(lambda it: it.verb == "POST" and [["status", 404]])
    failure = await failure_of(server.url("/sse", endpoint=f"http://localhost:{server.port}/m?key=secret"))
    assert f"another origin, http://localhost:{server.port}," in failure.detail
    assert "secret" not in failure.detail and not server.requests(path="/m")


async def test_an_old_servers_stream_follows_a_plain_redirect(server, connect):
    link = await connect(server.url("/moved", status=302, to="/sse") + "&/sse")
    assert text(await link.call()) == "1"


@pytest.mark.parametrize(
    ("source", "location", "is_followed"),
    [
        ("http://a.test/mcp", "https://a.test/mcp", True),
        ("https://a.test/mcp", "http://a.test/mcp", False),
        ("http://a.test/mcp", "https://a.test:8443/mcp", False),
        ("http://a.test/mcp", "https://b.test/mcp", False),
    ],
)
def test_a_redirect_may_leave_the_origin_only_for_https_on_the_same_host(source, location, is_followed):
    response = httpx2.Response(308, headers={"Location": location}, request=httpx2.Request("POST", source))
    assert (redirect_target(response) is not None) == is_followed
