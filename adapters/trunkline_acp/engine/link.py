"""Requests to a child process that wait for their answer."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from trunkline.events.record import Json
from trunkline.sessions.engine import EngineError
from trunkline.wire import rpc
from trunkline.wire.limits import Limits
from trunkline.wire.process import Child, SpawnError, within

_EXIT_WAIT_SEC = 0.5


async def ask(child: Child, peer: rpc.Peer, method: str, params: Json) -> Json:
    """Raises the RpcError that it is answered with, or EngineError."""
    reply: asyncio.Future[rpc.Reply] = asyncio.get_running_loop().create_future()
    peer.request(method, params, reply.set_result)
    ending = asyncio.create_task(child.ended.wait())
    try:
        await asyncio.wait((reply, ending), return_when=asyncio.FIRST_COMPLETED)
    finally:
        ending.cancel()
    if not reply.done():
        await within(_EXIT_WAIT_SEC, child.exited)
        child.stdout.drain()
    if not reply.done():
        raise EngineError(f"The agent did not answer {method}: it {child.describe_end()}")
    match reply.result():
        case rpc.Result(dict() | None as answer):
            return answer or {}
        case rpc.RpcError() as error:
            raise error
    raise EngineError(f"The agent's answer to {method} is malformed. Check that the command speaks ACP.")


class Link:
    """A process that is asked and listened to, and may ask nothing itself."""

    def __init__(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        limits: Limits,
        listen: Callable[[Json], None],
    ) -> None:
        """`listen` gets the params of each notification."""
        try:
            self.child = Child(argv, cwd, env, limits.max_message_bytes, lambda it: self._peer.receive(it))
        except SpawnError as error:
            raise EngineError(str(error)) from None
        self._peer: rpc.Peer = rpc.Peer(self.child.stdin, self, limits.max_nesting)
        self._listen = listen

    async def ask(self, method: str, params: Json) -> Json:
        return await ask(self.child, self._peer, method, params)

    def on_notification(self, method: str, params: Json) -> None:
        self._listen(params)

    def on_request(self, request: rpc.Request) -> None:
        if not self.child.stdin.is_full:
            raise rpc.no_such_method(request)

    def on_garbage(self, error: rpc.RpcError, line: bytes) -> None:
        pass
