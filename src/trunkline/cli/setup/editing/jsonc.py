"""Sets or removes one value in JSON with comments, and leaves every other character where it is.

Parsers drop comments and layout, so this splices text. The text must already be known to parse.
"""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from msgspec import Struct

from trunkline.cli.setup.editing.brackets import (
    indent_at,
    indent_from,
    items_in,
    line_break,
    starts_line,
    with_items,
    without_item,
)

_TOKEN = re.compile(r'//[^\r\n]*|/\*.*?\*/|"(?:[^"\\]|\\.)*"|[{}\[\]:,]|[^\s{}\[\]:,/]+', re.DOTALL)
_INDENTED_KEY = re.compile(r'[\r\n]([ \t]+)"')


class _Member(Struct, frozen=True):
    key: str
    key_start: int
    start: int
    end: int


def nested(keys: Sequence[str], value: Any) -> Any:
    return {keys[0]: nested(keys[1:], value)} if keys else value


def set_value(text: str, keys: Sequence[str], value: Any, old: Any = None) -> str:
    if not text.strip():
        text = "{}" + line_break(text)
    return _set_in(text, next(_tokens(text, 0)).start(), keys, value, old)


def remove_value(text: str, keys: Sequence[str]) -> str:
    opening = next(_tokens(text, 0)).start()
    for key in keys[:-1]:
        opening = {it.key: it.start for it in _members(text, opening)[0]}[key]
    for index, member in reversed(list(enumerate(_members(text, opening)[0]))):
        if member.key == keys[-1]:
            text = without_item(text, opening, index, _tokens)
    return text


def _set_in(text: str, opening: int, keys: Sequence[str], value: Any, old: Any) -> str:
    members, closing = _members(text, opening)
    # Of two with one key, hosts read the last.
    member = next((it for it in reversed(members) if it.key == keys[0]), None)
    if member is None:
        return _append(text, opening, members, closing, keys[0], nested(keys[1:], value))
    if keys[1:] and text[member.start] == "{":
        return _set_in(text, member.start, keys[1:], value, old)
    if not keys[1:] and isinstance(old, list) and isinstance(value, list):
        return with_items(text, member.start, old, value, _tokens, lambda it: _render(it, "", None))
    indent = indent_at(text, member.key_start) if starts_line(text, member.key_start) else None
    return text[: member.start] + _render(nested(keys[1:], value), text, indent) + text[member.end :]


def _append(text: str, opening: int, members: list[_Member], closing: int, key: str, value: Any) -> str:
    newline, outer = line_break(text), indent_at(text, opening)
    end = len(text[:closing].rstrip())  # After any comment, which stays beside what it is about.
    is_open_below = starts_line(text, closing)
    if members and not is_open_below:
        added = f" {json.dumps(key)}: {_render(value, text, None)}"
    else:
        has_model = members and starts_line(text, members[-1].key_start)
        indent = indent_at(text, members[-1].key_start) if has_model else outer + _indent_unit(text)
        added = f"{newline}{indent}{json.dumps(key)}: {_render(value, text, indent)}"
        if is_open_below:  # Spaces at the end of that line stay there.
            end += len(indent_from(text, end))
    if not members:
        return text[:end] + added + ("" if is_open_below else newline + outer) + text[end:]
    last = members[-1].end
    if next(_tokens(text, last))[0] == ",":
        return f"{text[:end]}{added},{text[end:]}"
    return f"{text[:last]},{text[last:end]}{added}{text[end:]}"


def _members(text: str, opening: int) -> tuple[list[_Member], int]:
    """Those of the object that opens there, and where it closes."""
    members, (items, closing) = [], items_in(text, opening, _tokens)
    for item in items:
        key, _colon, first = islice(_tokens(text, item.start), 3)
        members.append(_Member(json.loads(key[0]), item.start, first.start(), item.end))
    return members, closing


def _tokens(text: str, start: int) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(text, start) if not token[0].startswith("/"))


def _render(value: Any, text: str, indent: str | None) -> str:
    """In the style of `text`. On one line without an indent, or unless it is an object with more inside."""
    is_table = isinstance(value, dict)
    if indent is None or not (is_table and any(isinstance(it, dict | list) for it in value.values())):
        return json.dumps(value, ensure_ascii=False)
    newline, inner = line_break(text), indent + _indent_unit(text)
    members = (f"{inner}{_render(key, text, None)}: {_render(it, text, inner)}" for key, it in value.items())
    return "{" + newline + f",{newline}".join(members) + newline + indent + "}"


def _indent_unit(text: str) -> str:
    return found[1] if (found := _INDENTED_KEY.search(text)) else "  "
