"""Cuts a byte stream into lines, and reads the edges of one that is past a limit. Only a newline ends one."""

import json
import re
from typing import Any

from msgspec import Struct

EDGE_BYTES = 256


class Oversized(Struct, frozen=True):
    """A line past the limit. Its two edges are kept, since they may tell whose message it was."""

    head: bytes
    tail: bytes
    size: int
    limit: int

    def explain(self) -> str:
        return f"a message of {self.size} bytes is past the limit of {self.limit} (limits.max_message_bytes)"


class LineSplitter:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._partial = bytearray()
        self._size = 0

    def feed(self, data: bytes) -> list[bytes | Oversized]:
        lines: list[Any] = data.split(b"\n")
        rest = lines.pop()
        if self._size or len(data) > self._limit:
            lines = [
                end if not self._size and len(end) <= self._limit else self._complete(end) for end in lines
            ]
        if rest:
            self._keep(rest)
        return lines

    def finish(self) -> list[bytes | Oversized]:
        """The last line, if the stream ended without a newline."""
        return [self._complete(b"")] if self._size else []

    def _keep(self, piece: bytes) -> None:
        self._size += len(piece)
        self._partial += piece
        if self._size > self._limit:
            del self._partial[EDGE_BYTES:-EDGE_BYTES]

    def _complete(self, end: bytes) -> bytes | Oversized:
        self._keep(end)
        line, size = bytes(self._partial), self._size
        self._partial, self._size = bytearray(), 0
        if size > self._limit:
            return Oversized(line[:EDGE_BYTES], line[-EDGE_BYTES:], size, self._limit)
        return line


# Only members that touch the outer braces are read, so an "id" inside the payload cannot mislead.
_MEMBER = rb'\s*"(\w+)"\s*:\s*("[^"\\\x00-\x1f\x80-\xff]*"|0|-?[1-9]\d*)\s*'
_LEADING = re.compile(rb"\s*\{((?:%s,)*)" % _MEMBER)
_TRAILING = re.compile(rb"((?:,%s)+)\}\s*$" % _MEMBER)


def outer_members(head: bytes, tail: bytes) -> dict[str, Any]:
    """The short top-level members at the two edges of a message."""
    runs = [match[1] for match in (_LEADING.match(head), _TRAILING.search(tail)) if match]
    return {key.decode(): json.loads(value) for run in runs for key, value in re.findall(_MEMBER, run)}
