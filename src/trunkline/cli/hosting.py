"""Runs a gateway as this process: the event loop, logging, signals, garbage collection and exit statuses."""

import contextlib
import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import NoReturn, TypeVar

import anyio
import click
from msgspec.structs import fields

from trunkline import __version__, telemetry
from trunkline.app import Front, Gateway, Options, open_gateway
from trunkline.cli.collecting import keep_collecting
from trunkline.config.errors import ConfigError
from trunkline.config.folders import keep_working_folder
from trunkline.config.model import Config
from trunkline.control.socket import serve_control_socket
from trunkline.interfaces import audit
from trunkline.interfaces.channel import open_channel
from trunkline.interfaces.command_line import Flags
from trunkline.interfaces.errors import SessionBusy, StoreError
from trunkline.interfaces.front import StdioFront
from trunkline.redaction import REDACTOR
from trunkline.text import inert
from trunkline.wire import trace
from trunkline.wire.posix import descriptors
from trunkline.wire.posix.signals import on_stop_signal
from trunkline.wire.posix.stdio import claim_stdio, discard_stdout
from trunkline.wire.tasks import Tasks

_Result = TypeVar("_Result")


class _CleanFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return inert(REDACTOR.text(super().format(record)))


def _start_logging(level: str | None) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_CleanFormatter("trunkline: %(message)s"))
    # A library's debugging would log headers and bodies.
    handler.addFilter(lambda it: it.levelno >= logging.WARNING or it.name.startswith("trunkline"))
    logging.basicConfig(handlers=[handler])
    if level:
        logging.getLogger().setLevel(level.upper())
        for name in list(logging.root.manager.loggerDict):  # A command may have quietened some.
            logging.getLogger(name).setLevel(logging.NOTSET)


def _auditing(flags: Flags, config: Config) -> contextlib.AbstractContextManager[None]:
    """A command without `--audit` has nothing to note, so it needs no access to the config's file."""
    if "audit" not in flags or (path := flags["audit"] or config.audit) is None:
        return contextlib.nullcontext()
    from trunkline.telemetry.auditing.trail import auditing

    return auditing(path)


def run_gateway(flags: Flags, work: Callable[[Gateway], Awaitable[_Result]]) -> _Result:
    """Prints a ConfigError or a StoreError, and exits."""
    _start_logging(flags.get("log_level"))
    options = Options(**{it.name: flags[it.name] for it in fields(Options) if it.name in flags})

    async def main() -> _Result:
        if trace_path := flags.get("trace"):
            from trunkline.cli.tracing import TraceFile  # It imports the store, for its timestamps.

            trace.recorder = TraceFile(trace_path).record
        with telemetry.exporting(), contextlib.ExitStack() as last:
            async with open_gateway(options) as gateway:
                last.enter_context(_auditing(flags, gateway.config))  # Until the last call has ended.
                return await work(gateway)

    try:
        with descriptors.raised_limit(), keep_working_folder():
            return anyio.run(main, backend_options={"use_uvloop": True})
    except (ConfigError, StoreError) as mistake:
        exit_with(mistake)
    except BrokenPipeError:  # As in `trunkline calls | head`.
        discard_stdout()
        sys.exit(1)


def complain(mistake: BaseException) -> None:
    click.echo(f"trunkline: {inert(REDACTOR.text(str(mistake)))}", err=True)


def exit_with(mistake: BaseException) -> NoReturn:
    complain(mistake)
    sys.exit(1 if type(mistake) in (StoreError, SessionBusy) else 2)


@contextlib.contextmanager
def until_stopped() -> Iterator[None]:
    with anyio.CancelScope() as scope:
        on_stop_signal(scope.cancel)
        yield


@contextlib.asynccontextmanager
async def operator_access(gateway: Gateway, front: str) -> AsyncIterator[None]:
    """While this lasts, the operator can reach the gateway, and edits to its config apply."""
    gateway.front, tasks = front, Tasks()
    tasks.supervise("watching the config", gateway.live.follow)
    tasks.supervise("collecting garbage", keep_collecting)
    audit.note("start", front=front, version=__version__, config=list(map(str, gateway.config.files)))
    try:
        with serve_control_socket(gateway):
            yield
    finally:
        tasks.cancel()


def serve_until_stopped(name: str, front: Front, flags: Flags) -> None:
    async def serve(gateway: Gateway) -> int:
        with until_stopped():
            async with operator_access(gateway, name):
                await front(gateway)
        return gateway.exit_status

    if status := run_gateway(flags, serve):
        sys.exit(status)


class ProcessRunner:
    """The `FrontRunner` of `interfaces.command_line`."""

    def serve(self, name: str, front: StdioFront, flags: Flags) -> None:
        async def serve_on_stdio(gateway: Gateway) -> None:
            with claim_stdio() as stdio:
                async with open_channel(stdio, gateway.limits) as channel:
                    await front(gateway, channel)

        serve_until_stopped(name, serve_on_stdio, flags)

    def run(self, work: Front, flags: Flags) -> None:
        run_gateway(flags, work)
