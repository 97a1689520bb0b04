"""Tells real age from a jump of the clock, so that no jump empties the store or frees a key.

The clock is compared with the machine's uptime, which cannot be set. Whatever more it gained is a jump. So is
the time that the machine was off, since nothing tells the two apart. A jump is left out of an age until a
whole lifetime has passed since: by then, all that came before it is truly that old.
"""

import contextlib
import time
from pathlib import Path
from typing import NamedTuple

from trunkline.wire import codec
from trunkline.wire.posix import disk

_UPTIME = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # It counts the time spent suspended.
_SMALLEST_JUMP_SEC = 2
_SAVE_EVERY_SEC = 600
_HOUR_SEC = 3600
_MOST_JUMPS = 5000


def uptime() -> float:
    return time.clock_gettime(_UPTIME)


class _Reading(NamedTuple):
    wall: float
    uptime: float
    passed: float
    """The time that is known to have passed since the first reading."""
    jumps: list[tuple[float, float]]
    """For each hour that had jumps forwards: `passed` at its last, and their sum."""


class Clock:
    """Gateways share their readings through a file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._last: _Reading | None = None

    def watch(self) -> None:
        """Before a time is stored, so that the clock's return from a jump back is seen. It is cheap."""
        last = self._last
        if last is None or abs(time.time() - last.wall - uptime() + last.uptime) > _SMALLEST_JUMP_SEC:
            self._read()

    def now_for(self, lifetime_sec: float) -> float:
        """The time by which to judge whether something that lasts so long has lapsed."""
        now = self._read()
        return now.wall - sum(size for at, size in now.jumps if at > now.passed - lifetime_sec)

    def _read(self) -> _Reading:
        saved, wall, up = self._load(), time.time(), uptime()
        last = saved or self._last or _Reading(wall, up, 0, [])
        gained = wall - last.wall
        ticked = up - last.uptime if up >= last.uptime else up  # After a restart, it was at least this long.
        elapsed = max(min(ticked, gained), 0)
        passed, jumps = last.passed + elapsed, list(last.jumps)
        if (jump := gained - elapsed) > _SMALLEST_JUMP_SEC:
            if jumps and jumps[-1][0] // _HOUR_SEC == passed // _HOUR_SEC:
                jump += jumps.pop()[1]
            jumps.append((passed, jump))
        now = self._last = _Reading(wall, up, passed, jumps[-_MOST_JUMPS:])
        is_steady = up >= last.uptime and abs(gained - ticked) <= _SMALLEST_JUMP_SEC
        if not (saved and is_steady and elapsed < _SAVE_EVERY_SEC):
            self._save(now)
        return now

    def _load(self) -> _Reading | None:
        try:
            wall, up, passed, jumps = codec.decode(self._path.read_bytes(), 3)
            return _Reading(float(wall), float(up), float(passed), [(float(a), float(b)) for a, b in jumps])
        except (OSError, TypeError, ValueError):
            return None

    def _save(self, reading: _Reading) -> None:
        """If it fails, the next reading finds the same jump again."""
        with contextlib.suppress(OSError):
            # Synced, since a power cut is when clocks go wrong.
            disk.write_whole(self._path, codec.encode(list(reading)), is_synced=True)
