"""The difference between two texts, as lines in which the changed words are marked. No I/O.

A line has a `sign`, its `number` if that is known, and `pieces`, each a sign and a text. Besides " ", "-" and
"+", a line's sign can be "~" for an old and a new line in one, and "@" for a gap.
"""

import json
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import zip_longest

from trunkline.events.record import Json
from trunkline.text import visible

Piece = tuple[str, str]

_WORD = re.compile(r"\w+|.", re.DOTALL)
_MOST_COMPARISONS = 100_000
_LONGEST_TWICE_SHOWN = 160


def lines_between(old: str, new: str, first_line: int | None) -> list[Json]:
    """`first_line` is where both texts begin."""
    before, after = _lines(old), _lines(new)

    def line(sign: str, index: int, pieces: list[Piece]) -> Json:
        return {"sign": sign, "number": first_line and first_line + index, "pieces": pieces}

    def changed(olds: range, news: range) -> Iterator[Json]:
        added: list[Json] = []
        for i, j in zip_longest(olds, news):
            pieces = None if i is None or j is None else _words_between(before[i], after[j])
            if pieces and len(after[j]) > _LONGEST_TWICE_SHOWN:
                yield from (*added, line("~", j, pieces))
                added = []
                continue
            if i is not None:
                yield line("-", i, [it for it in pieces or [(" ", before[i])] if it[0] != "+"])
            if j is not None:
                added.append(line("+", j, [it for it in pieces or [(" ", after[j])] if it[0] != "-"]))
        yield from added

    found: list[Json] = []
    for group in SequenceMatcher(None, before, after).get_grouped_opcodes():
        if found:
            found.append({"sign": "@", "pieces": []})
        for tag, i1, i2, j1, j2 in group:
            if tag == "equal":
                found += (line(" ", j, [(" ", after[j])]) for j in range(j1, j2))
            else:
                found += changed(range(i1, i2), range(j1, j2))
    return found


def held_lines(before: Json | None, after: Json) -> list[Json]:
    """Between two definitions of a tool, with JSON's escape for every character that cannot be seen."""

    def text_of(definition: Json) -> str:
        lines = json.dumps(definition, indent=2, ensure_ascii=False, sort_keys=True).split("\n")
        return "\n".join(map(visible, lines))

    return lines_between("" if before is None else text_of(before), text_of(after), None)


def _lines(text: str) -> list[str]:
    """`splitlines` would also count a form feed, and so differ from an editor."""
    return text.removesuffix("\n").split("\n") if text else []


def _shared_start(one: list[str], other: list[str]) -> int:
    most = min(len(one), len(other))
    return next((n for n in range(most) if one[n] != other[n]), most)


def _words_between(old: str, new: str) -> list[Piece] | None:
    """None if they have too little in common for marks to help."""
    before, after = _WORD.findall(old), _WORD.findall(new)
    head = _shared_start(before, after)
    tail = _shared_start(before[head:][::-1], after[head:][::-1])
    olds, news = before[head : len(before) - tail], after[head : len(after) - tail]
    steps = (
        SequenceMatcher(None, olds, news, autojunk=False).get_opcodes()
        if len(olds) * len(news) <= _MOST_COMPARISONS
        else [("replace", 0, len(olds), 0, len(news))]
    )
    runs = [(" ", before[:head])]
    for tag, i1, i2, j1, j2 in steps:
        runs += [(" ", olds[i1:i2])] if tag == "equal" else [("-", olds[i1:i2]), ("+", news[j1:j2])]
    runs.append((" ", before[len(before) - tail :]))
    pieces = [(sign, "".join(words)) for sign, words in runs if words]
    shared = sum(len(text.strip()) for sign, text in pieces if sign == " ")
    return pieces if shared * 3 >= min(len(old.strip()), len(new.strip())) else None
