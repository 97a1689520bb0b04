"""Checks a message that the gateway sent against its own ACP definition."""

import json
from functools import cache
from pathlib import Path

from acp import schema
from jsonschema_rs import Draft202012Validator
from pydantic import TypeAdapter

_OFFICIAL = (
    Path(__file__).parents[2] / "conformance/node_modules/@agentclientprotocol/sdk/schema/v1/schema.json"
)
_PARAMS = {
    "auth/status_update": "AuthStatusUpdateNotification",
    "session/update": "SessionNotification",
    "session/request_permission": "RequestPermissionRequest",
    "elicitation/create": "CreateElicitationRequest",
    "fs/read_text_file": "ReadTextFileRequest",
    "fs/write_text_file": "WriteTextFileRequest",
    "terminal/create": "CreateTerminalRequest",
    "terminal/release": "ReleaseTerminalRequest",
    "terminal/wait_for_exit": "WaitForTerminalExitRequest",
    "elicitation/complete": "CompleteElicitationNotification",
    "$/cancel_request": "CancelRequestNotification",
}
_RESULTS = {
    "auth/status": "AuthStatusResponse",
    "logout": "LogoutResponse",
    "initialize": "InitializeResponse",
    "session/new": "NewSessionResponse",
    "session/prompt": "PromptResponse",
    "session/load": "LoadSessionResponse",
    "session/resume": "ResumeSessionResponse",
    "session/list": "ListSessionsResponse",
    "session/close": "CloseSessionResponse",
    "session/delete": "DeleteSessionResponse",
    "session/set_title": "SetSessionTitleResponse",
    "session/set_mode": "SetSessionModeResponse",
    "session/set_config_option": "SetSessionConfigOptionResponse",
    "session/fork": "NewSessionResponse",
    "authenticate": "AuthenticateResponse",
}


def check_message(message, answers):
    """`answers` is the method of the request that a result belongs to."""
    assert message["jsonrpc"] == "2.0"
    if message.get("method", "").startswith("_"):
        return
    if "method" in message:
        part, definition = "params", _PARAMS[message["method"]]
    elif "error" in message:
        part, definition = "error", "Error"
    elif answers.startswith("_") or answers == "session/set_model":
        return
    else:
        part, definition = "result", _RESULTS[answers]
    assert set(message) <= {"jsonrpc", "id", "method", part}
    # `models` is older than the schema, and is passed on for the agents that still have it.
    body = {key: it for key, it in message[part].items() if key != "models"}
    # The SDK drops unknown keys and mends bad values. An exact round trip shows that it did neither.
    model = _sdk_model(definition)
    again = model.dump_python(model.validate_python(body), by_alias=True, exclude_unset=True)
    if "url" in again:
        again["url"] = str(again["url"])
    for read, sent in zip(again.get("authMethods", ()), body.get("authMethods", ()), strict=True):
        if "type" not in sent:  # The schema's default kind, which the SDK reads as a terminal.
            read.pop("type", None)
    assert again == body
    if _OFFICIAL.exists():
        _official_validator(definition).validate(body)


@cache
def _sdk_model(definition):
    return TypeAdapter(getattr(schema, definition))


@cache
def _official_validator(definition):
    """Compiled, since some tests check 20,000 messages and would spend most of their time here."""
    definitions = json.loads(_OFFICIAL.read_text())["$defs"]
    return Draft202012Validator({"$defs": definitions, "$ref": f"#/$defs/{definition}"})
