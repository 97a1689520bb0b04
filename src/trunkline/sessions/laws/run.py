"""One run: takes events in whatever order they come, and passes them on in a lawful one (laws 3 and 5)."""

from collections.abc import Callable, Iterable

from trunkline.events import union as ev
from trunkline.events.commands import Answer
from trunkline.events.failure import CUT_OFF, GateOutcome
from trunkline.events.ids import UniqueIds, new_id
from trunkline.events.parts import UNKNOWN_USAGE, RunResult, RunStats
from trunkline.interfaces.engine import MOST_OPEN_CALLS
from trunkline.sessions.laws.requests import OnSettled, Requests, Settled
from trunkline.text import tail

_KEPT_CHARS = 4000
_CUT_OFF = "The run ended before this call reported a result. It may have run, and had effects."
_NEVER_ALLOWED = "The run ended before this call was allowed. It did not run."


class Segments:
    """The open text of one run, by the call whose subagent speaks (None for the engine's own model)."""

    def __init__(self) -> None:
        self._open: dict[str | None, list[str]] = {}
        self._last_shown = ""

    def extend(self, delta: ev.TextDelta) -> None:
        self._open.setdefault(delta.parent_tool_call_id, []).append(delta.delta)

    def is_open(self, speaker: str | None) -> bool:
        return speaker in self._open

    def retract(self, speaker: str | None) -> bool:
        return self._open.pop(speaker, None) is not None

    def close(self, speaker: str | None, whole: str = "") -> list[ev.Event]:
        """End a segment. Of the engine's `whole` text, only what was not streamed is sent."""
        content = "".join(self._open.pop(speaker, ()))
        events: list[ev.Event] = []
        if not content and whole == self._last_shown:
            return events
        if len(whole) > len(content) and whole.startswith(content):
            events.append(ev.TextDelta(delta=whole[len(content) :], parent_tool_call_id=speaker))
            content = whole
        if content:
            events.append(ev.TextEnd(content=content, parent_tool_call_id=speaker))
            if speaker is None:
                self._last_shown = content
        return events

    def close_all(self, answer: str | None) -> list[ev.Event]:
        """End every segment, then show the run's answer unless it has just been shown."""
        events = [event for speaker in list(self._open) for event in self.close(speaker)]
        if answer and answer.strip() not in ("", self._last_shown.strip()):
            events += self.close(None, answer)
        return events


class Run:
    def __init__(
        self, start: ev.RunStart, engine: str, ids: UniqueIds, put: Callable[[ev.Event], None]
    ) -> None:
        self.id = start.run_id or new_id("run")
        self.is_cancelled = False
        self.refused_requests = 0
        self.unconfirmed_steers = 0
        self.trace = start.prompt.trace if start.prompt else None
        """The trace context for what it causes."""
        self.stop_command: Callable[[], bool] | None = None
        """Set while the gateway works on a command of its own. Returns False if that must be finished."""
        self._engine = engine
        self._ids = ids
        self._put = put
        self._segments = Segments()
        self._requests = Requests(ids)
        self._call_ids: dict[str, str] = {}
        """From the id that its maker used to the id in the stream."""
        self._open_calls: dict[str, ev.ToolStart] = {}
        self._printed: dict[str, str] = {}
        """The last of each open call's live output, which is all there is if the call is cut off."""
        self._under_way: set[str] = set()
        """The calls that had a yes or showed signs of life, whatever they went on to ask for."""
        self._steps: list[ev.TurnEnd] = []
        self._awaits_recovery = False
        self._send(start)

    @property
    def has_room_to_ask(self) -> bool:
        return self._requests.has_room

    @property
    def has_room_for_call(self) -> bool:
        return len(self._open_calls) < MOST_OPEN_CALLS

    def admit(self, event: ev.Event) -> None:
        assert isinstance(event, ev.Stamped)
        if event.parent_tool_call_id is not None:
            event.parent_tool_call_id = self._call_ids.get(
                event.parent_tool_call_id, event.parent_tool_call_id
            )
        if self._awaits_recovery and isinstance(event, ev.TextDelta | ev.ReasoningDelta | ev.TurnEnd):
            self.admit(ev.Status(phase="recovered"))
        match event:  # The commonest come first.
            case ev.TextDelta():
                if event.delta:
                    self._segments.extend(event)
                    self._send(event)
            case ev.ToolStart():
                self._start_call(event)
            case ev.ToolEnd():
                self._end_call(event)
            case ev.TextEnd():
                self._send_all(self._segments.close(event.parent_tool_call_id, event.content))
            case ev.TextRetracted():
                if self._segments.retract(event.parent_tool_call_id):
                    self._send(event)
            case ev.TurnEnd():
                if event.usage_missing:
                    event.usage = UNKNOWN_USAGE
                self._steps.append(event)
                self._send_all([*self._segments.close(event.parent_tool_call_id), event])
            case ev.ToolUpdate():
                self._update_call(event)
            case ev.ToolProgress() | ev.ToolOutput():
                self._continue_call(event)
            case ev.ToolFinding():
                self._pass_finding(event)
            case ev.PermissionRequest() | ev.Question():
                self.ask(event)
            case ev.PermissionResolved() | ev.QuestionResolved():
                self._send_all(self._requests.resolved_by_asker(event))
            case ev.HumanInput():
                self.unconfirmed_steers = max(0, self.unconfirmed_steers - 1)
                self._send(event)
            case ev.Status():
                self._awaits_recovery = event.phase not in ("recovered", "gave_up")
                self._send(event)
            case _:
                self._send(event)

    def ask(self, request: ev.Request, on_settled: OnSettled | None = None) -> None:
        call_id = request.tool_call_id = self._open_id(request.tool_call_id)
        gate = self._requests.gates.get(call_id or "")
        if call_id and gate and gate.disposition == "allowed":
            self._under_way.add(call_id)
        self._requests.open(request, on_settled)
        self._send(request)

    def answer(self, answer: Answer) -> Settled | None:
        """None if nobody is left to tell."""
        if settled := self._requests.answer(answer):
            self._send(settled.resolution)
            if settled.tell_gate:
                settled.tell_gate()
                return None
        return settled

    def note_gate(self, makers_id: str, outcome: GateOutcome) -> None:
        if call_id := self._open_id(makers_id):
            self._requests.note(call_id, outcome)

    def open_calls(self) -> list[ev.ToolStart]:
        return list(self._open_calls.values())

    def awaits_permission(self, call_id: str) -> bool:
        return self._requests.awaits_permission(call_id)

    def withdraw_requests(self) -> None:
        self._send_all(self._requests.withdraw())

    def cut_off_calls(self) -> list[ev.ToolStart]:
        """End every open request and call. Returns the calls that may have run."""
        self.withdraw_requests()
        cut_off = []
        for start in reversed(self.open_calls()):
            end = ev.ToolEnd(tool_call_id=start.tool_call_id, tool_name=start.tool_name, is_error=True)
            gate = self._requests.gates.get(start.tool_call_id)
            if gate and gate.disposition == "denied" and start.tool_call_id not in self._under_way:
                end.output = _NEVER_ALLOWED
            else:
                printed = _last_lines(self._printed.get(start.tool_call_id, ""))
                end.output, end.error_code = "\n".join(filter(None, [printed, _CUT_OFF])), CUT_OFF
                cut_off.append(start)
            self._close_call(end)
        return cut_off

    def finish(self, result: RunResult, *, continues: bool = False) -> None:
        """Close all that is open, and send `done`."""
        if self.is_cancelled:
            result = RunResult(status="cancelled", model=result.model)
        self.cut_off_calls()
        self._send_all(self._segments.close_all(result.answer if result.status == "completed" else None))
        if self._awaits_recovery:
            self._send(ev.Status(phase="recovered" if result.status == "completed" else "gave_up"))
        result.stats = result.stats or self._stats()
        self._send(ev.Done(result=result, continues=True if continues else None))

    def _open_id(self, makers_id: str | None) -> str | None:
        call_id = None if makers_id is None else self._call_ids.get(makers_id)
        return call_id if call_id in self._open_calls else None

    def _start_call(self, start: ev.ToolStart) -> None:
        if self._open_id(start.tool_call_id) is None:
            call_id = self._call_ids[start.tool_call_id] = self._ids.claim(start.tool_call_id)
            start.tool_call_id = call_id
            self._open_calls[call_id] = start
            if self._segments.is_open(start.parent_tool_call_id):
                self._send_all(self._segments.close(start.parent_tool_call_id))
            self._send(start)

    def _update_call(self, update: ev.ToolUpdate) -> None:
        call_id = self._call_ids.get(update.tool_call_id, update.tool_call_id)
        if call_id not in self._ids:
            self._send(ev.EngineEvent(engine=self._engine, name=update.type, data=update.to_wire()))
            return
        update.tool_call_id = call_id
        if start := self._open_calls.get(call_id):
            self._open_calls[call_id] = start.after(update)
        self._send(update)

    def _continue_call(self, event: ev.ToolProgress | ev.ToolOutput) -> None:
        if (call_id := self._open_id(event.tool_call_id)) is None:
            self._send(ev.EngineEvent(engine=self._engine, name=event.type, data=event.to_wire()))
        else:
            event.tool_call_id = call_id
            self._under_way.add(call_id)
            if isinstance(event, ev.ToolOutput):
                self._printed[call_id] = tail(self._printed.get(call_id, "") + event.delta, _KEPT_CHARS)
            self._send(event)

    def _end_call(self, end: ev.ToolEnd) -> None:
        if self._open_id(end.tool_call_id) is None:
            self._start_call(
                ev.ToolStart(
                    tool_call_id=end.tool_call_id,
                    tool_name=end.tool_name,
                    label=end.label,
                    parent_tool_call_id=end.parent_tool_call_id,
                )
            )
        end.tool_call_id = self._call_ids[end.tool_call_id]
        if end.failure:
            end.error_code, end.delivered = end.failure.kind, end.failure.delivered
        if end.error_code is not None or end.delivered is not None:
            end.is_error = True
        self._close_call(end)

    def _pass_finding(self, finding: ev.ToolFinding) -> None:
        call_id = self._call_ids.get(finding.tool_call_id, finding.tool_call_id)
        if call_id in self._open_calls:
            self._send(ev.EngineEvent(engine=self._engine, name=finding.type, data=finding.to_wire()))
        else:
            finding.tool_call_id = call_id
            self._send(finding)

    def _close_call(self, end: ev.ToolEnd) -> None:
        self._send_all(self._requests.withdraw(end.tool_call_id))
        end.parent_tool_call_id = self._open_calls.pop(end.tool_call_id).parent_tool_call_id
        self._printed.pop(end.tool_call_id, None)
        asked = self._requests.gates.pop(end.tool_call_id, None)
        # The end's own account stands, unless it claims a yes that was not given.
        if asked and (end.gate is None or (asked.disposition, end.gate.disposition) == ("denied", "allowed")):
            end.gate = asked
        self._send(end)

    def _stats(self) -> RunStats | None:
        if not self._steps:
            return None
        stats = RunStats(steps=sum(step.parent_tool_call_id is None for step in self._steps))
        if not any(step.usage_missing for step in self._steps):
            stats.prompt_tokens = sum(step.usage.total_input_tokens for step in self._steps)
            stats.output_tokens = sum(step.usage.output_tokens for step in self._steps)
        return stats

    def _send(self, event: ev.Event) -> None:
        event.run_id = self.id
        self._put(event)

    def _send_all(self, events: Iterable[ev.Event]) -> None:
        for event in events:
            self._send(event)


def _last_lines(kept: str) -> str:
    """A full tail begins in the middle of a line, and perhaps of a secret."""
    return (kept.partition("\n")[2] if len(kept) == _KEPT_CHARS else kept).rstrip()
