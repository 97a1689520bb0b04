"""The MCP methods, once a request's revision is known.

`ToolMethods` serves any source of tools, and is all that an engine gets. `HubMethods` adds the rest of MCP
for a client of a hub, and holds each request back until the hub's servers are ready for it.
"""

import contextlib
import logging
import secrets
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

from trunkline.events.record import Json
from trunkline.events.roster import ROSTER_KEY
from trunkline.interfaces.connection import LOG_LEVELS, Requester
from trunkline.interfaces.hub import LISTS, REMEMBER, ClientHub, Item, TooManySubscriptions
from trunkline.interfaces.tools import Cancel, HubRequest, RequestListener, ToolSource
from trunkline.wire import rpc
from trunkline.wire.tasks import Tasks
from trunkline_mcp import protocol
from trunkline_mcp.front import revisions
from trunkline_mcp.front.relay import Relay, Round, RoundRouter, first_round
from trunkline_mcp.front.request import ClientRequest, Handler
from trunkline_mcp.front.request_state import RequestStateSigner
from trunkline_mcp.front.subscriptions import Feed
from trunkline_mcp.front.tasks.methods import TaskMethods, takes_task

log = logging.getLogger(__name__)

_Send = Callable[[HubRequest, RequestListener], Cancel | None]


class ToolMethods:
    has_tasks = False

    def __init__(self, tools: ToolSource, rounds: RoundRouter | None = None) -> None:
        """Only modern requests need `rounds`."""
        self._tools = tools
        self._rounds = rounds
        self._call_ids = map(f"call_{secrets.token_hex(6)}_{{}}".format, count(1))

    def handle(self, request: ClientRequest) -> None:
        if request.method == "tools/list":
            self._list_tools(request)
        elif request.method == "tools/call":
            _tool_name(request)
            self._call_tool(request, first_round(request))
        else:
            raise rpc.no_such_method(request.message)

    def _list_tools(self, request: ClientRequest) -> None:
        tools, digest = self._tools.list_tools()
        offers_tasks = self.has_tasks and request.revision == revisions.CORE_TASKS
        tools = [revisions.listed(tool, offers_tasks=offers_tasks) for tool in tools]
        request.reply({"tools": tools, "_meta": {ROSTER_KEY: {"digest": digest}}})

    def _call_tool(self, request: ClientRequest, round_: Round) -> None:
        self._relay(request, round_, self._tools.call_tool, request.idempotency_key())

    def _relay(self, request: ClientRequest, round_: Round, send: _Send, key: str | None = None) -> None:
        call_id = next(self._call_ids)
        relay, requester = self._new_relay(request, call_id, round_.permission)
        hub_request = HubRequest(
            call_id, request.method, round_.params, requester, key, round_.reach, round_.is_approved
        )
        if cancel := send(hub_request, relay):
            relay.stops_with(cancel)

    def _new_relay(self, request: ClientRequest, call_id: str, permission: object) -> tuple[Relay, Requester]:
        return Relay(request, call_id, self._rounds, permission), request.requester


class HubMethods(ToolMethods):
    has_tasks = True
    _rounds: RoundRouter

    def __init__(self, hub: ClientHub, signer: RequestStateSigner, client_tasks: TaskMethods) -> None:
        super().__init__(hub.tools, RoundRouter(signer, hub.locate))
        self.hub = hub
        self.standing: Feed | None = None
        """A legacy client's one feed."""
        self._signer = signer
        self._client_tasks = client_tasks
        self._tasks = Tasks()
        self._by_revision: dict[str, dict[str, Handler]] = {}

    @property
    def has_parked_calls(self) -> bool:
        """Calls that a server has begun, and that wait for the client's next round."""
        return not all(it.is_portable for it in self._rounds.parked.values())

    def handle(self, request: ClientRequest) -> None:
        handler = self._handler_for(request)
        if handler is None:
            raise rpc.no_such_method(request.message)
        self.hub.note_use()
        if request.method == "tools/call" and self._needs_no_wait(request):  # The usual case: no task.
            self._call_tool(request, first_round(request))
            return
        task = self._tasks.start(self._run(handler, request))
        request.stop = lambda reason: task.cancel()

    def open_standing_feed(self, peer: rpc.Peer) -> None:
        self.standing = self._client_tasks.standing = Feed(self.hub, peer, protocol.CHANGING_LISTS)
        self.standing.start()

    def changing_lists(self) -> tuple[str, ...]:
        return protocol.CHANGING_LISTS

    def close(self, reason: str) -> None:
        self._rounds.close(reason)
        if self.standing:
            self.standing.close()
        self._client_tasks.close(then=self.hub.close)

    def _new_relay(self, request: ClientRequest, call_id: str, permission: object) -> tuple[Relay, Requester]:
        if request.method == "tools/call" and takes_task(request):
            relay = self._client_tasks.relay(request, call_id, self._rounds, permission)
            return relay, relay.requester
        return Relay(request, call_id, self._rounds, permission), request.requester

    def _handler_for(self, request: ClientRequest) -> Handler | None:
        if request.revision not in self._by_revision:
            self._by_revision[request.revision] = self._handlers_in(request.revision)
        return self._by_revision[request.revision].get(request.method)

    def _handlers_in(self, revision: str) -> dict[str, Handler]:
        common: dict[str, Handler] = {
            "tools/list": self._list_current_tools,
            "tools/call": self._call_current_tool,
            "prompts/get": self._get_prompt,
            "resources/read": self._read_resource,
            "completion/complete": self._complete,
            REMEMBER: self._remember,
            **dict.fromkeys(LISTS, self._list),
        }
        if revision == protocol.MODERN:
            return common | {"subscriptions/listen": self._listen} | self._client_tasks.modern()
        legacy = common | {
            "resources/subscribe": self._subscribe,
            "resources/unsubscribe": self._unsubscribe,
            "logging/setLevel": self._set_level,
        }
        return legacy | self._client_tasks.legacy() if revision == revisions.CORE_TASKS else legacy

    def _needs_no_wait(self, request: ClientRequest) -> bool:
        if request.is_modern and ("requestState" in request.params or not self._signer.is_ready):
            return False
        return self.hub.can_call_now(_tool_name(request), request.requester.log_level)

    async def _run(self, handler: Handler, request: ClientRequest) -> None:
        try:
            await self.hub.prepare(request.requester.log_level)
            await handler(request)
        except rpc.RpcError as error:
            request.fail(error)
        except TooManySubscriptions as error:
            request.fail(rpc.RpcError(rpc.INVALID_PARAMS, str(error)))
        except Exception as error:
            log.exception("handling %s failed", request.method)
            request.fail(rpc.RpcError(rpc.INTERNAL_ERROR, f"Trunkline failed: {error!r}"))

    async def _list_current_tools(self, request: ClientRequest) -> None:
        await self.hub.catch_up()
        self._list_tools(request)

    async def _call_current_tool(self, request: ClientRequest) -> None:
        await self.hub.catch_up(unless_it_has=_tool_name(request))
        if round_ := await self._rounds.open(request):
            self._call_tool(request, round_)

    async def _list(self, request: ClientRequest) -> None:
        request.reply({LISTS[request.method][1]: await self.hub.items(request.method)})

    async def _remember(self, request: ClientRequest) -> None:
        if not request.is_on_stdio:  # It names every server, whatever a client's rules say.
            raise rpc.no_such_method(request.message)

        def tell(report: Json) -> None:
            request.message.peer.notify(REMEMBER, report)

        await self.hub.remember(tell)
        request.reply({})

    async def _get_prompt(self, request: ClientRequest) -> None:
        prompt = await self._find_prompt(request.text("name"))
        await self._forward(request, prompt, name=prompt.own_name)

    async def _read_resource(self, request: ClientRequest) -> None:
        resource = await self._find_resource(request, request.text("uri"))
        await self._forward(request, resource, uri=resource.own_name)

    async def _complete(self, request: ClientRequest) -> None:
        reference: Any = request.params.get("ref")
        match reference:
            case {"type": "ref/prompt", "name": str(name)}:
                item, key = await self._find_prompt(name), "name"
            case {"type": "ref/resource", "uri": str(uri)}:
                item, key = await self._find_resource(request, uri), "uri"
            case _:
                raise rpc.RpcError(
                    rpc.INVALID_PARAMS, 'completion/complete needs a "ref" to a prompt or resource'
                )
        if item.has_completions:
            await self._forward(request, item, ref={**reference, key: item.own_name})
        else:
            request.reply({"completion": {"values": []}})

    async def _forward(self, request: ClientRequest, item: Item, **changes: object) -> None:
        if round_ := await self._rounds.open(request):
            round_.params |= changes
            self._relay(request, round_, item.send)

    async def _subscribe(self, request: ClientRequest) -> None:
        assert self.standing
        if not await self.standing.subscription.add(uri := request.text("uri")):
            raise revisions.no_resource(uri, request.revision)
        request.reply({})

    async def _unsubscribe(self, request: ClientRequest) -> None:
        assert self.standing
        self.standing.subscription.remove(request.text("uri"))
        request.reply({})

    async def _set_level(self, request: ClientRequest) -> None:
        assert self.standing
        if (level := request.text("level")) not in LOG_LEVELS:
            raise rpc.RpcError(rpc.INVALID_PARAMS, f"level must be one of: {', '.join(LOG_LEVELS)}")
        self.standing.log_level = level
        await self.hub.prepare(level)
        request.reply({})

    async def _listen(self, request: ClientRequest) -> None:
        wanted = request.params.get("notifications")
        if not isinstance(wanted, dict) or not isinstance(
            uris := wanted.get("resourceSubscriptions", []), list
        ):
            raise rpc.RpcError(rpc.INVALID_PARAMS, 'subscriptions/listen needs a "notifications" filter')
        lists = tuple(name for name in self.changing_lists() if wanted.get(f"{name}ListChanged") is True)
        feed = Feed(self.hub, request.message.peer, lists, request.message.id)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(feed.close)
            for uri in uris:
                if isinstance(uri, str):
                    await feed.subscription.add(uri)
            agreed: Json = {f"{name}ListChanged": True for name in lists}
            if watched := list(feed.subscription.uris):
                agreed["resourceSubscriptions"] = watched
            if task_ids := self._client_tasks.follow(request, wanted.get("taskIds"), feed, cleanup):
                agreed["taskIds"] = task_ids
            feed.send("notifications/subscriptions/acknowledged", {"notifications": agreed})
            feed.start()
            request.stop = partial(_end_listen, request, feed, cleanup.pop_all())

    async def _find_prompt(self, name: str) -> Item:
        if prompt := await self.hub.find_prompt(name):
            return prompt
        raise rpc.RpcError(rpc.INVALID_PARAMS, f"There is no prompt named {name[:200]!r}")

    async def _find_resource(self, request: ClientRequest, uri: str) -> Item:
        if resource := await self.hub.find_resource(uri):
            return resource
        raise revisions.no_resource(uri, request.revision)


def _end_listen(request: ClientRequest, feed: Feed, cleanup: contextlib.ExitStack, reason: str) -> None:
    cleanup.close()
    request.reply({"_meta": {protocol.SUBSCRIPTION_KEY: request.message.id}})
    if request.is_on_stdio and not request.is_cancelled:  # On HTTP, the end of its stream says this.
        feed.send("notifications/cancelled", {"requestId": request.message.id, "reason": reason})


def _tool_name(request: ClientRequest) -> str:
    """Also checks the call's arguments."""
    if (arguments := request.params.get("arguments")) is not None and not isinstance(arguments, dict):
        raise rpc.RpcError(rpc.INVALID_PARAMS, 'The "arguments" of tools/call must be an object')
    return request.text("name")
