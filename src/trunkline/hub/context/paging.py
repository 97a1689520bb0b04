"""Cuts a long text into pieces that fit a limit, each with a note on how to read on. No I/O."""

import math
import re
from dataclasses import dataclass

from trunkline.hub.context.own_tools import READ

_CONTEXT_CHARS = 200
_LONGEST_QUERY = 1000


@dataclass(frozen=True)
class Page:
    piece: str
    note: str
    """Empty for the last piece, and where the limit leaves no room for one."""


def page(text: str, offset: int, limit: int, handle: str, *, at_least: int = 1, aside: str = "") -> Page:
    """`handle` is the arguments that name the text. `at_least` beats the limit. `aside` joins the note."""
    total = len(text)

    def long_note(end: int) -> str:
        onward = f'Read on with {READ} {{{handle}, "offset": {end}}}, or give it a "query" to find text.'
        return f"[Cut: this is characters {offset} to {end} of {total}. {onward}{aside}]"

    def short_note(end: int) -> str:
        return f'[{READ} {{{handle}, "offset": {end}}}]'

    last_note = f"[{aside.strip()}]" if aside else ""
    if total - offset + len(last_note) + bool(last_note) <= limit:
        return Page(text[offset:], last_note)
    for note, least_room in ((long_note, limit // 2), (short_note, 1)):
        room = limit - len(note(total)) - 1  # A client may put a newline between the two.
        if room >= least_room or (note is short_note and at_least > 1):
            end = min(offset + max(room, at_least), total)
            return Page(text[offset:end], note(end) if end < total else "")
    return Page(text[offset : offset + limit], "")


def excerpts(text: str, query: str, offset: int, limit: int | None, most: int | None) -> str:
    """The places that have `query`, whatever its case, or else those that have one of its words."""
    query = query[:_LONGEST_QUERY]
    pattern = re.compile(re.escape(query), re.IGNORECASE)
    if not pattern.search(text, offset) and (words := sorted(query.split(), key=len, reverse=True)):
        pattern = re.compile("|".join(map(re.escape, words)), re.IGNORECASE)
    found: list[str] = []
    onward = '[There are more. Repeat this with "offset": {}.]'
    room = math.inf if limit is None else limit - len(onward.format(len(text)))
    around = int(max(min(_CONTEXT_CHARS, (room - len(query)) / 2 - 20), 0))
    while match := pattern.search(text, offset):
        start, end = max(match.start() - around, offset), min(match.end() + around, len(text))
        excerpt = f"[offset {start}]\n{text[start:end]}\n"
        if found and (len(found) == most or len(excerpt) > room):
            found.append(onward.format(match.start()))
            break
        found.append(excerpt)
        room -= len(excerpt)
        offset = max(match.end(), end - len(query) + 1)  # A match that the excerpt cuts is found again.
    return ("".join(found) or "The result has no such text.")[:limit]
