"""What of a tool is searched. Its server wrote it, so every part is bounded and none need be well formed."""

from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from trunkline.hub.roster import Route
from trunkline.hub.search.words import STOP_WORDS, words_of

_NAME_CHARS = 128
_SUMMARY_CHARS = 200
_TEXT_CHARS = 1500
_SCHEMA_NODES = 200
_REPEATS = 2
"""Saying a word more often than this earns a tool nothing."""


class Fields(NamedTuple):
    """Each holds words, with spaces between."""

    name: str
    server: str
    summary: str
    details: str
    parameters: str

    def words(self) -> set[str]:
        return set(" ".join(self).split())


def fields_of(route: Route) -> Fields:
    definition = route.definition
    annotations = definition.get("annotations")
    title = definition.get("title") or (annotations.get("title") if isinstance(annotations, dict) else None)
    names = [route.tool, route.name.removeprefix(f"{route.member.prefix}__"), title]
    description = _text(definition.get("description"), _TEXT_CHARS).strip()
    summary = _summary_of(description)
    return Fields(
        name=_kept(" ".join(_text(name, _NAME_CHARS) for name in names), 1),
        server=_kept(f"{route.member.name[:_NAME_CHARS]} {route.member.prefix[:_NAME_CHARS]}", 1),
        summary=_kept(summary, _REPEATS),
        details=_kept(description[len(summary) :], _REPEATS),
        parameters=_kept(" ".join(_schema_texts(definition.get("inputSchema")))[:_TEXT_CHARS], _REPEATS),
    )


def _summary_of(description: str) -> str:
    summary = description[:_SUMMARY_CHARS].partition("\n\n")[0]
    cut_in_a_word = len(summary) == _SUMMARY_CHARS and " " in summary
    return summary.rpartition(" ")[0] if cut_in_a_word else summary


def _schema_texts(schema: object) -> Iterator[str]:
    """Breadth first, so that the bounds drop the deepest parts."""
    pending = deque([schema])
    for _ in range(_SCHEMA_NODES):
        if not pending:
            return
        node = pending.popleft()
        if isinstance(node, str):
            yield node[:_SUMMARY_CHARS]
        elif isinstance(node, list):
            pending += node[:_SCHEMA_NODES]
        elif isinstance(node, dict):
            if isinstance(properties := node.get("properties"), dict):
                pending += islice(chain(properties, properties.values()), _SCHEMA_NODES)
            if isinstance(definitions := node.get("$defs") or node.get("definitions"), dict):
                pending += islice(definitions.values(), _SCHEMA_NODES)
            keys = ("description", "enum", "const", "items", "anyOf", "oneOf", "allOf")
            pending += [node[key] for key in keys if key in node]


def _text(value: object, limit: int) -> str:
    return value[:limit] if isinstance(value, str) else ""


def _kept(text: str, repeats: int) -> str:
    said: dict[str, int] = {}
    kept = []
    for word in words_of(text):
        said[word] = said.get(word, 0) + 1
        if said[word] <= repeats and word not in STOP_WORDS:
            kept.append(word)
    return " ".join(kept)
