"""Runs a gateway as this process: the event loop, logging, signals and exit statuses."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, NoReturn, TypeVar

import anyio
import click

from trunkline import plugins, telemetry
from trunkline.app import Front, Gateway, Options, open_gateway
from trunkline.cli.garbage import keep_collecting
from trunkline.config.model import ConfigError
from trunkline.control.doors import open_door
from trunkline.store.errors import SessionBusy, StoreError
from trunkline.text import inert
from trunkline.wire import trace

_Result = TypeVar("_Result")


class _CleanFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        from trunkline.store.redaction import REDACTOR

        return inert(REDACTOR.text(super().format(record)))


def host(options: dict[str, Any], work: Callable[[Gateway], Awaitable[_Result]]) -> _Result:
    handler = logging.StreamHandler()
    handler.setFormatter(_CleanFormatter("trunkline: %(message)s"))
    # A library's debugging would log headers and bodies.
    handler.addFilter(lambda it: it.levelno >= logging.WARNING or it.name.startswith("trunkline"))
    logging.basicConfig(handlers=[handler])
    options = dict(options)
    if level := options.pop("log_level", None):
        logging.getLogger().setLevel(level.upper())
        for name in list(logging.root.manager.loggerDict):  # A command may have quietened some.
            logging.getLogger(name).setLevel(logging.NOTSET)
    trace_path = options.pop("trace", None)

    async def main() -> _Result:
        if trace_path:
            from trunkline.cli.tracing import TraceFile

            trace.recorder = TraceFile(trace_path).record
        with telemetry.exporting():
            async with open_gateway(Options(**options)) as gateway:
                return await work(gateway)

    try:
        return anyio.run(main, backend_options={"use_uvloop": True})
    except (ConfigError, StoreError) as mistake:
        exit_with(mistake)
    except BrokenPipeError:  # As in `trunkline calls | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(1)


def complain(mistake: BaseException) -> None:
    click.echo(f"trunkline: {inert(str(mistake))}", err=True)


def exit_with(mistake: BaseException) -> NoReturn:
    complain(mistake)
    sys.exit(1 if type(mistake) in (StoreError, SessionBusy) else 2)


def on_stop_signal(react: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, react)


@contextlib.contextmanager
def until_stopped() -> Iterator[None]:
    with anyio.CancelScope() as scope:
        on_stop_signal(scope.cancel)
        yield


@contextlib.asynccontextmanager
async def attended(gateway: Gateway, front: str) -> AsyncIterator[None]:
    """While this lasts, the operator can reach the gateway, and edits to its config apply."""
    gateway.front, chores = front, [*map(asyncio.create_task, (gateway.live.follow(), keep_collecting()))]
    try:
        async with open_door(gateway):
            yield
    finally:
        for chore in chores:
            chore.cancel()


def serve_front(name: str, options: dict[str, Any]) -> None:
    serve_until_stopped(name, lambda gateway: plugins.load("fronts", name)(gateway), options)


def serve_until_stopped(name: str, front: Front, options: dict[str, Any]) -> None:
    async def serve(gateway: Gateway) -> None:
        with until_stopped():
            async with attended(gateway, name):
                await front(gateway)

    host(options, serve)
