"""Each running gateway has a socket in its private folder, and a link to that in the state folder."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from trunkline.app import Gateway
from trunkline.config.folders import state_folder

log = logging.getLogger(__name__)


def folder() -> Path:
    return state_folder() / "gateways"


@contextlib.asynccontextmanager
async def open_door(gateway: Gateway) -> AsyncIterator[None]:
    socket, link = gateway.scratch / "control", folder() / str(os.getpid())
    server = await asyncio.start_unix_server(partial(_serve, gateway), socket)
    try:
        link.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(socket)
    except OSError as error:
        log.info("`trunkline status` will not find this gateway: %s: %s", link, error.strerror)
    try:
        yield
    finally:
        server.close()
        with contextlib.suppress(OSError):
            link.unlink()


async def _serve(gateway: Gateway, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    from trunkline.control.methods import answer

    with contextlib.suppress(ConnectionError, ValueError), contextlib.closing(writer):
        while request := await reader.readline():
            if response := await answer(gateway, request):
                writer.write(response + b"\n")
                await writer.drain()
