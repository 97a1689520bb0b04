"""Tells a client of changes: a legacy client on its standing stream, a modern one on each of its listens."""

import asyncio
from collections.abc import Callable

from trunkline.events.record import Json
from trunkline.events.roster import ROSTER_KEY, RosterDelta
from trunkline.interfaces.connection import UNADDRESSED
from trunkline.interfaces.hub import ClientHub
from trunkline.interfaces.tools import ToolSource
from trunkline.wire import rpc
from trunkline_mcp import protocol

_RETRY_SEC = 0.25
_MOST_OWED = 10_000


class ToolFeed:
    """Changes to tools alone."""

    def __init__(self, tools: ToolSource, peer: rpc.Peer, listen_id: rpc.RequestId | None = None) -> None:
        self._tools = tools
        self._peer = peer
        self._listen_id = listen_id
        self._unwatch: Callable[[], object] | None = None

    @property
    def is_reading(self) -> bool:
        return not self._peer.writer.is_full

    def start(self) -> None:
        self._unwatch = self._unwatch or self._tools.watch(self)

    def close(self) -> None:
        if self._unwatch:
            self._unwatch()

    def tools_changed(self, delta: RosterDelta | None) -> None:
        params = {"_meta": {ROSTER_KEY: delta.summary()}} if delta else {}
        self.send("notifications/tools/list_changed", params)

    def send(self, method: str, params: Json) -> None:
        if self._listen_id is not None:
            meta = protocol.meta_of(params) | {protocol.SUBSCRIPTION_KEY: self._listen_id}
            params = params | {"_meta": meta}
        self._peer.notify(method, params)


class Feed(ToolFeed):
    """Changes to the `lists` that it names and to the resources in its `subscription`, and logs."""

    def __init__(
        self, hub: ClientHub, peer: rpc.Peer, lists: tuple[str, ...], listen_id: rpc.RequestId | None = None
    ) -> None:
        super().__init__(hub.tools, peer, listen_id)
        self.subscription = hub.subscribe(self)
        self.log_level: str | None = None
        self._lists = lists
        self._is_started = False
        self._owed: dict[tuple[str, str | None], Json] = {}
        """Changes that wait for a client that is not reading. Each kind waits once."""
        self._retry: asyncio.TimerHandle | None = None

    @property
    def _takes_unaddressed(self) -> bool:
        """Only a legacy client does, and they are dropped while it is not reading."""
        return self._listen_id is None and self.is_reading

    def start(self) -> None:
        self._is_started = True
        if "tools" in self._lists:
            super().start()

    def close(self) -> None:
        super().close()
        self.subscription.close()
        if self._retry:
            self._retry.cancel()

    def notified(self, method: str, params: Json) -> None:
        if any(method == f"notifications/{name}/list_changed" for name in self._lists):
            self._owe(method, None, params)
        elif method in UNADDRESSED and self._takes_unaddressed and protocol.is_loud(params, self.log_level):
            self.send(method, params)

    def resource_updated(self, watched: str, updated: str, params: Json) -> None:
        uri = updated if len(self._owed) < _MOST_OWED else watched
        self._owe("notifications/resources/updated", uri, params | {"uri": uri})

    def pass_on(self, method: str, params: Json) -> None:
        """Any notification of a wrapped server. Only the last of each kind waits."""
        if len(self._owed) < _MOST_OWED or self.is_reading:
            self._owe(method, str(params.get("uri")), params)

    def _owe(self, method: str, uri: str | None, params: Json) -> None:
        if self._is_started:
            self._owed[method, uri] = params
            self._flush()

    def _flush(self) -> None:
        if self._retry:
            self._retry.cancel()
        if self.is_reading:
            owed, self._owed, self._retry = self._owed, {}, None
            for (method, _), params in owed.items():
                self.send(method, params)
        else:
            self._retry = asyncio.get_running_loop().call_later(_RETRY_SEC, self._flush)
