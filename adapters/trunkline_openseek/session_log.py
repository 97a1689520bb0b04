"""Follows openseek's session log, the only place where a call's arguments appear."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trunkline.events.record import Json
from trunkline.sessions.line_engine import flag_value
from trunkline.wire import codec
from trunkline.wire.limits import Limits
from trunkline.wire.lines import LineSplitter
from trunkline_openseek.keys import CARD_KEY
from trunkline_openseek.log_file import DEFAULT_ROOT, log_path


@dataclass
class LoggedCall:
    step: int
    """Calls of one model step share this number."""
    id: str
    name: str
    arguments: Any
    has_run: bool = False
    """Its result is in the log, which can be far ahead of what has been read from stdout."""
    card: Json | None = None
    """Set if a gateway logged it. Such a call has started already, perhaps beside others."""


class TurnEnded:
    pass


LogItem = LoggedCall | TurnEnded


def session_root(argv: list[str], env: Mapping[str, str], cwd: Path) -> Path | None:
    """None if the user wants no sessions kept."""
    root = flag_value(argv, "--session-root") or env.get("OPENSEEK_SESSION_ROOT")
    return None if not root and "--no-session" in argv else cwd / (root or DEFAULT_ROOT)


def parse(text: bytes, max_nesting: int) -> Any:
    try:
        return codec.decode(text, max_nesting)
    except codec.Malformed:
        return None


def calls_in(step: int, assistant: Json, max_nesting: int) -> list[LoggedCall]:
    found = []
    for call in calls if isinstance(calls := assistant.get("tool_calls"), list) else ():
        match call:
            case {"id": str(call_id), "name": str(name), "arguments": str(text)}:
                arguments = parse(text.encode(errors="replace"), max_nesting)
                card = call[CARD_KEY] if isinstance(call.get(CARD_KEY), dict) else None
                found.append(
                    LoggedCall(step, call_id, name, text if arguments is None else arguments, card=card)
                )
    return found


class SessionLog:
    def __init__(self, root: Path, session_id: str, limits: Limits) -> None:
        self._path = log_path(root, session_id)
        self._limits = limits
        self._last_sequence = 0
        self._last_step: list[LoggedCall] = []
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
        match parse(line, self._limits.max_nesting):
            case {"sequence": int(sequence), "item": item} if sequence > self._last_sequence:
                self._last_sequence = sequence
            case _:
                return []
        match item:
            case {"kind": "terminal"}:
                return [TurnEnded()]
            case {"kind": "assistant", "payload": dict(payload)} if payload.get("is_replay") is not True:
                self._last_step = calls_in(sequence, payload, self._limits.max_nesting)
                return [*self._last_step]
            case {"kind": "tool_result", "payload": {"tool_call_id": call_id}}:
                for call in self._last_step:
                    call.has_run |= call.id == call_id
        return []
