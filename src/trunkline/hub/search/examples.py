"""A person names the very file or page that they mean, and a tool's definition only says "file" or "url"."""

import re
from collections.abc import Container

from trunkline.hub.search.words import squashed

_TOKEN = re.compile(r"[\w~./\\][\w~./\\:?=&%#-]*\w", re.ASCII)
_EXTENSION = re.compile(r"\w\.([a-z][a-z0-9]{1,3})$")
_LIBRARY = re.compile(r"[A-Z]\w+\.js")
_DOMAINS = frozenset({"com", "org", "net", "io", "dev", "ai", "cn", "edu", "gov"})


def with_kinds_for_examples(query: str, tool_names: Container[str]) -> tuple[str, list[str]]:
    """Gives `Open file md` and `notes.md` for `Open notes.md`. A tool's name, squashed, is no example."""
    examples = []

    def replace(token: re.Match[str]) -> str:
        if kind := squashed(token[0]) not in tool_names and _kind_of(token[0]):
            examples.append(token[0])
        return f" {kind} " if kind else token[0]

    return _TOKEN.sub(replace, query), examples


def _kind_of(token: str) -> str | None:
    if "://" in token or token.startswith("www."):
        return "url"
    if found := _EXTENSION.search(token):
        return None if found[1] in _DOMAINS or _LIBRARY.fullmatch(token) else f"file {found[1]}"
    return "file directory" if token.startswith(("/", "~/", "./", "../")) else None
