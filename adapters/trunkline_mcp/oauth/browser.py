"""Sends the user's browser to the authorization server, and catches its redirect on loopback."""

import contextlib
import errno
import threading
import webbrowser
from urllib.parse import parse_qsl, urlsplit

import anyio
from anyio.abc import Listener, SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.stapled import MultiListener

from trunkline.interfaces.errors import ConfigError

HOST = "127.0.0.1"
USUAL_PORT = 47823
"""Tried first, because some authorization servers match even the port of a pre-registered redirect URI."""

# A browser may try either address of localhost, and no other program must get the code there.
_ADDRESSES = {"localhost": (HOST, "::1"), HOST: (HOST,), "::1": ("::1",)}
_MAX_HEAD_BYTES = 65536
_DONE = b"HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\nClose this tab and return to the terminal.\n"
_NOT_FOUND = b"HTTP/1.0 404 Not Found\r\n\r\n"


def _can_listen_at(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme == "http" and parts.hostname in _ADDRESSES and parts.port != 0
    except ValueError:
        return False


async def listen(redirect_uri: str | None) -> Listener[SocketStream]:
    """Raises ConfigError if it cannot listen where `redirect_uri` leads."""
    if redirect_uri:
        return await _listen_at(redirect_uri)
    try:
        return await anyio.create_tcp_listener(local_host=HOST, local_port=USUAL_PORT)
    except OSError:
        return await anyio.create_tcp_listener(local_host=HOST)


async def _listen_at(uri: str) -> Listener[SocketStream]:
    if not _can_listen_at(uri):
        raise ConfigError(
            f"the login cannot receive a redirect to {uri}. Set oauth.callback_port to a port, "
            "or oauth.redirect_uri to an address such as http://localhost:8080/callback"
        )
    parts = urlsplit(uri)
    listeners: list[Listener[SocketStream]] = []
    for address in _ADDRESSES[parts.hostname or ""]:
        try:
            listeners.append(await anyio.create_tcp_listener(local_host=address, local_port=parts.port or 80))
        except OSError as error:
            if not listeners or error.errno == errno.EADDRINUSE:  # Otherwise this machine has no IPv6.
                for listener in listeners:
                    await listener.aclose()
                raise ConfigError(
                    f"the login cannot listen for {uri}: {error.strerror}. "
                    "Close the program that has that port, or change oauth.callback_port"
                ) from None
    return MultiListener(listeners)


async def visit(url: str, state: str, listener: Listener[SocketStream], seconds: float) -> str | None:
    """The path and query that the browser came back with, or None if it did not in time."""
    callback = None

    async def answer(stream: SocketStream) -> None:
        nonlocal callback
        async with stream:
            with contextlib.suppress(
                anyio.IncompleteRead, anyio.DelimiterNotFound, anyio.BrokenResourceError
            ):
                head = await BufferedByteReceiveStream(stream).receive_until(b"\r\n\r\n", _MAX_HEAD_BYTES)
                target = head.decode("latin-1").partition(" ")[2].partition(" ")[0]
                # Any web page can reach this port, so only our own `state` ends the wait.
                if ("state", state) not in parse_qsl(target.partition("?")[2]):
                    await stream.send(_NOT_FOUND)
                    return
                callback = target
                try:
                    await stream.send(_DONE)
                finally:
                    waiting.cancel()

    # Some browsers return only when they are closed.
    threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
    with anyio.move_on_after(seconds) as waiting:
        await listener.serve(answer)
    return callback
