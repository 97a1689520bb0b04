"""The gateway's own tools: their definitions and their arguments. No I/O."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta

from trunkline.events.record import Json
from trunkline.text import one_line
from trunkline.validation import Invalid, PositiveInt, Written
from trunkline.wire import codec

SEARCH, DESCRIBE, CALL, READ = NAMES = ("search_tools", "describe_tools", "call_tool", "read_result")

_SERVER_LIST_CHARS = 700  # openseek cuts a description at 1,024.
_TEXT: Json = {"type": "string"}
_COUNT: Json = {"type": "integer", "minimum": 1}
_DETAIL: Json = {"type": "string", "enum": ["excerpt", "full"], "description": "full lifts the size limit."}


class Misuse(Exception):
    """The message tells the model how to call the tool instead."""


class _Arguments(Written, frozen=True, kw_only=True):
    detail: Literal["excerpt", "full"] | None = None
    max_chars: PositiveInt | None = None
    max_items: PositiveInt | None = None

    def allowed(self, name: str, ceiling: int | None) -> int | None:
        """What was asked for, which may pass the policy only with `detail`. None is no limit."""
        asked: int | None = getattr(self, name)
        if self.detail == "full" or ceiling is None:
            return asked
        if asked and asked > ceiling:
            raise Misuse(f'{name} may be at most {ceiling}. For more, add "detail": "full".')
        return asked or ceiling


def _parsed(value: Any) -> Any:
    """Models often give an object or a list as JSON text."""
    is_json = isinstance(value, str) and value.lstrip().startswith(("{", "["))
    return codec.decode(value.encode(errors="replace"), 200) if is_json else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value := _parsed(value), str) else value


_MENDS = {"tools": _listed, "arguments": _parsed}


class Search(_Arguments, frozen=True):
    query: str


class Describe(_Arguments, frozen=True):
    tools: list[str]


class CallTool(_Arguments, frozen=True):
    tool: str
    arguments: Json | None = None


class Read(_Arguments, frozen=True):
    ref: str
    offset: Annotated[int, Meta(ge=0)] | None = None
    query: str | None = None
    part: Literal["text", "structuredContent"] | None = None


_Model = TypeVar("_Model", bound=_Arguments)


def read_arguments(model: type[_Model], tool: str, arguments: Json) -> _Model:
    schema, mended = codec.to_text(_SCHEMAS[tool]), dict(arguments)
    for key in _MENDS.keys() & arguments.keys() & {*model.known_keys()}:
        try:
            mended[key] = _MENDS[key](arguments[key])
        except codec.Malformed as error:
            raise wrong_arguments(tool, f"{key}: {error}", schema) from None
    try:
        return model.parse(mended)
    except Invalid as error:
        raise wrong_arguments(tool, str(error), schema) from None


def wrong_arguments(tool: str, cause: str, schema: str) -> Misuse:
    return Misuse(f"{tool} did not run, because its arguments are wrong: {cause}\nIts input schema: {schema}")


def _object(required: str, **properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": [required]}


_SCHEMAS = {
    SEARCH: _object(
        "query",
        query=_TEXT | {"description": "What you want to do, in a few words."},
        max_items=_COUNT,
        detail=_DETAIL,
    ),
    DESCRIBE: _object("tools", tools={"type": "array", "items": _TEXT}, detail=_DETAIL),
    CALL: _object(
        "tool",
        tool=_TEXT | {"description": "As on its card."},
        arguments={"type": "object", "additionalProperties": True},
        max_chars=_COUNT,
        detail=_DETAIL,
    ),
    READ: _object(
        "ref",
        ref=_TEXT,
        offset={"type": "integer", "minimum": 0, "description": "In characters."},
        query=_TEXT | {"description": "Text to find, from offset on."},
        part={"type": "string", "enum": ["text", "structuredContent"]},
        max_chars=_COUNT,
        max_items=_COUNT,
        detail=_DETAIL,
    ),
}


def _definition(name: str, description: str) -> Json:
    hints = {} if name == CALL else {"annotations": {"readOnlyHint": True}}
    return {"name": name, "description": description, "inputSchema": _SCHEMAS[name], **hints}


READ_TOOL = _definition(READ, "Read more of a tool result that was cut short, or find text in it.")


def finders(servers: Iterable[str]) -> list[Json]:
    """The servers' names tell a model what it is worth searching for."""
    names = one_line(", ".join(servers), _SERVER_LIST_CHARS)
    return [
        _definition(
            SEARCH,
            "Find a tool. Many more are available than are listed, so search before you conclude that "
            f"something cannot be done. Returns a short card for each match. The servers: {names}",
        ),
        _definition(DESCRIBE, f"Get the full schemas of tools that {SEARCH} found."),
        _definition(CALL, f"Call a tool that {SEARCH} found."),
    ]
