"""The tools that a client may use, and exact changes to them."""

from collections.abc import Sequence
from typing import Final, Self

from msgspec.structs import replace

from trunkline.events.record import HubRecord, Json

ROSTER_KEY: Final = "trunkline/roster"


class RosterTool(HubRecord, frozen=True):
    name: str
    """The exposed name."""
    server: str | None = None
    tool: str | None = None
    """The server's own name for it."""
    definition: Json | None = None
    """The MCP tool object, as clients see it."""


class RosterDelta(HubRecord, frozen=True):
    source: str
    from_digest: str
    to_digest: str
    added: list[str]
    removed: list[str]
    changed: list[str]
    tools: list[RosterTool] | None = None

    @classmethod
    def from_wire(cls, wire: object) -> Self:
        """msgspec would read the tools by itself, and drop a newer peer's fields."""
        if isinstance(wire, dict) and isinstance(tools := wire.get("tools"), list):
            wire = wire | {"tools": list(map(RosterTool.from_wire, tools))}
        return super().from_wire(wire)

    def to_wire(self) -> Json:
        if not (self.tools and any(it.extra for it in self.tools)):
            return super().to_wire()
        return self.summary() | {"tools": [it.to_wire() for it in self.tools]}

    def explain(self) -> str:
        groups: dict[str, Sequence[str]] = {
            "Added": self.added,
            "Removed": self.removed,
            "Changed": self.changed,
        }
        return " ".join(f"{label}: {', '.join(names)}." for label, names in groups.items() if names)

    def summary(self) -> Json:
        """The wire form without the snapshot, for protocols that have their own way to list tools."""
        return replace(self, tools=None).to_wire()
