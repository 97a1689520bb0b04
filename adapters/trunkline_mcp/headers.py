"""The HTTP headers in which revision 2026-07-28 mirrors parts of a request's body."""

import base64
import re
from collections.abc import Iterator

from trunkline.events.record import Json
from trunkline.text import head

_ANNOTATION = "x-mcp-header"
_OPENING, _CLOSING = "=?base64?", "?="
_NAME_KEYS = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_MIRRORED_TYPES = ("string", "integer", "boolean")
_HOLD_VALUES = ("const", "default", "enum", "examples")
_HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")

_Path = tuple[str, ...]


def encode_value(text: str) -> str:
    if text.isascii() and text.isprintable() and text == text.strip() and not _is_wrapped(text):
        return text
    return f"{_OPENING}{base64.b64encode(text.encode(errors='surrogatepass')).decode()}{_CLOSING}"


def decode_value(header: str) -> str:
    """Raises ValueError if the header is malformed."""
    if not (header.isascii() and header.replace("\t", " ").isprintable()):
        raise ValueError("the value has characters that a header may not carry")
    if not _is_wrapped(header):
        return header
    payload = header[len(_OPENING) : -len(_CLOSING)]
    return base64.b64decode(payload, validate=True).decode(errors="surrogatepass")


def name_of(method: str, params: Json) -> str | None:
    """What `Mcp-Name` mirrors, not yet encoded."""
    name = params.get(_NAME_KEYS[method]) if method in _NAME_KEYS else None
    return name if isinstance(name, str) else None


def param_headers(input_schema: Json, arguments: Json) -> dict[str, str]:
    """The encoded `Mcp-Param-*` headers of a call."""
    headers = {}
    for path, schema in _annotated(input_schema):
        if path and _is_token(schema[_ANNOTATION]) and (text := _text_at(path, arguments)) is not None:
            headers[f"Mcp-Param-{schema[_ANNOTATION]}"] = encode_value(text)
    return headers


def header_flaw(input_schema: Json) -> str | None:
    """Why the schema's `x-mcp-header` annotations are invalid, if they are."""
    taken = set()
    for path, schema in _annotated(input_schema):
        name = schema[_ANNOTATION]
        subject = f"{_ANNOTATION} {head(repr(name), 100)}"
        if not path:
            return f'{subject} is not on a property that is reached through "properties" alone'
        if not _is_token(name):
            return f"{subject} is not a legal header name"
        if not _can_be_mirrored(schema.get("type")):
            return f"{subject} is on a property that is not a string, an integer or a boolean"
        if name.lower() in taken:
            return f"{subject} is used twice"
        taken.add(name.lower())
    return None


def _is_wrapped(text: str) -> bool:
    return text.startswith(_OPENING) and text.endswith(_CLOSING)


def _is_token(name: object) -> bool:
    return isinstance(name, str) and _TOKEN.fullmatch(name) is not None


def _can_be_mirrored(declared: object) -> bool:
    types = [each for each in (declared if isinstance(declared, list) else [declared]) if each != "null"]
    return bool(types) and all(each in _MIRRORED_TYPES for each in types)


def _annotated(schema: object, path: _Path | None = ()) -> Iterator[tuple[_Path | None, Json]]:
    """Each annotated schema, with its path if only `properties` keys lead to it."""
    if isinstance(schema, list):
        for member in schema:
            yield from _annotated(member, None)
    elif isinstance(schema, dict):
        if _ANNOTATION in schema:
            yield path, schema
        for keyword, value in schema.items():
            if keyword in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
                for name, member in value.items():
                    inner = (*path, name) if keyword == "properties" and path is not None else None
                    yield from _annotated(member, inner)
            elif keyword not in _HOLD_VALUES and isinstance(value, dict | list):
                yield from _annotated(value, None)


def _text_at(path: _Path, value: object) -> str | None:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    match value:
        case bool():
            return "true" if value else "false"
        case float() if value.is_integer():
            return str(int(value))
        case str() | int() | float():
            return str(value)
    return None
