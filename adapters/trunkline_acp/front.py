"""Serves one editor on stdio."""

import asyncio
import os
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from trunkline import __version__
from trunkline.app import Gateway
from trunkline.events.record import Json
from trunkline.sessions.engine import EngineError
from trunkline.wire import rpc
from trunkline.wire.channel import Channel
from trunkline.wire.stdio import claim_stdio
from trunkline_acp import wire
from trunkline_acp.prompts import to_prompt
from trunkline_acp.thread import Thread, engine_error

_NOT_FOUND = -32002
_LAST_WORDS_SEC = 3.5
_INITIALIZED = {
    "protocolVersion": 1,
    "agentCapabilities": {
        "loadSession": False,
        "promptCapabilities": {"image": True, "audio": False, "embeddedContext": True},
        "mcpCapabilities": {"http": False, "sse": False},
    },
    "authMethods": [],
    "agentInfo": {"name": "trunkline", "title": "Trunkline", "version": __version__},
}


async def serve(gateway: Gateway) -> None:
    with claim_stdio() as (incoming, outgoing), anyio.CancelScope() as scope:
        hung_up = asyncio.Event()
        relays = anyio.create_task_group()
        agent = _Agent(gateway, relays)
        channel = agent.channel = Channel(incoming, outgoing, agent, gateway.limits.messages, hung_up.set)
        try:
            async with relays:
                await hung_up.wait()
                gateway.close_sessions()
                scope.deadline = (
                    anyio.current_time() + _LAST_WORDS_SEC
                )  # The editor may have stopped reading.
            await channel.writer.emptied()
        finally:
            channel.close()


class _Agent:
    channel: Channel

    def __init__(self, gateway: Gateway, relays: TaskGroup) -> None:
        self._gateway = gateway
        self._relays = relays
        self._editor: wire.Initialize | None = None
        self._threads: dict[str, Thread] = {}

    def on_request(self, request: rpc.Request) -> None:
        match request.method:
            case "initialize":
                self._editor = wire.read_params(wire.Initialize, request)
                request.reply(_INITIALIZED)
            case "session/new":
                self._new_session(request)
            case "session/prompt":
                self._prompt(request)
            case _:
                raise rpc.no_such_method(request)

    def on_notification(self, method: str, params: Json) -> None:
        if method == "session/cancel" and (thread := self._threads.get(str(params.get("sessionId")))):
            thread.cancel()
        elif method == "$/cancel_request":
            for thread in self._threads.values():
                if any(prompt.id == params.get("requestId") for prompt in thread.prompts):
                    thread.cancel()

    def on_garbage(self, error: rpc.RpcError, line: bytes) -> None:
        self.channel.peer.send_error(None, error)

    def _new_session(self, request: rpc.Request) -> None:
        if self._editor is None:
            raise rpc.RpcError(rpc.INVALID_REQUEST, "Send initialize before session/new.")
        params = wire.read_params(wire.NewSession, request)
        if not (os.path.isabs(params.cwd) and os.path.isdir(params.cwd)):
            text = f"cwd must be the absolute path of a folder that exists, and {params.cwd[:500]!r} is not."
            raise rpc.RpcError(rpc.INVALID_PARAMS, text)
        try:
            session = self._gateway.open_session(Path(params.cwd), params.servers())
        except EngineError as error:
            raise engine_error(str(error)) from None
        thread = self._threads[session.id] = Thread(
            session, self.channel, takes_notices=self._editor.takes_notices
        )
        request.reply({"sessionId": session.id})
        self._relays.start_soon(thread.relay)

    def _prompt(self, request: rpc.Request) -> None:
        params = wire.read_params(wire.Prompt, request)
        thread = self._threads.get(params.session_id)
        if thread is None:
            raise rpc.RpcError(
                _NOT_FOUND, f"There is no session {params.session_id[:100]!r}. Send session/new."
            )
        thread.prompt(request, to_prompt(params.prompt))
