"""Reads a server's whole tool list, and keeps each tool as clients and model providers take it."""

import hashlib
from functools import cached_property

from msgspec import Struct, field

from trunkline.events.record import Json
from trunkline.hub.listing.items import nameless, repaired_tool
from trunkline.hub.listing.providers import Rewrite, rewrite
from trunkline.interfaces.connection import Connection, StartFailure
from trunkline.store.definitions import Definition
from trunkline.text import head
from trunkline.wire import codec

_NAMESAKE = "a later tool with the same name is left out"


class Listing(Struct, dict=True):
    tools: dict[str, Json] = field(default_factory=dict)
    """As the official SDKs take them."""
    problems: list[str] = field(default_factory=list)
    """What clients do not get."""
    rewrites: dict[str, Rewrite] = field(default_factory=dict)
    """For the tools whose input schemas a model provider would refuse."""
    as_sent: list[object] = field(default_factory=list)
    """With nothing repaired or left out."""
    _flaws: dict[str, list[str]] = field(default_factory=dict)

    def add(self, tool: object) -> None:
        self.as_sent.append(tool)
        match tool:
            case dict({"name": str(name)}) if name:
                if name not in self.tools:
                    self.tools[name], flaws = repaired_tool(tool)
                    if flaws:
                        self._flaws[name] = flaws
                    if rewritten := rewrite(self.tools[name]["inputSchema"]):
                        self.rewrites[name] = rewritten
                elif (
                    _NAMESAKE not in self._flaws.get(name, ()) and repaired_tool(tool)[0] != self.tools[name]
                ):
                    self._flaws.setdefault(name, []).append(_NAMESAKE)
            case _:
                self.problems.append(nameless("tools/list", tool))

    @cached_property
    def definitions(self) -> list[Definition]:
        """Unrepaired and with any namesakes, since a wrap passes all that on. Only for a whole listing."""
        named = ((it.get("name"), it) for it in self.as_sent if isinstance(it, dict))
        return [Definition(digest_of_tool(it), name, it) for name, it in named if name and type(name) is str]

    @cached_property
    def digests(self) -> dict[str, str]:
        """Of the definition behind each of `tools`."""
        return {it.tool: it.digest for it in reversed(self.definitions)}

    def repairs(self, *, with_rewrites: bool) -> list[str]:
        """How the tools that clients get differ from those that the server sent."""
        notes = [(name, flaw) for name, flaws in self._flaws.items() for flaw in flaws]
        for name, it in self.rewrites.items() if with_rewrites else ():
            causes = ", ".join(it.causes)
            notes.append((name, f"its inputSchema is rewritten, since it has {causes} (check_schemas)"))
        return [f"tool {head(name, 100)!r}: {note}" for name, note in notes]


def digest_of_tool(as_sent: object) -> str:
    """Not shortened, since a server could search for two definitions with one digest."""
    return hashlib.sha256(codec.encode(as_sent, sort_keys=True)).hexdigest()


async def list_tools(connection: Connection, max_tools: int) -> Listing:
    """An empty cursor is a cursor. But some servers end with one, and then refuse it or start again."""
    listing = Listing()
    cursors: set[str] = set()
    page, cursor = await connection.list_page(None)
    first = page
    while True:
        for tool in page:
            if len(listing.tools) + len(listing.problems) == max_tools:
                listing.problems.append(f"tools past the first {max_tools} are left out (max_tools)")
                return listing
            listing.add(tool)
        if cursor is None or (cursor == "" and cursor in cursors):
            return listing
        if cursor in cursors or len(cursors) == max_tools:
            listing.problems.append("its tool list never ends, so only the tools seen so far are offered")
            return listing
        cursors.add(asked := cursor)
        try:
            page, cursor = await connection.list_page(asked)
        except StartFailure:
            if asked or not connection.is_open:
                raise
            return listing
        if not asked and page == first:
            return listing
