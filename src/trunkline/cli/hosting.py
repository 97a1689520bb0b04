"""Runs a gateway as this process: the event loop, logging, signals and exit statuses."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn, TypeVar

import anyio
import click

from trunkline.app import Front, Gateway, Options, find_front, open_gateway
from trunkline.config.model import ConfigError
from trunkline.store.errors import SessionBusy, StoreError
from trunkline.text import inert

_Result = TypeVar("_Result")


class _CleanFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        from trunkline.store.redaction import REDACTOR

        return inert(REDACTOR.text(super().format(record)))


def host(options: dict[str, Any], work: Callable[[Gateway], Awaitable[_Result]]) -> _Result:
    handler = logging.StreamHandler()
    handler.setFormatter(_CleanFormatter("trunkline: %(message)s"))
    logging.basicConfig(handlers=[handler])

    async def main() -> _Result:
        async with open_gateway(Options(**options)) as gateway:
            return await work(gateway)

    try:
        return anyio.run(main, backend_options={"use_uvloop": True})
    except (ConfigError, StoreError) as mistake:
        exit_with(mistake)
    except BrokenPipeError:  # As in `trunkline calls | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(1)


def exit_with(mistake: BaseException) -> NoReturn:
    click.echo(f"trunkline: {inert(str(mistake))}", err=True)
    sys.exit(1 if type(mistake) in (StoreError, SessionBusy) else 2)


def on_stop_signal(react: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, react)


def serve_front(name: str, options: dict[str, Any]) -> None:
    serve_until_stopped(lambda gateway: find_front(name)(gateway), options)


def serve_until_stopped(front: Front, options: dict[str, Any]) -> None:
    async def serve(gateway: Gateway) -> None:
        with anyio.CancelScope() as scope:
            on_stop_signal(scope.cancel)
            await front(gateway)

    host(options, serve)
