"""Replaces known secrets in whatever is about to be stored or logged."""

import json
import os
import re
from collections.abc import Iterable
from functools import cache
from itertools import takewhile
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import BaseModel

from trunkline.config.secrets import secrets_in
from trunkline.wire import codec

MARK = "[redacted]"

_Value = TypeVar("_Value")
_SHORTEST = 6  # A shorter value would be found all over ordinary text.
_SHORTEST_LINE = 16
_OPENING = 8
# A password may be its server's name, and a name that changes would read as another tool.
_NAMES = {
    "server",
    "tool",
    "tool_name",
    "added",
    "removed",
    "changed",
    "RosterTool.name",
    "SessionState.tools",
}
_CLIPPED = ("…", "\n… and ")


class Redactor:
    def __init__(self) -> None:
        self._by_opening: dict[str, list[str]] = {}
        """Every spelling of every secret, longest first, under its first few characters."""
        self._openings = re.compile("(?!)")
        self._encoded_openings: set[bytes] = set()

    def add(self, secrets: Iterable[str]) -> None:
        for secret in (part for whole in secrets for part in _with_lines(whole)):
            for spelling in _spellings(secret) if len(secret) >= _SHORTEST else ():
                opening = spelling[:_SHORTEST]
                known = self._by_opening.setdefault(opening, [])
                if spelling not in known:
                    known[:] = sorted([*known, spelling], key=len, reverse=True)
                    # The codec escapes what is not ASCII only on its slow path.
                    self._encoded_openings |= {
                        codec.encode(opening)[1:-1],
                        json.dumps(opening)[1:-1].encode(),
                    }
                    self._openings = re.compile("|".join(map(re.escape, self._by_opening)))

    def may_be_in(self, encoded: bytes) -> bool:
        for opening in self._encoded_openings:  # noqa: SIM110  A generator, or `in`, would triple the cost.
            if encoded.find(opening) >= 0:
                return True
        return False

    def text(self, text: str) -> str:
        return self._scan(text, is_whole=True)[0]

    def masked(self, text: str) -> str:
        """Like `text`, but every other character stays at its offset."""
        return self._scan(text, is_whole=True, keeps_length=True)[0]

    def text_so_far(self, text: str) -> tuple[str, str]:
        """For text that goes on: what is safe now, and an ending that may be the start of a secret."""
        return self._scan(text, is_whole=False)

    def value(self, value: _Value) -> _Value:
        """A clean copy of JSON or a record. A record's keys, names and closed vocabularies are left alone."""
        clean: Any = value
        if isinstance(value, str):
            clean = self.text(value)
        elif isinstance(value, list):
            clean = [self.value(item) for item in value]
        elif isinstance(value, dict):
            clean = {self.value(key): self.value(item) for key, item in value.items()}
        elif isinstance(value, BaseModel):
            fixed = _fixed_fields(type(value))
            clean = value.model_copy(update={key: self.value(it) for key, it in value if key not in fixed})
        elif type(value) is int and self.text(str(value)) == MARK:
            clean = 0
        return clean  # type: ignore[no-any-return]

    def encode(self, value: Any) -> bytes:
        encoded = codec.encode(_wire(value))
        return codec.encode(_wire(self.value(value))) if self.may_be_in(encoded) else encoded

    def _scan(self, text: str, *, is_whole: bool, keeps_length: bool = False) -> tuple[str, str]:
        pieces: list[str] = []
        done = at = 0
        while match := self._openings.search(text, at):
            start, spellings = match.start(), self._by_opening[match[0]]
            ahead = text[start : start + len(spellings[0])]
            if not is_whole and any(len(it) > len(ahead) and it.startswith(ahead) for it in spellings):
                return "".join([*pieces, text[done:start]]), text[start:]
            if length := _length_of_secret(text, start, spellings):
                pieces += [text[done:start], MARK.ljust(length, "*")[:length] if keeps_length else MARK]
                done = start + length
            at = max(done, start + 1)
        end = len(text)
        if not is_whole:
            starts = range(max(done, end - _SHORTEST + 1), end)
            end = next((it for it in starts if any(o.startswith(text[it:]) for o in self._by_opening)), end)
        return "".join([*pieces, text[done:end]]), text[end:]


def _length_of_secret(text: str, start: int, spellings: list[str]) -> int:
    for spelling in spellings:
        pairs = zip(spelling, text[start : start + len(spelling)], strict=False)
        shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        # A title or a preview may have cut it short.
        if shared == len(spelling) or (shared >= _OPENING and text.startswith(_CLIPPED, start + shared)):
            return shared
    return 0


def _with_lines(secret: str) -> list[str]:
    """A tool may number the lines of a key, or show only some."""
    lines = (line.strip() for line in secret.splitlines())
    return [secret, *(it for it in lines if len(it) >= _SHORTEST_LINE and not it.startswith("-----"))]


def _spellings(secret: str) -> set[str]:
    """As it is, inside JSON text, and in a URL."""
    in_json = {json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]}
    return {secret, *in_json, quote(secret, safe="", errors="replace")}


def _wire(value: Any) -> Any:
    return value.model_dump(exclude_none=True) if isinstance(value, BaseModel) else value


@cache
def _fixed_fields(model: type[BaseModel]) -> set[str]:
    return {
        name
        for name, field in model.model_fields.items()
        if "Literal[" in str(field.annotation) or _NAMES & {name, f"{model.__name__}.{name}"}
    }


REDACTOR = Redactor()
"""One for the process, as its log is."""
REDACTOR.add(secrets_in(os.environ))
