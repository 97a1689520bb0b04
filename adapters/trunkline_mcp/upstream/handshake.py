"""Finds out which era and which transport a server speaks.

`server/discover` comes first. An old server answers it with an error, ignores it or exits, and is then
sent `initialize`. Where even that finds no endpoint, the old SSE transport is tried.
"""

import asyncio
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from trunkline.events.record import Json
from trunkline.interfaces.apps import apps_capability_of
from trunkline.interfaces.connection import Remote, Requester, ServerLaunch, StartFailure, Target, WrapHost
from trunkline.text import head
from trunkline.wire import codec, rpc
from trunkline_mcp.protocol import IDENTITY, LEGACY, MODERN, UNSUPPORTED_VERSION, revisions_in
from trunkline_mcp.upstream.stdio import StdioTransport
from trunkline_mcp.upstream.transport import Listener, Transport, Unanswered, ask, modern_meta

_PATIENCE_SEC = 10
# Short, since on stdio silence is the usual refusal. A modern server that was only slow is still found out.
_STDIO_PROBE_PATIENCE_SEC = 0.5
_SECOND_ANSWER_SEC = 1
_NOT_STARTED = 127  # As a shell reports it.
_NO_SUCH_ENDPOINT = (400, 404, 405)
_PRERELEASE = "2024-10-07"  # Early SDKs name it, and speak 2024-11-05.
# This only changes which handshake is tried first, so an upgraded server is still found out.
_known_to_be_old: set[ServerLaunch | Remote] = set()


class HandshakeResult(NamedTuple):
    revision: str
    result: Json


class Handshake:
    """Holds the transport, which it may have to replace on the way."""

    def __init__(self, target: Target, listener: Listener) -> None:
        self._target = target
        self._listener = listener
        try:
            self.transport = _open(target.address, listener)
        except StartFailure:
            if target.host:
                target.host.lost(_NOT_STARTED)
            raise

    async def run(self) -> HandshakeResult:
        if self._target.host:
            return await self._as_host(self._target.host)
        address = self._target.address
        is_old = address in _known_to_be_old or (isinstance(address, Remote) and address.uses_old_sse)
        try:
            agreed = await (self._initialize() if is_old else self._probe())
        except Unanswered as failure:
            raise failure.as_fault("handshake_failed") from None
        if agreed.revision != MODERN:
            _known_to_be_old.add(address)
        return agreed

    async def _as_host(self, host: WrapHost) -> HandshakeResult:
        """A wrap's client does its own probing."""
        transport = self.transport
        assert isinstance(transport, StdioTransport)
        greeting = asyncio.create_task(host.greet(transport.peer))
        ending = asyncio.create_task(transport.lost())
        try:
            await asyncio.wait([greeting, ending], return_when=asyncio.FIRST_COMPLETED)
            if not greeting.done():
                host.lost(1 if (status := transport.child.exit_status) is None else status)
                raise StartFailure("handshake_failed", ending.result())
        finally:
            greeting.cancel()
            ending.cancel()
        agreed = HandshakeResult(*greeting.result())
        transport.peer.takes_batches = agreed.revision == "2025-03-26"
        return agreed

    async def _probe(self) -> HandshakeResult:
        probe = asyncio.create_task(self._discover())
        try:
            is_local = isinstance(self._target.address, ServerLaunch)
            await asyncio.wait([probe], timeout=_STDIO_PROBE_PATIENCE_SEC if is_local else _PATIENCE_SEC)
            if probe.done() and isinstance(agreed := probe.result(), HandshakeResult):
                return agreed
            failure = probe.result() if probe.done() else None
            denial = failure if isinstance(failure, Unanswered) and failure.is_about_access else None
            # A firewall or a list of open methods may turn away only the method that it does not know.
            if denial and denial.attempt_failure.kind != "unauthorized":
                raise denial
            try:
                return await self._initialize_beside(probe)
            except Unanswered as second_failure:
                if denial and not second_failure.is_about_access:
                    raise denial from None
                if self.transport.is_open or not is_local:
                    raise
        finally:
            probe.cancel()
        _known_to_be_old.add(self._target.address)  # The probe may be what it died of.
        await self._reopen(self._target.address)
        return await self._initialize()

    async def _initialize_beside(
        self, probe: asyncio.Task[HandshakeResult | Unanswered | None]
    ) -> HandshakeResult:
        """A server that takes `initialize` has become a legacy one, whatever it says to the probe."""
        fallback = asyncio.create_task(self._initialize())
        try:
            await asyncio.wait([probe, fallback], return_when=asyncio.FIRST_COMPLETED)
            if probe.done() and isinstance(late := probe.result(), HandshakeResult):
                await asyncio.wait([fallback], timeout=_SECOND_ANSWER_SEC)
                if not fallback.done() or fallback.exception():
                    return late
            return await fallback
        finally:
            fallback.cancel()

    async def _discover(self, *, may_retry: bool = True) -> HandshakeResult | Unanswered | None:
        meta = modern_meta(Requester(capabilities=apps_capability_of(self._target)))
        try:
            result = await ask(self.transport, self._listener, "server/discover", {"_meta": meta})
        except Unanswered as failure:
            supported = str((failure.attempt_failure.error or {}).get("data"))
            if may_retry and failure.code == UNSUPPORTED_VERSION and MODERN in supported:
                return await self._discover(may_retry=False)
            return failure
        versions = result.get("supportedVersions")
        return HandshakeResult(MODERN, result) if isinstance(versions, list) and MODERN in versions else None

    async def _initialize(self) -> HandshakeResult:
        target = self._target
        capabilities = codec.decode(target.capabilities, target.address.limits.max_nesting)
        if target.roots:
            capabilities["roots"] = {"listChanged": True}
        params = {"capabilities": capabilities, "clientInfo": IDENTITY}
        try:
            result = await self._offer(params)
        except Unanswered as failure:
            return await self._after_refusal(failure, params)
        return await self._accept(result)

    async def _offer(self, params: Json) -> Json:
        """Some servers refuse a revision that they do not know, and name their own. Each is offered once."""
        untried, revision = list(LEGACY), LEGACY[0]
        while True:
            untried.remove(revision)
            try:
                return await ask(
                    self.transport, self._listener, "initialize", {"protocolVersion": revision, **params}
                )
            except Unanswered as failure:
                words = failure.attempt_failure.detail
                named = [it for it in revisions_in(words) if it in untried]
                if not named or MODERN in words or not self.transport.is_open:
                    raise
                revision = named[0]

    async def _after_refusal(self, failure: Unanswered, params: Json) -> HandshakeResult:
        address = self._target.address
        # A modern server that was slow to start has seen both handshakes, and turns down the second.
        if failure.code is not None and isinstance(agreed := await self._discover_briefly(), HandshakeResult):
            return agreed
        could_be_sse = (
            failure.attempt_failure.status in _NO_SUCH_ENDPOINT or failure.code == rpc.METHOD_NOT_FOUND
        )
        if isinstance(address, Remote) and not address.uses_old_sse and could_be_sse:
            await self._reopen(replace(address, uses_old_sse=True))
            try:
                return await self._accept(await self._offer(params))
            except Unanswered as second_failure:
                # These show that the old transport is the right one.
                has_spoken = second_failure.attempt_failure.kind in ("protocol_error", "server_error")
                failure = second_failure if has_spoken or second_failure.is_about_access else failure
        if isinstance(address, Remote):
            _known_to_be_old.discard(address)
        raise failure

    async def _discover_briefly(self) -> HandshakeResult | Unanswered | None:
        with anyio.move_on_after(_PATIENCE_SEC):
            return await self._discover()
        return None

    async def _accept(self, result: Json) -> HandshakeResult:
        revision = result.get("protocolVersion")
        if revision not in (*LEGACY, _PRERELEASE):
            known = ", ".join([MODERN, *LEGACY])
            raise StartFailure("handshake_failed", f"expected MCP {known}, and got {head(str(result), 200)}")
        await self.transport.use_revision(revision)
        return HandshakeResult(revision, result)

    async def _reopen(self, address: ServerLaunch | Remote) -> None:
        with anyio.CancelScope(shield=True):
            await self.transport.close()
        self.transport = _open(address, self._listener)


def _open(address: ServerLaunch | Remote, listener: Listener) -> Transport:
    if isinstance(address, ServerLaunch):
        return StdioTransport(address, listener)
    # The HTTP client is slow to import, and many gateways never need it.
    from trunkline_mcp.oauth.credentials import Credentials
    from trunkline_mcp.upstream.http.legacy_sse import OldSseTransport
    from trunkline_mcp.upstream.http.streamable import StreamableTransport

    kind = OldSseTransport if address.uses_old_sse else StreamableTransport
    return kind(address, listener, Credentials(address))
