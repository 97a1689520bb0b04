"""A hub's prompts and resources: listing them, and finding the server that has one.

Unlike tools, they are listed afresh each time, since many servers change them without a word. Only a
server that is not up yet is listed from memory.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import partial

from msgspec.structs import replace

from trunkline.events.record import Json
from trunkline.hub import uris
from trunkline.hub.calls.delivery import Delivery, ServerRequest
from trunkline.hub.hub import Hub
from trunkline.hub.listing.items import repaired_item
from trunkline.hub.naming import assign_names, wanted_name
from trunkline.hub.roster import Member
from trunkline.hub.servers.item_lists import ListListener, read_list
from trunkline.interfaces.apps import apps_capability_of
from trunkline.interfaces.connection import Requester
from trunkline.interfaces.hub import LISTS
from trunkline.interfaces.outcome import Outcome
from trunkline.wire.tasks import Tasks

_RESOURCES, _TEMPLATES = "resources/list", "resources/templates/list"
_LINK_PATIENCE_SEC = 2


class Resources:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._owners = uris.Owners()
        self._tasks = Tasks()
        self.forget()

    def forget(self) -> None:
        """For when the hub's members change. The URIs that were given out keep their servers."""
        self._prompts: dict[str, tuple[str, str]] = {}
        self._asked: dict[str, set[str]] = defaultdict(set)
        self._learning: asyncio.Task[None] | None = None

    def close(self) -> None:
        self._tasks.cancel()

    async def items(self, method: str) -> list[Json]:
        """One list, from the servers that are ready or remembered. One that fails costs only its items."""
        if method == _TEMPLATES and self._lacks(_RESOURCES):  # A template can clash with a resource.
            found, _ = await asyncio.gather(self._list(method), self._list(_RESOURCES))
        else:
            found = await self._list(method)
        if method == _RESOURCES:
            holders = self._holders()
            return [item | {"uri": self._as_listed(it.name, item["uri"], holders)} for it, item in found]
        if method == _TEMPLATES:
            as_template = self._owners.as_template
            return [item | {"uriTemplate": as_template(it.name, item["uriTemplate"])} for it, item in found]
        return self._name_prompts(found)

    async def find_prompt(self, name: str) -> tuple[Member, str] | None:
        if name not in self._prompts:
            await self.items("prompts/list")
        server, own_name = self._prompts.get(name, (None, ""))
        return (member, own_name) if (member := self._member(server)) else None

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> Outcome | None:
        """For a requester that can answer no questions. None if no server has it."""
        if (found := await self.find_prompt(name)) is None:
            return None
        return await _ask(found[0], "prompts/get", {"name": found[1], "arguments": arguments})

    async def find_resource(self, uri: str) -> Member | None:
        """The server to ask for `uris.original(uri)`."""
        if (named := uris.server_in(uri)) is not None:
            return self._member(named)
        if servers := self._hub.apps.pages.get(uri):  # Its server need not list it.
            return self._member(next(iter(servers))) if len(servers) == 1 else None
        owner = self._owners.owner(uri, holders := self._holders())
        if len(holders) < 2 and (owner is None or owner in holders):
            return self._member(next(iter(holders), None))
        if owner not in holders or self._lacks(_RESOURCES, _TEMPLATES):
            await self._list_resources()
        return self._member(
            self._owners.owner(uri, self._holders()) or self._owners.only_one_with_scheme(uri)
        )

    def expose(
        self, member: Member, outcome: Outcome, read: str | None, deliver: Callable[[Outcome], None]
    ) -> Callable[[str], None]:
        """Delivers `outcome` with URIs that lead back to `member`. `read` is the URI asked for, if any.

        The first link may have to wait for the servers' lists. The function returned ends that wait.
        """
        waiting = [outcome.result]

        def as_link(uri: str, holders: Collection[str], is_sure: bool) -> str:
            if read is not None and uri == uris.original(read):
                return read
            if uri in self._hub.apps.pages and member.name in holders:
                return self._hub.apps.page_uri(member.name, uri)
            return self._owners.as_link(member.name, uri, holders, is_sure=is_sure)

        def finish(cause: object = None) -> None:
            if waiting:
                change = partial(
                    as_link, holders=self._holders(), is_sure=not self._lacks(_RESOURCES, _TEMPLATES)
                )
                deliver(replace(outcome, result=uris.with_uris(waiting.pop(), change)))

        if self._lacks(_RESOURCES, _TEMPLATES):
            if self._learning is None or self._learning.done():
                self._learning = self._tasks.start(self._list_resources())
            waiter = self._tasks.start(asyncio.wait([self._learning], timeout=_LINK_PATIENCE_SEC))
            waiter.add_done_callback(finish)
        else:
            finish()
        return finish

    def _as_listed(self, server: str, uri: str, holders: Collection[str]) -> str:
        apps = self._hub.apps
        return (
            apps.page_uri(server, uri) if uri in apps.pages else self._owners.as_listed(server, uri, holders)
        )

    def _member(self, name: str | None) -> Member | None:
        return next((it for it in self._hub.visible_members() if it.name == name), None)

    def _offering(self, capability: str) -> list[Member]:
        return [it for it in self._hub.visible_members() if capability in it.server.capabilities]

    def _holders(self) -> list[str]:
        return [it.name for it in self._offering("resources")]

    def _lacks(self, *methods: str) -> bool:
        """Whether URIs could clash, and a server that is ready has not been asked for one of these lists."""
        holders = self._offering("resources")
        return len(holders) > 1 and any(
            _can_list(it) and it.name not in self._asked[method] for it in holders for method in methods
        )

    async def _list_resources(self) -> None:
        await asyncio.gather(self._list(_RESOURCES), self._list(_TEMPLATES))

    async def _list(self, method: str) -> list[tuple[Member, Json]]:
        capability, _, id_key = LISTS[method]
        members = list(filter(_can_list, self._hub.visible_members()))
        lists = await asyncio.gather(*(_list_of(member, method) for member in members))
        answered = [
            (member, [repaired_item(method, it) for it in items])
            for member, items in zip(members, lists, strict=True)
            if items is not None
        ]
        self._asked[method].update(it.name for it in members if capability in it.server.capabilities)
        if capability == "resources":
            note = self._owners.note_resources if method == _RESOURCES else self._owners.note_templates
            note({it.name: [item[id_key] for item in items] for it, items in answered}, self._holders())
        return [(member, item) for member, items in answered for item in items]

    def _name_prompts(self, found: list[tuple[Member, Json]]) -> list[Json]:
        wanted = {
            (member.name, item["name"]): wanted_name(member.prefix, item["name"]) for member, item in found
        }
        names = assign_names(wanted, self._hub.naming.max_length, ())
        self._prompts |= {name: key for key, name in names.items()}
        return [item | {"name": names[member.name, item["name"]]} for member, item in found]


def _can_list(member: Member) -> bool:
    return member.server.connection is not None or member.server.is_remembered


async def _list_of(member: Member, method: str) -> list[Json] | None:
    """None if the server gave no list. One that starts on use is started if its list is not remembered."""
    server, is_offered = member.server, LISTS[method][0] in member.server.capabilities
    if (method in server.lists or not is_offered) if server.awaits_use else server.is_remembered:
        return server.remembered_list(method)
    items = await read_list(method, partial(_fetch, member), server.note_left_out) if is_offered else None
    if items is not None:
        server.note_list(method, items)
    return items


async def _fetch(member: Member, method: str, params: Json) -> Json:
    return (await _ask(member, method, params)).result


async def _ask(member: Member, method: str, params: Json) -> Outcome:
    outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
    requester = Requester(capabilities=apps_capability_of(member.server.target))
    delivery = Delivery(
        ServerRequest("list", member, method, params, requester), ListListener(), outcome.set_result
    )
    delivery.start()
    try:
        return await asyncio.shield(outcome)
    finally:
        delivery.cancel(f"{method} was given up")
