"""Unix sockets. One that listens is in a private folder, and is bound again if its file is removed."""

import asyncio
import logging
import os
import socket
from collections.abc import Callable
from pathlib import Path

log = logging.getLogger(__name__)

_PAUSE_SEC = 0.25


Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def connect_if_ours(link: Path, limit: int) -> Streams | None:
    """Connect to where `link` leads. None if another user owns that, since anyone can take a freed name."""
    if link.stat().st_uid != os.getuid():
        return None
    return await asyncio.open_unix_connection(link.readlink(), limit=limit)


async def as_streams(connection: socket.socket) -> Streams:
    return await asyncio.open_unix_connection(sock=connection)


def as_descriptors(connection: socket.socket) -> tuple[int, int]:
    """One to read and one to write, which the caller closes. They replace `connection`, even on failure."""
    with connection:
        outgoing = os.dup(connection.fileno())
        return connection.detach(), outgoing


def borrow(fd: int) -> socket.socket:
    """A socket object of our own for a connection that a library holds."""
    return socket.socket(fileno=os.dup(fd))


class Listener:
    def __init__(
        self, folder: Callable[[], Path], name: str, on_connection: Callable[[socket.socket], None]
    ) -> None:
        """It listens from the first `path` on."""
        self._folder = folder
        self._name = name
        self._on_connection = on_connection
        self._loop = asyncio.get_running_loop()
        self._socket: socket.socket | None = None
        self._path: Path | None = None
        self._has_warned = False

    def path(self) -> Path:
        """Where it can be reached now. Connections that are open stay so."""
        path = self._folder() / self._name
        if not (self._socket and path == self._path and path.is_socket()):
            self.close()
            path.unlink(missing_ok=True)
            self._socket, self._path = socket.create_server(str(path), family=socket.AF_UNIX), path
            self._socket.setblocking(False)
            self._listen(self._socket)
        return path

    def close(self) -> None:
        if self._socket:
            self._loop.remove_reader(self._socket.fileno())
            self._socket.close()
            self._socket = None

    def _listen(self, listening: socket.socket) -> None:
        if listening is self._socket:
            self._loop.add_reader(listening.fileno(), self._accept, listening)

    def _accept(self, listening: socket.socket) -> None:
        try:
            self._on_connection(listening.accept()[0])
            self._has_warned = False
        except (BlockingIOError, ConnectionError):
            pass
        except OSError as error:  # Short of descriptors, the socket stays readable, and the loop would spin.
            if not self._has_warned:
                log.warning("The %s socket cannot take a connection for now: %s", self._name, error.strerror)
            self._has_warned = True
            self._loop.remove_reader(listening.fileno())
            self._loop.call_later(_PAUSE_SEC, self._listen, listening)
