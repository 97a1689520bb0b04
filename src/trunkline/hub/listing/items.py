"""Repairs one listed tool, prompt, resource or template to what the official SDKs take in every revision.

They refuse a whole list for one bad field. A bad optional field is dropped and never guessed at, so that
no hint is trusted which the server did not give. An item that needs no repair stays the same object.
"""

import re
from collections.abc import Callable
from datetime import datetime
from typing import Any

from trunkline.events.record import Json
from trunkline.hub.listing import schemas
from trunkline.interfaces.hub import LISTS
from trunkline.text import head

_DEEPEST = 100  # The Python SDK's parser stops at 200, and Ajv's stack not much later.
_SURROGATE = re.compile("[\ud800-\udfff]")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:[0-5]\d)", re.ASCII)

_Repair = Callable[[Any], object]
"""Gives the value as it may be listed, or None to drop it."""


def _if(is_good: Callable[[Any], object]) -> _Repair:
    return lambda value: value if is_good(value) else None


def _one_of(*choices: str) -> _Repair:
    return _if(lambda value: value in choices)


def _each(repair: _Repair) -> _Repair:
    return lambda value: [it for it in map(repair, value) if it is not None] if type(value) is list else None


def _record(fields: dict[str, _Repair], needs: str | None = None) -> _Repair:
    def repair(value: Any) -> Json | None:
        if not isinstance(value, dict) or (needs and not isinstance(value.get(needs), str)):
            return None
        known = {key: fields[key](it) for key, it in value.items() if key in fields}
        return {key: it for key, it in (value | known).items() if it is not None or key not in known}

    return repair


def _is_moment(value: object) -> bool:
    try:
        return isinstance(value, str) and bool(_MOMENT.fullmatch(value) and datetime.fromisoformat(value))
    except ValueError:
        return False


_TEXT, _FLAG, _OBJECT = (_if(schemas.is_a(kind)) for kind in (str, bool, dict))
_ICON = {"mimeType": _TEXT, "sizes": _each(_TEXT), "theme": _one_of("light", "dark")}
_LABELS = {"title": _TEXT, "description": _TEXT}
_COMMON = _LABELS | {"icons": _each(_record(_ICON, needs="src")), "_meta": _OBJECT}
_HINTS = dict.fromkeys(("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"), _FLAG)
_ANNOTATIONS = {
    "audience": _each(_one_of("user", "assistant")),
    "priority": _if(lambda value: type(value) in (int, float) and 0 <= value <= 1),
    "lastModified": _if(_is_moment),
}
_RESOURCE = _COMMON | {
    "name": _TEXT,
    "mimeType": _TEXT,
    "size": _if(lambda value: type(value) in (int, float) and abs(value) < 2**53 and value % 1 == 0),
    "annotations": _record(_ANNOTATIONS),
}
_TOOL = _COMMON | {
    "inputSchema": _OBJECT,
    "outputSchema": _OBJECT,
    "annotations": _record(_HINTS | {"title": _TEXT}),
    "execution": _record({"taskSupport": _one_of("required", "optional", "forbidden")}),
}
_PROMPT = _COMMON | {"arguments": _each(_record(_LABELS | {"required": _FLAG}, needs="name"))}
_FIELDS = {"prompts/list": _PROMPT, "resources/list": _RESOURCE, "resources/templates/list": _RESOURCE}


def repaired_tool(tool: Json) -> tuple[Json, list[str]]:
    """Also says what was wrong."""
    repaired = _with_good_fields(tool, _TOOL)
    repaired["inputSchema"] = schemas.listable(repaired.get("inputSchema", {}))
    changed = [key for key in tool | repaired if key not in repaired or repaired[key] != tool.get(key)]
    notes = [f"its {head(key, 100)} is not valid, and is repaired" for key in changed]
    if "outputSchema" in repaired:
        repaired["outputSchema"], flaw = schemas.compilable(repaired["outputSchema"])
        if flaw:
            del repaired["outputSchema"]
            notes.append(f"its outputSchema is left out, since it has {flaw}")
    return tool if repaired == tool else repaired, notes


def repaired_item(method: str, item: Json) -> Json:
    """A prompt, resource or template, which has the field that identifies it."""
    repaired, id_key = _with_good_fields(item, _FIELDS[method]), LISTS[method][2]
    # A prompt is renamed for clients, and its server must get its own name back.
    repaired["name"] = item["name"] if id_key == "name" else repaired.get("name", repaired[id_key])
    return item if repaired == item else repaired


def nameless(method: str, item: object) -> str:
    """Says that an item is left out, for want of the one field that cannot be made up."""
    id_key = LISTS[method][2] if method in LISTS else "name"
    return f"an item of {method} without a {id_key} is left out: {head(ascii(item), 100)}"


def _with_good_fields(item: Json, fields: dict[str, _Repair]) -> Json:
    repaired = {}
    for key, value in item.items():
        try:
            readable = _readable(value, _DEEPEST)
        except RecursionError:
            continue
        if key not in fields:
            repaired[_readable(key, 1)] = readable
        elif (good := fields[key](readable)) is not None:
            repaired[key] = good
    return repaired


def _readable(value: Any, levels: int) -> Any:
    """Without lone surrogates, which the Python SDK cannot parse. Raises RecursionError past `levels`."""
    if isinstance(value, str):
        return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
    if not isinstance(value, dict | list):
        return value
    if not levels:
        raise RecursionError
    if isinstance(value, list):
        return [_readable(it, levels - 1) for it in value]
    return {_readable(key, 1): _readable(it, levels - 1) for key, it in value.items()}
