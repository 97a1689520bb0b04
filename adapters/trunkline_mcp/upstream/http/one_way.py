"""Our notifications and answers to a server on HTTP. No call's deadline bounds them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from trunkline.events.record import Json
from trunkline.events.verdict import Reach
from trunkline.wire import codec
from trunkline.wire.tasks import Tasks
from trunkline.wire.trace import tap
from trunkline_mcp.upstream.http.evidence import broken

log = logging.getLogger(__name__)

_PATIENCE_SEC = 30
_MOST_UNTAKEN = 2048
_BACKLOG = 32


class OneWay:
    def __init__(
        self, server: str, post: Callable[[bytes], Awaitable[None]], on_trouble: Callable[[str], None]
    ) -> None:
        self.untaken = Tasks()
        self._server = server
        self._post = post
        self._on_trouble = on_trouble
        self._tap = tap(f"server {server}", "out")
        self._is_dropping = False

    def send_soon(self, message: Json) -> None:
        if len(self.untaken) < _MOST_UNTAKEN:
            self._is_dropping &= bool(self.untaken)
            self.untaken.start(self.send(message))
        elif not self._is_dropping:
            self._is_dropping = True
            log.warning(
                "server %s has not taken %d messages, so more are dropped", self._server, _MOST_UNTAKEN
            )

    async def send(self, message: Json) -> None:
        body = codec.encode_message({"jsonrpc": "2.0", **message})
        if self._tap:
            self._tap(body)
        await self.attempt(self._post(body))

    async def attempt(self, server_request: Awaitable[None]) -> None:
        try:
            async with asyncio.timeout(_PATIENCE_SEC):
                await server_request
        except TimeoutError:
            self._on_trouble(f"it did not accept a message within {_PATIENCE_SEC} s")
        except Exception as error:
            self._on_trouble(broken(error, Reach.SENT).detail)

    def pause_if_grown(self, earlier: int) -> Awaitable[object] | None:
        """Holds up a stream whose questions come faster than their answers are taken."""
        if len(self.untaken) > max(earlier, _BACKLOG):
            return asyncio.wait(list(self.untaken), return_when=asyncio.FIRST_COMPLETED)
        return None
