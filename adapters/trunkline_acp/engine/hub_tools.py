"""Keeps the names of the hub's tools, as one more client of its endpoint."""

import asyncio

from trunkline.events.record import Json
from trunkline.events.roster import ROSTER_KEY, RosterDelta
from trunkline.sessions.engine import EngineContext
from trunkline.wire import rpc
from trunkline.wire.process import Child, within

_LIST_WAIT_SEC = 5


class HubTools:
    """It lists only once, before the agent does: the session takes the last listing for the agent's."""

    def __init__(self, context: EngineContext) -> None:
        self.names: set[str] = set()
        self._context = context
        self._child: Child | None = None

    async def follow(self) -> None:
        context, listed = self._context, asyncio.Event()

        def take(reply: rpc.Reply) -> None:
            if isinstance(reply, rpc.Result):
                self.names.update(tool["name"] for tool in reply.value["tools"])
            listed.set()

        argv, limits = [context.endpoint.command, *context.endpoint.args], context.limits
        self._child = Child(
            argv, context.folder, context.env, limits.max_message_bytes, lambda line: peer.receive(line)
        )
        peer = rpc.Peer(self._child.stdin, self, limits.max_nesting)
        peer.request("tools/list", {}, take)
        await within(_LIST_WAIT_SEC, listed)

    async def stop(self) -> None:
        child, self._child = self._child, None
        self.names.clear()
        if child:
            await child.stop()

    def on_notification(self, method: str, params: Json) -> None:
        delta = RosterDelta.from_wire(params["_meta"][ROSTER_KEY])
        self.names.difference_update(delta.removed)
        self.names.update(delta.added)

    def on_request(self, request: rpc.Request) -> None:
        raise rpc.no_such_method(request)

    def on_garbage(self, error: rpc.RpcError, line: bytes) -> None:
        pass
