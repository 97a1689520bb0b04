"""The engine's stdin, which the commands that it runs share with it."""

import asyncio
import os
import select
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .jsonl import LINE_LIMIT


class Stdin:
    def __init__(self) -> None:
        self._pauses = 0
        self._unpaused = threading.Event()
        self._unpaused.set()

    @property
    def is_paused(self) -> bool:
        return self._pauses > 0

    def open(self) -> asyncio.StreamReader:
        """Read on a thread, because the event loop cannot watch a regular file or /dev/null."""
        loop = asyncio.get_running_loop()
        reader = asyncio.StreamReader(LINE_LIMIT)

        def pump() -> None:
            # The loop closes first when a line that is not JSON ends the stream.
            with suppress(RuntimeError):
                while chunk := self._read():
                    loop.call_soon_threadsafe(reader.feed_data, chunk)
                loop.call_soon_threadsafe(reader.feed_eof)

        threading.Thread(target=pump, daemon=True).start()
        return reader

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Read nothing meanwhile, so that a command which reads stdin is sure to win the race for it."""
        self._pauses += 1
        self._unpaused.clear()
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self._unpaused.set()

    def _read(self) -> bytes:
        # Never waits inside `read`, where a pause could not stop it.
        while True:
            select.select([0], [], [])
            self._unpaused.wait()
            if select.select([0], [], [], 0)[0]:
                return os.read(0, 1 << 16)
