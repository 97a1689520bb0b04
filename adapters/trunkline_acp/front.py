"""Serves one editor on stdio."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskGroup

from trunkline.app import Gateway
from trunkline.wire import rpc
from trunkline.wire.channel import Channel
from trunkline.wire.stdio import claim_stdio
from trunkline_acp.handshake import Abilities, greeting, read_abilities

if TYPE_CHECKING:
    from trunkline_acp.threads import Threads

_LAST_WORDS_SEC = 3.5


async def serve(gateway: Gateway) -> None:
    with claim_stdio() as (incoming, outgoing), anyio.CancelScope() as scope:
        hung_up = asyncio.Event()
        relays = anyio.create_task_group()
        agent = _Agent(gateway, relays)
        channel = agent.channel = Channel(incoming, outgoing, agent, gateway.limits, hung_up.set)
        try:
            async with relays:
                await hung_up.wait()
                gateway.close_sessions()
                # The editor may have stopped reading.
                scope.deadline = anyio.current_time() + _LAST_WORDS_SEC
            await channel.writer.emptied()
        finally:
            channel.close()


class _Agent:
    """Answers the handshake itself. The rest, with its models and the event union, loads after that."""

    channel: Channel

    def __init__(self, gateway: Gateway, relays: TaskGroup) -> None:
        self._gateway = gateway
        self._relays = relays
        self._abilities: Abilities | None = None
        self._threads: Threads | None = None

    def on_request(self, request: rpc.Request) -> None:
        if request.method == "initialize":
            self._abilities = read_abilities(request.params)
            request.reply(greeting(self._abilities))
        else:
            self._threads_for(request).handle(request)

    def on_notification(self, method: str, params: dict[str, Any]) -> None:
        if self._threads and method == "session/cancel":
            self._threads.cancel_session(str(params.get("sessionId")))
        elif self._threads and method == "$/cancel_request":
            self._threads.cancel_request(params.get("requestId"))

    def on_garbage(self, error: rpc.RpcError, line: bytes) -> None:
        self.channel.peer.send_error(None, error)

    def _threads_for(self, request: rpc.Request) -> Threads:
        from trunkline_acp.threads import Threads

        if self._abilities is None:
            raise rpc.RpcError(rpc.INVALID_REQUEST, f"Send initialize before {request.method[:100]}.")
        if self._threads is None:
            self._threads = Threads(self._gateway, self.channel, self._relays, self._abilities)
        return self._threads
