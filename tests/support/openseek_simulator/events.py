"""Events on stdout."""

import os
import time

from .jsonl import json_line

_ERRORS = {"turn_failed", "tool_call_decode_error", "compaction_failed", "session_error", "command_error"}
_WARNINGS = {"agent_aborted", "max_steps_exhausted", "steer_dropped", "goal_budget_exhausted"}


class Events:
    def __init__(self, generation: str) -> None:
        self._enveloped = generation == "A"

    def emit(self, event: str, **fields: object) -> None:
        write_stdout(self.line(event, **fields))

    def line(self, event: str, **fields: object) -> bytes:
        if not self._enveloped:
            return json_line({"event": event, **fields})
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        envelope = {"timestamp": now, "level": _level(event), "source": "simulator.mbt:1:1"}
        return json_line({**envelope, "event": event, **fields})


def write_stdout(data: bytes) -> None:
    """Write unbuffered, blocking the whole engine while its reader is behind."""
    unwritten = memoryview(data)
    try:
        while unwritten:
            unwritten = unwritten[os.write(1, unwritten) :]
    except BrokenPipeError:
        os._exit(1)


def _level(event: str) -> str:
    if event in _ERRORS:
        return "ERROR"
    mcp_problem = event.startswith("mcp_") and event != "mcp_tools_registered"
    return "WARN" if event in _WARNINGS or mcp_problem else "INFO"
