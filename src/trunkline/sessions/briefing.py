"""What the model has missed, to be put before its next prompt."""

from collections import deque

from trunkline.events import union as ev
from trunkline.hub.call import Call
from trunkline.hub.outcome import Outcome
from trunkline.hub.roster import Member, Roster
from trunkline.text import one_line
from trunkline.wire import codec

_MOST_CALLS_NAMED = 50
_MOST_NOTES = 20


class Briefing:
    def __init__(self, roster: Roster, members: list[Member]) -> None:
        self._roster = roster
        self._members = members
        self._starts_known = {member.name: max(member.server.starts, 1) for member in members}
        self._notes: deque[ev.SteeringInjected] = deque(maxlen=_MOST_NOTES)
        """Sent with a prompt, and sent again until the model shows that it got that prompt."""
        self._missed: list[str] = []
        self._this_run: list[tuple[str, bool]] = []
        """Its calls that may have run, and whether each one's result went to the engine."""
        self._read_by_model = 0
        """How many of those were followed by a model step."""

    def call_ended(self, call: Call, *, engine_was_told: bool, was_promised: bool = False) -> None:
        """`was_promised` means that the model last heard that the call was under way."""
        if call.outcome and (call.outcome.may_have_run or was_promised):
            fate = _fate(call.outcome)
            self._this_run.append((f"{_signature(call.name, call.arguments)}: {fate}", engine_was_told))

    def model_stepped(self) -> None:
        self._notes.clear()
        self._read_by_model = len(self._this_run)

    def run_ended(self, cut_off: list[ev.ToolStart], *, completed: bool, engine_lost: bool) -> None:
        # An engine that dies may take the whole run with it.
        safely_read = len(self._this_run) if completed else 0 if engine_lost else self._read_by_model
        self._missed += [
            line for place, (line, told) in enumerate(self._this_run) if not told or place >= safely_read
        ]
        self._missed += [f"{_signature(it.tool_name, it.args)}: cut off, and may have run" for it in cut_off]
        self._this_run, self._read_by_model = [], 0

    def restart_of(self, member: Member) -> str | None:
        """Says once that a server has lost its state."""
        if member.server.starts <= self._starts_known[member.name]:
            return None
        self._starts_known[member.name] = member.server.starts
        return f"The server {member.name} was restarted, so any state that it held in memory is gone."

    def take(self, callable_now: Roster) -> list[ev.SteeringInjected]:
        if self._missed:
            lines = self._missed[-_MOST_CALLS_NAMED:]
            if earlier := len(self._missed) - len(lines):
                lines.insert(0, f"{earlier} earlier calls, not listed here")
            opening = "You may not have seen how these tool calls ended. Check before you repeat one."
            self._note("missed_calls", "\n- ".join([opening, *lines]))
            self._missed = []
        for member in self._members:
            if restart := self.restart_of(member):
                self._note("server_restarted", restart)
        if delta := callable_now.delta_from(self._roster):
            self._note("tools_delta", f"Your tools have changed. {delta.explain()}")
        self._roster = callable_now
        return [note.model_copy() for note in self._notes]

    def _note(self, source: str, text: str) -> None:
        self._notes.append(ev.SteeringInjected(source=source, preview=text))


def prefixed(prompt: str, notes: list[ev.SteeringInjected]) -> str:
    body = "\n\n".join(note.preview for note in notes)
    return f"<gateway-note>\n{body}\n</gateway-note>\n\n{prompt}" if notes else prompt


def _fate(outcome: Outcome) -> str:
    if not outcome.may_have_run:
        return "did not run"
    if failure := outcome.failure:
        return f"failed ({failure.kind}, delivered: {failure.delivered}), and may have run"
    return "ran, and reported an error" if outcome.is_error else "ran"


def _signature(tool: str, arguments: object) -> str:
    return f"{tool} {one_line(codec.to_text(arguments), 300)}"
