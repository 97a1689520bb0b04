"""The `ClientHub` that a front is given: one hub, with its tools, prompts, resources and subscriptions."""

import asyncio
from collections.abc import Callable
from functools import partial

import anyio

from trunkline.config.entries import ServerConfig
from trunkline.events.record import Json
from trunkline.hub.calls.delivery import Delivery, ServerRequest
from trunkline.hub.clients.subscriptions import Subscriptions
from trunkline.hub.context.hub_tools import HubTools
from trunkline.hub.roster import Member
from trunkline.hub.uris import has_uris, original
from trunkline.interfaces.connection import Connection
from trunkline.interfaces.hub import Item, Subscriber, Subscription, TaskRecords
from trunkline.interfaces.outcome import Outcome
from trunkline.interfaces.tools import Cancel, HubRequest, RequestListener
from trunkline.wire.limits import Limits
from trunkline.wire.tasks import Tasks

_NO_DEADLINE_SEC = 10**8


class ServedHub:
    def __init__(
        self, tools: HubTools, task_records: TaskRecords, limits: Limits, is_trial: Callable[[], bool]
    ) -> None:
        """`is_trial` says if its servers run only to be checked and listed, as clients have their own."""
        hub = self._hub = tools.hub
        self.tools = tools
        self.task_records = task_records
        self.has_baseline = False
        self._limits = limits
        self._is_trial = is_trial
        self._is_used = False
        self._resources = tools.resources
        self._subscriptions = Subscriptions(hub, tools.resources)
        self._known = hub.context, hub.roster
        self._tasks = Tasks()
        self._baseline = self._tasks.start(self._take_baseline())

    def add_own_server(self, name: str, command: str | None, connection: Connection) -> None:
        config = ServerConfig(
            command=command, prefix="", pinned_tools=["*"], results=False, tool_timeout_sec=_NO_DEADLINE_SEC
        )
        self._hub.add_own_server(name, config, connection)

    def instructions(self) -> str | None:
        sections = [
            f"# Server {it.name}, whose tools begin with {it.prefix}__\n\n{text}" if it.prefix else text
            for it in self._hub.visible_members()
            if (text := it.server.instructions)
        ]
        # A handshake waits for no server, so it may not be known yet whether the user has logged in.
        sections += [
            f"# Server {it.name}\n\nIf none of its tools is listed, tell the user: Run {command} to log in."
            for it in self._hub.visible_members()
            if (command := it.server.target.login_command) and it.server.state != "ready"
        ]
        return "\n\n".join(sections) or None

    async def remember(self, on_server: Callable[[Json], None]) -> None:
        def tell(name: str, tools: int) -> None:
            report = self._hub.reports.get(name)
            on_server({"server": name, "tools": tools, "problem": report and report.detail})

        async def fill(member: Member) -> None:
            (server := member.server).use()
            await server.started.wait()
            await server.renew_lists()
            await server.relisted.wait()
            tell(member.name, len(server.listing.tools))

        members = list(self._hub.members)
        for name in self._hub.reports.keys() - {it.name for it in members}:
            tell(name, 0)
        await asyncio.gather(*map(fill, members))

    def note_use(self) -> None:
        self._is_used = True

    def can_call_now(self, tool: str, log_level: str | None) -> bool:
        if not self.has_baseline or (log_level and self._subscriptions.servers_above(log_level)):
            return False
        return tool in self._hub.roster.routes

    async def prepare(self, log_level: str | None) -> None:
        await asyncio.shield(self._baseline)
        await self._use_servers()
        if log_level:
            await self._subscriptions.lower_log_level(log_level)

    async def catch_up(self, unless_it_has: str | None = None) -> None:
        if unless_it_has not in self._hub.roster.routes:
            if unless_it_has is not None and not self.tools.owns(unless_it_has):
                await self._hub.wait_for_tool(unless_it_has)
            await self._hub.catch_up()

    def input_schema(self, tool: str) -> Json | None:
        route = self._hub.roster.listed.get(tool)
        return route.definition["inputSchema"] if route else None

    def locate(self, tool: str, arguments: Json) -> tuple[str, str]:
        name = self.tools.resolve(tool, arguments).name
        return route.key if (route := self._hub.roster.routes.get(name)) else ("", name)

    async def items(self, method: str) -> list[Json]:
        return await self._resources.items(method)

    async def find_prompt(self, name: str) -> Item | None:
        found = await self._resources.find_prompt(name)
        if not found and await self._hub.wait_for_starting():  # Memory may lack it.
            found = await self._resources.find_prompt(name)
        return _Item(self.tools, *found) if found else None

    async def find_resource(self, uri: str) -> Item | None:
        member = await self._resources.find_resource(uri)
        if not member and await self._hub.wait_for_starting():
            member = await self._resources.find_resource(uri)
        return _Item(self.tools, member, original(uri), uri) if member else None

    def subscribe(self, subscriber: Subscriber) -> Subscription:
        return self._subscriptions.open(subscriber)

    def roots_changed(self) -> None:
        for member in self._hub.members:
            if member.server.target.roots and (connection := member.server.connection):
                connection.roots_changed()

    def close(self) -> None:
        self._tasks.cancel()
        self._resources.close()
        self._subscriptions.close()
        self._hub.close()

    async def _take_baseline(self) -> None:
        await self._hub.take_baseline()
        self.has_baseline = True
        self.tools.watchers.take_baseline()
        self._subscriptions.start()
        self._hub.on_change = partial(self._hub.pacer.run, self._follow_hub)
        self._hub_changed()

    def _follow_hub(self) -> None:
        if not self._hub.is_closed:
            self._hub_changed()

    def _hub_changed(self) -> None:
        hub = self._hub
        (context, roster), self._known = self._known, (hub.context, hub.roster)
        if context is not hub.context:  # The config was edited.
            self._resources.forget()
        self.tools.tell_watchers(is_relisted=context != hub.context and roster.digest == hub.roster.digest)
        self._subscriptions.hub_changed()
        if not self._is_used and self._is_trial():
            asyncio.get_running_loop().call_soon(self._end_trials)

    def _end_trials(self) -> None:
        """A copy that nobody uses may hold what a client's copy needs, such as a lock or a port."""
        for server in [it.server for it in self._hub.members]:
            is_spare = server.target.name and not server.target.is_shared and len(server.watchers) == 1
            is_in_use = self._is_used or server.was_called
            if is_spare and server.state == "ready" and not (is_in_use or server.awaits_use):
                server.suspend()

    async def _use_servers(self) -> None:
        """Those that were stopped start again, and get as long as at the baseline."""
        servers = [it.server for it in self._hub.members if not it.server.awaits_use]
        resuming = [it for it in servers if it.state == "stopped" or (it.starts and it.state == "starting")]
        resuming += [it for it in servers if it.awaits_login]
        for server in servers:
            server.use()
        if resuming:
            with anyio.move_on_after(self._limits.start_wait_sec):
                for server in resuming:
                    await server.started.wait()


class _Item:
    def __init__(self, tools: HubTools, member: Member, own_name: str, uri: str | None = None) -> None:
        """`uri` is a resource's, as the client knows it."""
        self.own_name = own_name
        self.has_completions = "completions" in member.server.capabilities
        self._tools = tools
        self._member = member
        self._uri = uri

    def send(self, request: HubRequest, listener: RequestListener) -> Cancel:
        stop: Cancel

        def finished(outcome: Outcome) -> None:
            nonlocal stop
            if has_uris(outcome.result):
                stop = self._tools.resources.expose(self._member, outcome, self._uri, listener.finished)
            else:
                listener.finished(outcome)

        server_request = ServerRequest(
            request.id, self._member, request.method, request.params, request.requester, reach=request.reach
        )
        server_request.may_send = partial(self._tools.hub.is_visible, self._member)
        delivery = Delivery(server_request, listener, finished)
        stop = delivery.cancel
        delivery.start()
        return lambda reason: stop(reason)
