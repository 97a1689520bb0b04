"""Starts a server as a gateway would: the process or the connection, the handshake, and the list."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import anyio

from trunkline import plugins
from trunkline.cli.doctor import programs
from trunkline.cli.doctor.finding import Finding, from_message
from trunkline.config.entries import BrokenServer, ExtensionServer, ServerConfig, ServerEntry
from trunkline.events.record import Json
from trunkline.hub.connection import Connect, Connection, Launch, ServerFault, Target
from trunkline.hub.pool import Offer, ServerPool
from trunkline.hub.server import Server
from trunkline.wire.limits import Limits

_STRAY_TEXT = "which is not MCP"
_INSTALL = "Install it, or give its absolute path as the server's command."
_REMOTE_CURE = "Check that the server is running, and that its url is right."


async def check_server(name: str, entry: ServerEntry, limits: Limits, timeout: float) -> Finding:
    if isinstance(entry, BrokenServer):
        return from_message(
            entry.reason, status="skipped" if isinstance(entry, ExtensionServer) else "failed"
        )
    if not (entry.command or entry.url):
        cure = 'Give it a "command" or a "url", unless it only tunes a server that your editor starts.'
        return Finding("warning", "there is nothing to start", cure)
    config = entry.model_copy(update={"startup_timeout_sec": min(timeout, entry.startup_timeout_sec)})
    connect: Connect = plugins.load("tools", "connect")
    connections: list[Connection] = []
    found: asyncio.Future[Finding] = asyncio.get_running_loop().create_future()

    @asynccontextmanager
    async def connect_and_keep(
        target: Target, notified: Callable[[str, Json], None]
    ) -> AsyncIterator[Connection]:
        async with connect(target, notified) as connection:
            connections.append(connection)
            yield connection

    def judge_first_start() -> None:
        if not found.done():
            words = connections[-1].last_words() if connections else ""
            found.set_result(replace(_judge(server, config, words), seconds=anyio.current_time() - began))

    began = anyio.current_time()
    async with anyio.create_task_group() as group:
        pool = ServerPool(group, connect_and_keep, limits)
        target = pool.target_for(name, config, Offer.rooted_at(Path.cwd()))
        server = pool.acquire(target, config, judge_first_start)
        await asyncio.wait([found])
        pool.stop_all()
    return found.result()


def _judge(server: Server, config: ServerConfig, last_words: str) -> Finding:
    stray = next((line for line in last_words.splitlines() if line.endswith(_STRAY_TEXT)), None)
    if fault := server.fault:
        finding = _explain(fault, server.target, last_words, stray)
        return replace(finding, kind=fault.kind, stderr=[it for it in last_words.splitlines() if it != stray])
    listing = server.listing
    tools = f"{len(listing.tools)} tool{'' if len(listing.tools) == 1 else 's'}"
    odd = listing.odd_schemas if config.check_schemas else {}
    if flaws := [*listing.problems, *(f"{tool[:100]!r} is left out: {flaw}" for tool, flaw in odd.items())]:
        return Finding("warning", "\n".join([tools, *flaws[:10]]), "Update the server, or tell its author.")
    if stray:
        return Finding("warning", f"{tools}, but {stray}", "Have it log to stderr instead of stdout.")
    return Finding("ok", tools)


def _explain(fault: ServerFault, target: Target, last_words: str, stray: str | None) -> Finding:
    if not isinstance(launch := target.address, Launch):
        return from_message(fault.detail, _REMOTE_CURE)
    if not os.path.isdir(launch.cwd):
        return Finding("failed", f"the folder {launch.cwd} does not exist", "Create it, or correct cwd.")
    if fault.kind == "spawn_failed":
        missing = programs.unstartable(launch.argv[0], launch.cwd, dict(launch.env), _INSTALL)
        return missing or from_message(fault.detail)
    step = "listing its tools" if fault.kind == "list_failed" else "the handshake"
    cause = f"{step} failed: {_without_last_words(fault.detail, last_words)}"
    cause, is_silent, _ = cause.partition(" (startup_timeout_sec)")  # The limit may have been --timeout.
    if stray:
        return Finding("failed", f"{cause}; {stray}", programs.cure_for_stray_text("MCP"))
    return Finding("failed", cause, programs.cure_for_silence("MCP") if is_silent else programs.RUN_BY_HAND)


def _without_last_words(detail: str, last_words: str) -> str:
    return detail.partition(f": {last_words.splitlines()[0]}")[0] if last_words else detail
