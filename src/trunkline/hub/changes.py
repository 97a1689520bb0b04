"""Tells one client what has changed in a hub since it was last told.

Changes are found by comparing, not queued, so a client that falls behind costs no memory and then gets
one exact delta.
"""

from trunkline.events import union as ev
from trunkline.hub.hub import Hub

_MOST_LINES = 20


class HubChanges:
    def __init__(self, hub: Hub) -> None:
        """The hub as it is now is the baseline."""
        self._hub = hub
        self._roster = hub.roster
        self._reports = dict(hub.reports)
        self._problems = set(hub.problems)

    def start_up_notice(self, others: list[str]) -> ev.Notice | None:
        """One notice for everything that is not in order."""
        listed = {it.name for it in self._hub.members if it.server.is_remembered}
        late = [
            report.explain()
            for name, report in self._reports.items()
            if report.state != "ready" and (report.kind or name not in listed)
        ]
        return _warning("start_up", [*others, *late, *self._hub.problems])

    def take(self) -> list[ev.Event]:
        hub = self._hub
        events: list[ev.Event] = [
            ev.ServerStatus(**report.to_wire())
            for name, report in hub.reports.items()
            if report is not self._reports.get(name)
        ]
        events += [
            ev.ServerStatus(server=it, state="stopped") for it in self._reports if it not in hub.reports
        ]
        if delta := hub.roster.without_outer.delta_from(self._roster.without_outer.fingerprints, hub.source):
            events.append(ev.ToolRosterDelta(delta=delta))
        if notice := _warning("tool_list", [line for line in hub.problems if line not in self._problems]):
            events.append(notice)
        self._roster, self._reports, self._problems = hub.roster, dict(hub.reports), set(hub.problems)
        return events


def _warning(code: str, lines: list[str]) -> ev.Notice | None:
    if len(lines) > _MOST_LINES:
        lines = [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES} more, which the log lists"]
    return ev.Notice(level="warning", code=code, text="\n".join(lines)) if lines else None
