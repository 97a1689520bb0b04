"""How a front is handed its client.

The runner opens the channel on two descriptors: its own stdin and stdout, or a socket pair in a test. Nothing
is read until the front takes the channel, as lines or as JSON-RPC. When the front returns or is cancelled,
the runner waits briefly for the last writes, and closes it.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio

from trunkline.wire.channel import LineChannel
from trunkline.wire.limits import Limits
from trunkline.wire.lines import Oversized
from trunkline.wire.rpc import Handler, Peer

_LAST_WRITES_SEC = 0.4


class ClientChannel(LineChannel):
    peer: Peer
    """From `take_rpc` on."""

    def __init__(self, descriptors: tuple[int, int], limits: Limits) -> None:
        self._max_nesting = limits.max_nesting
        self._on_input_end: Callable[[], None] = _ignore
        self._on_output_end: Callable[[], None] = _ignore
        super().__init__(
            descriptors, limits, _ignore, lambda: self._on_input_end(), lambda: self._on_output_end()
        )
        self.reader.pause()

    def take_lines(
        self,
        on_line: Callable[[bytes | Oversized], None],
        on_input_end: Callable[[], None],
        on_output_end: Callable[[], None],
    ) -> None:
        self._on_line, self._on_input_end, self._on_output_end = on_line, on_input_end, on_output_end
        self.reader.resume()

    def take_rpc(self, handler: Handler, on_end: Callable[[], None]) -> Peer:
        """`on_end` is called when the client closes either descriptor, so perhaps twice."""
        self.peer = Peer(self.writer, handler, self._max_nesting)
        self.take_lines(self.peer.receive, on_end, on_end)
        return self.peer


@asynccontextmanager
async def open_channel(descriptors: tuple[int, int], limits: Limits) -> AsyncIterator[ClientChannel]:
    """For the runner. The channel owns both descriptors, input first."""
    channel = ClientChannel(descriptors, limits)
    try:
        yield channel
    finally:
        channel.reader.close()
        with anyio.move_on_after(_LAST_WRITES_SEC, shield=True):
            await channel.writer.emptied()
        channel.close()


def _ignore(*_: object) -> None:
    pass
