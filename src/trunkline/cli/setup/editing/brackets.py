"""Adds and removes what stands between brackets and commas, which JSON and TOML write alike."""

import json
import re
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from typing import Any

from msgspec import Struct

Tokens = Callable[[str, int], Iterator[re.Match[str]]]
"""Those from a position on, without comments and white space."""

_LINE_BREAK = re.compile(r"\r\n|\n|\r")
_INDENT = re.compile(r"[ \t]*")


class Item(Struct, frozen=True):
    """Of a list, or a key with its value."""

    start: int
    end: int
    comma: int | None
    """The one that follows it."""


def items_in(text: str, opening: int, tokens: Tokens) -> tuple[list[Item], int]:
    """Those of the bracket that opens there, and where it closes."""
    items: list[Item] = []
    depth, start, end = 0, None, 0
    for token in tokens(text, opening + 1):
        if not depth and token[0] in (",", "]", "}"):
            if start is not None:
                items.append(Item(start, end, token.start() if token[0] == "," else None))
            if token[0] != ",":
                return items, token.start()
            start = None
        else:
            depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
            start, end = token.start() if start is None else start, token.end()
    raise ValueError("a bracket is not closed")


def without_item(text: str, opening: int, index: int, tokens: Tokens) -> str:
    """Comments beside it stay."""
    items, _ = items_in(text, opening, tokens)
    item = items[index]
    if item.comma is not None:
        text = text[: item.comma] + text[item.comma + 1 :]
    text = cut(text, item.start, item.end, is_last=item is items[-1])
    if item.comma is None and index and (comma := items[index - 1].comma):
        text = text[:comma] + text[comma + 1 :]
    if len(items) == 1 and (rest := text[opening + 1 :].lstrip())[0] in "]}":
        return text[: opening + 1] + rest
    return text


def cut(text: str, start: int, end: int, *, is_last: bool = False) -> str:
    """With its line, if nothing else is on that, and otherwise with the space on one side."""
    after = end + len(indent_from(text, end))
    if not starts_line(text, start):
        takes_left = is_last or _LINE_BREAK.match(text, after)
        return text[:start].rstrip(" \t") + text[end:] if takes_left else text[:start] + text[after:]
    before = text[: line_start(text, start)]
    if found := _LINE_BREAK.match(text, after):
        return before + text[found.end() :]
    return before.removesuffix("\n").removesuffix("\r") if after == len(text) else text[:start] + text[after:]


def with_items(
    text: str, opening: int, old: list[Any], new: list[Any], tokens: Tokens, render: Callable[[Any], str]
) -> str:
    """Turns the list that opens there from `old` into `new`. Items in both keep their spelling."""
    # From the end, so that of two equal words, the one in a wrap's own flags is the one that comes and goes.
    olds, news = ([json.dumps(it, default=str) for it in reversed(each)] for each in (old, new))
    for kind, *ends in SequenceMatcher(None, olds, news, autojunk=False).get_opcodes():
        if kind != "equal":
            first, stop = len(old) - ends[1], len(old) - ends[0]
            if added := new[len(new) - ends[3] : len(new) - ends[2]]:
                text = _insert(text, opening, stop, ", ".join(map(render, added)), tokens)
            for index in reversed(range(first, stop)):
                text = without_item(text, opening, index, tokens)
    return text


def _insert(text: str, opening: int, index: int, added: str, tokens: Tokens) -> str:
    items, closing = items_in(text, opening, tokens)
    if not items:
        return text[: opening + 1] + added + text[opening + 1 :]
    model, comma = items[min(index, len(items) - 1)], items[index - 1].comma if index else opening
    if comma is None:
        text, comma, closing = f"{text[: model.end]},{text[model.end :]}", model.end, closing + 1
    else:
        added += ","
    following = items[index].start if index < len(items) else closing
    if starts_line(text, following):  # On a line of its own, which parts no comment from its item.
        end = _end_of_line(text, comma + 1)
        return text[:end] + line_break(text) + indent_at(text, model.start) + added + text[end:]
    if index == len(items):
        return f"{text[: comma + 1]} {added}{text[comma + 1 :]}"
    return f"{text[:following]}{added} {text[following:]}"


def _end_of_line(text: str, start: int) -> int:
    """Where only white space and comments follow `start`."""
    found = re.compile(r"(?:(?://|#)[^\r\n]*|/\*.*?\*/|[ \t])*", re.DOTALL).match(text, start)
    return found.end() if found else start


def line_break(text: str) -> str:
    return found[0] if (found := _LINE_BREAK.search(text)) else "\n"


def line_start(text: str, position: int) -> int:
    return max(text.rfind("\n", 0, position), text.rfind("\r", 0, position)) + 1


def starts_line(text: str, position: int) -> bool:
    return not text[line_start(text, position) : position].strip()


def indent_at(text: str, position: int) -> str:
    return indent_from(text, line_start(text, position))


def indent_from(text: str, start: int) -> str:
    return found[0] if (found := _INDENT.match(text, start)) else ""
