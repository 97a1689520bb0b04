"""What may be asked of a client, and how a rule's `ask` is put to it. No I/O."""

from trunkline.events.parts import PermissionOption
from trunkline.events.record import Json
from trunkline.text import clip

CANNOT_ASK = (
    "A rule says to ask the user about this tool, but this client does not support elicitation. "
    'To use the tool here, change that rule to "allow".'
)
_MESSAGE_CHARS = 2000
_NEEDS = {"sampling/createMessage": "sampling", "elicitation/create": "elicitation", "roots/list": "roots"}


def can_answer(capabilities: Json, question: Json) -> bool:
    need = _NEEDS.get(str(question.get("method")))
    if need is None:
        return True  # The client knows best what to make of an extension.
    offered, params = capabilities.get(need), question.get("params")
    if need == "elicitation" and isinstance(offered, dict):
        mode = params.get("mode", "form") if isinstance(params, dict) else "form"
        return str(mode) in offered or (mode == "form" and "url" not in offered)
    if need == "sampling" and isinstance(params, dict) and params.keys() & {"tools", "toolChoice"}:
        return isinstance(offered, dict) and "tools" in offered
    return isinstance(offered, dict)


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


def _first(options: list[PermissionOption], kind: str) -> PermissionOption | None:
    return next((option for option in options if option.kind == kind), None)
