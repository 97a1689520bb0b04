"""Carries a session's events to its one reader, which may fall behind, and to the file of `--record`."""

import asyncio
import contextlib
import io
import logging
from collections.abc import Callable
from itertools import count
from pathlib import Path

from trunkline.config.errors import ConfigError
from trunkline.events.text_batch import parted
from trunkline.events.union import Done, Event
from trunkline.store.journal import CleanStream, is_of_hub_call
from trunkline.wire.posix import disk

log = logging.getLogger(__name__)

_MOST_UNREAD = 4096  # For a reader that has yet to begin, or has given up waiting.
# A hub call is sent and answered before its card is drawn, and quick ones share a write to the client.
_CARD_DELAY_SEC = 0.005


class EventStream:
    def __init__(self, on_pressure: Callable[[bool], None]) -> None:
        self.is_backed_up = False
        self.reader_takes_text_batches = False
        self.taps: list[Callable[[Event], None]] = []
        self._on_pressure = on_pressure
        self._events: list[Event] = []
        self._arrived = asyncio.Event()
        self._reader_is_busy = False
        self._ended = False
        self._holds: set[asyncio.Task[None]] = set()

    def put(self, event: Event) -> None:
        for tap in self.taps:
            tap(event)
        if not is_of_hub_call(event):
            self._arrived.set()
        elif not self._events:
            asyncio.get_running_loop().call_later(_CARD_DELAY_SEC, self._arrived.set)
        self._events += [event] if self.reader_takes_text_batches else parted(event)
        if (self._reader_is_busy or len(self._events) > _MOST_UNREAD) and not self.is_backed_up:
            self.is_backed_up = True
            self._on_pressure(True)

    def hold_until(self, work: asyncio.Task[None]) -> None:
        """The reader gets nothing more until this is over."""
        self._holds.add(work)
        work.add_done_callback(self._holds.discard)

    def end(self) -> None:
        self._ended = True
        self._arrived.set()

    async def next_batch(self) -> list[Event] | None:
        """None after the last. The reader counts as busy until it asks again, and may give up waiting."""
        self._reader_is_busy = False
        if self.is_backed_up:
            self.is_backed_up = False
            self._on_pressure(False)
        while not self._events:
            if self._ended:
                return None
            self._arrived.clear()
            await self._arrived.wait()
        while self._holds:
            await asyncio.wait(self._holds)
        batch, self._events, self._reader_is_busy = self._events, [], True
        return batch


class Recording:
    def __init__(self, folder: Path, session_id: str) -> None:
        """A session that is opened again gets a numbered file."""
        names = (f"{session_id}{f'.{number}' if number > 1 else ''}.jsonl" for number in count(1))
        path = self._path = next(folder / name for name in names if not (folder / name).exists())
        self._stream = CleanStream()
        try:
            self._file = io.BufferedWriter(disk.open_private(path, "x"))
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
