"""What an MCP client can ask of a hub, once its revision is known."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Callable, Coroutine
from itertools import count
from typing import Any

from trunkline.events.record import Json
from trunkline.events.roster import ROSTER_KEY
from trunkline.hub.context.toolbox import Toolbox, Wish
from trunkline.hub.library import LISTS, Library
from trunkline.hub.roster import Member
from trunkline.hub.server import Server
from trunkline.wire import rpc
from trunkline_mcp import protocol
from trunkline_mcp.front import eras, instructions
from trunkline_mcp.front.asked import Asked
from trunkline_mcp.front.feeds import Feed, Feeds
from trunkline_mcp.front.relays import Relays, first_round
from trunkline_mcp.front.seals import Seals

log = logging.getLogger(__name__)

_Handler = Callable[[Asked], Coroutine[Any, Any, None]]


class Service:
    def __init__(self, toolbox: Toolbox, seals: Seals) -> None:
        hub = self.hub = toolbox.hub
        self._toolbox = toolbox
        self._seals = seals
        self.standing: Feed | None = None
        """A legacy client's one feed."""
        self._library = Library(hub)
        self._relays = Relays(toolbox, self._library, seals)
        self._feeds: Feeds | None = None
        self._remembered: dict[Server, int] = {}
        self._known = hub.context, hub.roster
        self._call_ids = map(f"call_{secrets.token_hex(6)}_{{}}".format, count(1))
        self._baseline = asyncio.create_task(self._take_baseline())
        self._tasks: set[asyncio.Task[None]] = set()
        common: dict[str, _Handler] = {
            "tools/list": self._list_tools,
            "tools/call": self._call_tool,
            "prompts/get": self._get_prompt,
            "resources/read": self._read_resource,
            "completion/complete": self._complete,
            **dict.fromkeys(LISTS, self._list),
        }
        self._modern = common | {"subscriptions/listen": self._listen}
        self._legacy = common | {
            "resources/subscribe": self._subscribe,
            "resources/unsubscribe": self._unsubscribe,
            "logging/setLevel": self._set_level,
        }

    def handle(self, asked: Asked) -> None:
        handler = (self._modern if asked.is_modern else self._legacy).get(asked.method)
        if handler is None:
            raise rpc.no_such_method(asked.request)
        # The usual case needs no task.
        if asked.method == "tools/call" and self._is_plain_call(asked) and (opened := first_round(asked)):
            self._relays.call_tool(asked, next(self._call_ids), self._understand(asked), opened)
            return
        self._tasks.add(task := asyncio.create_task(self._run(handler, asked)))
        task.add_done_callback(self._tasks.discard)
        asked.stop = lambda reason: task.cancel()

    def attach(self, standing: Feed) -> None:
        self.standing = standing
        if self._feeds:
            self._feeds.add(standing)

    def roots_changed(self) -> None:
        for member in self.hub.members:
            if member.server.target.roots and (connection := member.server.connection):
                connection.roots_changed()

    @property
    def has_parked_calls(self) -> bool:
        """Calls that a server has begun, and that wait for the client's next round."""
        return not all(it.is_portable for it in self._relays.parked.values())

    def close(self, reason: str) -> None:
        self._baseline.cancel()
        self._relays.close(reason)
        if self._feeds:
            self._feeds.close()
        self.hub.close()

    async def _take_baseline(self) -> Feeds:
        await self.hub.take_baseline()
        self._feeds = Feeds(self.hub)
        if self.standing:
            self._feeds.add(self.standing)
        self.hub.on_change = self._hub_changed
        self._hub_changed()
        return self._feeds

    def _hub_changed(self) -> None:
        hub = self.hub
        starts = {member.server: member.server.starts for member in hub.members}
        for member in hub.members:
            if member.server.starts != self._remembered.get(member.server, 0):
                instructions.remember(member)
        self._remembered, (context, roster), self._known = starts, self._known, (hub.context, hub.roster)
        if context is not hub.context:  # The config was edited.
            self._library.forget()
        if self._feeds:
            self._feeds.hub_changed()
            if context != hub.context and roster.digest == hub.roster.digest:
                self._feeds.listing_changed()

    def _is_plain_call(self, asked: Asked) -> bool:
        level = asked.asker.log_level
        if self._feeds is None or not self._seals.is_ready or (level and self._feeds.servers_below(level)):
            return False
        return _tool_name(asked) in self.hub.roster.routes

    async def _run(self, handler: _Handler, asked: Asked) -> None:
        try:
            await asyncio.shield(self._baseline)
            if asked.asker.log_level:
                await self._lower_log_level(asked.asker.log_level)
            await handler(asked)
        except rpc.RpcError as error:
            asked.fail(error)
        except Exception as error:
            log.exception("handling %s failed", asked.method)
            asked.fail(rpc.RpcError(rpc.INTERNAL_ERROR, f"Trunkline failed: {error!r}"))

    async def _list_tools(self, asked: Asked) -> None:
        await self.hub.catch_up()
        tools, digest = self._toolbox.disclosure.definitions, self.hub.roster.digest
        asked.reply({"tools": tools, "_meta": {ROSTER_KEY: {"digest": digest}}})

    async def _call_tool(self, asked: Asked) -> None:
        if _tool_name(asked) not in self.hub.roster.routes:
            await self.hub.catch_up()  # Its server may have announced it just now.
        wish = self._understand(asked)
        if wish.refusal or self._toolbox.owns(wish.name):
            asked.reply((wish.refusal or await self._toolbox.answer(wish.name, wish.arguments)).result)
        elif opened := await self._relays.open(asked):
            self._relays.call_tool(asked, next(self._call_ids), wish, opened)

    def _understand(self, asked: Asked) -> Wish:
        return self._toolbox.understand(asked.params["name"], asked.params.get("arguments") or {})

    async def _list(self, asked: Asked) -> None:
        asked.reply({LISTS[asked.method][1]: await self._library.items(asked.method)})

    async def _get_prompt(self, asked: Asked) -> None:
        member, name = await self._find_prompt(asked.text("name"))
        await self._relays.forward(asked, next(self._call_ids), member, name=name)

    async def _read_resource(self, asked: Asked) -> None:
        await self._relays.forward(
            asked, next(self._call_ids), await self._find_resource(asked, asked.text("uri"))
        )

    async def _complete(self, asked: Asked) -> None:
        reference: Any = asked.params.get("ref")
        match reference:
            case {"type": "ref/prompt", "name": str(exposed)}:
                member, name = await self._find_prompt(exposed)
                reference = {**reference, "name": name}
            case {"type": "ref/resource", "uri": str(uri)}:
                member = await self._find_resource(asked, uri)
            case _:
                raise rpc.RpcError(
                    rpc.INVALID_PARAMS, 'completion/complete needs a "ref" to a prompt or resource'
                )
        if "completions" in member.server.capabilities:
            await self._relays.forward(asked, next(self._call_ids), member, ref=reference)
        else:
            asked.reply({"completion": {"values": []}})

    async def _subscribe(self, asked: Asked) -> None:
        assert self.standing
        member = await self._find_resource(asked, uri := asked.text("uri"))
        await self._baseline.result().subscribe(self.standing, uri, member.server)
        asked.reply({})

    async def _unsubscribe(self, asked: Asked) -> None:
        assert self.standing
        self._baseline.result().unsubscribe(self.standing, asked.text("uri"))
        asked.reply({})

    async def _set_level(self, asked: Asked) -> None:
        assert self.standing
        if (level := asked.text("level")) not in protocol.LOG_LEVELS:
            raise rpc.RpcError(rpc.INVALID_PARAMS, f"level must be one of: {', '.join(protocol.LOG_LEVELS)}")
        self.standing.log_level = level
        await self._lower_log_level(level)
        asked.reply({})

    async def _listen(self, asked: Asked) -> None:
        wanted, all_feeds = asked.params.get("notifications"), self._baseline.result()
        if not isinstance(wanted, dict) or not isinstance(
            uris := wanted.get("resourceSubscriptions", []), list
        ):
            raise rpc.RpcError(rpc.INVALID_PARAMS, 'subscriptions/listen needs a "notifications" filter')
        lists = tuple(name for name in protocol.CHANGING_LISTS if wanted.get(f"{name}ListChanged") is True)
        feed = Feed(asked.request.peer, lists, asked.request.id)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(all_feeds.remove, feed)
            for uri in uris:
                if isinstance(uri, str) and (member := await self._library.find_resource(uri)):
                    await all_feeds.subscribe(feed, uri, member.server)
            agreed: Json = {f"{name}ListChanged": True for name in lists}
            agreed |= {"resourceSubscriptions": list(feed.resources)} if feed.resources else {}
            feed.send("notifications/subscriptions/acknowledged", {"notifications": agreed})
            all_feeds.add(feed)
            cleanup.pop_all()

        def stop(reason: str) -> None:
            all_feeds.remove(feed)
            asked.reply({"_meta": {protocol.SUBSCRIPTION_KEY: feed.listen_id}})
            if asked.is_on_stdio and not asked.is_cancelled:  # On HTTP, the end of its stream says this.
                feed.send("notifications/cancelled", {"requestId": feed.listen_id, "reason": reason})

        asked.stop = stop

    async def _lower_log_level(self, level: str) -> None:
        """A server may have other clients, so it is only ever asked for more. Each log is filtered here."""
        servers = self._baseline.result().servers_below(level)
        for server in servers:
            server.log_level = level
        await asyncio.gather(*(server.renew_watch() for server in servers))

    async def _find_prompt(self, name: str) -> tuple[Member, str]:
        if found := await self._library.find_prompt(name):
            return found
        raise rpc.RpcError(rpc.INVALID_PARAMS, f"There is no prompt named {name[:200]!r}")

    async def _find_resource(self, asked: Asked, uri: str) -> Member:
        if member := await self._library.find_resource(uri):
            return member
        raise eras.no_resource(uri, asked.revision)


def _tool_name(asked: Asked) -> str:
    if (arguments := asked.params.get("arguments")) is not None and not isinstance(arguments, dict):
        raise rpc.RpcError(rpc.INVALID_PARAMS, 'The "arguments" of tools/call must be an object')
    return asked.text("name")
