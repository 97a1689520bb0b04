"""Tells a session's client what its engine is wired to: first the manifest, then each change."""

from collections.abc import Callable

from trunkline.events import union as ev
from trunkline.events.parts import EngineInfo, InstructionReport, Leg, Manifest
from trunkline.hub.context.toolbox import Toolbox
from trunkline.hub.news import News


class Wiring:
    def __init__(self, toolbox: Toolbox, emit: Callable[[ev.Event], None]) -> None:
        """The hub as it is now is the baseline."""
        self._toolbox = toolbox
        self._emit = emit
        self._news = News(toolbox.hub)
        self._disclosed: tuple[list[str], list[str]] = [], []

    def manifest(self, leg: Leg, engine: EngineInfo, instructions: list[InstructionReport]) -> ev.Event:
        hub = self._toolbox.hub
        roster = hub.roster.own
        manifest = Manifest(
            leg=leg,
            engine=engine,
            source=roster.source,
            digest=roster.digest,
            tools=roster.tools(),
            mcp=list(hub.reports.values()),
            budget=self._toolbox.budget,
            instructions=instructions or None,
        )
        return ev.WiringManifest(manifest=manifest)

    def announce_start(self, problems: list[str]) -> None:
        self._announce_disclosure()
        if notice := self._news.start_up_notice(problems):
            self._emit(notice)

    def announce_changes(self) -> None:
        for event in self._news.take():
            self._emit(event)
        self._announce_disclosure()

    def _announce_disclosure(self) -> None:
        toolbox = self._toolbox
        deferred, activated = toolbox.disclosure.deferred, toolbox.activated()
        if (deferred, activated) != self._disclosed:
            self._disclosed = deferred, activated
            self._emit(ev.ToolDisclosure(policy=toolbox.policy, deferred=deferred, activated=activated))
