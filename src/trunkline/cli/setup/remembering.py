"""Fills the memory of servers' offers, by starting each entry as its host will and asking it to.

Only the entry's own process knows where its state folder is, and what its variables expand to.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import anyio
import click
from msgspec import Struct

from trunkline import __version__
from trunkline.cli.listing import counted
from trunkline.config.hosts.host import Host
from trunkline.config.secrets import secrets_in, secrets_in_arguments
from trunkline.events.record import Json
from trunkline.interfaces.hub import REMEMBER
from trunkline.redaction import REDACTOR
from trunkline.text import inert, one_line
from trunkline.wire import rpc
from trunkline.wire.limits import Limits
from trunkline.wire.posix.process import Child, SpawnError

_OnListed = Callable[[list[str]], None]

_AT_ONCE = 4
_PATIENCE_SEC = 150  # Longer than a server's usual `startup_timeout_sec`, which gives a better message.
_MODERN = "2026-07-28"
_META = "io.modelcontextprotocol/"


class EntryStart(Struct, frozen=True):
    """How a host starts one entry of `trunkline wrap` or `trunkline mcp`."""

    name: str
    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: Path


class _Failed(Exception):
    pass


def remember(host: Host, starts: Sequence[EntryStart], on_listed: _OnListed | None = None) -> bool:
    """Prints a line as each server is done. Returns whether all of them worked.

    `on_listed` gets the names of the tools that each entry offers.
    """

    async def fill_all() -> list[bool]:
        turns = asyncio.Semaphore(_AT_ONCE)
        return await asyncio.gather(*(_Visit(host, it).run(turns, on_listed) for it in starts))

    if starts:
        click.echo(f"Starting each server once, so that {host.title} gets its tools without a wait:")
    return all(anyio.run(fill_all, backend_options={"use_uvloop": True}))


class _Visit:
    """Plays the host, since a server may offer more to a client that can do more."""

    def __init__(self, host: Host, start: EntryStart) -> None:
        self._host = host
        self._start = start
        self._has_worked = True
        self._child: Child
        self._peer: rpc.Peer

    async def run(self, turns: asyncio.Semaphore, on_listed: _OnListed | None) -> bool:
        start, limits = self._start, Limits()
        REDACTOR.add([*secrets_in(start.env), *secrets_in_arguments(start.argv)])
        try:
            async with turns:
                self._child = Child(
                    start.argv,
                    start.cwd,
                    start.env,
                    limits.max_message_bytes,
                    lambda it: self._peer.receive(it),
                )
                self._peer = rpc.Peer(self._child.stdin, self, limits.max_nesting)
                try:
                    with anyio.fail_after(_PATIENCE_SEC):
                        meta = await self._greet()
                        await self._ask(REMEMBER, {"_meta": meta})
                        if on_listed:
                            listed = await self._ask("tools/list", {"_meta": meta})
                            on_listed([it["name"] for it in listed["tools"]])
                finally:
                    await self._child.stop()
        except (SpawnError, _Failed, rpc.RpcError, rpc.Unreadable) as error:
            self._report(start.name, problem=str(error))
        except TimeoutError:
            self._report(start.name, problem=f"no answer within {_PATIENCE_SEC} s")
        return self._has_worked

    def on_request(self, request: rpc.Request) -> None:
        folder = self._start.cwd.absolute()
        if request.method == "roots/list":
            request.reply({"roots": [{"uri": folder.as_uri(), "name": folder.name}]})
        elif request.method == "ping":
            request.reply({})
        else:
            raise rpc.no_such_method(request)

    def on_notification(self, method: str, params: Json) -> None:
        if method == REMEMBER:
            self._report(params["server"], params["tools"], params.get("problem"))

    def on_garbage(self, error: rpc.RpcError, line: bytes) -> None:
        self._child.note_stray_json(line)

    async def _greet(self) -> Json:
        """Returns the `_meta` for further requests."""
        greeting = self._host.handshake
        info = {"name": greeting.name or self._host.name, "version": __version__}
        capabilities = dict(greeting.capabilities)
        if greeting.probes:
            own = {"protocolVersion": _MODERN, "clientCapabilities": capabilities, "clientInfo": info}
            meta = {_META + key: value for key, value in own.items()}
            try:
                if _MODERN in (await self._ask("server/discover", {"_meta": meta})).get(
                    "supportedVersions", ()
                ):
                    return meta
            except rpc.RpcError:
                pass
        params = {"protocolVersion": greeting.revision, "capabilities": capabilities, "clientInfo": info}
        await self._ask("initialize", params)
        self._peer.notify("notifications/initialized", {})
        return {}

    async def _ask(self, method: str, params: Json) -> Json:
        replies: list[rpc.Reply] = []
        answered, child = asyncio.Event(), self._child

        def take(reply: rpc.Reply) -> None:
            replies.append(reply)
            answered.set()

        self._peer.request(method, params, take)
        if not await child.lives_until(answered):
            await child.stop()
            raise _Failed(child.describe_end())
        if isinstance(reply := replies[0], Exception):
            raise reply
        return reply.value if isinstance(reply.value, dict) else {}

    def _report(self, server: str, tools: int = 0, problem: str | None = None) -> None:
        self._has_worked &= problem is None
        found = f"not remembered: {problem}" if problem else counted(tools, "tool")
        line = inert(one_line(REDACTOR.text(f"{server}: {found}"), 400))
        click.secho(f"  {line}", fg="yellow" if problem else None)
