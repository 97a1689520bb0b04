"""What the model has missed, to be put before its next prompt."""

from collections import deque
from collections.abc import Callable

from trunkline.events import union as ev
from trunkline.events.notices import describe_finding
from trunkline.hub.calls.call import Call
from trunkline.hub.hub import Hub
from trunkline.hub.roster import Member, Roster
from trunkline.interfaces.outcome import Outcome
from trunkline.sessions.prompt.instructions import Instructions
from trunkline.store.journal import SessionState
from trunkline.text import clip, one_line
from trunkline.wire import codec

_MOST_CALLS_NAMED = 50
_MOST_NOTES = 20
_DELTA_CHARS = 2000


class MissedNotes:
    def __init__(
        self, hub: Hub, instructions: Instructions, state: SessionState, handover: Callable[[int], str | None]
    ) -> None:
        """`state` keeps what the model has not shown that it got, for the session's next process.

        `handover` gives the note for an engine that knows only so many of the thread's runs.
        """
        self._hub = hub
        self._handover = handover
        self._state = state
        self._instructions = instructions
        self._tools = hub.roster.without_outer.fingerprints if state.tools is None else state.tools
        self._members = hub.members
        self._starts_known = {it.name: (it.server, max(it.server.starts, 1)) for it in hub.members}
        self._notes: deque[ev.SteeringInjected] = deque(maxlen=_MOST_NOTES)
        """Sent with a prompt, and sent again until the model shows that it got that prompt."""
        self._noted = 0
        """How many of the missed calls are in those notes."""
        self._noted_findings: dict[str, str] = {}
        self._noted_undone = 0
        self._is_taken = False
        """Whether the current run began with these notes."""
        self._this_run: list[tuple[str, bool]] = []
        """Its calls that may have run, and whether each one's result went to the engine."""
        self._read_by_model = 0
        """How many of those were followed by a model step."""
        self._has_stepped = False

    def engine_changed(self) -> None:
        """`state` is the new engine's already."""
        known = self._state.tools
        self._tools = self._hub.roster.without_outer.fingerprints if known is None else known
        self._notes.clear()
        self._noted, self._noted_findings, self._noted_undone = 0, {}, 0
        self._instructions.engine_changed()

    def call_ended(self, call: Call, *, engine_was_told: bool, was_promised: bool = False) -> None:
        """`was_promised` means that the model last heard that the call was under way."""
        if call.outcome and (call.outcome.may_have_run or was_promised):
            self._this_run.append((hub_call_line(call.name, call.arguments, call.outcome), engine_was_told))

    def model_stepped(self) -> None:
        self._instructions.model_stepped()
        self._notes.clear()
        del self._state.missed[: self._noted]
        del self._state.undone[: self._noted_undone]
        self._noted_undone = 0
        for call_id, line in self._noted_findings.items():
            if self._state.findings.get(call_id) == line:
                del self._state.findings[call_id]
        self._noted, self._noted_findings, self._state.tools = 0, {}, self._tools
        self._read_by_model, self._has_stepped = len(self._this_run), True

    def run_ended(self, cut_off: list[ev.ToolStart], *, completed: bool, engine_lost: bool) -> None:
        if completed and self._is_taken:  # Some engines report no steps.
            self.model_stepped()
        # An engine that dies may take the whole run with it.
        if self._is_taken and self._has_stepped and not engine_lost:
            self._state.known_runs = None
        self._has_stepped = False
        safely_read = len(self._this_run) if completed else 0 if engine_lost else self._read_by_model
        self._state.missed += [
            line for place, (line, told) in enumerate(self._this_run) if not told or place >= safely_read
        ]
        self._state.missed += map(cut_call_line, cut_off)
        self._this_run, self._read_by_model, self._is_taken = [], 0, False

    def restart_of(self, member: Member) -> str | None:
        """Says once that a server has lost its state."""
        server, starts = self._starts_known.setdefault(member.name, (member.server, 1))
        if not any(it.server is member.server for it in self._members) or (
            member.server is server and server.starts <= starts
        ):
            return None
        self._starts_known[member.name] = member.server, max(member.server.starts, 1)
        return f"The server {member.name} was restarted, so any state that it held in memory is gone."

    def take(self, callable_now: Roster) -> list[ev.SteeringInjected]:
        """Raises StoreError, if a hand-over is due and the journal cannot be read."""
        text = None if self._state.known_runs is None else self._handover(self._state.known_runs)
        handover = ev.SteeringInjected(source="handover", preview=text) if text else None
        if missed := self._state.missed[self._noted :]:
            opening = "You may not have seen how these tool calls ended. Check before you repeat one."
            self._note("missed_calls", _listed(opening, missed))
            self._noted += len(missed)
        if found := [it for key, it in self._state.findings.items() if self._noted_findings.get(key) != it]:
            self._note("findings", _listed("There is news of tool calls that were in doubt.", found))
            self._noted_findings = self._state.findings.copy()
        if undone := self._state.undone[self._noted_undone :]:
            self._note("undo", "\n\n".join(undone[-_MOST_NOTES:]))
            self._noted_undone += len(undone)
        for member in self._members:
            if restart := self.restart_of(member):
                self._note("server_restarted", restart)
        if delta := callable_now.without_outer.delta_from(self._tools, self._hub.source):
            self._note("tools_delta", f"Your tools have changed. {clip(delta.explain(), _DELTA_CHARS)}")
        self._tools, self._is_taken = callable_now.without_outer.fingerprints, True
        return [note.model_copy() for note in (self._instructions.note(), handover, *self._notes) if note]

    def _note(self, source: str, text: str) -> None:
        self._notes.append(ev.SteeringInjected(source=source, preview=text))


def _listed(opening: str, calls: list[str]) -> str:
    lines = calls[-_MOST_CALLS_NAMED:]
    if earlier := len(calls) - len(lines):
        lines.insert(0, f"{earlier} earlier calls, not listed here")
    return "\n- ".join([opening, *lines])


def finding_line(finding: ev.ToolFinding, arguments: object) -> str:
    return f"{_signature(finding.tool_name, arguments)}: {describe_finding(finding)}"


def hub_call_line(tool: str, arguments: object, outcome: Outcome) -> str:
    return f"{_signature(tool, arguments)}: {_fate(outcome)}"


def cut_call_line(start: ev.ToolStart) -> str:
    return f"{_signature(start.tool_name, start.args)}: cut off, and may have run"


def _fate(outcome: Outcome) -> str:
    if not outcome.may_have_run:
        return "did not run"
    if failure := outcome.failure:
        return f"failed ({failure.kind}, delivered: {failure.delivered}), and may have run"
    return "ran, and reported an error" if outcome.is_error else "ran"


def _signature(tool: str, arguments: object) -> str:
    return f"{tool} {one_line(codec.to_text(arguments), 300)}"
