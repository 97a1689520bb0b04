"""A JSON-RPC peer that serves a client on a pair of descriptors."""

import asyncio
from collections.abc import Callable

from trunkline.wire.limits import Limits
from trunkline.wire.lines import Oversized
from trunkline.wire.pipes import LineWriter, read_lines
from trunkline.wire.rpc import Handler, Peer

# Answers can pile up only if the client sends requests and does not read. A few are let through, so that
# a client that is merely behind can still cancel.
_MOST_LINES_WHILE_FULL = 1024


class Channel:
    def __init__(
        self,
        incoming: int,
        outgoing: int,
        handler: Handler,
        limits: Limits,
        on_end: Callable[[], None],
    ) -> None:
        """`on_end` is called when the client closes either descriptor, so perhaps twice."""
        self.writer = LineWriter(outgoing, on_end)
        self.peer = Peer(self.writer, handler, limits.max_nesting)
        self._reader = read_lines(incoming, limits.max_message_bytes, self._receive, on_end)
        self._lines_while_full = 0
        self._resuming: asyncio.Task[None] | None = None

    def close(self) -> None:
        self._reader.close()
        self.writer.flush()
        self.writer.close()

    def _receive(self, line: bytes | Oversized) -> None:
        self.peer.receive(line)
        self._lines_while_full = self._lines_while_full + 1 if self.writer.is_full else 0
        if self._lines_while_full > _MOST_LINES_WHILE_FULL and not self._reader.paused:
            self._reader.pause()
            self._resuming = asyncio.create_task(self._resume_with_room())

    async def _resume_with_room(self) -> None:
        await self.writer.room()
        self._reader.resume()
