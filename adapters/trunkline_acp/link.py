"""Requests to a child process that wait for their answer."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from trunkline.events.record import Json
from trunkline.interfaces.engine import EngineError
from trunkline.wire import rpc
from trunkline.wire.limits import Limits
from trunkline.wire.posix.process import Child, SpawnError


async def reply_to(
    child: Child, peer: rpc.Peer, method: str, params: Json, *, tells_of_cancel: bool = False
) -> rpc.Reply:
    """Raises EngineError if the process ends first."""
    replies: list[rpc.Reply] = []
    answered = asyncio.Event()

    def take(reply: rpc.Reply) -> None:
        replies.append(reply)
        answered.set()

    sent = peer.request(method, params, take)
    try:
        if not await child.lives_until(answered):
            raise EngineError(f"The agent did not answer {method}: it {child.describe_end()}")
    except asyncio.CancelledError:
        peer.forget(sent)
        if tells_of_cancel:
            peer.notify("$/cancel_request", {"requestId": sent.id})
        raise
    return replies[0]


async def ask(
    child: Child, peer: rpc.Peer, method: str, params: Json, *, tells_of_cancel: bool = False
) -> Json:
    """Raises the RpcError that it is answered with, or EngineError."""
    match await reply_to(child, peer, method, params, tells_of_cancel=tells_of_cancel):
        case rpc.Result(dict() | None as answer):
            return answer or {}
        case rpc.RpcError() as error:
            raise error
    raise EngineError(f"The agent's answer to {method} is malformed. Check that the command speaks ACP.")


def answer_with(request: rpc.Request, reply: rpc.Reply, replier: str) -> None:
    """For a request that was passed on to the `replier`."""
    if isinstance(reply, rpc.Result):
        request.reply(reply.value)
    elif isinstance(reply, rpc.RpcError):
        request.fail(reply)
    else:
        request.fail(rpc.RpcError(rpc.INTERNAL_ERROR, f"The {replier}'s answer cannot be read: {reply}"))


class Link:
    """A process that is asked and listened to, outside any session."""

    def __init__(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        limits: Limits,
        listen: Callable[[str, Json], None],
        answer: Callable[[rpc.Request], None] | None = None,
    ) -> None:
        """`listen` gets each notification. Without `answer`, the process may ask nothing."""
        try:
            self.child = Child(argv, cwd, env, limits.max_message_bytes, lambda it: self._peer.receive(it))
        except SpawnError as error:
            raise EngineError(str(error)) from None
        self._peer: rpc.Peer = rpc.Peer(self.child.stdin, self, limits.max_nesting)
        self._listen = listen
        self._answer = answer

    async def ask(self, method: str, params: Json, *, tells_of_cancel: bool = False) -> Json:
        return await ask(self.child, self._peer, method, params, tells_of_cancel=tells_of_cancel)

    def on_notification(self, method: str, params: Json) -> None:
        self._listen(method, params)

    def on_request(self, request: rpc.Request) -> None:
        if self.child.stdin.is_full:
            return
        if self._answer is None:
            raise rpc.no_such_method(request)
        self._answer(request)

    def on_garbage(self, error: rpc.RpcError, line: bytes) -> None:
        pass
