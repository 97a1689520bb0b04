"""What the fuzzers found, cut down to the lines that matter."""

import pytest

from conformance.fuzz import rpc
from conformance.fuzz.mutation import json_lines
from conformance.fuzz.stage import FAILURE, PROMPT, perform
from tests.support.driver import each
from tests.support.responses import response_of
from trunkline.config.servers.reading import read_server
from trunkline.config.variables import Variables
from trunkline.wire import codec
from trunkline.wire.limits import Limits
from trunkline_events.engine import EventsEngine
from trunkline_mcp.upstream.http.bodies import read_events
from trunkline_openseek.engine.engine import OpenseekEngine
from trunkline_symphony.engine import SymphonyEngine

OPENSEEK_IS_READY = {"event": "command_error", "error": "invalid content: 0"}


def openseek(*lines):
    return perform(OpenseekEngine, json_lines(OPENSEEK_IS_READY, *lines))[0]


def relayed(variant, **fields):
    return {"event": "background_notice", "content": "", "trunkline/event": {"type": variant, **fields}}


@pytest.mark.parametrize(
    "keys",
    [
        {"trunkline/failure": FAILURE},
        {"trunkline/card": {"errorCode": ""}},
        {"trunkline/card": {"delivered": "no"}},
    ],
)
def test_a_result_with_a_verdict_or_a_code_is_an_error_whatever_it_says(keys):
    result = {"event": "tool_result", "tool_call_id": "c", "tool_name": "t", "is_error": False, "content": ""}
    assert each(openseek(PROMPT, result | keys), "tool_end", "isError") == [True]


def test_a_relayed_step_whose_usage_is_missing_has_no_counts():
    usage = {"inputTokens": 1, "totalInputTokens": 1, "outputTokens": 1}
    events = openseek(PROMPT, relayed("turn_end", usage=usage, usageMissing=True))
    assert each(events, "turn_end", "usage") == [dict.fromkeys(usage, 0)]


def test_an_event_that_is_relayed_between_runs_belongs_to_none():
    assert each(openseek(relayed("goal", state="active", runId="theirs")), "goal", "runId") == [None]


@pytest.mark.parametrize(
    ("ending", "ids"), [(b"\r", ["1"]), (b"\r\xed", ["1"]), (b"\r\r", ["1", "2"]), (b"\r\n\r", ["1", "2"])]
)
async def test_an_event_that_is_cut_off_at_a_carriage_return_is_not_passed_on(ending, ids):
    stream, events = b"id: 1\r\n\r\nid: 2" + ending, []
    await read_events(response_of(200, [stream]), Limits(), events.append)
    assert [event.id.decode() for event in events] == ids


@pytest.mark.parametrize("item", [{"method": None}, {"method": 1, "result": {}}, {"method": 1, "error": {}}])
def test_a_batch_is_answered_though_an_item_only_looks_like_a_request(item):
    greeting = {"id": 1, "method": "initialize", "params": {"protocolVersion": "2025-03-26"}}
    rpc.check(json_lines(greeting, [{"id": 2, "method": "ping"}, {"id": 3, **item}]))


@pytest.mark.parametrize("seconds", [1e308, "inf", "nan"])
def test_a_pause_that_is_no_number_of_milliseconds_is_passed_on_unread(seconds):
    payload = {"retry_after": seconds, "attempt": 1, "reason": "rate_limit"}
    events, _ = perform(
        SymphonyEngine, json_lines({"type": "event", "event": "model_retry_scheduled", "payload": payload})
    )
    assert each(events, "engine_event", "name") == ["model_retry_scheduled"]


@pytest.mark.parametrize("entry", [{"args": ["\ud83d"]}, {"env": {"A": "\udc00"}}, {"cwd": "\udfff"}])
def test_a_server_that_no_program_could_be_started_for_is_a_bad_entry(entry):
    assert "half a character" in read_server({"command": "x", **entry}, Variables(), "here").reason


@pytest.mark.parametrize("ending", ["", "\0"])
def test_a_secret_that_is_put_where_an_env_files_path_belongs_is_not_shown(monkeypatch, ending):
    monkeypatch.setenv("TOKEN", "s3cret")
    reason = read_server({"command": "x", "envFile": "${TOKEN}" + ending}, Variables(), "here").reason
    assert "${TOKEN}" in reason
    assert "s3cret" not in reason


@pytest.mark.parametrize("text", [b"2e308", b'{"a":[-1e999]}', b"1" * 400 + b".0"], ids=len)
def test_a_number_that_no_float_holds_is_refused_instead_of_becoming_null(text):
    with pytest.raises(codec.Malformed):
        codec.decode(text, 200)


def test_an_event_with_an_endless_ratio_is_not_valid():
    events, _ = perform(
        EventsEngine, json_lines({"type": "compacted", "trigger": "auto", "clampedRatio": "inf"})
    )
    assert each(events, "notice", "code") == ["bad_event"]
