"""Serves one editor."""

from __future__ import annotations

import asyncio
import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskGroup

from trunkline.interfaces.channel import ClientChannel
from trunkline.interfaces.front import Gateway
from trunkline.wire import rpc
from trunkline_acp.capabilities import is_extension, login_audience
from trunkline_acp.front.handshake import Abilities, initialize_result, read_abilities

if TYPE_CHECKING:
    from trunkline_acp.front.methods import SessionMethods

_LAST_WRITES_SEC = 3.5


async def serve(gateway: Gateway, channel: ClientChannel) -> None:
    hung_up = asyncio.Event()
    with anyio.CancelScope() as scope:
        async with anyio.create_task_group() as relays:
            agent = _Agent(gateway, channel, relays)
            channel.take_rpc(agent, hung_up.set)
            await hung_up.wait()
            gateway.close_sessions()
            agent.stop()
            scope.deadline = anyio.current_time() + _LAST_WRITES_SEC  # The editor may have stopped reading.
        await channel.writer.emptied()


class _Agent:
    """Answers the handshake itself. The rest, with its models and the event union, loads after that."""

    def __init__(self, gateway: Gateway, channel: ClientChannel, relays: TaskGroup) -> None:
        self._gateway = gateway
        self._channel = channel
        self._relays = relays
        self._abilities: Abilities | None = None
        self._methods: SessionMethods | None = None

    def on_request(self, request: rpc.Request) -> None:
        if request.method == "initialize":
            self._abilities = read_abilities(request.params)
            if self._gateway.is_engine_ready_made and not self._logins_for(self._abilities):
                self._relays.start_soon(self._greet_after_engine, request, self._abilities)
            else:
                self._greet(request, self._abilities)
        elif self._abilities and request.method == "session/new" and (cwd := _folder_in(request)):
            end_head_start = self._gateway.start_engine_early(cwd)  # Before the rest is imported.
            self._methods_for(request).handle(request, then=end_head_start)
        else:
            self._methods_for(request).handle(request)

    def on_notification(self, method: str, params: dict[str, Any]) -> None:
        if self._methods and method == "session/cancel":
            self._methods.cancel_session(str(params.get("sessionId")))
        elif self._methods and method == "$/cancel_request":
            self._methods.cancel_request(params.get("requestId"))
        elif self._methods and is_extension(method):
            self._methods.pass_on_notification(method, params)

    def on_garbage(self, error: rpc.RpcError, line: bytes) -> None:
        self._channel.peer.send_error(None, error)

    def stop(self) -> None:
        if self._methods:
            self._methods.logins.stop()

    def _greet(self, request: rpc.Request, abilities: Abilities) -> None:
        engines, is_agent = self._gateway.engine_handshake(), self._gateway.is_engine_an_agent
        request.reply(initialize_result(abilities, engines, self._logins_for(abilities), is_agent=is_agent))

    async def _greet_after_engine(self, request: rpc.Request, abilities: Abilities) -> None:
        """An editor asks only once how to log in, and it is a new user who most needs to know."""
        from trunkline.interfaces.engine import EngineError
        from trunkline.interfaces.errors import ConfigError

        with contextlib.suppress(EngineError, ConfigError, rpc.RpcError):  # `session/new` will report it.
            await self._methods_for(request).logins.greet(request)
        self._greet(request, abilities)

    def _logins_for(self, abilities: Abilities) -> dict[str, Any] | None:
        return self._gateway.engine_handshake(login_audience(abilities.for_agent()))

    def _methods_for(self, request: rpc.Request) -> SessionMethods:
        from trunkline_acp.front.methods import SessionMethods

        if self._abilities is None:
            raise rpc.RpcError(rpc.INVALID_REQUEST, f"Send initialize before {request.method[:100]}.")
        if self._methods is None:
            self._methods = SessionMethods(self._gateway, self._channel, self._relays, self._abilities)
        return self._methods


def _folder_in(request: rpc.Request) -> Path | None:
    cwd = request.params.get("cwd")
    return Path(cwd) if isinstance(cwd, str) and os.path.isabs(cwd) else None
