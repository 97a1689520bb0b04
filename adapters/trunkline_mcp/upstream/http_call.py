"""One request over HTTP, from its making to the one ending that its exchange is told."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from trunkline.events.record import Json
from trunkline.hub.connection import Setback
from trunkline.hub.verdict import Reach
from trunkline.wire import rpc
from trunkline_mcp.upstream.evidence import Evidence
from trunkline_mcp.upstream.transport import Exchange

# A response that is read to its end leaves a connection that can be used again.
_LINGER_SEC = 1.0


@dataclass(eq=False)
class HttpCall:
    id: int
    method: str
    body: bytes
    modern_headers: dict[str, str]
    exchange: Exchange
    notify: Callable[[str, Json], None]
    on_end: Callable[[int], None]
    evidence: Evidence = field(default_factory=Evidence)
    task: asyncio.Task[None] = field(init=False)

    @property
    def reach(self) -> Reach:
        return self.evidence.reach

    @property
    def is_over(self) -> bool:
        return self.evidence.is_final

    def withdraw(self, reason: str) -> Reach:
        if not self.is_over:
            self._end()
            self.task.cancel()
            # Closing its stream cancels a modern request, and nothing may cancel `initialize`.
            if self.reach >= Reach.SENT and not self.modern_headers and self.method != "initialize":
                self.notify("notifications/cancelled", {"requestId": self.id, "reason": reason})
        return self.reach

    def reply(self, reply: rpc.Reply) -> None:
        if not self.is_over:
            self._settle(Reach.HEARD)
            self.exchange.replied(reply)

    def fail(self, setback: Setback) -> None:
        if not self.is_over:
            self._settle(setback.reach)
            self.exchange.failed(setback)

    def _settle(self, reach: Reach) -> None:
        self.evidence.reach = reach
        self._end()
        self.task.get_loop().call_later(_LINGER_SEC, self.task.cancel)

    def _end(self) -> None:
        self.evidence.is_final = True
        self.on_end(self.id)
