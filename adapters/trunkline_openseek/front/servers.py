"""Follows the roster, since `mcp_tools_registered` always names every tool. No I/O."""

from trunkline.events import union as ev
from trunkline.events.parts import Manifest
from trunkline.events.roster import RosterDelta
from trunkline_openseek import wire
from trunkline_openseek.front import lines
from trunkline_openseek.front.output import Output


class Servers:
    def __init__(self) -> None:
        self._count = 0
        self._names: dict[str, set[str]] = {}
        """By the hub that offers them: ours, or that of an engine which is a gateway."""

    def start_up(self, manifest: Manifest) -> Output:
        self._count = len(manifest.mcp)
        self._names[manifest.source] = {tool.name for tool in manifest.tools}
        statuses = [ev.ServerStatus(**report.to_wire()) for report in manifest.mcp]
        trouble = [line for status in statuses for line in lines.server_trouble(status)]
        return [*trouble, self._registered(None)] if self._count else []

    def change(self, delta: RosterDelta) -> Output:
        kept = self._names.get(delta.source, set()).difference(delta.removed)
        self._names[delta.source] = kept.union(delta.added, delta.changed)
        return [self._registered(delta)]

    def _registered(self, delta: RosterDelta | None) -> wire.McpToolsRegistered:
        names = sorted(name for names in self._names.values() for name in names)
        return wire.McpToolsRegistered(
            servers=self._count, tools=len(names), names=names, delta=delta.summary() if delta else None
        )
