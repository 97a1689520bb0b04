"""How a server's question, or a request for permission, is put to a client. No I/O."""

import secrets

from trunkline.events.hub_parts import PermissionOption
from trunkline.events.record import Json
from trunkline.text import clip

_READING_SEC = 1
_MESSAGE_CHARS = 2000


def for_legacy_client(question: Json) -> Json:
    """Before 2026-07-28, a request to open a URL had an id, and the SDKs refuse one without."""
    match question:
        case {"method": "elicitation/create", "params": dict({"mode": "url"}) as params}:
            return question | {"params": {"elicitationId": secrets.token_hex(16), **params}}
    return question


def elicitation(message: str, schema: Json) -> Json:
    params = {"message": clip(message, _MESSAGE_CHARS), "requestedSchema": schema}
    return {"method": "elicitation/create", "params": params}


def permission(message: str, options: list[PermissionOption]) -> Json:
    choice: Json = {
        "type": "string",
        "title": "Permission",
        "enum": [option.option_id for option in options],
        "enumNames": [option.name for option in options],
    }
    if once := _first(options, "allow_once"):
        choice["default"] = once.option_id
    return elicitation(message, {"type": "object", "properties": {"choice": choice}})


def choice_in(response: Json, options: list[PermissionOption]) -> PermissionOption | None:
    match response.get("result"):
        case {"action": "accept", "content": {"choice": picked}}:
            return next((option for option in options if option.option_id == picked), None)
        case {"action": "accept"}:
            return _first(options, "allow_once")
        case {"action": "decline"}:
            return _first(options, "reject_once")
    return None


def is_unseen(response: Json, after_sec: float) -> bool:
    """Whether the host declined by itself, as it has if nobody had the time to read the question."""
    match response.get("result"):
        case {"action": "decline"}:
            return after_sec < _READING_SEC
    return False


def _first(options: list[PermissionOption], kind: str) -> PermissionOption | None:
    return next((option for option in options if option.kind == kind), None)
