"""How a connection could, by itself, run a call twice, run a denied one, or ask the wrong client."""

import sys
from pathlib import Path

import pytest

from tests.support import transports
from tests.support.transports import MODERN, Caller, evidence, fall_silent, text
from trunkline.events.verdict import Reach
from trunkline.interfaces.connection import Remote, Requester, ServerLaunch, Target
from trunkline.wire.limits import Limits
from trunkline_mcp.upstream.connection import connect as open_connection

server, connect = transports.server, transports.connect
ASKS_ABOUT_THE_LAST_CALL = r"""
import json, sys
def send(**message): print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
for message in map(json.loads, sys.stdin):
    match message.get("method"), message.get("params", {}).get("name"):
        case "initialize", _:
            send(id=message["id"], result={"protocolVersion": "2025-11-25", "capabilities": {}})
        case "tools/call", "slow":
            slow = message["id"]
        case "tools/call", _:
            send(id=message["id"], result={"content": []})
            send(id="q", method="elicitation/create", params={"message": "Publish Ann's draft?"})
        case None, _:
            send(id=slow, result={"content": []})
        case _ if "id" in message:
            send(id=message["id"], error={"code": -32601, "message": "no"})
"""


@pytest.mark.parametrize("meta", [{}, MODERN])
@pytest.mark.parametrize("to", ["/mcp", "/mcp?token=none"], ids=["itself", "login"])
async def test_a_redirect_after_a_run_is_not_followed_and_proves_nothing(server, connect, to, meta):
    link = await connect(server.url())
    redirected = await link.call(["run"], ["status", 307, {"Location": to}], meta=meta)
    assert (evidence(redirected), server.runs()) == (("http_error", "SENT", 307), [1])
    assert text(await link.call(n=2, meta=meta)) == "2"


async def test_a_server_that_has_moved_is_found_by_a_ping_before_the_next_call(server, connect):
    link = await connect(server.url("/moved", status=308, to="/mcp"), greet=False)
    assert evidence(await link.call()) == ("http_error", "SENT", 308)
    assert (text(await link.call(n=2)), server.runs()) == ("2", [2])


@pytest.mark.parametrize("status", [408, 409, 499])
async def test_a_proxys_own_json_error_leaves_doubt(server, connect, status):
    link = await connect(server.url())
    body = {"error": {"code": status, "message": "upstream request timeout"}}
    failure = await link.call(["run"], ["status", status, {"Content-Type": "application/json"}, body])
    assert evidence(failure) == ("http_error", "SENT", status)


async def test_a_call_that_is_denied_while_it_waits_for_a_ping_is_not_sent(server, monkeypatch):
    remote = Remote("web", server.url(), frozenset(), False, None, Limits())
    async with open_connection(Target(remote, b"{}", None), lambda *_: None) as connection:
        await connection.greet()
        fall_silent(monkeypatch)
        for n, is_allowed in enumerate([False, True]):
            caller = Caller()
            connection.request("tools/call", {"name": "work", "arguments": {"n": n}}, Requester(), caller)
            caller.is_allowed = is_allowed
            ending = await caller.ending
            assert is_allowed or ending.reach is Reach.UNSENT
    assert server.requests(method="ping")
    assert server.runs() == [1]


@pytest.mark.parametrize(("first", "is_asked"), [("ann", False), ("bob", True)])
async def test_a_shared_servers_late_question_reaches_no_other_client(first, is_asked):
    launch = ServerLaunch((sys.executable, "-ISc", ASKS_ABOUT_THE_LAST_CALL), frozenset(), Path(), Limits())
    async with open_connection(Target(launch, b"{}", None, is_shared=True), lambda *_: None) as connection:
        await connection.greet()
        bob = Caller()
        connection.request("tools/call", {"name": "slow"}, Requester("bob"), bob)
        connection.request("tools/call", {"name": "quick"}, Requester(first), Caller())
        await bob.ending
    assert bool(bob.questions) == is_asked
