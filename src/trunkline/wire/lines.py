"""Cuts a byte stream into lines. Only a newline byte ends a line: U+2028 and its kin are text."""

from dataclasses import dataclass

EDGE_BYTES = 256


@dataclass(frozen=True, slots=True)
class Oversized:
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
        *ends, rest = data.split(b"\n")
        lines = [end if not self._size and len(end) <= self._limit else self._complete(end) for end in ends]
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
