"""Sends a response's head and body in one write. uvicorn makes two, which wake the client twice."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class PairingProtocol(HttpToolsProtocol):
    def connection_made(self, transport: Any) -> None:
        super().connection_made(cast(asyncio.Transport, _PairingTransport(transport)))


class _PairingTransport:
    """Holds a write until the next one, or until the event loop's turn ends."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.is_closing = transport.is_closing
        self._transport = transport
        self._soon = asyncio.get_running_loop().call_soon
        self._held: bytes | None = None

    def write(self, data: bytes) -> None:
        if (held := self._held) is None:
            self._held = data
            self._soon(self._release)
        else:
            self._held = None
            self._transport.writelines((held, data))

    def close(self) -> None:
        self._release()
        self._transport.close()

    def _release(self) -> None:
        held, self._held = self._held, None
        if held is not None and not self.is_closing():
            self._transport.write(held)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)
