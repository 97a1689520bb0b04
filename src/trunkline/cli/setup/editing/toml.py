"""Sets or removes one value in TOML, and leaves every other character where it is.

tomlkit counts the comment above a table as part of the table before it, and would remove it with that one.
So it only spells values here. The text must already be known to parse.
"""

import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import tomlkit
from msgspec import Struct

from trunkline.cli.setup.editing.brackets import (
    cut,
    indent_at,
    items_in,
    line_break,
    line_start,
    with_items,
    without_item,
)
from trunkline.cli.setup.editing.jsonc import nested
from trunkline.config.hosts.host import Keys

_STRING = r'''"""(?:[^\\]|\\.)*?"{3,5}|\'\'\'.*?'{3,5}|"(?:[^"\\]|\\.)*"|'[^']*\''''
_TOKEN = re.compile(
    rf"""#[^\r\n]*|{_STRING}|[{{}}\[\],=]|\d+-\d+-\d+ \d[^\s\]}},#]*|[^\s{{}}\[\],=#"']+""", re.DOTALL
)
_REST_OF_LINE = re.compile(r"[^\r\n]*")


class _Statement(Struct, frozen=True):
    table: Keys
    keys: Keys
    """From the top."""
    start: int
    value: int | None
    """Where it starts. A table's header has none."""
    end: int


def set_value(text: str, keys: Sequence[str], value: Any, old: Any = None) -> str:
    keys, statements = tuple(keys), list(_statements(text))
    if (holder := _holder(statements, keys)) and holder.value is not None:
        return _set_in(text, holder, keys, value, old)
    if _beneath(statements, keys):
        return set_value(remove_value(text, keys), keys, value)
    for draft in _with_statement(text, statements, keys, value):
        with suppress(tomllib.TOMLDecodeError):  # A table can be added to only in the way that it was begun.
            tomllib.loads(draft)
            return draft
    return text


def remove_value(text: str, keys: Sequence[str]) -> str:
    keys, statements = tuple(keys), list(_statements(text))
    holder = _holder(statements, keys)
    while holder and holder.value is not None and holder.keys != keys:
        members = _members(text, holder)
        if inside := _beneath(members, keys):
            return remove_value(without_item(text, holder.value, members.index(inside[-1]), _tokens), keys)
        holder = _holder(members, keys)
    for it in reversed(_beneath(statements, keys)):
        above = text[: line_start(text, it.start)]
        text = cut(text, it.start, it.end)
        gap = re.search(r"(?<=\n)\r?\n\Z", above) if it.value is None else None
        if gap and len(text) >= len(above):  # The empty line that set the table off.
            text = text[: gap.start()] + text[gap.end() :]
    return text


def _holder(statements: list[_Statement], keys: Keys) -> _Statement | None:
    """The one whose value is that of `keys`, or an inline table around it."""
    return next((it for it in statements if it.value is not None and it.keys == keys[: len(it.keys)]), None)


def _beneath(statements: list[_Statement], keys: Keys) -> list[_Statement]:
    return [it for it in statements if it.keys[: len(keys)] == keys]


def _set_in(text: str, pair: _Statement, keys: Keys, value: Any, old: Any) -> str:
    start, rest = pair.value or 0, keys[len(pair.keys) :]
    if not rest and isinstance(old, list) and isinstance(value, list):
        return with_items(text, start, old, value, _tokens, _render)
    if not rest or text[start] != "{":
        return text[:start] + _render(nested(rest, value)) + text[pair.end :]
    members = _members(text, pair)
    if holder := _holder(members, keys):
        return _set_in(text, holder, keys, value, old)
    end, comma = (members[-1].end, ", ") if members else (start + 1, "")
    return text[:end] + comma + _spell(rest, value) + text[end:]


def _with_statement(text: str, statements: list[_Statement], keys: Keys, value: Any) -> Iterator[str]:
    """The ways to add it, the best first."""
    newline = line_break(text)
    gap = "" if not text else newline if text.endswith("\n") else newline * 2
    appended = text + gap + tomlkit.dumps(nested(keys, value)).replace("\n", newline)
    if _has_header(value):  # In the middle, a new table would part the next one from its comment.
        yield appended
    for last in reversed(_beneath(statements, keys[:-1])):
        if last.table == keys[: len(last.table)] and (rest := _REST_OF_LINE.match(text, last.end)):
            added = newline + indent_at(text, last.start) + _spell(keys[len(last.table) :], value)
            yield text[: rest.end()] + added + text[rest.end() :]
            break
    yield _spell(keys, value) + newline + text if len(keys) == 1 else appended


def _has_header(value: Any) -> bool:
    return isinstance(value[0] if isinstance(value, list) and value else value, dict)


def _statements(text: str) -> Iterator[_Statement]:
    table: Keys = ()
    end = 0
    while first := next(_tokens(text, end), None):
        if first[0] == "[":
            end = items_in(text, first.start(), _tokens)[1] + 1
            table = _keys(text[first.start() : end].strip("[]"))
            yield _Statement(table, table, first.start(), None, end)
        else:
            yield (pair := _pair(text, table, first.start()))
            end = pair.end


def _members(text: str, pair: _Statement) -> list[_Statement]:
    return [_pair(text, pair.keys, it.start) for it in items_in(text, pair.value or 0, _tokens)[0]]


def _pair(text: str, table: Keys, start: int) -> _Statement:
    tokens = _tokens(text, start)
    equals, value = next(it for it in tokens if it[0] == "="), next(tokens)
    end = items_in(text, value.start(), _tokens)[1] + 1 if value[0] in ("[", "{") else value.end()
    return _Statement(table, (*table, *_keys(text[start : equals.start()])), start, value.start(), end)


def _keys(dotted: str) -> Keys:
    keys, inner = [], tomllib.loads(f"{dotted} = {{}}")
    while inner:
        [(key, inner)] = inner.items()
        keys.append(key)
    return tuple(keys)


def _tokens(text: str, start: int) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(text, start) if not token[0].startswith("#"))


def _spell(keys: Keys, value: Any) -> str:
    return f"{'.'.join(tomlkit.key(it).as_string() for it in keys)} = {_render(value)}"


def _render(value: Any) -> str:
    """On one line."""
    if isinstance(value, dict):
        return "{ " + ", ".join(_spell((key,), it) for key, it in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_render, value))}]"
    return str(tomlkit.item(value).as_string())
