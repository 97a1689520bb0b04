"""Requests to run a program outside the sandbox."""

import asyncio
import os

from .events import Events
from .options import Options


class Approvals:
    def __init__(self, options: Options, events: Events) -> None:
        self._options = options
        self._events = events
        self._prefix = f"ap-{os.urandom(4).hex()}" if options.generation == "C" else "ap"
        self._count = 0
        self._open: dict[str, asyncio.Future[str]] = {}
        self._closed = False

    async def request(self, tool_name: str, body: str) -> bool:
        if self._options.approval == "never":
            return False
        self._count += 1
        request_id = f"{self._prefix}-{self._count}"
        detail = "run this program outside the sandbox"
        self._events.emit("approval_requested", id=request_id, tool_name=tool_name, detail=detail, body=body)
        outcome = "cancelled"
        try:
            if self._options.approval == "always":
                outcome = "allowed_once"
            elif not self._closed:
                self._open[request_id] = asyncio.get_running_loop().create_future()
                outcome = await self._open[request_id]
        finally:
            self._open.pop(request_id, None)
            self._events.emit("approval_resolved", id=request_id, outcome=outcome)
        return outcome == "allowed_once"

    def settle(self, request_id: str, outcome: str) -> None:
        if (answer := self._open.get(request_id)) and not answer.done():
            answer.set_result(outcome)

    def input_ended(self) -> None:
        # Generation B has no such step: it waits for ever for an answer that cannot come.
        if self._options.generation == "C":
            self._closed = True
            for request_id in self._open:
                self.settle(request_id, "cancelled")
