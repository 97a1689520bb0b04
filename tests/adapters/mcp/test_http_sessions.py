"""How the upstream HTTP transports find out that a session is gone, and what that proves about a call."""

import asyncio

import pytest

from tests.support import transports
from tests.support.responses import response_of
from tests.support.transports import evidence, fall_silent, text
from tests.support.world import until
from trunkline.events.verdict import Reach
from trunkline.wire import rpc
from trunkline.wire.limits import Limits
from trunkline_mcp.upstream.http.bodies import read_rejection
from trunkline_mcp.upstream.subscriptions import LegacyWatch, ModernWatch

server, connect = transports.server, transports.connect
both_transports = pytest.mark.parametrize("path", ["/mcp", "/sse"])
REFUSED, IN_DOUBT = ("connection_closed", "REFUSED", 404), ("http_error", "SENT", 404)


async def do(link, *steps):
    await link.call(*steps, ["status", 502])


@pytest.mark.parametrize(
    ("body", "names_it"),
    [
        ('{"jsonrpc":"2.0","id":null,"error":{"code":-32001,"message":"Session not found"}}', True),
        ('{"id":"x","error":{"code":-32600,"message":"Not Found: Session has been terminated"}}', True),
        ('{"id":3,"error":{"code":-32600,"message":"That session has ended, or is elsewhere."}}', True),
        ("session not found\n", True),
        ("Could not find session", True),
        ("", False),
        ("404 page not found", False),
        ("Not Found: /messages?session_id=1", False),
        ("<html><h1>Session not found</h1></html>", False),
        ("Not found.\nYour session is logged.", False),
        ('{"detail": "Session not found"}', False),
    ],
)
async def test_which_bodies_name_the_session_as_unknown(body, names_it):
    rejection = await read_rejection(response_of(404, [body.encode()]), Limits())
    assert rejection.names_unknown_session is names_it


@both_transports
async def test_calls_that_meet_an_expired_session_together_share_one_trial_handshake(server, connect, path):
    link = await connect(server.url(path))
    await do(link, ["expire"])
    setbacks = await asyncio.gather(*(link.call(n=n) for n in range(8)))
    assert REFUSED in map(evidence, setbacks) and all(it.reach <= Reach.REFUSED for it in setbacks)
    assert len(server.requests(method="initialize")) == 2
    assert len(server.requests(verb="DELETE")) == (path == "/mcp")


@both_transports
async def test_a_404_proves_nothing_unless_a_new_handshake_works(server, connect, path):
    link = await connect(server.url(path))
    await do(link, ["expire"], ["override", "initialize", ["status", 404, {}, "Session not found"]])
    assert evidence(await link.call()) == IN_DOUBT


@both_transports
async def test_a_404_about_some_other_session_proves_nothing_even_if_ours_is_gone_too(server, connect, path):
    link = await connect(server.url(path))
    assert evidence(await link.call(["expire"], ["status", 404, {}, "No browser session"])) == IN_DOUBT
    assert await link.transport.lost() == "its session has expired"


@both_transports
async def test_a_read_needs_no_proof(server, connect, path):
    link = await connect(server.url(path, says="nothing"))
    await do(link, ["expire"])
    assert evidence(await link.request("resources/read", {"uri": "a:b"})) == REFUSED


@both_transports
@pytest.mark.parametrize("status", [200, 400, 404])
async def test_a_silent_session_is_pinged_first_so_its_expiry_leaves_no_doubt(
    server, connect, monkeypatch, path, status
):
    link = await connect(server.url(path, expired=status, says="Not initialized"))
    await do(link, ["expire"])
    monkeypatch.setattr(
        "trunkline_mcp.upstream.http.transport.PING_SEC", 0.3 if (path, status) == ("/sse", 200) else 5
    )
    fall_silent(monkeypatch)
    assert evidence(await link.call()) == ("connection_closed", "UNSENT", None)
    assert len(server.requests(method="tools/call")) == 1


@both_transports
@pytest.mark.parametrize("query", [{}, {"ping": rpc.METHOD_NOT_FOUND}, {"ping": rpc.INTERNAL_ERROR}])
async def test_a_live_session_is_pinged_once_and_kept_even_if_it_has_no_ping(
    server, connect, monkeypatch, path, query
):
    link = await connect(server.url(path, **query))
    assert text(await link.call()) == "1" and server.requests(method="ping") == []
    fall_silent(monkeypatch)
    assert list(map(text, await asyncio.gather(link.call(n=2), link.call(n=3)))) == ["2", "3"]
    assert text(await link.call(n=4)) == "4"
    assert len(server.requests(method="ping")) == 1


async def test_an_old_stream_that_carries_nothing_any_more_is_given_up(server, connect, monkeypatch):
    link = await connect(server.url("/sse"))
    await do(link, ["mute_standing"])
    monkeypatch.setattr("trunkline_mcp.upstream.http.transport.PING_SEC", 0.05)
    fall_silent(monkeypatch)
    assert (await link.call()).reach is Reach.UNSENT and not link.transport.is_open


@both_transports
async def test_a_server_that_is_too_busy_for_a_ping_keeps_its_session(server, connect, monkeypatch, path):
    link = await connect(server.url(path))
    busy = link.call(["override", "ping", ["wait"]], ["run"], ["wait"])
    await until(server.runs)
    monkeypatch.setattr("trunkline_mcp.upstream.http.transport.PING_SEC", 0.05)
    fall_silent(monkeypatch)
    assert text(await link.call(n=2)) == "2" and not busy.ending.done()


async def test_whatever_could_have_changed_is_announced_after_the_stream_reconnects(server, connect):
    link = await connect(server.url())
    capabilities = {"tools": {}, "prompts": {"listChanged": True}, "resources": {"subscribe": True}}
    link.transport.reconnected.clear()
    watch = LegacyWatch(link.transport, ear := transports.Ear(), capabilities)
    await watch.set(["a:b"], None)
    await link.call(["drop_standing"], ["answer"])
    await until(lambda: ear.notifications)
    watch.close()
    assert [it.removeprefix("notifications/") for it in ear.notifications] == [
        "tools/list_changed",
        "prompts/list_changed",
        "resources/updated",
    ]


async def test_so_it_is_after_a_modern_servers_listen_has_broken(server, connect):
    link, heard = await connect(server.url(), greet=False), []
    listening = [["stream"], ["send", {"method": "acknowledged"}], ["hang_up"]]
    await link.call(["override", "subscriptions/listen", *listening], ["answer"], meta=transports.MODERN)
    link.listener.notified = lambda method, _: (
        watch.acknowledge(None) if method == "acknowledged" else heard.append(method)
    )
    watch = ModernWatch(
        link.transport, link.listener, {"tools": {"listChanged": True}, "resources": {"subscribe": True}}
    )
    await watch.set(["a:b"], None)
    await until(lambda: heard)
    watch.close()
    assert heard[:2] == ["notifications/tools/list_changed", "notifications/resources/updated"]
