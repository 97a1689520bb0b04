"""Reads a server's whole tool list, keeping every tool that is usable."""

from dataclasses import dataclass, field

from trunkline.events.record import Json
from trunkline.hub.connection import Connection
from trunkline.hub.schemas import schema_flaw


@dataclass
class Listing:
    tools: dict[str, Json] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    odd_schemas: dict[str, str] = field(default_factory=dict)

    def add(self, tool: object) -> None:
        match tool:
            case dict({"name": str(name)}) if name:
                if flaw := _flaw(tool):
                    self.problems.append(f"tool {name[:100]!r} is left out: {flaw}")
                elif name not in self.tools:
                    tool["inputSchema"].setdefault(
                        "type", "object"
                    )  # Clients reject a whole list without it.
                    self.tools[name] = tool
                    if flaw := schema_flaw(tool["inputSchema"]):
                        self.odd_schemas[name] = flaw
            case _:
                self.problems.append(f"a tool without a name is left out: {str(tool)[:100]}")


async def list_tools(connection: Connection, max_tools: int) -> Listing:
    listing = Listing()
    cursors: set[str] = set()
    cursor = None
    while True:
        page, cursor = await connection.list_page(cursor)
        for tool in page:
            if len(listing.tools) + len(listing.problems) == max_tools:
                listing.problems.append(f"tools past the first {max_tools} are left out (max_tools)")
                return listing
            listing.add(tool)
        if not cursor:
            return listing
        if cursor in cursors or len(cursors) == max_tools:
            listing.problems.append("its tool list never ends, so only the tools seen so far are offered")
            return listing
        cursors.add(cursor)


def _flaw(tool: Json) -> str | None:
    if not isinstance(tool.get("inputSchema"), dict):
        return "its inputSchema is missing or not an object"
    if not isinstance(tool.get("description"), str | None):
        return "its description is not text"
    if not isinstance(tool.get("annotations"), dict | None):
        return "its annotations are not an object"
    return None
