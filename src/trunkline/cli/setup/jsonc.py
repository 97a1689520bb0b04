"""Sets one value in JSON with comments, and leaves every other character where it is.

Parsers drop comments and layout, so this splices text. The text must already be known to parse.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jsonyx

_TOKEN = re.compile(r'//[^\r\n]*|/\*.*?\*/|"(?:[^"\\]|\\.)*"|[{}\[\]:,]|[^\s{}\[\]:,/]+', re.DOTALL)
_LINE_BREAK = re.compile(r"\r\n|\n|\r")
_INDENTED_KEY = re.compile(r'[\r\n]([ \t]+)"')
_INDENT = re.compile(r"[ \t]*")


@dataclass(frozen=True)
class _Member:
    key: str
    key_start: int
    start: int
    end: int


def nested(keys: Sequence[str], value: Any) -> Any:
    return {keys[0]: nested(keys[1:], value)} if keys else value


def set_value(text: str, keys: Sequence[str], value: Any) -> str:
    if not text.strip():
        text = "{}" + _line_break(text)
    return _set_in(text, next(_tokens(text, 0)).start(), keys, value)


def _set_in(text: str, opening: int, keys: Sequence[str], value: Any) -> str:
    members, closing = _members(text, opening)
    # Of two with one key, hosts read the last.
    member = next((it for it in reversed(members) if it.key == keys[0]), None)
    if member is None:
        return _append(text, opening, members, closing, keys[0], nested(keys[1:], value))
    if keys[1:] and text[member.start] == "{":
        return _set_in(text, member.start, keys[1:], value)
    indent = _indent_at(text, member.key_start) if _starts_line(text, member.key_start) else None
    return text[: member.start] + _render(nested(keys[1:], value), text, indent) + text[member.end :]


def _append(text: str, opening: int, members: list[_Member], closing: int, key: str, value: Any) -> str:
    line_break, outer = _line_break(text), _indent_at(text, opening)
    end = len(text[:closing].rstrip())  # After any comment, which stays beside what it is about.
    is_open_below = _starts_line(text, closing)
    if members and not is_open_below:
        added = f" {json.dumps(key)}: {_render(value, text, None)}"
    else:
        has_model = members and _starts_line(text, members[-1].key_start)
        indent = _indent_at(text, members[-1].key_start) if has_model else outer + _indent_unit(text)
        added = f"{line_break}{indent}{json.dumps(key)}: {_render(value, text, indent)}"
        if is_open_below:  # Spaces at the end of that line stay there.
            end += len(_indent_from(text, end))
    if not members:
        return text[:end] + added + ("" if is_open_below else line_break + outer) + text[end:]
    last = members[-1].end
    if next(_tokens(text, last))[0] == ",":
        return f"{text[:end]}{added},{text[end:]}"
    return f"{text[:last]},{text[last:end]}{added}{text[end:]}"


def _members(text: str, opening: int) -> tuple[list[_Member], int]:
    """Those of the object that opens there, and where it closes."""
    members, tokens = [], _tokens(text, opening + 1)
    while (key := next(tokens))[0] != "}":
        if key[0] == ",":
            continue
        _colon, first = next(tokens), next(tokens)
        last, depth = first, 0
        while depth := depth + (last[0] in ("{", "[")) - (last[0] in ("}", "]")):
            last = next(tokens)
        members.append(_Member(json.loads(key[0]), key.start(), first.start(), last.end()))
    return members, key.start()


def _tokens(text: str, start: int) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(text, start) if not token[0].startswith("/"))


def _render(value: Any, text: str, indent: str | None) -> str:
    """In the style of `text`. Without an indent, on one line."""
    if indent is None:
        return jsonyx.dumps(value, end="")
    lines = jsonyx.dumps(value, end="", indent=_indent_unit(text), indent_leaves=False)
    return lines.replace("\n", _line_break(text) + indent)


def _line_break(text: str) -> str:
    return found[0] if (found := _LINE_BREAK.search(text)) else "\n"


def _indent_unit(text: str) -> str:
    return found[1] if (found := _INDENTED_KEY.search(text)) else "  "


def _line_start(text: str, position: int) -> int:
    return max(text.rfind("\n", 0, position), text.rfind("\r", 0, position)) + 1


def _starts_line(text: str, position: int) -> bool:
    return not text[_line_start(text, position) : position].strip()


def _indent_at(text: str, position: int) -> str:
    return _indent_from(text, _line_start(text, position))


def _indent_from(text: str, start: int) -> str:
    return found[0] if (found := _INDENT.match(text, start)) else ""
