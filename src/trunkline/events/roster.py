"""The tools that a client may use, and exact changes to them."""

from collections.abc import Sequence
from typing import Final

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
