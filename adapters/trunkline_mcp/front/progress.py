"""Numbers the gateway's heartbeats among a server's own progress, since MCP says that it must increase."""

import math

from trunkline.events.record import Json
from trunkline.interfaces.heartbeat import is_heartbeat

# So small that the server's numbers soon pass ours, and keep their meaning against its total.
_STEP = 1e-6
_LARGEST = 2**53


class ProgressCounter:
    def __init__(self) -> None:
        self._last: float | None = None
        self._has_added = False

    def numbered(self, progress: Json) -> Json:
        """A call that never waited keeps its server's progress untouched."""
        value = progress.get("progress")
        if is_heartbeat(progress):
            self._has_added = True
        elif not isinstance(value, int | float) or abs(value) > _LARGEST:
            return progress
        elif not self._has_added or self._last is None or value > self._last:
            self._last = value
            return progress
        last = self._last
        self._last = 0 if last is None else max(round(last + _STEP, 9), math.nextafter(last, math.inf))
        return progress | {"progress": self._last}
