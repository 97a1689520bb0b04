"""Serves a client on a pair of descriptors: as lines, or as a JSON-RPC peer."""

import asyncio
from collections.abc import Callable

from trunkline.wire.limits import Limits
from trunkline.wire.lines import Oversized
from trunkline.wire.posix.pipes import LineWriter, UnreadAnswers, read_lines
from trunkline.wire.rpc import Handler, Peer
from trunkline.wire.tasks import Tasks
from trunkline.wire.trace import tap

_LOOK_AGAIN_SEC = 0.2


class LineChannel:
    def __init__(
        self,
        descriptors: tuple[int, int],
        limits: Limits,
        on_line: Callable[[bytes | Oversized], None],
        on_input_end: Callable[[], None],
        on_output_end: Callable[[], None],
        boundary: str = "client",
    ) -> None:
        incoming, outgoing = descriptors
        self.writer = LineWriter(outgoing, on_output_end, tap(boundary, "out"))
        self.reader = read_lines(
            incoming, limits.max_message_bytes, self._receive, on_input_end, tap(boundary, "in")
        )
        self._on_line = on_line
        self._unread = UnreadAnswers()
        self._tasks = Tasks()

    async def wait_closed(self) -> None:
        """Wait until the client has closed both descriptors. A broken output shows only in a write."""
        await self.reader.closed.wait()
        while not self.writer.has_no_reader():
            await asyncio.sleep(_LOOK_AGAIN_SEC)

    def close(self) -> None:
        self.reader.close()
        self.writer.flush()
        self.writer.close()

    def _receive(self, line: bytes | Oversized) -> None:
        self._on_line(line)
        if self._unread.is_one_too_many(self.writer) and not self.reader.paused:
            self.reader.pause()
            self._tasks.start(self._resume_with_room())

    async def _resume_with_room(self) -> None:
        await self.writer.room()
        self.reader.resume()


class Channel(LineChannel):
    def __init__(
        self,
        incoming: int,
        outgoing: int,
        handler: Handler,
        limits: Limits,
        on_end: Callable[[], None],
        boundary: str = "client",
    ) -> None:
        """`on_end` is called when the client closes either descriptor, so perhaps twice."""
        super().__init__((incoming, outgoing), limits, lambda line: None, on_end, on_end, boundary)
        self.peer = Peer(self.writer, handler, limits.max_nesting)
        self._on_line = self.peer.receive
