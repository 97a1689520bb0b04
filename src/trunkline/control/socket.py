"""Each running gateway has a socket in its private folder, and a link to that in the state folder."""

import asyncio
import contextlib
import logging
import os
import socket
from collections.abc import Iterator
from pathlib import Path

from trunkline.app import Gateway
from trunkline.config.folders import state_folder
from trunkline.wire.posix.sockets import Listener, as_streams
from trunkline.wire.tasks import Tasks

log = logging.getLogger(__name__)

_CHECK_SEC = 0.5
_MOST_CONNECTIONS = 64
_EXCHANGE_SEC = 60


def folder() -> Path:
    return state_folder() / "gateways"


async def answer_control(gateway: Gateway, request: bytes) -> bytes:
    """Empty for a notification."""
    from trunkline.control.methods import answer  # Slow to import, and most gateways are never asked.

    return await answer(gateway, request)


@contextlib.contextmanager
def serve_control_socket(gateway: Gateway) -> Iterator[None]:
    with contextlib.closing(_ControlSocket(gateway)):
        yield


class _ControlSocket:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._link = folder() / str(os.getpid())
        self._has_warned = False
        self._connections, self._upkeep = Tasks(), Tasks()
        self._listener = Listener(gateway.scratch.path, "control", self._admit)
        self._link_to(self._listener.path())
        self._upkeep.supervise("the control socket", self._keep_open)

    def close(self) -> None:
        self._upkeep.cancel()
        self._connections.cancel()
        self._listener.close()
        with contextlib.suppress(OSError):
            self._link.unlink()

    async def _keep_open(self) -> None:
        """A cleaner may remove the socket, and `trunkline status` then removes the link."""
        while True:
            await asyncio.sleep(_CHECK_SEC)
            self._link_to(self._listener.path())

    def _link_to(self, target: Path) -> None:
        with contextlib.suppress(OSError):
            if self._link.readlink() == target:
                return
        try:
            self._link.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._link.unlink(missing_ok=True)
            self._link.symlink_to(target)
        except OSError as error:
            if not self._has_warned:
                log.info("`trunkline status` will not find this gateway: %s: %s", self._link, error.strerror)
            self._has_warned = True

    def _admit(self, connection: socket.socket) -> None:
        if len(self._connections) < _MOST_CONNECTIONS:
            self._connections.start(self._serve(connection))
        else:
            connection.close()

    async def _serve(self, connection: socket.socket) -> None:
        reader, writer = await as_streams(connection)
        with contextlib.suppress(ConnectionError, TimeoutError, ValueError), contextlib.closing(writer):
            while True:
                async with asyncio.timeout(_EXCHANGE_SEC):
                    if not (request := await reader.readline()):
                        return
                    if response := await answer_control(self._gateway, request):
                        writer.write(response + b"\n")
                        await writer.drain()
