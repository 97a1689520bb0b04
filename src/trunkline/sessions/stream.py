"""Carries a session's events to its one reader, and tells the session when that reader is behind."""

import asyncio
from collections.abc import Callable

from trunkline.events.union import Event
from trunkline.sessions.bursts import parted

_MOST_UNREAD = 4096  # For a reader that has yet to begin, or has given up waiting.


class EventStream:
    def __init__(self, on_pressure: Callable[[bool], None]) -> None:
        self.is_backed_up = False
        self.reader_takes_bursts = False
        self.taps: list[Callable[[Event], None]] = []
        self._on_pressure = on_pressure
        self._events: list[Event] = []
        self._arrived = asyncio.Event()
        self._reader_is_busy = False
        self._ended = False

    def put(self, event: Event) -> None:
        for tap in self.taps:
            tap(event)
        if not self._events:
            self._arrived.set()
        self._events += [event] if self.reader_takes_bursts else parted(event)
        if (self._reader_is_busy or len(self._events) > _MOST_UNREAD) and not self.is_backed_up:
            self.is_backed_up = True
            self._on_pressure(True)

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
        batch, self._events, self._reader_is_busy = self._events, [], True
        return batch
