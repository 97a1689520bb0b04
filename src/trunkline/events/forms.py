"""An MCP server's elicitation as a `question`, and the user's answer as its result. No I/O."""

from typing import Any

from trunkline.events import union as ev
from trunkline.events.record import Json

CAPABILITIES: Json = {"elicitation": {"form": {}}}
WITH_URLS: Json = {"elicitation": {"form": {}, "url": {}}}

_CONFIRM = "Continue"
_FIELD = "answer"


def question(request: Json, request_id: str, call_id: str, server: str) -> ev.Question | None:
    """A form that one choice can fill has `choices` too. None if it is neither a form nor a URL."""
    match request:
        case {
            "method": "elicitation/create",
            "params": {"mode": "url", "message": str(text), "url": str(url)},
        }:
            return ev.Question(
                request_id=request_id, tool_call_id=call_id, text=f"{server} asks: {text}", url=url
            )
        case {
            "method": "elicitation/create",
            "params": {"message": str(text), "requestedSchema": dict(schema)},
        }:
            return ev.Question(
                request_id=request_id,
                tool_call_id=call_id,
                text=f"{server} asks: {text}",
                choices=list(_fillings(schema)) or None,
                answer_schema=schema,
            )
    return None


def result(asked: ev.Question, value: object) -> Json:
    """`value` is the whole form, one of the choices, or the text of a form's only field."""
    if asked.url:
        return {"action": "decline" if value is None else "accept"}
    schema = asked.answer_schema or {}
    if isinstance(value, str):
        fields = _fields(schema)
        is_text = not asked.choices and [field.get("type") for field in fields.values()] == ["string"]
        value = dict.fromkeys(fields, value) if is_text else _fillings(schema).get(value)
    return {"action": "accept", "content": value} if isinstance(value, dict) else {"action": "decline"}


def one_field(asked: ev.Question) -> Json:
    """The form for a question that has none."""
    field: Json = {"type": "string", "title": "Answer"}
    field |= {"enum": asked.choices} if asked.choices else {}
    if asked.default and asked.default in (asked.choices or [asked.default]):
        field["default"] = asked.default
    return {"type": "object", "properties": {_FIELD: field}, "required": [_FIELD]}


def value_in(asked: ev.Question, filled: object) -> object:
    """The answer in an elicitation's result. None if it was declined."""
    if not isinstance(filled, dict) or filled.get("action") != "accept":
        return None
    if asked.url:
        return True
    if not isinstance(content := filled.get("content") or {}, dict):
        return None
    return content.get(_FIELD) if asked.answer_schema is None else content


def labels(field: Json) -> dict[str, Any]:
    """The values that a field may take, by the words for them. Empty if it is free."""
    match field:
        case {"type": "boolean"}:
            return {"Yes": True, "No": False}
        case {"oneOf": list(options)} | {"anyOf": list(options)}:
            known = [it for it in options if isinstance(it, dict) and "const" in it]
            pairs = [(it.get("title") or it["const"], it["const"]) for it in known]
        case {"enum": list(values), "enumNames": list(names)} if len(names) == len(values):
            pairs = list(zip(names, values, strict=True))
        case {"enum": list(values)}:
            pairs = [(value, value) for value in values]
        case _:
            return {}
    is_distinct = len({str(label) for label, _ in pairs}) == len(pairs)
    return {str(label) if is_distinct else f"{label} ({value})": value for label, value in pairs}


def _fields(schema: Json) -> dict[str, Json]:
    fields = schema.get("properties")
    return (
        {name: it for name, it in fields.items() if isinstance(it, dict)} if isinstance(fields, dict) else {}
    )


def _fillings(schema: Json) -> dict[str, Json]:
    fields, required = _fields(schema), schema.get("required")
    needed = [it for it in fields if it in required] if isinstance(required, list) else []
    if len(needed) == 1:
        fields = {needed[0]: fields[needed[0]]}
    match list(fields.items()):
        case []:
            return {_CONFIRM: {}}
        case [(name, field)]:
            return {label: {name: value} for label, value in labels(field).items()}
    return {}
