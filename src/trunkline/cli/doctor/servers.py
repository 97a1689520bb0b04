"""Starts a server as a gateway would: the process or the connection, the handshake, and the lists."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from msgspec import structs
from msgspec.structs import replace

from trunkline import plugins
from trunkline.cli.doctor.diagnosis import (
    RUN_BY_HAND,
    Diagnosis,
    cure_for_silence,
    cure_for_stray_text,
    from_message,
    split_diagnostics,
    unstartable,
)
from trunkline.cli.listing import counted
from trunkline.config.entries import BrokenServer, ExtensionServer, ServerConfig, ServerEntry
from trunkline.events.record import Json
from trunkline.hub.servers.pool import ServerPool
from trunkline.hub.servers.server import Server
from trunkline.interfaces.connection import Connect, Connection, ServerLaunch, StartFailure, Target
from trunkline.interfaces.hub import ClientProfile
from trunkline.wire.limits import Limits

_INSTALL = "Install it, or give its absolute path as the server's command."
_REMOTE_CURE = "Check that the server is running, and that its url is right."
_CURES_BY_CAUSE = {
    "certificate was refused": "Have the certificate corrected, or use a host name that it is for.",
    "through the proxy": "Check the proxy and that it reaches the server, or list the host in NO_PROXY.",
}


async def check_server(
    name: str, entry: ServerEntry, limits: Limits, timeout: float, *, is_teams: bool
) -> Diagnosis:
    if isinstance(entry, BrokenServer):
        return from_message(
            entry.reason, status="skipped" if isinstance(entry, ExtensionServer) else "failed"
        )
    if not (entry.command or entry.url):
        cure = 'Give it a "command" or a "url", unless it only tunes a server that your editor starts.'
        return Diagnosis("warning", "there is nothing to start", cure)
    config = structs.replace(entry, startup_timeout_sec=min(timeout, entry.startup_timeout_sec))
    connect: Connect = plugins.load("tools", "connect")
    connections: list[Connection] = []
    found: asyncio.Future[Diagnosis] = asyncio.get_running_loop().create_future()

    @asynccontextmanager
    async def connect_and_keep(
        target: Target, notified: Callable[[str, Json], None]
    ) -> AsyncIterator[Connection]:
        async with connect(target, notified) as connection:
            connections.append(connection)
            yield connection

    def judge_first_start() -> None:
        if not found.done():
            diagnostics = connections[-1].diagnostics() if connections else ""
            tools = None if server.fault else list(server.listing.tools)
            diagnosis = _judge(server, config, diagnostics)
            found.set_result(replace(diagnosis, seconds=anyio.current_time() - began, tools=tools))

    began = anyio.current_time()
    async with anyio.create_task_group() as group:
        pool = ServerPool(group, connect_and_keep, limits)
        target = pool.target_for(name, config, ClientProfile.rooted_at(Path.cwd()))
        server = pool.acquire(target, config, judge_first_start)
        await asyncio.wait([found])
        diagnosis = found.result()
        if diagnosis.tools is not None:
            with anyio.move_on_after(timeout):
                await server.renew_lists()
            if server.connection and server.problems != server.listing.problems:
                judged = _judge(server, config, "")
                diagnosis = replace(judged, seconds=diagnosis.seconds, tools=diagnosis.tools)
        pool.stop_all()
    if is_teams and entry.has_login_per_client and diagnosis.kind == "unauthorized":
        return Diagnosis("ok", "it answers, and each client logs in to it as itself (oauth.per_client)")
    return diagnosis


def _judge(server: Server, config: ServerConfig, diagnostics: str) -> Diagnosis:
    stderr, stray = split_diagnostics(diagnostics)
    if fault := server.fault:
        diagnosis = _explain(fault, server.target, diagnostics, stray)
        return replace(diagnosis, kind=fault.kind, stderr=stderr)
    listing = server.listing
    tools = counted(len(listing.tools), "tool")
    if config.start == "on_use":
        tools += "; a gateway starts it only at its first use"
    if flaws := [*server.problems, *listing.repairs(with_rewrites=config.check_schemas)]:
        return Diagnosis("warning", "\n".join([tools, *flaws[:10]]), "Update the server, or tell its author.")
    if stray:
        return Diagnosis("warning", f"{tools}, but {stray}", "Have it log to stderr instead of stdout.")
    return Diagnosis("ok", tools)


def _explain(fault: StartFailure, target: Target, diagnostics: str, stray: str | None) -> Diagnosis:
    if not isinstance(launch := target.address, ServerLaunch):
        cures = (cure for cause, cure in _CURES_BY_CAUSE.items() if cause in fault.detail)
        return from_message(fault.detail, next(cures, _REMOTE_CURE))
    if not os.path.isdir(launch.cwd):
        return Diagnosis("failed", f"the folder {launch.cwd} does not exist", "Create it, or correct cwd.")
    if fault.kind == "spawn_failed":
        missing = unstartable(launch.argv[0], launch.cwd, dict(launch.env), _INSTALL)
        return missing or from_message(fault.detail)
    step = "listing its tools" if fault.kind == "list_failed" else "the handshake"
    cause = f"{step} failed: {_without_diagnostics(fault.detail, diagnostics)}"
    cause, is_silent, _ = cause.partition(" (startup_timeout_sec)")  # The limit may have been --timeout.
    cure = RUN_BY_HAND  # What a program prints as it dies is the cause, on whichever stream.
    if is_silent:
        cure = cure_for_stray_text("MCP") if stray else cure_for_silence("MCP")
    return Diagnosis("failed", f"{cause}; {stray}" if stray else cause, cure)


def _without_diagnostics(detail: str, diagnostics: str) -> str:
    return detail.partition(f": {diagnostics.splitlines()[0]}")[0] if diagnostics else detail
