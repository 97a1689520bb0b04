"""The withdrawn requests of one transport whose answers are still wanted, as proof that they ran."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from trunkline.wire import rpc

MOST_AWAITED = 64
AWAITED_SEC = 3600
MOST_BYTES = 8 * 1024 * 1024
"""Of their requests, which stay in memory. The newest is awaited whatever its size."""

OnLateReply = Callable[[rpc.Reply], None]


class _Awaited(NamedTuple):
    size: int
    on_reply: OnLateReply
    release: Callable[[], object]
    expiry: asyncio.TimerHandle


class LateReplies:
    """A server that obeys a cancel never answers, so most of these end by a limit. The oldest goes first."""

    def __init__(self) -> None:
        self._awaited: dict[rpc.RequestId, _Awaited] = {}

    def expect(
        self, request_id: rpc.RequestId, size: int, on_reply: OnLateReply, release: Callable[[], object]
    ) -> None:
        """`release` frees whatever the transport holds in order to hear the reply."""
        expiry = asyncio.get_running_loop().call_later(AWAITED_SEC, self._give_up, request_id)
        self._awaited[request_id] = _Awaited(size, on_reply, release, expiry)
        while len(self._awaited) > (1 if self._size() > MOST_BYTES else MOST_AWAITED):
            self._give_up(next(iter(self._awaited)))

    def hear(self, request_id: rpc.RequestId, reply: rpc.Reply) -> None:
        if awaited := self._awaited.get(request_id):
            self._give_up(request_id)
            awaited.on_reply(reply)

    def close(self) -> None:
        for request_id in list(self._awaited):
            self._give_up(request_id)

    def _size(self) -> int:
        return sum(it.size for it in self._awaited.values())

    def _give_up(self, request_id: rpc.RequestId) -> None:
        awaited = self._awaited.pop(request_id)
        awaited.expiry.cancel()
        awaited.release()
