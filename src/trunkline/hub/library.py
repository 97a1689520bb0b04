"""A hub's prompts and resources: listing them, and finding the server that has one.

Unlike tools, they are listed afresh each time, since many servers change them without a word.
"""

import asyncio
import re
from collections.abc import Iterator

import anyio

from trunkline.events.record import Json
from trunkline.hub.connection import Asker, Respond, refusal
from trunkline.hub.delivery import Delivery, Errand
from trunkline.hub.hub import Hub
from trunkline.hub.naming import assign_names, wanted_name
from trunkline.hub.outcome import Outcome
from trunkline.hub.roster import Member

# For each list: the capability that offers it, its key in the result, and the key that names an item.
LISTS = {
    "prompts/list": ("prompts", "prompts", "name"),
    "resources/list": ("resources", "resources", "uri"),
    "resources/templates/list": ("resources", "resourceTemplates", "uriTemplate"),
}
_LIST_PATIENCE_SEC = 10
_MOST_ITEMS = 100_000
_MOST_LINKS = 10_000


class Library:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self.forget()

    def forget(self) -> None:
        """For when the hub's members change."""
        self._prompts: dict[str, tuple[Member, str]] = {}
        self._owners: dict[str, dict[str, Member]] = {"resources/list": {}, "resources/templates/list": {}}
        self._links: dict[str, Member] = {}
        self._has_listed = False

    async def items(self, method: str) -> list[Json]:
        """One list, from all the servers that are ready. One that fails costs only its own items."""
        capability, _, id_key = LISTS[method]
        members = [
            it
            for it in self._hub.visible_members()
            if it.server.connection and capability in it.server.capabilities
        ]
        lists = await asyncio.gather(*(_read_list(member, method) for member in members))
        found = [(member, item) for member, items in zip(members, lists, strict=True) for item in items]
        if method == "prompts/list":
            return self._name_prompts(found)
        owners: dict[str, Member] = {}
        merged = [item for member, item in found if owners.setdefault(item[id_key], member) is member]
        self._owners[method] = _with_absent(owners, self._owners[method], members)
        return merged

    async def find_prompt(self, name: str) -> tuple[Member, str] | None:
        if name not in self._prompts:
            await self.items("prompts/list")
        return self._prompts.get(name)

    async def find_resource(self, uri: str) -> Member | None:
        """URIs are never rewritten, since results and texts refer to them."""
        holders = [
            member for member in self._hub.visible_members() if "resources" in member.server.capabilities
        ]
        linker = self._links.get(uri)
        if len(holders) < 2 and (linker is None or not holders or linker is holders[0]):
            return linker or next(iter(holders), None)
        if self._owner(uri) is None or not self._has_listed:
            await asyncio.gather(*map(self.items, self._owners))
            self._has_listed = True
        if owner := self._owner(uri):
            return owner
        scheme = uri.partition(":")[0] + ":"
        kin = {
            it.name: it
            for owners in self._owners.values()
            for key, it in owners.items()
            if key.startswith(scheme)
        }
        return kin.popitem()[1] if len(kin) == 1 else None

    def note_links(self, member: Member, result: Json) -> None:
        """A result may point to a resource that no list has."""
        for uri in _uris_in(result):
            self._links.pop(uri, None)
            self._links[uri] = member
            if len(self._links) > _MOST_LINKS:
                del self._links[next(iter(self._links))]

    def _owner(self, uri: str) -> Member | None:
        templates = self._owners["resources/templates/list"]
        fitting = (member for template, member in templates.items() if _fits(template, uri))
        return self._owners["resources/list"].get(uri) or self._links.get(uri) or next(fitting, None)

    def _name_prompts(self, found: list[tuple[Member, Json]]) -> list[Json]:
        wanted = {
            (member.name, item["name"]): wanted_name(member.prefix, item["name"]) for member, item in found
        }
        names = assign_names(wanted, self._hub.naming.max_length, ())
        self._prompts |= {names[member.name, item["name"]]: (member, item["name"]) for member, item in found}
        return [item | {"name": names[member.name, item["name"]]} for member, item in found]


def _with_absent(fresh: dict[str, Member], old: dict[str, Member], asked: list[Member]) -> dict[str, Member]:
    """A server that is restarting keeps what it had."""
    names = {member.name for member in asked}
    return {key: member for key, member in old.items() if member.name not in names} | fresh


def _fits(template: str, uri: str) -> bool:
    first, *rest = re.split(r"\{[^}]*\}", template)
    place = len(first) if uri.startswith(first) else -1
    for literal in rest:
        found = uri.find(literal, place) if place >= 0 else -1
        place = found + len(literal) if found >= 0 else -1
    return uri == template or (bool(rest) and place >= 0 and uri.endswith(rest[-1]))


def _uris_in(result: Json) -> Iterator[str]:
    blocks = result.get("content") or result.get("messages")
    for block in blocks if isinstance(blocks, list) else ():
        if not isinstance(block, dict) or block.get("type") == "text":
            continue
        match block:
            case {"uri": str(uri)} | {"resource": {"uri": str(uri)}}:
                yield uri
            case {"content": {"uri": str(uri)} | {"resource": {"uri": str(uri)}}}:
                yield uri


class _Unheeding:
    def progressed(self, progress: Json) -> None:
        pass

    def logged(self, message: Json) -> None:
        pass

    def asked(self, question: Json, respond: Respond) -> None:
        respond(refusal("There is nobody to ask during a listing."))


async def _read_list(member: Member, method: str) -> list[Json]:
    _, key, id_key = LISTS[method]
    items: dict[str, Json] = {}
    cursors: list[object] = [None]
    with anyio.move_on_after(_LIST_PATIENCE_SEC):
        while len(items) < _MOST_ITEMS:
            page = (await _fetch(member, method, {"cursor": cursors[-1]} if cursors[-1] else {})).result
            for item in found if isinstance(found := page.get(key), list) else ():
                if isinstance(item, dict) and isinstance(item.get(id_key), str):
                    items.setdefault(item[id_key], item)
            if not page.get("nextCursor") or page["nextCursor"] in cursors:
                break
            cursors.append(page["nextCursor"])
    return list(items.values())


async def _fetch(member: Member, method: str, params: Json) -> Outcome:
    ending: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
    delivery = Delivery(Errand("list", member, method, params, Asker()), _Unheeding(), ending.set_result)
    delivery.start()
    try:
        return await asyncio.shield(ending)
    finally:
        delivery.cancel(f"{method} was given up")
