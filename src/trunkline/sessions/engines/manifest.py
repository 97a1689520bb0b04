"""Tells a session's client what its engine is wired to: first the manifest, then each change."""

from collections.abc import Callable

from trunkline.events import union as ev
from trunkline.events.parts import EngineInfo, InstructionReport, Leg, Manifest
from trunkline.hub.changes import HubChanges
from trunkline.hub.context.hub_tools import HubTools


class ManifestReporter:
    def __init__(self, hub_tools: HubTools, emit: Callable[[ev.Event], None]) -> None:
        """The hub as it is now is the baseline."""
        self._hub_tools = hub_tools
        self._emit = emit
        self._changes = HubChanges(hub_tools.hub)
        self._disclosed: tuple[list[str], list[str]] = [], []

    def manifest(self, leg: Leg, engine: EngineInfo, instructions: list[InstructionReport]) -> ev.Event:
        hub = self._hub_tools.hub
        roster = hub.roster.without_outer
        manifest = Manifest(
            leg=leg,
            engine=engine,
            source=hub.source,
            digest=roster.digest,
            tools=roster.tools,
            mcp=list(hub.reports.values()),
            budget=self._hub_tools.budget,
            instructions=instructions or None,
        )
        return ev.WiringManifest(manifest=manifest)

    def announce_start(self, problems: list[str]) -> None:
        self._announce_disclosure()
        if notice := self._changes.start_up_notice(problems):
            self._emit(notice)

    def announce_changes(self) -> None:
        for event in self._changes.take():
            self._emit(event)
        self._announce_disclosure()

    def _announce_disclosure(self) -> None:
        hub_tools = self._hub_tools
        deferred, activated = hub_tools.disclosure.deferred, hub_tools.activated()
        if (deferred, activated) != self._disclosed:
            self._disclosed = deferred, activated
            self._emit(ev.ToolDisclosure(policy=hub_tools.policy, deferred=deferred, activated=activated))
