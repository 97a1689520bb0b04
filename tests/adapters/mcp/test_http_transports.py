"""What the upstream HTTP transports send, and where what they receive goes."""

import asyncio
import subprocess
import sys
import time

import pytest

from tests.support import transports
from tests.support.remotes import SUPPORT, fault_server
from tests.support.transports import HELLO, MODERN, evidence, text
from tests.support.world import until
from trunkline.events.verdict import Reach
from trunkline.wire import rpc

server, connect = transports.server, transports.connect
OPENINGS = {"json": ("/mcp", []), "stream": ("/mcp", [["stream"]]), "old": ("/sse", [["status", 202]])}


@pytest.fixture(scope="module")
def sdk_url():
    with subprocess.Popen(
        [sys.executable, SUPPORT / "sdk_http_server.py"], stdout=subprocess.PIPE
    ) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        process.kill()


@pytest.mark.parametrize(("path", "meta"), [("/mcp", {}), ("/mcp", MODERN), ("/sse", {})])
async def test_the_sdk_server_answers_and_reports_progress(connect, sdk_url, path, meta):
    link = await connect(sdk_url + path, greet=not meta)
    params = {"name": "add", "arguments": {"a": 2, "b": 3}, "_meta": {**meta, "progressToken": 1}}
    call = link.request("tools/call", params)
    assert text(await call) == "5"
    assert (link.listener if path == "/sse" else call).notifications == ["notifications/progress"]


async def test_a_legacy_session_is_named_on_every_request_and_deleted_at_the_end(server, connect):
    link = await connect(server.url(), headers={"X-Key": "k"})
    assert text(await link.call(n=7)) == "7"
    await link.transport.close()
    first, *later = [each for each in server.requests() if each["verb"] != "CLOSED"]
    assert [each.get("method", each["verb"]) for each in later] == [
        "GET",
        "notifications/initialized",
        "tools/call",
        "DELETE",
    ]
    assert not {"mcp-session-id", "mcp-protocol-version"} & first["headers"].keys()
    assert len({each["headers"]["mcp-session-id"] for each in later}) == 1
    assert {(each["headers"]["mcp-protocol-version"], each["headers"]["x-key"]) for each in later} == {
        ("2025-11-25", "k")
    }
    assert "mcp-method" not in later[2]["headers"]


async def test_a_modern_request_mirrors_its_body_in_headers(server, connect):
    link = await connect(server.url(), greet=False)
    params = {"name": "café", "arguments": {"n": 1}, "_meta": MODERN}
    await link.request("tools/call", params, {"Mcp-Param-Region": "west"})
    await link.transport.close()
    [request] = server.requests()
    assert {name: value for name, value in request["headers"].items() if name.startswith("mcp-")} == {
        "mcp-protocol-version": "2026-07-28",
        "mcp-method": "tools/call",
        "mcp-name": "=?base64?Y2Fmw6k=?=",
        "mcp-param-region": "west",
    }


@pytest.mark.parametrize(("path", "opening"), OPENINGS.values(), ids=OPENINGS)
async def test_values_pass_unchanged_both_ways(server, connect, path, opening):
    values = {"big": 2**70, "odd": 2**53 + 1, "half": "\ud83d", "line": "a\u2028b\x85", "long": "é" * 400_000}
    link = await connect(server.url(path))
    assert (await link.call(*opening, ["answer", values])).value == values


@pytest.mark.parametrize(("path", "opening"), OPENINGS.values(), ids=OPENINGS)
async def test_an_answer_past_a_limit_names_it_and_the_next_works(server, connect, path, opening):
    link = await connect(server.url(path), max_message_bytes=1000, max_nesting=4)
    large = await link.call(*opening, ["answer_in_bytes", 1001])
    deep = await link.call(*opening, ["answer", {"a": [[[[]]]]}])
    assert large.past_limit and "1000 bytes (limits.max_message_bytes)" in str(large)
    assert deep.past_limit and "4 levels (limits.max_nesting)" in str(deep)
    assert isinstance(await link.call(*opening, ["answer_in_bytes", 1000]), rpc.Result)


async def test_a_huge_event_ends_only_the_stream_that_it_is_on(server, connect):
    link = await connect(server.url(), max_message_bytes=1000)
    assert (await link.call(["stream"], ["answer_in_bytes", 100_000])).past_limit
    old = await connect(server.url("/sse"), max_message_bytes=1000)
    attempt_failure = await old.call(["status", 202], ["answer_in_bytes", 100_000])
    assert (
        evidence(attempt_failure) == ("too_large", "SENT", None)
        and "limits.max_message_bytes" in attempt_failure.detail
    )
    assert (link.transport.is_open, old.transport.is_open) == (True, False)


async def test_each_message_reaches_its_own_listener_and_a_question_can_be_answered(server, connect):
    link = await connect(server.url())
    asking = [["send", {"id": name, "method": "elicitation/create", "params": {"q": 1}}] for name in "ab"]
    call = link.call(
        ["stream"], ["raw", "data: junk\n\n"], ["announce", "other"], ["progress"], *asking, ["wait"]
    )
    await until(lambda: len(call.questions) == 2 and len(link.listener.notifications) == 2)
    assert link.listener.notifications == ["notifications/early", "other"]
    assert call.notifications == ["notifications/progress"]
    first, second = call.questions
    assert (first.method, first.params) == ("elicitation/create", {"q": 1})
    first.answer(rpc.Result({"action": "accept"}))
    second.answer(rpc.RpcError(-1, "no", [2]))
    await until(lambda: server.requests(id="a", result={"action": "accept"}))
    await until(lambda: server.requests(id="b", error={"code": -1, "message": "no", "data": [2]}))


async def test_calls_run_side_by_side_and_connections_are_used_again(server, connect):
    link = await connect(server.url())
    for n in range(10):
        await link.call(["stream"], ["answer"], n=n)
    assert len({each["port"] for each in server.requests(method="tools/call")}) <= 3
    for n in range(150):
        link.call(["run"], ["wait"], n=n)
    await until(lambda: len(server.runs()) == 150)


@pytest.mark.parametrize(("path", "meta", "cancels"), [("/mcp", {}, 1), ("/sse", {}, 1), ("/mcp", MODERN, 0)])
async def test_withdrawing_closes_the_stream_and_a_legacy_server_gets_one_cancel(
    server, connect, path, meta, cancels
):
    link = await connect(server.url(path), greet=not meta)
    call = link.call(["run"], ["wait"], meta=meta)
    await until(server.runs)
    assert call.withdraw("late") is call.withdraw("again") is Reach.SENT
    request_id = server.requests(method="tools/call")[0]["id"]
    await until(lambda: server.requests(verb="CLOSED", id=request_id))
    await link.transport.close()
    sent = [each["params"] for each in server.requests(method="notifications/cancelled")]
    assert sent == [{"requestId": request_id, "reason": "late"}] * cancels
    assert not call.ending.done()


async def test_a_dropped_stream_is_resumed_after_the_pause_that_the_server_asked_for(server, connect):
    link = await connect(server.url())
    started = time.monotonic()
    again = [["stream"], ["bookmark", [["stream"], ["answer"]]], ["hang_up"]]
    assert text(await link.call(["run"], ["stream"], ["bookmark", again, 400], ["hang_up"], n=4)) == "4"
    assert time.monotonic() - started >= 0.4
    assert server.runs() == [4]


async def test_the_standing_stream_is_taken_up_where_it_broke(server, connect):
    link = await connect(server.url())
    await link.call(["drop_standing"], ["answer"])
    [again] = await until(lambda: server.requests(verb="GET")[1:])
    assert again["headers"]["last-event-id"] == "notifications/early"
    await link.call(["announce", "later"], ["answer"])
    await until(lambda: link.listener.notifications == ["notifications/early", "later"])


@pytest.mark.parametrize("status", [404, 405])
async def test_a_server_may_offer_no_standing_stream(server, connect, status):
    link = await connect(server.url(get=status))
    assert text(await link.call()) == "1"
    assert link.transport.is_open and len(server.requests(verb="GET")) == 1


@pytest.mark.parametrize("status", [400, 404])
async def test_the_standing_stream_notices_an_expired_session(server, connect, status):
    link = await connect(server.url(expired=status))
    await link.call(["expire"], ["drop_standing"], ["answer"])
    assert await link.transport.lost() == "its session has expired"


async def test_closing_tells_the_calls_in_flight(server, connect):
    link = await connect(server.url())
    call = link.call(["run"], ["wait"])
    await until(server.runs)
    await link.transport.close()
    assert evidence(await call) == ("connection_closed", "SENT", None)
    assert evidence(await link.call()) == ("connection_closed", "UNSENT", None)
    assert await link.transport.lost() == "the gateway disconnected"


@pytest.mark.parametrize("status", [307, 308])
async def test_a_redirect_within_the_origin_is_followed(server, connect, status):
    link = await connect(server.url("/moved", status=status, to="/mcp"), tokens=["t"])
    assert text(await link.call()) == "1"
    assert server.requests(path="/mcp", method="tools/call")[0]["headers"]["authorization"] == "Bearer t"


@pytest.mark.parametrize(("status", "to"), [(302, "/mcp"), (307, "#again")])
async def test_other_redirects_and_endless_ones_are_not(server, connect, status, to):
    link = await connect(server.url("/moved", status=status, to=to), greet=False)
    assert evidence(await link.call()) == ("http_error", "SENT", status)
    assert server.runs() == []


async def test_nothing_is_sent_to_another_origin(server, connect, tmp_path):
    secrets = {"greet": False, "headers": {"X-Key": "secret"}, "tokens": ["secret"]}
    async with fault_server(tmp_path / "other") as other:
        moved = await connect(server.url("/moved", status=307, to=other.url(key="secret")), **secrets)
        old = await connect(server.url("/sse", endpoint=other.url(key="secret")), **secrets)
        setbacks = await asyncio.gather(moved.call(), old.request("initialize", HELLO))
        assert list(map(evidence, setbacks)) == [
            ("http_error", "SENT", 307),
            ("protocol_error", "UNSENT", None),
        ]
        assert "secret" not in str(setbacks)
        assert other.requests() == []


async def test_a_rejected_token_is_renewed_once(server, connect):
    link = await connect(server.url(token="new"), greet=False, tokens=["old", "new"])
    assert text(await link.call()) == "1"
    assert (link.credentials.rejected, link.credentials.cured, server.runs()) == (["Bearer old"], [], [1])

    link = await connect(server.url(token="new"), greet=False, tokens=["old", "stale", "new"])
    attempt_failure = await link.call()
    assert evidence(attempt_failure) == ("unauthorized", "REFUSED", 401)
    assert attempt_failure.detail == "it answered HTTP 401 Unauthorized. Log in"
    assert (link.credentials.rejected, link.credentials.cured) == (
        ["Bearer old"],
        [(401, "Bearer realm=test")],
    )


async def test_a_flood_of_questions_is_read_no_faster_than_the_answers_are_taken(server, connect):
    link = await connect(server.url())
    call = link.call(["stream"], ["ask", 300], ["answer"])
    call.asked = lambda question: question.answer(rpc.RpcError(-1, "no"))
    assert text(await call) == "1"
    await until(lambda: len(server.requests(error={"code": -1, "message": "no"})) == 300)
    assert len({it["port"] for it in server.requests(verb="POST")}) < 100


@pytest.mark.parametrize(("path", "opening"), [OPENINGS["stream"], OPENINGS["old"]])
async def test_bytes_that_are_not_utf8_are_replaced_and_logged_once(server, connect, caplog, path, opening):
    link = await connect(server.url(path))
    for request_id in 2, 3:
        event = f'data: {{"id": {request_id}, "result": {{"text": "café"}}}}\n\n'
        assert (await link.call(*opening, ["raw", event, "latin-1"])).value == {"text": "caf\ufffd"}
    assert caplog.text.count("server web sent bytes that are not valid UTF-8") == 1
