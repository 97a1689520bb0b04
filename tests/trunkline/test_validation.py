"""Reading what people and models write, and the records that need no pydantic."""

import math

import pytest

from trunkline.config.entries import ClientEntry, ResultsEntry, ServerConfig
from trunkline.events import union as ev
from trunkline.events.failure import Failure
from trunkline.validation import Invalid

FAILURE = {
    "kind": "timeout",
    "delivered": "unknown",
    "safeToRetry": False,
    "server": "shop",
    "tool": "charge",
    "callId": "c",
    "detail": "no answer",
}


@pytest.mark.parametrize(
    ("key", "written", "read"),
    [
        ("args", ["--port", 8080, 1.5], ["--port", "8080", "1.5"]),
        ("env", {"PORT": 8080}, {"PORT": "8080"}),
        ("tool_timeout_sec", "90", 90),
        ("max_tools", 20.0, 20),
        ("shared", "Yes", True),
        ("roots", "false", False),
        ("prefix", "yes", "yes"),
        ("prefix", None, None),
        ("cwd", "caf\udce9", "caf\udce9"),
        ("results", {"max_chars": "5"}, ResultsEntry(max_chars=5)),
        ("results", 0, False),
    ],
)
def test_a_value_is_taken_as_people_write_it(key, written, read):
    value = getattr(ServerConfig.parse({key: written, "of_another_program": 1}), key)
    assert value == read and isinstance(value, bool) == isinstance(read, bool)


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ({"overrides": {"peek": {"name": []}}}, "overrides.peek.name: Expected `str`, got `array`"),
        ({"args": ["a", None]}, "args.1: Expected `str`, got `null`"),
        ({"type": "s3cret"}, "type: Expected 'stdio', 'http' or 'sse'"),
        ({"max_tools": 0}, "max_tools: Expected `int` >= 1"),
        ({"max_call_sec": math.nan}, "max_call_sec: Expected `float` > 0.0"),
        ({"roots": None}, "roots: Expected `bool`, got `null`"),
        ([], "Expected `object`, got `array`"),
    ],
)
def test_a_mistake_is_named_by_its_place_and_never_quoted(written, said):
    with pytest.raises(Invalid) as caught:
        ServerConfig.parse(written)
    assert str(caught.value) == said


def test_every_mistake_is_found_and_three_are_shown():
    with pytest.raises(Invalid) as caught:
        ClientEntry.parse({"token": {}, "token_sha256": "0" * 64 + "\n", "rules": [{}], "rule": 1})
    assert caught.value.keys == {"token", "token_sha256", "rules", "rule"}
    assert str(caught.value).endswith("; rules.0.action: It is required")


def test_a_newer_peers_fields_pass_through_a_hubs_record_and_the_event_that_holds_it():
    wire = FAILURE | {"fromTheFuture": None, "extra": 1}
    assert Failure.from_wire(wire).to_wire() == wire
    end = {"type": "tool_end", "toolCallId": "c", "toolName": "t", "isError": True, "failure": wire}
    assert ev.parse_event(end).to_wire() == end


@pytest.mark.parametrize("flaw", [{"delivered": "perhaps"}, {"safeToRetry": "true"}, {"kind": "\ud83d"}])
def test_a_malformed_failure_is_refused(flaw):
    with pytest.raises(ValueError):
        Failure.from_wire(FAILURE | flaw)
