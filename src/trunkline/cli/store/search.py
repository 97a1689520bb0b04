"""Finds words in a stored session: its title, what was said, and what its calls were given."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from trunkline.events.record import Json
from trunkline.text import one_line

_BEFORE_CHARS = 20
_EXCERPT_CHARS = 70


def excerpt(words: list[str], title: str, events: Iterable[Json]) -> str | None:
    """The text around the first word, if each of them is somewhere in the session, in any case."""
    missing = {re.compile(re.escape(word), re.IGNORECASE): word for word in words}
    found = ""
    for text in chain([title], _texts(events)):
        for pattern in list(missing):
            if (match := pattern.search(text)) and missing.pop(pattern) == words[0]:
                start = max(match.start() - _BEFORE_CHARS, 0)
                found = ("…" if start else "") + one_line(text[start:], _EXCERPT_CHARS)
        if not missing:
            return found
    return None


def _texts(events: Iterable[Json]) -> Iterator[str]:
    said: list[str] = []  # A word may be split over deltas.
    for event in events:
        if event.get("type") == "text_delta":
            said += _strings(event.get("delta"))
        elif event.get("type") in ("text_end", "done"):
            yield "".join(said)
            said = []
        match event:
            case {"type": "run_start", "prompt": {"text": text}} | {"type": "human_input", "text": text}:
                yield from _strings(text)
            case {"type": "tool_start" | "tool_update"}:
                yield from _strings([event.get(key) for key in ("toolName", "label", "args")])
    yield "".join(said)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _strings(part)
