"""A private file of lines that is only appended to. It follows a rotation, and outlasts a full disk."""

import logging
import os
import stat
from collections import deque
from collections.abc import Callable
from pathlib import Path

from trunkline.events.record import Json
from trunkline.wire.posix.disk import AppendedFile
from trunkline.wire.tasks import set_failing

log = logging.getLogger(__name__)

MOST_WAITING_BYTES = 16 * 1024 * 1024
_TASK = "writing the audit file"


class AuditFile:
    def __init__(self, path: Path, make_line: Callable[[str, Json], bytes]) -> None:
        """Raises OSError."""
        self._path = path
        self._make_line = make_line
        self._file = self._open()
        self._least_size = 0
        """Other processes may append too, so only a truncation makes the file smaller than this."""
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = self._lost = 0
        self._is_failing = self._is_torn = False

    def append(self, line: bytes) -> None:
        if self._waiting_bytes > MOST_WAITING_BYTES:
            self.flush()
        if self._waiting_bytes <= MOST_WAITING_BYTES:
            self._hold(line)
            self.flush()
            return
        if not self._lost:
            log.error("The audit file %s still cannot be written, and lines are now being lost.", self._path)
        self._lost += 1

    def flush(self) -> None:
        if not self._waiting:
            return
        try:
            self._follow_rotation()
            while self._waiting:
                self._write(self._waiting[0])
                self._waiting_bytes -= len(self._waiting.popleft())
                if self._lost:  # There is room again, so the gap is marked where it is.
                    self._hold(self._make_line("lines_lost", {"count": self._lost}))
                    self._lost = 0
        except OSError as error:
            set_failing(_TASK, f"{self._path}: {error.strerror}")
            if not self._is_failing:
                text = "The audit file %s cannot be written: %s. Its lines wait in memory."
                log.error(text, self._path, error.strerror)
            self._is_failing = True
        else:
            if self._is_failing:
                set_failing(_TASK, None)
                log.warning("The audit file %s is being written again.", self._path)
            self._is_failing = False

    def close(self) -> None:
        self.flush()
        if self._waiting:
            log.error(
                "%d lines never reached the audit file %s.", len(self._waiting) + self._lost, self._path
            )
        set_failing(_TASK, None)
        self._file.close()

    def _hold(self, line: bytes) -> None:
        self._waiting.append(line)
        self._waiting_bytes += len(line)

    def _write(self, line: bytes) -> None:
        """A line that a full disk cut short is written again whole, on a line of its own."""
        rest = b"\n" + line if self._is_torn else line
        while rest:
            written = self._file.write(rest)
            rest, self._least_size = rest[written:], self._least_size + written
            self._is_torn = bool(rest)

    def _follow_rotation(self) -> None:
        try:
            now = os.stat(self._path)
        except FileNotFoundError:
            now = None
        if now is None or not os.path.samestat(now, self._file.status):
            old, self._file = self._file, self._open()
            old.close()
            now, self._least_size = self._file.status, 0
        if stat.S_ISREG(now.st_mode):
            is_truncated, self._least_size = now.st_size < self._least_size, now.st_size
            self._is_torn = self._is_torn and now.st_size > 0
            if is_truncated:  # Whoever copied it first may have missed its last lines.
                self._waiting.appendleft(line := self._make_line("file_truncated", {}))
                self._waiting_bytes += len(line)

    def _open(self) -> AppendedFile:
        file = AppendedFile(self._path)
        try:
            file.make_private()
        except OSError as error:
            log.warning("The audit file %s cannot be made private: %s.", self._path, error.strerror)
        return file
