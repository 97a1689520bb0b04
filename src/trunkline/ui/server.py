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
import uvicorn

from trunkline.config.model import ConfigError
from trunkline.http_settings import http_settings
from trunkline.store.redaction import REDACTOR
from trunkline.store.store import Store
from trunkline.tokens import OPERATOR_VARIABLE
from trunkline.ui.guard import Guard, choose_token
from trunkline.ui.routes import application


async def serve(store: Store, port: int, *, opens_browser: bool) -> None:
    token = choose_token(os.environ)
    REDACTOR.add([token])
    with _listen(port) as listener, ExitStack() as cleanup:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        entrance = f"{address}#token={quote(os.fsencode(token), safe='')}"  # A fragment is never sent.
        # The operator's own token outlasts this process, so it is not printed.
        is_lasting = token == os.environ.get(OPERATOR_VARIABLE)
        print(f"{address} (sign in with {OPERATOR_VARIABLE})" if is_lasting else entrance, flush=True)
        if opens_browser:
            cleanup.enter_context(_browser_at(entrance))
        server = uvicorn.Server(http_settings(Guard(application(store), token)))
        serving = asyncio.create_task(server.serve([listener]))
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
def _browser_at(entrance: str) -> Iterator[None]:
    """Goes by way of a private file, since every user can read a browser's command line."""
    with tempfile.NamedTemporaryFile("w", prefix="trunkline-", suffix=".html") as file:
        file.write(f'<!doctype html><meta http-equiv="refresh" content="0; url={entrance}">')
        file.flush()
        # Some browsers do not return until they are closed.
        threading.Thread(target=webbrowser.open, args=[Path(file.name).as_uri()], daemon=True).start()
        yield
