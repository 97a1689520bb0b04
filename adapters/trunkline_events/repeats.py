"""Spots what an engine says again of a run or a call that has ended. No I/O."""

from collections import deque

from trunkline.events import union as ev

_REMEMBERED_RUNS = 100


class Repeats:
    def __init__(self) -> None:
        self._ended_runs: deque[str] = deque(maxlen=_REMEMBERED_RUNS)
        self._ended_calls: set[str] = set()

    def has_ended(self, run_id: str | None) -> bool:
        return run_id in self._ended_runs

    def is_repeat(self, event: ev.Event) -> bool:
        """To be asked of every event, in order."""
        if self.has_ended(event.run_id):
            return True
        match event:
            case ev.ToolStart():
                self._ended_calls.discard(event.tool_call_id)
            case ev.ToolEnd() if event.tool_call_id in self._ended_calls:
                return True
            case ev.ToolEnd():
                self._ended_calls.add(event.tool_call_id)
            case ev.Done():
                self._ended_calls.clear()
                if event.run_id:
                    self._ended_runs.append(event.run_id)
        return False
