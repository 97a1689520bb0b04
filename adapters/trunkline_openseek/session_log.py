"""Follows openseek's session log, the only place where a call's arguments appear."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trunkline.wire import codec
from trunkline.wire.limits import Limits
from trunkline.wire.lines import LineSplitter


@dataclass(frozen=True)
class LoggedCall:
    step: int
    """Calls of one model step share this number."""
    id: str
    name: str
    arguments: Any


class TurnEnded:
    pass


LogItem = LoggedCall | TurnEnded


class SessionLog:
    def __init__(self, root: Path, session_id: str, limits: Limits) -> None:
        self._path = root / "sessions" / session_id / f"openseek_session-{session_id}.jsonl"
        self._limits = limits
        self._last_sequence = 0
        self._rewind(None)

    def read_new(self) -> list[LogItem]:
        """Nothing, if there is no log: it appears with the first item, and some set-ups keep none."""
        try:
            with self._path.open("rb") as file:
                status = os.fstat(file.fileno())
                if status.st_ino != self._inode or status.st_size < self._offset:
                    self._rewind(status.st_ino)  # The engine repairs a log by replacing it.
                file.seek(self._offset)
                data = file.read()
        except OSError:
            return []
        self._offset += len(data)
        return [
            item
            for line in self._splitter.feed(data)
            if isinstance(line, bytes)
            for item in self._items(line)
        ]

    def _rewind(self, inode: int | None) -> None:
        self._inode = inode
        self._offset = 0
        self._splitter = LineSplitter(self._limits.max_message_bytes)

    def _items(self, line: bytes) -> list[LogItem]:
        match self._parse(line):
            case {"sequence": int(sequence), "item": item} if sequence > self._last_sequence:
                self._last_sequence = sequence
            case _:
                return []
        match item:
            case {"kind": "terminal"}:
                return [TurnEnded()]
            case {"kind": "assistant", "payload": {"tool_calls": list(calls)} as payload}:
                found = (
                    [] if payload.get("is_replay") is True else [self._call(sequence, call) for call in calls]
                )
                return [call for call in found if call]
        return []

    def _call(self, step: int, call: object) -> LoggedCall | None:
        match call:
            case {"id": str(call_id), "name": str(name), "arguments": str(text)}:
                arguments = self._parse(text.encode(errors="replace"))
                return LoggedCall(step, call_id, name, text if arguments is None else arguments)
        return None

    def _parse(self, text: bytes) -> Any:
        try:
            return codec.decode(text, self._limits.max_nesting)
        except codec.Malformed:
            return None
