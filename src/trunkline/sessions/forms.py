"""An MCP server's elicitation as a `question`, and the user's answer as its result. No I/O."""

from typing import Any

from trunkline.events import union as ev
from trunkline.events.record import Json

CAPABILITIES: Json = {"elicitation": {"form": {}}}

_CONFIRM = "Continue"


def question(request: Json, request_id: str, call_id: str, server: str) -> ev.Question | None:
    """A form that one choice can fill has `choices` too. None if the request is no form."""
    match request:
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
    schema = asked.answer_schema or {}
    if isinstance(value, str):
        fields = _fields(schema)
        is_text = not asked.choices and [field.get("type") for field in fields.values()] == ["string"]
        value = dict.fromkeys(fields, value) if is_text else _fillings(schema).get(value)
    return {"action": "accept", "content": value} if isinstance(value, dict) else {"action": "decline"}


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
    if (
        len(fields) > 1
        and isinstance(required, list)
        and len(needed := [it for it in fields if it in required]) == 1
    ):
        fields = {needed[0]: fields[needed[0]]}
    match list(fields.items()):
        case []:
            return {_CONFIRM: {}}
        case [(name, field)]:
            return {label: {name: value} for label, value in labels(field).items()}
    return {}
