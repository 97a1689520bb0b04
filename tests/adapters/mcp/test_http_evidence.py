"""How far the upstream HTTP transports say that a request got, for each way in which it can fail."""

import asyncio
import time
from email.utils import formatdate

import pytest

from tests.support import transports
from tests.support.transports import HELLO, MODERN, evidence, text
from tests.support.world import until
from trunkline.events.verdict import Reach
from trunkline.wire import rpc

server, connect = transports.server, transports.connect
JSON = {"Content-Type": "application/json"}
CHALLENGE = {"WWW-Authenticate": "Bearer"}
QUESTION = ["send", {"id": 9, "method": "ping"}]


def error(status, request_id, code=-32000):
    return ["status", status, JSON, {"id": request_id, "error": {"code": code, "message": "no"}}]


def resumed(*steps):
    return ["stream"], ["bookmark", steps]


WAYS = [("/mcp", {}), ("/mcp", MODERN), ("/sse", {})]
CLOSED, HEARD = ("connection_closed", "SENT", None), ("connection_closed", "HEARD", None)
FAILURES = [
    ([["reset"]], CLOSED),
    ([["hang_up"]], CLOSED),
    ([["head", 200, {**JSON, "Content-Length": 50}], ["hang_up"]], CLOSED),
    ([["stream"]], CLOSED),
    ([["stream"], ["raw", ": ping\n\ndata: junk\n\n"], ["hang_up"]], CLOSED),
    ([["stream"], ["progress"], ["hang_up"]], HEARD),
    ([["stream"], QUESTION], HEARD),
    ([*resumed(["status", 429]), ["hang_up"]], CLOSED),
    ([*resumed(["status", 401]), ["hang_up"]], CLOSED),
    ([*resumed(["status", 404]), ["hang_up"]], CLOSED),
    ([*resumed(["status", 404]), ["progress"], ["hang_up"]], HEARD),
    *(([["status", status]], ("http_error", "SENT", status)) for status in (202, 400, 413, 500, 503)),
    ([["status", 200, {"Content-Type": "text/html"}, "<p>"]], ("http_error", "SENT", 200)),
    ([error(400, "another")], ("http_error", "SENT", 400)),
    ([error(500, None)], ("http_error", "SENT", 500)),
]
REFUSALS = [
    *(([["status", status, CHALLENGE]], ("unauthorized", "REFUSED", status)) for status in (401, 403)),
    *(
        ([step], (kind, "SENT", status))
        for status, kind in {
            401: "unauthorized",
            403: "unauthorized",
            404: "http_error",
            429: "rate_limited",
        }.items()
        for step in (["status", status], error(status, None), error(status, "ID"))
    ),
    ([["status", 404, {}, "Session not found"]], ("http_error", "SENT", 404)),
]


async def test_each_failure_after_the_body_has_its_evidence_and_leaves_the_transport_open(server, connect):
    link = await connect(server.url())
    for n, (steps, expected) in enumerate(FAILURES):
        await link.call(["answer"])  # So that the failure comes on a connection that was used before.
        assert evidence(await link.call(["run"], *steps, n=n)) == expected, steps
    assert server.runs() == list(range(len(FAILURES)))
    assert [status for status, _ in link.credentials.cured] == [401]
    assert link.transport.is_open


@pytest.mark.parametrize(("path", "meta"), WAYS)
async def test_a_status_that_a_ping_does_not_get_is_a_refusal_only_with_a_challenge(
    server, connect, path, meta
):
    link = await connect(server.url(path), greet=not meta)
    for steps, expected in REFUSALS:
        assert evidence(await link.call(*steps, meta=meta)) == expected, steps
    assert len(server.requests(method="tools/call")) == len(REFUSALS) and link.transport.is_open


@pytest.mark.parametrize(("path", "meta"), WAYS)
@pytest.mark.parametrize(("for_ping", "reach"), [(403, "REFUSED"), (401, "SENT")])
async def test_a_bare_403_is_a_refusal_if_a_ping_is_refused_alike(
    server, connect, path, meta, for_ping, reach
):
    link = await connect(server.url(path), greet=not meta)
    locking = ["override", "server/discover" if meta else "ping", ["status", for_ping]]
    assert evidence(await link.call(locking, ["status", 403], meta=meta)) == ("unauthorized", reach, 403)


@pytest.mark.parametrize(("path", "meta"), WAYS)
async def test_a_429_is_a_refusal_from_a_trusted_server_or_of_a_read(server, connect, path, meta):
    link, trusted = [await connect(server.url(path), greet=not meta, trusts_429=it) for it in (False, True)]
    limited = ["status", 429, {"Retry-After": "7"}]
    attempt_failure = await link.call(["override", "resources/read", limited], limited, meta=meta)
    assert (
        attempt_failure.reach is Reach.SENT
        and "Retry-After: 7 s" in attempt_failure.detail
        and "trust_429" in attempt_failure.detail
    )
    assert (await trusted.call(limited, meta=meta)).reach is Reach.REFUSED
    assert (await link.request("resources/read", {"uri": "a:b", "_meta": meta})).reach is Reach.REFUSED


@pytest.mark.parametrize(("path", "meta"), WAYS)
async def test_a_bare_401_from_behind_a_tool_renews_the_token_and_resends_nothing(
    server, connect, path, meta
):
    link = await connect(server.url(path), greet=not meta, tokens=["old", "new"])
    assert evidence(await link.call(["run"], ["status", 401], meta=meta)) == ("unauthorized", "SENT", 401)
    assert (server.runs(), link.credentials.tokens) == ([1], ["new"])


@pytest.mark.parametrize(("path", "meta"), WAYS)
async def test_a_bare_401_is_resent_once_a_ping_with_the_same_token_gets_it_too(server, connect, path, meta):
    link = await connect(server.url(path, token="good", bare=1), greet=not meta, tokens=["good"])
    link.credentials.tokens.insert(0, "stale")
    assert text(await link.call(meta=meta)) == "1"
    sent = [(it.get("method"), it["headers"]["authorization"]) for it in server.requests(verb="POST")[-3:]]
    ping = "server/discover" if meta else "ping"
    assert sent == [("tools/call", "Bearer stale"), (ping, "Bearer stale"), ("tools/call", "Bearer good")]


async def test_the_old_transport_judges_its_posts_alike(server, connect):
    link = await connect(server.url("/sse"))
    assert evidence(await link.call(["reset"])) == CLOSED
    assert evidence(await link.call(["status", 502])) == ("http_error", "SENT", 502)
    assert link.transport.is_open


async def test_an_error_body_for_this_request_is_its_reply(server, connect):
    link = await connect(server.url())
    for status, request_id in [(400, "ID"), (400, None), (404, "ID"), (500, "ID"), (200, None)]:
        reply = await link.call(error(status, request_id, rpc.METHOD_NOT_FOUND))
        assert (type(reply), reply.code, reply.message) == (rpc.RpcError, rpc.METHOD_NOT_FOUND, "no")
    assert link.transport.is_open


async def test_retry_after_is_read_as_seconds_or_a_date(server, connect):
    link = await connect(server.url())
    headers = ["7", formatdate(time.time() + 100, usegmt=True), formatdate(0, usegmt=True), "soon", "nan"]
    waits = [(await link.call(["status", 429, {"Retry-After": each}])).retry_after for each in headers]
    assert waits == [7, pytest.approx(100, abs=10), 0, None, None]


async def test_a_refused_connection_is_unsent_and_the_transport_outlives_it(server, connect):
    await server.stop()
    link = await connect(server.url(key="secret").replace("//", "//user:secret@"), greet=False)
    attempt_failure = await link.call()
    assert evidence(attempt_failure) == ("connect_failed", "UNSENT", None)
    assert attempt_failure.detail == f"could not connect to 127.0.0.1:{server.port}: Connection refused"
    await server.start()
    assert text(await link.call()) == "1"


async def test_a_failed_tls_handshake_is_unsent(connect):
    async def speak_plainly(reader, writer):
        await reader.read(4096)
        writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(speak_plainly, "127.0.0.1") as plain:
        link = await connect(f"https://127.0.0.1:{plain.sockets[0].getsockname()[1]}", greet=False)
        attempt_failure = await link.call()
    assert evidence(attempt_failure) == ("connect_failed", "UNSENT", None) and "SSL" in attempt_failure.detail


async def test_what_is_sent_to_open_a_proxy_tunnel_is_not_the_body(server, connect, monkeypatch):
    monkeypatch.setenv("https_proxy", server.url(""))
    monkeypatch.setenv("no_proxy", "")
    link = await connect(f"https://mcp.example.test:{server.port}", greet=False)
    call = link.call()
    await until(lambda: server.requests(verb="CONNECT"))
    assert call.withdraw("late") is Reach.UNSENT


async def test_a_mistake_in_the_entry_is_unsent_and_quotes_no_secret(server, connect):
    for url, headers in [(server.url(), {"X-Key": "sec\nret"}), ("http://127.0.0.1:sec/", {}), ("sec", {})]:
        attempt_failure = await (await connect(url, greet=False, headers=headers)).call()
        assert evidence(attempt_failure) == ("connect_failed", "UNSENT", None)
        assert "Correct the server's entry" in attempt_failure.detail and "sec" not in attempt_failure.detail
    assert server.requests() == []


async def test_a_request_withdrawn_at_any_moment_is_unsent_only_if_it_never_runs(server, connect):
    link = await connect(server.url())
    reaches = {}
    for n in range(120):
        if n % 2:
            await link.call(["answer"])  # This one finds a connection ready, and the others must make one.
        call = link.call(["run"], ["wait"], n=n)
        for _ in range(n // 2):
            await asyncio.sleep(0)
        reaches[n] = call.withdraw("late")
    sent = {n for n, reach in reaches.items() if reach is Reach.SENT}
    await until(lambda: len(server.requests(method="notifications/cancelled")) == len(sent))
    await link.transport.close()
    assert set(reaches.values()) == {Reach.UNSENT, Reach.SENT}
    assert set() < set(server.runs()) <= sent


async def test_a_body_that_was_written_in_part_is_sent(connect):
    async def read_a_little(reader, writer):
        await reader.readexactly(10_000)
        writer.transport.abort()

    async with await asyncio.start_server(read_a_little, "127.0.0.1") as impatient:
        link = await connect(f"http://127.0.0.1:{impatient.sockets[0].getsockname()[1]}", greet=False)
        assert evidence(await link.request("tools/call", {"text": "x" * 16_000_000})) == CLOSED


async def test_a_request_withdrawn_after_progress_was_heard(server, connect):
    call = (await connect(server.url())).call(["stream"], ["progress"], ["wait"])
    await until(lambda: call.notifications)
    assert call.withdraw("late") is Reach.HEARD


async def test_a_dead_server_is_not_waited_for(server, connect):
    link = await connect(server.url())
    call = link.call(*resumed(), ["progress"], ["wait"])
    await until(lambda: call.notifications)
    await server.stop()
    attempt_failure = await call
    assert (
        evidence(attempt_failure) == HEARD
        and "could not be resumed: could not connect" in attempt_failure.detail
    )


async def test_a_modern_request_has_no_session_and_is_not_resumed(server, connect):
    link = await connect(server.url(), greet=False)
    assert evidence(await link.call(["status", 404], meta=MODERN)) == ("http_error", "SENT", 404)
    assert evidence(await link.call(*resumed(["answer"]), ["hang_up"], meta=MODERN)) == CLOSED
    assert link.transport.is_open and server.requests(verb="GET") == []


async def test_an_expired_session_refuses_only_the_call_that_met_it(server, connect):
    link = await connect(server.url())
    running = link.call(["run"], ["expire"], ["wait"], n=1)
    await until(server.runs)
    assert evidence(await link.call(n=2)) == ("connection_closed", "REFUSED", 404)
    assert not link.transport.is_open and not running.ending.done()
    assert (await link.call(n=3)).reach is Reach.UNSENT
    assert await link.transport.lost() == "its session has expired"
    assert running.ending.result().reach is Reach.SENT
    assert server.runs() == [1]


async def test_the_end_of_the_old_stream_ends_the_transport(server, connect):
    link = await connect(server.url("/sse"))
    assert evidence(await link.call(["status", 202], ["run"], ["drop_standing"])) == CLOSED
    assert await link.transport.lost() == "its event stream has ended"
    assert not link.transport.is_open


@pytest.mark.parametrize(("status", "kind"), [(401, "unauthorized"), (404, "http_error")])
async def test_requests_are_unsent_if_the_old_stream_never_opens(server, connect, status, kind):
    link = await connect(server.url("/sse", get=status), greet=False)
    for _ in "before", "after":
        assert evidence(await link.request("initialize", HELLO)) == (kind, "UNSENT", status)
    assert server.requests(verb="POST") == []
