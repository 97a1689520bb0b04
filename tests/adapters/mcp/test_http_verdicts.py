"""Verdicts on calls to an HTTP server, through the hub, judged against the server's own logs."""

import time

import pytest

from tests.support import transports
from tests.support.fault_run import fault_run
from tests.support.hubs import CallListener, one_hub, pass_time, verdict
from tests.support.world import until

server = transports.server


ANSWER = {"/mcp": [["answer"]], "/sse": [["status", 202], ["answer"]]}


def entry(server, path, **query):
    return {"url": server.url(path, **query), "type": "sse" if path == "/sse" else "http"}


def text(outcome):
    return outcome.result["content"][0]["text"]


def resends(outcome):
    return [(failure.kind, failure.delivered) for failure in outcome.resent]


@pytest.mark.parametrize(("path", "says"), [("/mcp", "error"), ("/sse", "text")])
async def test_an_expired_session_means_a_new_handshake_and_one_execution(world, server, path, says):
    async with one_hub(world, entry(server, path, says=says)) as hub:
        await CallListener(hub, "work", n=0, do=[["expire"], *ANSWER[path]])
        outcome = await CallListener(hub, "work", n=1)
    assert (text(outcome), resends(outcome), server.runs()) == ("1", [("connection_closed", "yes")], [1])


@pytest.mark.parametrize(
    ("path", "status", "says", "told"),
    [
        ("/mcp", 400, "nothing", ("http_error", "unknown", False)),
        ("/mcp", 404, "nothing", ("http_error", "unknown", False)),
        ("/sse", 404, "nothing", ("http_error", "unknown", False)),
        ("/sse", 500, "nothing", ("http_error", "unknown", False)),
        ("/mcp", 200, "Not initialized", ("server_error", "yes", False)),
    ],
)
async def test_a_call_to_a_session_that_is_gone_without_proof_is_not_resent_but_the_next_works(
    world, server, path, status, says, told
):
    async with one_hub(world, entry(server, path, expired=status, says=says)) as hub:
        await CallListener(hub, "work", n=0, do=[["expire"], *ANSWER[path]])
        assert verdict(await CallListener(hub, "work", n=1)) == told
        assert text(await CallListener(hub, "work", n=2)) == "2"
    assert server.runs() == [2]


async def test_a_refused_resumption_is_not_a_refusal_of_the_call(world, server):
    steps = [["run"], ["stream"], ["bookmark", [["status", 404]]], ["progress"], ["hang_up"]]
    async with one_hub(world, {"url": server.url()}) as hub:
        assert verdict(await CallListener(hub, "work", n=1, do=steps)) == ("connection_closed", "yes", False)
    assert server.runs() == [1]


async def test_a_429_that_is_passed_on_after_the_run_is_not_resent(world, server):
    async with one_hub(world, {"url": server.url()}) as hub:
        outcome = await CallListener(hub, "work", n=1, do=[["run"], ["status", 429, {"Retry-After": "0"}]])
    assert (verdict(outcome), server.runs()) == (("rate_limited", "unknown", False), [1])


async def test_a_trusted_429_is_resent_when_the_server_said(world, server):
    async with one_hub(world, {"url": server.url(), "trust_429": True}) as hub:
        started = time.monotonic()
        outcome = await CallListener(hub, "work", n=1, first=[["status", 429, {"Retry-After": "0.5"}]])
        assert time.monotonic() - started >= 0.5
    assert (text(outcome), resends(outcome), server.runs()) == ("1", [("rate_limited", "yes")], [1])


async def test_a_refused_connection_is_no_and_the_next_call_reaches_the_server_once_it_is_back(world, server):
    async with one_hub(world, {"url": server.url()}) as hub:
        await server.stop()
        assert verdict(await CallListener(hub, "work", n=1)) == ("connect_failed", "no", True)
        await server.start()
        assert text(await CallListener(hub, "work", n=2)) == "2"
    assert server.runs() == [2]


async def test_a_call_that_may_have_run_is_unknown_and_is_not_resent(world, server, monkeypatch):
    endings = {"connection_closed": ["reset"], "http_error": ["status", 502], "timeout": ["wait"]}
    async with one_hub(world, {"url": server.url(), "tool_timeout_sec": 100}) as hub:
        for n, (kind, ending) in enumerate(endings.items()):
            caller = CallListener(hub, "work", n=n, do=[["run"], ending])
            if kind == "timeout":
                await until(lambda: 2 in server.runs())
                pass_time(monkeypatch, hub, 100)
            assert verdict(await caller) == (kind, "unknown", False)
        await until(lambda: server.requests(method="notifications/cancelled"))
    assert server.runs() == [0, 1, 2]
    assert len(server.requests(method="notifications/cancelled")) == 1


async def test_tools_that_changed_while_the_stream_was_down_are_listed(world, server):
    listing = ["answer", {"tools": [{"name": "new", "inputSchema": {}}]}]
    async with one_hub(world, {"url": server.url()}) as hub:
        await CallListener(
            hub, "work", n=1, do=[["drop_standing"], ["override", "tools/list", listing], ["answer"]]
        )
        await until(lambda: list(hub.roster.routes) == ["new"])


async def test_no_verdict_is_wrong_and_no_call_runs_twice_while_the_server_fails_at_random(world):
    await fault_run(world, 200, fault_rate=4, expected=[("no", True), "resent after connection_closed"])
