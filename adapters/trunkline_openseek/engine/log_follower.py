"""Follows openseek's session log, the only place where a call's arguments appear."""

import os
from pathlib import Path
from typing import Any

from msgspec import Struct

from trunkline.events.record import Json
from trunkline.wire import codec
from trunkline.wire.limits import Limits
from trunkline.wire.lines import LineSplitter
from trunkline_openseek.keys import CARD_KEY, CallCard
from trunkline_openseek.log_file import log_path


class LoggedCall(Struct):
    step: int
    """Calls of one model step share this number."""
    id: str
    name: str
    arguments: Any
    began_at: float | None = None
    """The time of the record before it ran: its step's, or the result of the call before."""
    ended_at: float | None = None
    """Set once its result is in the log, which can be far ahead of what has been read from stdout."""
    card: CallCard | None = None
    """Set if a gateway logged it. Such a call has started already, perhaps beside others."""


class TurnEnded:
    pass


LogItem = LoggedCall | TurnEnded


def parse(text: bytes, max_nesting: int) -> Any:
    try:
        return codec.decode(text, max_nesting)
    except codec.Malformed:
        return None


def time_of(record: Json) -> float | None:
    milliseconds = record.get("ts")
    return milliseconds / 1000 if isinstance(milliseconds, int | float) and 0 < milliseconds < 2**53 else None


def note_result(step: list[LoggedCall], call_id: object, at: float | None) -> None:
    waiting = [call for call in step if call.ended_at is None]
    if ended := next((call for call in waiting if call.id == call_id), None):
        ended.ended_at = at
        for call in waiting:
            if call is not ended:
                call.began_at = at


def calls_in(step: int, assistant: Json, at: float | None, max_nesting: int) -> list[LoggedCall]:
    found = []
    for call in calls if isinstance(calls := assistant.get("tool_calls"), list) else ():
        match call:
            case {"id": str(call_id), "name": str(name), "arguments": str(text)}:
                arguments = parse(text.encode(errors="replace"), max_nesting)
                card = CallCard.read(call.get(CARD_KEY))
                found.append(
                    LoggedCall(step, call_id, name, text if arguments is None else arguments, at, card=card)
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
        match record := parse(line, self._limits.max_nesting):
            case {"sequence": int(sequence), "item": item} if sequence > self._last_sequence:
                self._last_sequence, at = sequence, time_of(record)
            case _:
                return []
        match item:
            case {"kind": "terminal"}:
                return [TurnEnded()]
            case {"kind": "assistant", "payload": dict(payload)} if payload.get("is_replay") is not True:
                self._last_step = calls_in(sequence, payload, at, self._limits.max_nesting)
                return [*self._last_step]
            case {"kind": "tool_result", "payload": {"tool_call_id": call_id}}:
                note_result(self._last_step, call_id, at)
        return []
