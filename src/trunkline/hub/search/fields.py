"""Cuts a tool or a query into the words that are searched. A server wrote the tool, so it is bounded."""

import re
import unicodedata
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from trunkline.hub.roster import Route

_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003134f"
_RUN = re.compile(rf"[{_IDEOGRAPHS}]+|[^\W_{_IDEOGRAPHS}]+")
_UNSPACED = re.compile(rf"[{_IDEOGRAPHS}]")
_CASE_CHANGE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")

STOP_WORDS = frozenset(
    """a about am an and any are as at be been being but by can could d did do does for from had has have he
    her here him his how i if in into is it its just let ll m may me might my need of on one or our please
    re s shall she should so some someone something t than that the their them then there these they this
    those to us ve want was we were what when where which who whom why will with would you your
    一下 一个 一条 一些 什么 哪些 这个 那个 帮我 我的 我想 我要 可以 怎么 如何 关于 是否 请问""".split()  # noqa: SIM905
)


def is_unspaced(word: str) -> bool:
    return _UNSPACED.match(word) is not None


def runs_of(text: str) -> list[str]:
    """Stretches of letters and digits, in their own case, cut also where Chinese meets another script."""
    return _RUN.findall(unicodedata.normalize("NFKC", text))


def squashed(name: str) -> str:
    """The same for every way to case and punctuate it."""
    return "".join(runs_of(name)).lower()


def words_of(text: str) -> list[str]:
    """Chinese has no spaces, so each pair of neighbouring characters counts as a word."""
    words = []
    for run in runs_of(text):
        if is_unspaced(run):
            words += [run[start : start + 2] for start in range(len(run) - 1)] or [run]
            continue
        words.append(run.lower())
        # The whole is kept beside its parts: "GitHub" is also written "github".
        if not run.islower() and len(parts := _CASE_CHANGE.split(run)) > 1:
            words += [part.lower() for part in parts]
    return words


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
