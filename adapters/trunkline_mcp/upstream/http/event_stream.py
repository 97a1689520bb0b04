"""Parses server-sent events as the HTML standard says, and leaves their data as bytes. No I/O."""

import codecs
from collections.abc import Iterator
from typing import NamedTuple

_LONGEST_RETRY_DIGITS = 18


class Event(NamedTuple):
    """One without data is still given, for its id or its retry."""

    kind: bytes
    data: bytes
    id: bytes
    retry_ms: int | None


class EventTooLarge(Exception):
    """The stream cannot be read any further."""


class EventParser:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._unfinished = bytearray()
        self._is_first_line = True
        self._is_after_cr = False
        self._fields: dict[bytes, bytes] = {}
        self._data: list[bytes] = []
        self._size = 0

    def feed(self, piece: bytes) -> Iterator[Event]:
        if self._is_after_cr:
            piece = piece.removeprefix(b"\n")
        self._is_after_cr = piece.endswith(b"\r")
        lines = piece.splitlines()
        rest = lines.pop() if lines and not piece.endswith((b"\n", b"\r")) else b""
        if lines and self._unfinished:
            lines[0], self._unfinished = bytes(self._unfinished + lines[0]), bytearray()
        if lines and self._is_first_line:
            lines[0], self._is_first_line = lines[0].removeprefix(codecs.BOM_UTF8), False
        for line in lines:
            if line:
                self._add(line)
            elif self._size:
                yield self._take_event()
        self._unfinished += rest
        if self._size + len(self._unfinished) > self._most_bytes:
            raise EventTooLarge

    def _add(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        if name == b"data":
            self._data.append(value.removeprefix(b" "))
        elif name in (b"event", b"retry") or (name == b"id" and b"\0" not in value):
            self._fields[name] = value.removeprefix(b" ")
        else:
            return
        self._size += len(line)
        if self._size > self._most_bytes:
            raise EventTooLarge

    def _take_event(self) -> Event:
        fields, data = self._fields, self._data
        self._fields, self._data, self._size = {}, [], 0
        retry = fields.get(b"retry", b"").strip()
        return Event(
            fields.get(b"event") or b"message",
            b"\n".join(data),
            fields.get(b"id", b""),
            int(retry[:_LONGEST_RETRY_DIGITS]) if retry.isdigit() else None,
        )
