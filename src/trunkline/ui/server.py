"""Listens on loopback, and leads the user to the page."""

import asyncio
import os
import socket
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

import anyio

from trunkline.config.errors import ConfigError
from trunkline.config.folders import state_folder
from trunkline.interfaces.front import OPERATOR_VARIABLE
from trunkline.redaction import REDACTOR
from trunkline.store.store import Store
from trunkline.ui.guard import Guard, choose_token, lasting_secret
from trunkline.ui.routes import application
from trunkline.wire.http_connections import Connections
from trunkline.wire.http_server import HttpServer
from trunkline.wire.tasks import Tasks

_MOST_CONNECTIONS = 256
_MOST_BUFFERED_BYTES = 16 * 1024 * 1024


async def serve(store: Store, port: int, *, opens_browser: bool) -> None:
    token = choose_token(os.environ)
    REDACTOR.add([token])
    with _listen(port) as listener, ExitStack() as cleanup:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        login_url = f"{address}#token={quote(os.fsencode(token), safe='')}"  # A fragment is never sent.
        # The operator's own token outlasts this process, so it is not printed.
        is_lasting = token == os.environ.get(OPERATOR_VARIABLE)
        print(f"{address} (sign in with {OPERATOR_VARIABLE})" if is_lasting else login_url, flush=True)
        if opens_browser:
            cleanup.enter_context(_browser_at(login_url))
        guarded = Guard(application(store), token, lasting_secret(state_folder() / "page.key"))
        server = HttpServer(guarded, Connections(_MOST_CONNECTIONS, _MOST_BUFFERED_BYTES))
        serving = Tasks().start(server.serve([listener]))
        try:
            await asyncio.wait([serving])
        finally:
            server.should_exit = True
            with anyio.CancelScope(shield=True):
                await serving


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise ConfigError(f"--port {port}: {cause}. Choose another, or leave it out.") from None


@contextmanager
def _browser_at(login_url: str) -> Iterator[None]:
    """Goes by way of a private file, since every user can read a browser's command line."""
    with tempfile.NamedTemporaryFile("w", prefix="trunkline-", suffix=".html") as file:
        file.write(f'<!doctype html><meta http-equiv="refresh" content="0; url={login_url}">')
        file.flush()
        # Some browsers do not return until they are closed.
        threading.Thread(target=webbrowser.open, args=[Path(file.name).as_uri()], daemon=True).start()
        yield
