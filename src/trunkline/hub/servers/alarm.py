"""One timer for many deadlines, which lets answers that have already come be read first."""

import asyncio
import math
from collections.abc import Callable
from time import monotonic

_GRAIN_SEC = 0.005
_LATE_SEC = 0.05
_GRACE_SEC = 0.5
_MOST_GRACES = 2


class Alarm:
    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._timer: asyncio.TimerHandle | None = None
        self.due = math.inf

    def ring_by(self, due: float) -> None:
        """`due` is on `time.monotonic`."""
        if due < self.due:
            self.cancel()
            self.due = due
            self._wait_until(max(due, monotonic() + _GRAIN_SEC), _MOST_GRACES)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
        self.due = math.inf

    def _wait_until(self, moment: float, graces: int) -> None:
        wait = max(moment - monotonic(), _GRAIN_SEC)
        self._timer = asyncio.get_running_loop().call_later(wait, self._wake, moment, graces)

    def _wake(self, moment: float, graces: int) -> None:
        now = monotonic()
        if now < moment:  # uvloop counts from the start of its turn, which may have been before a pause.
            self._wait_until(moment, graces)
        elif graces and now - moment > _LATE_SEC:  # The gateway was paused or busy, and read nothing.
            self._wait_until(now + _GRACE_SEC, graces - 1)
        else:
            self.due = math.inf
            self._ring()
