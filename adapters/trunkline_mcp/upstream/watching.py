"""Keeps a server sending its changes and its log, in the way of its era."""

import asyncio
import contextlib
from collections.abc import Collection

import anyio

from trunkline.events.record import Json
from trunkline.hub.connection import Asker
from trunkline.wire import rpc
from trunkline.wire.process import within
from trunkline_mcp.protocol import CHANGING_LISTS
from trunkline_mcp.upstream.own_requests import Unanswered, ask, modern_meta
from trunkline_mcp.upstream.transport import Listener, Transport

_PATIENCE_SEC = 2
_LONGEST_PAUSE_SEC = 8


def _offers(capabilities: Json, capability: str, feature: str) -> bool:
    return isinstance(group := capabilities.get(capability), dict) and group.get(feature) is True


class LegacyWatch:
    """List changes come unasked. Each resource and the log level take a request."""

    def __init__(self, transport: Transport, listener: Listener, capabilities: Json) -> None:
        self._transport = transport
        self._listener = listener
        self._capabilities = capabilities
        self._uris: set[str] = set()
        self._log_level: str | None = None

    async def set(self, uris: Collection[str], log_level: str | None) -> None:
        wanted = set(uris) if _offers(self._capabilities, "resources", "subscribe") else set()
        requests = [("resources/subscribe", {"uri": uri}) for uri in wanted - self._uris]
        requests += [("resources/unsubscribe", {"uri": uri}) for uri in self._uris - wanted]
        if log_level and log_level != self._log_level and "logging" in self._capabilities:
            requests.append(("logging/setLevel", {"level": log_level}))
        self._uris, self._log_level = wanted, log_level
        await asyncio.gather(*(self._try(method, params) for method, params in requests))

    def close(self) -> None:
        pass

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
        self._has_gap = False
        self._listening: asyncio.Task[None] | None = None

    async def set(self, uris: Collection[str], log_level: str | None) -> None:
        wanted: Json = {f"{name}ListChanged": True for name in self._lists}
        if uris and _offers(self._capabilities, "resources", "subscribe"):
            wanted["resourceSubscriptions"] = sorted(uris)
        if wanted == self._filter:
            return
        earlier, self._filter, self._acknowledged = self._listening, wanted, asyncio.Event()
        self._listening = asyncio.create_task(self._listen(wanted)) if wanted else None
        try:
            await within(
                _PATIENCE_SEC if wanted else 0, self._acknowledged
            )  # No change falls between the two.
        finally:
            if earlier:
                earlier.cancel()

    def close(self) -> None:
        if self._listening:
            self._listening.cancel()

    async def _listen(self, wanted: Json) -> None:
        params = {"notifications": wanted, "_meta": modern_meta(Asker())}
        pause = 0.25
        while self._transport.is_open:
            try:
                await ask(self._transport, self._listener, "subscriptions/listen", params)
            except Unanswered as failure:
                if failure.code == rpc.METHOD_NOT_FOUND:
                    self._acknowledged.set()
                    return
            pause = 0.5 if self._acknowledged.is_set() else min(pause * 2, _LONGEST_PAUSE_SEC)
            self._acknowledged.set()  # Nobody is to wait for a stream that has ended.
            self._acknowledged = asyncio.Event()
            await anyio.sleep(pause)
            self._has_gap = True

    def acknowledge(self) -> None:
        self._acknowledged.set()
        if self._has_gap:  # Anything may have changed while no stream was open.
            self._has_gap = False
            for name in self._lists:
                self._listener.notified(f"notifications/{name}/list_changed", {})
