"""Turns what the gateway notes into lines: dated, bounded and redacted."""

import asyncio
import contextlib
import os
import threading
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from trunkline.config.errors import ConfigError
from trunkline.config.folders import working_folder
from trunkline.events.record import Json
from trunkline.interfaces import audit
from trunkline.redaction import REDACTOR
from trunkline.telemetry.auditing.file import AuditFile
from trunkline.text import head
from trunkline.wire.codec import timestamp
from trunkline.wire.tasks import Tasks

MOST_REFUSALS = 20
"""A minute, for each reason, so that a flood of one kind hides no other."""
_WINDOW_SEC = 60
_MOST_NAMED = 20
_LONGEST_TEXT = 1000


class Trail:
    def __init__(self, path: Path) -> None:
        """Raises OSError."""
        self._file = AuditFile(path, _line)
        self._lock = threading.Lock()  # The shared store's work is done in threads.
        self._refusals: dict[str, _Refusals] = {}

    def hear(self, event: str, facts: Json) -> None:
        with self._lock:
            if event != "token_refused" or self._has_room_for(facts):
                self._file.append(_line(event, facts))

    def catch_up(self, now: float) -> None:
        """Says what was left out of each minute that is over, and tries the lines that wait again."""
        with self._lock:
            for reason, refusals in list(self._refusals.items()):
                if now - refusals.began >= _WINDOW_SEC and (facts := self._refusals.pop(reason).left_out()):
                    self._file.append(_line("refusals_omitted", {"reason": reason, **facts}))
            self._file.flush()

    def close(self) -> None:
        self.catch_up(float("inf"))
        self._file.close()

    def _has_room_for(self, refusal: Json) -> bool:
        if refusal["reason"] not in self._refusals:
            self._refusals[refusal["reason"]] = _Refusals()
        return self._refusals[refusal["reason"]].count(refusal)


class _Refusals:
    """One minute's, for one reason. Anyone can cause them, with no token at all."""

    def __init__(self) -> None:
        self.began = time.monotonic()
        self._since = timestamp(time.time())
        self._count = 0
        self._clients: Counter[str] = Counter()
        self._addresses: Counter[str] = Counter()

    def count(self, refusal: Json) -> bool:
        """Whether it gets a line of its own."""
        self._count += 1
        if self._count <= MOST_REFUSALS:
            return True
        for tally, name in (self._clients, refusal.get("client")), (self._addresses, refusal.get("address")):
            if name and (name in tally or len(tally) < _MOST_NAMED):
                tally[name] += 1
        return False

    def left_out(self) -> Json | None:
        if (count := self._count - MOST_REFUSALS) <= 0:
            return None
        return {"count": count, "since": self._since, "clients": self._clients, "addresses": self._addresses}


@contextlib.contextmanager
def auditing(path: Path) -> Iterator[None]:
    """Raises ConfigError."""
    try:
        trail = Trail(working_folder() / path)
    except OSError as error:
        raise ConfigError(f"Cannot open the audit file {path}: {error.strerror}.") from None

    async def keep_up() -> None:
        while True:
            await asyncio.sleep(1)
            trail.catch_up(time.monotonic())

    tasks = Tasks()
    tasks.supervise("keeping the audit file up to date", keep_up)
    audit.listeners.append(trail.hear)
    try:
        yield
    finally:
        audit.listeners.remove(trail.hear)
        tasks.cancel()
        trail.close()


def _line(event: str, facts: Json) -> bytes:
    bounded = {key: _bounded(it) if isinstance(it, str) else it for key, it in facts.items()}
    return (
        REDACTOR.encode({"time": timestamp(time.time()), "pid": os.getpid(), "event": event, **bounded})
        + b"\n"
    )


def _bounded(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{head(text, _LONGEST_TEXT)}…"
