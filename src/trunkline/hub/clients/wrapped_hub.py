"""The hub of `trunkline wrap`. Calls take the usual path, and any other request goes to its one server."""

import asyncio
import logging
from collections.abc import Callable

from trunkline.config.servers.wrap import WRAP_DEFAULTS
from trunkline.events.record import Json
from trunkline.hub.calls.delivery import Delivery, ServerRequest
from trunkline.hub.clients.served_hub import ServedHub
from trunkline.hub.roster import Member
from trunkline.hub.servers.item_lists import usable_items
from trunkline.interfaces.apps import PAGE_SCHEME, is_visible_to
from trunkline.interfaces.connection import ProgressListener
from trunkline.interfaces.hub import LISTS
from trunkline.interfaces.outcome import Outcome
from trunkline.interfaces.tools import Cancel, HubRequest

log = logging.getLogger(__name__)

_RESTART_WAIT_SEC = 20  # Well within a host's usual minute, so that its model gets the verdict.
_LATER_WAIT_SEC = 1


class ServedWrap(ServedHub):
    _outage: asyncio.Task[None] | None = None
    _has_advised = False

    @property
    def capabilities(self) -> Json:
        return self._member.server.capabilities

    @property
    def _member(self) -> Member:
        return self._hub.members[0]

    def send(
        self, request: HubRequest, listener: ProgressListener, finished: Callable[[Outcome], None]
    ) -> Cancel:
        if request.method == "resources/read" and str(request.params.get("uri")).startswith(PAGE_SCHEME):
            self._advise_on_apps()
        server_request = ServerRequest(
            request.id, self._member, request.method, request.params, request.requester, reach=request.reach
        )
        delivery = Delivery(server_request, listener, finished)
        delivery.start()
        return delivery.cancel

    @property
    def answers(self) -> Json:
        return self._member.server.answers

    @property
    def awaits_use(self) -> bool:
        return self._member.server.awaits_use

    def start_server(self) -> None:
        self._member.server.use()

    def show_apps(self) -> None:
        self._hub.shows_apps = True

    def forget(self) -> None:
        self._member.server.forget_offer()

    def remembered_list(self, method: str) -> list[object] | None:
        server = self._member.server
        if not (server.is_remembered or server.awaits_use):
            return None
        if method == "tools/list" and "tools" in server.capabilities:
            return self.permitted(server.listing.as_sent)
        is_known = method in server.lists and LISTS[method][0] in server.capabilities
        return list(server.remembered_list(method)) if is_known else None

    def note_list(self, method: str, items: list[object]) -> None:
        self._member.server.note_list(method, usable_items(method, items))

    @property
    def holds_changes(self) -> bool:
        return self._member.config.hold_changes

    def permitted(self, tools: list[object]) -> list[object]:
        visible = (it for it in tools if self._hub.shows_apps or is_visible_to("model", it))
        accepted = (it for it in visible if self._hub.holds.may_list(self._member, it))
        return [it for it in accepted if not self._is_denied(_name_of(it))]

    def notice(self, tools: list[object]) -> bool:
        server = self._member.server
        known = {_name_of(it): it for it in reversed(server.listing.as_sent)}
        is_news = any(known.get(name) != it for it in tools if (name := _name_of(it)))
        if is_news:
            server.note_tools_changed()
        return is_news

    async def _take_baseline(self) -> None:
        """With nothing remembered, the client waits for its one server as it would directly."""
        if not self._member.server.is_remembered:
            await self._member.server.started.wait()
        await super()._take_baseline()

    def _hub_changed(self) -> None:
        super()._hub_changed()
        server = self._member.server
        if server.connection and self._outage:
            self._outage.cancel()
            self._outage = None
        elif server.starts and not (server.connection or self._outage):
            self._outage = self._tasks.start(self._limit_waiting())

    async def _limit_waiting(self) -> None:
        """Requests have no deadline here, but must not wait for ever for a server that stays down."""
        server = self._member.server
        limit = server.config.startup_timeout_sec
        await asyncio.sleep(_RESTART_WAIT_SEC if limit == WRAP_DEFAULTS.startup_timeout_sec else limit)
        while True:
            cause = f": {server.fault.detail}" if server.fault else ""
            for call in [it for it in server.calls if it.is_waiting]:
                call.abandon("unavailable", f"the server has not come back{cause}")
            await asyncio.sleep(_LATER_WAIT_SEC)

    def _advise_on_apps(self) -> None:
        """Reading a page does not show that the client is a host of apps, since a model can read one too."""
        tools = self._member.server.listing.as_sent
        if not (self._hub.shows_apps or self._has_advised or all(is_visible_to("model", it) for it in tools)):
            self._has_advised = True
            log.warning(
                "the client read an app's page, but has not declared MCP Apps, so the app's own tools are "
                "refused. If it shows pages and keeps those tools from its model, give the wrap --apps."
            )

    def _is_denied(self, name: str | None) -> bool:
        route = self._hub.roster.find(name) if name is not None else None
        return route is not None and self._hub.rule_now(route) == "deny"


def _name_of(tool: object) -> str | None:
    return name if isinstance(tool, dict) and isinstance(name := tool.get("name"), str) else None
