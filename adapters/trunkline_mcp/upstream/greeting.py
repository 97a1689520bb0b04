"""Finds out which era and which transport a server speaks.

`server/discover` comes first. An old server answers it with an error, ignores it or exits, and is then
greeted with `initialize`. Where even that finds no endpoint, the old SSE transport is tried.
"""

import asyncio
from dataclasses import replace
from typing import NamedTuple

import anyio

from trunkline.events.record import Json
from trunkline.hub.connection import Asker, Launch, Remote, ServerFault, Target
from trunkline.wire import codec, rpc
from trunkline_mcp.protocol import IDENTITY, LEGACY, MODERN, UNSUPPORTED_VERSION
from trunkline_mcp.upstream.own_requests import Unanswered, ask, modern_meta
from trunkline_mcp.upstream.stdio import StdioTransport
from trunkline_mcp.upstream.transport import Listener, Transport

_PATIENCE_SEC = 10
# Short, since on stdio silence is the usual refusal. A modern server that was only slow is still found out.
_STDIO_PROBE_PATIENCE_SEC = 0.5
_SECOND_ANSWER_SEC = 1
_NO_SUCH_ENDPOINT = (400, 404, 405)
# This only changes which greeting is tried first, so an upgraded server is still found out.
_known_to_be_old: set[Launch | Remote] = set()


class Greeting(NamedTuple):
    revision: str
    result: Json


class Greeter:
    """Holds the transport, which it may have to replace on the way."""

    def __init__(self, target: Target, listener: Listener) -> None:
        self._target = target
        self._listener = listener
        self.transport = _open(target.address, listener)

    async def greet(self) -> Greeting:
        address = self._target.address
        is_old = address in _known_to_be_old or (isinstance(address, Remote) and address.uses_old_sse)
        try:
            greeting = await (self._initialize() if is_old else self._probe())
        except Unanswered as failure:
            raise failure.as_fault("handshake_failed") from None
        if greeting.revision != MODERN:
            _known_to_be_old.add(address)
        return greeting

    async def _probe(self) -> Greeting:
        probe = asyncio.create_task(self._discover())
        try:
            is_local = isinstance(self._target.address, Launch)
            await asyncio.wait([probe], timeout=_STDIO_PROBE_PATIENCE_SEC if is_local else _PATIENCE_SEC)
            if probe.done() and isinstance(greeting := probe.result(), Greeting):
                return greeting
            if probe.done() and isinstance(failure := probe.result(), Unanswered) and failure.is_about_access:
                raise failure
            try:
                return await self._initialize_beside(probe)
            except Unanswered:
                if self.transport.is_open or not is_local:
                    raise
        finally:
            probe.cancel()
        _known_to_be_old.add(self._target.address)  # The probe may be what it died of.
        await self._reopen(self._target.address)
        return await self._initialize()

    async def _initialize_beside(self, probe: asyncio.Task[Greeting | Unanswered | None]) -> Greeting:
        """A server that takes `initialize` has become a legacy one, whatever it says to the probe."""
        fallback = asyncio.create_task(self._initialize())
        try:
            await asyncio.wait([probe, fallback], return_when=asyncio.FIRST_COMPLETED)
            if probe.done() and isinstance(late := probe.result(), Greeting):
                await asyncio.wait([fallback], timeout=_SECOND_ANSWER_SEC)
                if not fallback.done() or fallback.exception():
                    return late
            return await fallback
        finally:
            fallback.cancel()

    async def _discover(self, *, may_retry: bool = True) -> Greeting | Unanswered | None:
        try:
            result = await ask(
                self.transport, self._listener, "server/discover", {"_meta": modern_meta(Asker())}
            )
        except Unanswered as failure:
            supported = str((failure.setback.error or {}).get("data"))
            if may_retry and failure.code == UNSUPPORTED_VERSION and MODERN in supported:
                return await self._discover(may_retry=False)
            return failure
        versions = result.get("supportedVersions")
        return Greeting(MODERN, result) if isinstance(versions, list) and MODERN in versions else None

    async def _initialize(self) -> Greeting:
        target = self._target
        capabilities = codec.decode(target.capabilities, target.address.limits.max_nesting)
        if target.roots:
            capabilities["roots"] = {"listChanged": True}
        params = {"protocolVersion": LEGACY[0], "capabilities": capabilities, "clientInfo": IDENTITY}
        try:
            result = await ask(self.transport, self._listener, "initialize", params)
        except Unanswered as failure:
            return await self._after_refusal(failure, params)
        return await self._accept(result)

    async def _after_refusal(self, failure: Unanswered, params: Json) -> Greeting:
        address = self._target.address
        # A modern server that was slow to start has seen both greetings, and turns down the second.
        if failure.code is not None and isinstance(greeting := await self._discover_briefly(), Greeting):
            return greeting
        could_be_sse = failure.setback.status in _NO_SUCH_ENDPOINT or failure.code == rpc.METHOD_NOT_FOUND
        if isinstance(address, Remote) and not address.uses_old_sse and could_be_sse:
            await self._reopen(replace(address, uses_old_sse=True))
            try:
                return await self._accept(await ask(self.transport, self._listener, "initialize", params))
            except Unanswered as second_failure:
                failure = second_failure if second_failure.is_about_access else failure
        if isinstance(address, Remote):
            _known_to_be_old.discard(address)
        raise failure

    async def _discover_briefly(self) -> Greeting | Unanswered | None:
        with anyio.move_on_after(_PATIENCE_SEC):
            return await self._discover()
        return None

    async def _accept(self, result: Json) -> Greeting:
        revision = result.get("protocolVersion")
        if revision not in LEGACY:
            known = ", ".join([MODERN, *LEGACY])
            raise ServerFault("handshake_failed", f"expected MCP {known}, and got {str(result)[:200]}")
        await self.transport.greeted(revision)
        return Greeting(revision, result)

    async def _reopen(self, address: Launch | Remote) -> None:
        with anyio.CancelScope(shield=True):
            await self.transport.close()
        self.transport = _open(address, self._listener)


def _open(address: Launch | Remote, listener: Listener) -> Transport:
    if isinstance(address, Launch):
        return StdioTransport(address, listener)
    # The HTTP client is slow to import, and many gateways never need it.
    from trunkline_mcp.oauth.credentials import Credentials
    from trunkline_mcp.upstream.old_sse import OldSseTransport
    from trunkline_mcp.upstream.streamable import StreamableTransport

    kind = OldSseTransport if address.uses_old_sse else StreamableTransport
    return kind(address, listener, Credentials(address))
