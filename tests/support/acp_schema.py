"""Checks a message that the gateway sent against its own ACP definition."""

import json
import os
from functools import cache
from pathlib import Path

from acp import schema
from jsonschema import Draft202012Validator

_PARAMS = {
    "session/update": "SessionNotification",
    "session/request_permission": "RequestPermissionRequest",
    "$/cancel_request": "CancelRequestNotification",
}
_RESULTS = {
    "initialize": "InitializeResponse",
    "session/new": "NewSessionResponse",
    "session/prompt": "PromptResponse",
}


def check_message(message, answers):
    """`answers` is the method of the request that a result belongs to."""
    assert message["jsonrpc"] == "2.0"
    if "method" in message:
        part, definition = "params", _PARAMS[message["method"]]
    elif "error" in message:
        part, definition = "error", "Error"
    else:
        part, definition = "result", _RESULTS[answers]
    assert set(message) <= {"jsonrpc", "id", "method", part}
    body = message[part]
    # The SDK drops unknown keys and mends bad values. An exact round trip shows that it did neither.
    parsed = getattr(schema, definition).model_validate(body)
    assert parsed.model_dump(by_alias=True, exclude_unset=True) == body
    if official := os.environ.get("ACP_SCHEMA"):
        _official_validator(official, definition).validate(body)


@cache
def _official_validator(path, definition):
    definitions = json.loads(Path(path).read_text())["$defs"]
    return Draft202012Validator({"$defs": definitions, "$ref": f"#/$defs/{definition}"})
