"""Opens an editor's sessions, and finds the one that a message is for."""

import os
from pathlib import Path

from anyio.abc import TaskGroup

from trunkline.app import Gateway
from trunkline.config.model import ConfigError
from trunkline.wire import rpc
from trunkline.wire.channel import Channel
from trunkline_acp import wire
from trunkline_acp.prompts import to_prompt
from trunkline_acp.thread import Thread

_NOT_FOUND = -32002


class Threads:
    def __init__(self, gateway: Gateway, channel: Channel, relays: TaskGroup, *, takes_notices: bool) -> None:
        self._gateway = gateway
        self._channel = channel
        self._relays = relays
        self._takes_notices = takes_notices
        self._threads: dict[str, Thread] = {}

    def open(self, request: rpc.Request) -> None:
        params = wire.read_params(wire.NewSession, request)
        if not (os.path.isabs(params.cwd) and os.path.isdir(params.cwd)):
            text = f"cwd must be the absolute path of a folder that exists, and {params.cwd[:500]!r} is not."
            raise rpc.RpcError(rpc.INVALID_PARAMS, text)
        try:
            session = self._gateway.open_session(Path(params.cwd), params.servers())
        except ConfigError as error:
            raise wire.engine_error(str(error)) from None
        thread = self._threads[session.id] = Thread(session, self._channel, takes_notices=self._takes_notices)
        request.reply({"sessionId": session.id})
        self._relays.start_soon(thread.relay)

    def prompt(self, request: rpc.Request) -> None:
        params = wire.read_params(wire.Prompt, request)
        thread = self._threads.get(params.session_id)
        if thread is None:
            raise rpc.RpcError(
                _NOT_FOUND, f"There is no session {params.session_id[:100]!r}. Send session/new."
            )
        thread.prompt(request, to_prompt(params.prompt))

    def cancel_session(self, session_id: str) -> None:
        if thread := self._threads.get(session_id):
            thread.cancel()

    def cancel_request(self, request_id: object) -> None:
        for thread in self._threads.values():
            if any(prompt.id == request_id for prompt in thread.prompts):
                thread.cancel()
