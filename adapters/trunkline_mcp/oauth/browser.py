"""Sends the user's browser to the authorization server, and catches its redirect on loopback."""

import contextlib
import threading
import webbrowser
from urllib.parse import parse_qsl

import anyio
from anyio.abc import Listener, SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

HOST = "127.0.0.1"
USUAL_PORT = 47823
"""Tried first, because some authorization servers match even the port of a pre-registered redirect URI."""

_MAX_HEAD_BYTES = 65536
_DONE = b"HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\nClose this tab and return to the terminal.\n"
_NOT_FOUND = b"HTTP/1.0 404 Not Found\r\n\r\n"


async def listen() -> Listener[SocketStream]:
    try:
        return await anyio.create_tcp_listener(local_host=HOST, local_port=USUAL_PORT)
    except OSError:
        return await anyio.create_tcp_listener(local_host=HOST)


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
