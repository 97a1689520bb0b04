"""Keeps a server sending its changes and its log, in the way of its era."""

import asyncio
import contextlib
from collections.abc import Collection
from functools import partial

import anyio

from trunkline.events.record import Json
from trunkline.interfaces.connection import Requester
from trunkline.wire import rpc
from trunkline.wire.posix.process import within
from trunkline.wire.tasks import Tasks
from trunkline_mcp.protocol import CHANGING_LISTS
from trunkline_mcp.upstream.transport import Listener, Transport, Unanswered, ask, modern_meta

_PATIENCE_SEC = 2
_LONGEST_PAUSE_SEC = 5
_CATCH_UP_PAUSE_SEC = 3  # Some servers end their stream all the time, and have us poll.


def _offers(capabilities: Json, capability: str, feature: str) -> bool:
    return isinstance(group := capabilities.get(capability), dict) and group.get(feature) is True


def _announce_gap(listener: Listener, lists: Collection[str], uris: Collection[str]) -> None:
    """Anything may have changed while no stream was open."""
    for name in lists:
        listener.notified(f"notifications/{name}/list_changed", {})
    for uri in sorted(uris):
        listener.notified("notifications/resources/updated", {"uri": uri})


class LegacyWatch:
    """List changes come unasked. Each resource and the log level take a request."""

    def __init__(self, transport: Transport, listener: Listener, capabilities: Json) -> None:
        self._transport = transport
        self._listener = listener
        self._capabilities = capabilities
        self._uris: set[str] = set()
        self._log_level: str | None = None
        self._tasks = Tasks()
        self._tasks.supervise("catching up with a server", self._catch_up)

    async def set(self, uris: Collection[str], log_level: str | None) -> None:
        wanted = set(uris) if _offers(self._capabilities, "resources", "subscribe") else set()
        requests = [("resources/subscribe", {"uri": uri}) for uri in wanted - self._uris]
        requests += [("resources/unsubscribe", {"uri": uri}) for uri in self._uris - wanted]
        if log_level and log_level != self._log_level and "logging" in self._capabilities:
            requests.append(("logging/setLevel", {"level": log_level}))
        self._uris, self._log_level = wanted, log_level
        await asyncio.gather(*(self._try(method, params) for method, params in requests))

    def close(self) -> None:
        self._tasks.cancel()

    async def _catch_up(self) -> None:
        # Servers announce new tools without having said that they would, and a needless relist shows nowhere.
        lists = [
            it for it in CHANGING_LISTS if it == "tools" or _offers(self._capabilities, it, "listChanged")
        ]
        while True:
            await self._transport.reconnected.wait()
            self._transport.reconnected.clear()
            _announce_gap(self._listener, lists, self._uris)
            await anyio.sleep(_CATCH_UP_PAUSE_SEC)

    async def _try(self, method: str, params: Json) -> None:
        with contextlib.suppress(Unanswered), anyio.move_on_after(_PATIENCE_SEC):
            await ask(self._transport, self._listener, method, params)


class ModernWatch:
    """One `subscriptions/listen` request stays open, and is replaced when its filter changes."""

    def __init__(self, transport: Transport, listener: Listener, capabilities: Json) -> None:
        self._acknowledged = asyncio.Event()
        self._transport = transport
        self._listener = listener
        self._capabilities = capabilities
        self._lists = [name for name in CHANGING_LISTS if _offers(capabilities, name, "listChanged")]
        self._filter: Json = {}
        self._has_gap = self._is_refused = False
        self._stream = anyio.CancelScope()
        self._stream_id: object = None
        self._tasks = Tasks()
        self._listening: asyncio.Task[None] | None = None

    @property
    def hears_of_tools(self) -> bool:
        return "tools" in self._lists and not self._is_refused

    async def set(self, uris: Collection[str], log_level: str | None) -> None:
        wanted: Json = {f"{name}ListChanged": True for name in self._lists}
        if uris and _offers(self._capabilities, "resources", "subscribe"):
            wanted["resourceSubscriptions"] = sorted(uris)
        if wanted == self._filter:
            return
        earlier, self._filter, self._acknowledged = self._listening, wanted, asyncio.Event()
        listen = partial(self._listen, wanted)
        self._listening = self._tasks.supervise("listening to a server", listen) if wanted else None
        try:
            await within(
                _PATIENCE_SEC if wanted else 0, self._acknowledged
            )  # No change falls between the two.
        finally:
            if earlier:
                earlier.cancel()

    def close(self) -> None:
        self._tasks.cancel()

    async def _listen(self, wanted: Json) -> None:
        params = {"notifications": wanted, "_meta": modern_meta(Requester())}
        pause = 0.25
        while self._transport.is_open:
            try:
                with anyio.CancelScope() as self._stream:
                    await ask(self._transport, self._listener, "subscriptions/listen", params)
            except Unanswered as failure:
                if failure.code == rpc.METHOD_NOT_FOUND:
                    self._is_refused = True
                    self._acknowledged.set()
                    return
            pause = 0.5 if self._acknowledged.is_set() else min(pause * 2, _LONGEST_PAUSE_SEC)
            self._acknowledged.set()  # Nobody is to wait for a stream that has ended.
            self._acknowledged = asyncio.Event()
            self._has_gap = True
            await anyio.sleep(pause)

    def cancelled(self, request_id: object) -> None:
        """On stdio, this is how a server ends a listen, which it need not answer."""
        is_last_acknowledged = rpc.own_id(request_id) == self._stream_id
        if self._stream_id is None or is_last_acknowledged == self._acknowledged.is_set():
            self._stream.cancel()

    def acknowledge(self, stream_id: object) -> None:
        self._stream_id = rpc.own_id(stream_id)
        self._acknowledged.set()
        if self._has_gap:
            self._has_gap = False
            _announce_gap(self._listener, self._lists, self._filter.get("resourceSubscriptions", ()))
