"""Writes a session's events to a file, one JSON object a line."""

import contextlib
import logging
import os
from pathlib import Path

from trunkline.events.union import Done, Event
from trunkline.wire import codec

log = logging.getLogger(__name__)


class Recording:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")

    def write(self, event: Event) -> None:
        if self._file.closed:
            return
        try:
            self._file.write(codec.encode(event.to_wire()) + b"\n")
            if isinstance(event, Done):
                self._file.flush()
        except OSError as error:
            log.error("recording to %s has stopped: %s", self._path, error.strerror)
            self.close()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
