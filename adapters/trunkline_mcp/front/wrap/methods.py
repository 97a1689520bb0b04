"""The MCP methods of a wrap. A call goes through the hub, and nearly all else goes to the server as it is."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from trunkline.events.record import Json
from trunkline.events.roster import RosterDelta
from trunkline.interfaces.connection import Requester
from trunkline.interfaces.hub import LISTS, REMEMBER, WrappedHub
from trunkline.interfaces.outcome import Outcome
from trunkline.interfaces.tools import Cancel, HubRequest, RequestListener
from trunkline.wire import rpc
from trunkline_mcp import protocol
from trunkline_mcp.front.methods import HubMethods
from trunkline_mcp.front.relay import Relay
from trunkline_mcp.front.request import ClientRequest, Handler
from trunkline_mcp.front.request_state import RequestStateSigner
from trunkline_mcp.front.subscriptions import Feed
from trunkline_mcp.front.tasks.methods import TaskMethods
from trunkline_mcp.front.wrap.host import ConnectedHost, Greeting
from trunkline_mcp.upstream.tasks import are_offered

_TOOLS_CHANGED = "notifications/tools/list_changed"
_NOT_TO_BE_CACHED = {"ttlMs": 0, "cacheScope": "private"}


class WrapMethods(HubMethods):
    hub: WrappedHub

    def __init__(
        self, hub: WrappedHub, signer: RequestStateSigner, client_tasks: TaskMethods, host: ConnectedHost
    ) -> None:
        super().__init__(hub, signer, client_tasks)
        self.host = host
        self._known_changes = 0

    def greet(self, greeting: Greeting) -> None:
        """The server gets it in any case. If it is slow, or not started, its last response stands in."""

        async def stand_in(response: Json) -> None:
            await self.hub.prepare(None)
            if greeting.response is None:
                greeting.remembered = response
                greeting.respond(response)

        self.host.offer(greeting)
        if isinstance(response := self.hub.answers.get(greeting.key), dict):
            self._tasks.start(stand_in(response))
        else:
            self.hub.start_server()

    def open_standing_feed(self, peer: rpc.Peer) -> None:
        self.standing = self._client_tasks.standing = _StandingFeed(self, peer)
        self.standing.start()

    @property
    def knows_of_change(self) -> bool:
        """Whether the tools that the hub is reading are no news to the client."""
        return self._known_changes > 0

    def changing_lists(self) -> tuple[str, ...]:
        offered = {name: self.hub.capabilities.get(name) for name in protocol.CHANGING_LISTS}
        return tuple(name for name, it in offered.items() if isinstance(it, dict) and it.get("listChanged"))

    def pass_on(self, peer: rpc.Peer, method: str, params: Json) -> None:
        """A notification of the server's."""
        if method == _TOOLS_CHANGED:
            self._expect_change()
        if self.standing:
            self.standing.pass_on(method, params)
        elif not peer.writer.is_full:
            peer.notify(method, params)

    def _expect_change(self) -> None:
        async def until_read() -> None:
            try:
                await self.hub.catch_up()
            finally:
                self._known_changes -= 1

        if self._known_changes < 2:  # One for the list that is being read, and one for the next.
            self._known_changes += 1
            self._tasks.start(until_read())

    def _handler_for(self, request: ClientRequest) -> Handler | None:
        method = request.method
        if method in ("tools/call", "subscriptions/listen", REMEMBER):
            return super()._handler_for(request) or self._pass
        if method.startswith("tasks/") and self._has_tasks(request):  # The ids are the gateway's own.
            return super()._handler_for(request) or self._pass
        return self._pass

    def _has_tasks(self, request: ClientRequest) -> bool:
        agreed = self.host.agreed and self.host.agreed.result
        capabilities = agreed.get("capabilities", {}) if agreed else self.hub.capabilities
        return are_offered(capabilities, is_modern=request.is_modern)

    def _new_relay(self, request: ClientRequest, call_id: str, permission: object) -> tuple[Relay, Requester]:
        if self._has_tasks(request):
            return super()._new_relay(request, call_id, permission)
        return Relay(request, call_id, self._rounds, permission), request.requester

    async def _pass(self, request: ClientRequest) -> None:
        if (result := self._from_memory(request)) is not None:
            request.reply(result)
        elif round_ := await self._rounds.open(request):
            if "task" in request.params:
                round_.params["task"] = request.params["task"]
            if (token := protocol.meta_of(request.params).get("progressToken")) is not None:
                round_.params["_meta"] = protocol.meta_of(round_.params) | {"progressToken": token}
            self._relay(request, round_, self._send)

    def _from_memory(self, request: ClientRequest) -> Json | None:
        method = request.method
        if method == "logging/setLevel" and self.hub.awaits_use and "logging" in self.hub.capabilities:
            self.host.keep(method, request.params)  # Hosts send it as they connect, so it is no use.
            return {}
        if _has_cursor(request.params) or (items := self.hub.remembered_list(method)) is None:
            return None
        key = LISTS[method][1] if method in LISTS else "tools"
        return {key: items, **(_NOT_TO_BE_CACHED if request.is_modern else {})}

    def _send(self, request: HubRequest, listener: RequestListener) -> Cancel:
        return self.hub.send(request, listener, partial(self._finished, request, listener.finished))

    def _finished(self, request: HubRequest, then: Callable[[Outcome], None], outcome: Outcome) -> None:
        if outcome.failure is None:
            self.host.keep(request.method, request.params)
            if request.method == "tools/list" and isinstance(tools := outcome.result.get("tools"), list):
                if self.hub.notice(tools):
                    self._expect_change()
                outcome = replace(outcome, result=outcome.result | {"tools": self.hub.permitted(tools)})
            elif request.method in LISTS and isinstance(items := _whole_list(request, outcome.result), list):
                self.hub.note_list(request.method, items)
        then(outcome)


def _has_cursor(params: Json) -> bool:
    return params.get("cursor") is not None


def _whole_list(request: HubRequest, page: Json) -> object:
    is_whole = not _has_cursor(request.params) and page.get("nextCursor") is None
    return page.get(LISTS[request.method][1]) if is_whole else None


class _StandingFeed(Feed):
    """The server tells of its own changes. This tells of those that come of a restart or a rule."""

    def __init__(self, methods: WrapMethods, peer: rpc.Peer) -> None:
        super().__init__(methods.hub, peer, protocol.CHANGING_LISTS)
        self._methods = methods

    def tools_changed(self, delta: RosterDelta | None) -> None:
        may_be_news = self._methods.hub.holds_changes or not self._methods.knows_of_change
        if delta and may_be_news:
            super().tools_changed(delta)

    def notified(self, method: str, params: Json) -> None:
        if any(method == f"notifications/{name}/list_changed" for name in self._methods.changing_lists()):
            super().notified(method, params)
