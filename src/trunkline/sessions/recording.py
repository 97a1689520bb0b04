"""Writes a session's events to a file, one JSON object a line."""

import contextlib
import logging
import os
from itertools import count
from pathlib import Path

from trunkline.config.model import ConfigError
from trunkline.events.union import Done, Event
from trunkline.sessions.bursts import parted
from trunkline.store.clean_stream import CleanStream

log = logging.getLogger(__name__)


class Recording:
    def __init__(self, folder: Path, session_id: str) -> None:
        """A session that is opened again gets a numbered file."""
        names = (f"{session_id}{f'.{number}' if number > 1 else ''}.jsonl" for number in count(1))
        path = self._path = next(folder / name for name in names if not (folder / name).exists())
        self._stream = CleanStream()
        try:
            self._file = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
        except OSError as error:
            raise ConfigError(
                f"--record {folder}: {error.strerror}. Name a folder you can write to."
            ) from None

    def write(self, event: Event) -> None:
        if self._file.closed:
            return
        try:
            self._file.writelines(line + b"\n" for it in parted(event) for line in self._stream.encode(it))
            if isinstance(event, Done):
                self._file.flush()
        except OSError as error:
            log.error("recording to %s has stopped: %s", self._path, error.strerror)
            self.close()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
