"""What a run came to, worked out from its events and never from its prose. No I/O."""

from collections.abc import Iterable
from functools import partial
from typing import Literal

from trunkline.events import union as ev
from trunkline.events.failure import CUT_OFF, Delivered, Failure, FailureKind
from trunkline.events.notices import describe_finding
from trunkline.events.parts import RunError, RunResult, RunStatus
from trunkline.events.roster import RosterDelta
from trunkline.events.validated import Record
from trunkline.text import head, one_line
from trunkline.wire import codec

_MOST_CALLS = 50
_MOST_DELTAS = 50
_CONCLUSION_CHARS = 24_000
_SUMMARY_CHARS = 120
_COMMAND_CHARS = 1000
_NO_RESULT = "The run ended before this call reported a result, so it may have run. Check its effects."

_CallStatus = Literal["ok", "error", "failed", "refused"]


class Evidence(Record):
    call_id: str
    tool: str
    summary: str
    status: _CallStatus
    failure: Failure | None = None


class RanCommand(Record):
    call_id: str
    command: str
    exit_code: int | None = None


class Doubt(Record):
    call_id: str
    tool: str
    summary: str
    kind: FailureKind | None = None
    delivered: Delivered
    advice: str


class Finding(Record):
    call_id: str
    tool: str
    ran: bool | None = None
    by: Literal["user", "server"] | None = None
    advice: str


class Receipt(Record):
    status: RunStatus
    conclusion: str
    session: str
    evidence: list[Evidence]
    changed_files: list[str]
    commands: list[RanCommand]
    uncertainty: list[Doubt]
    findings: list[Finding] | None = None
    error: RunError | None = None
    tool_changes: list[RosterDelta] | None = None
    omitted: dict[str, int] | None = None


class Tally:
    """Follows a session. Doubts and findings stay until a receipt has told of them."""

    def __init__(self, history: Iterable[ev.Event]) -> None:
        self._doubts: list[Doubt] = []
        self._findings: dict[str, Finding] = {}
        self._deltas: list[RosterDelta] = []
        self._open: dict[str, ev.ToolStart] = {}
        self.begin()
        for event in history:
            self.add(event)
            if isinstance(event, ev.Done) and _had_receipt(event):
                self._doubts, self._findings = [], {}
        self._deltas = []

    def begin(self) -> None:
        self._conclusion = ""
        self._evidence: list[Evidence] = []
        self._commands: list[RanCommand] = []
        self._files: dict[str, None] = {}

    def add(self, event: ev.Event) -> None:
        match event:
            case ev.TextEnd(parent_tool_call_id=None):
                self._conclusion = event.content
            case ev.ToolStart():
                self._open[event.tool_call_id] = event
            case ev.ToolUpdate(tool_call_id=call_id) if call_id in self._open:
                self._open[call_id] = self._open[call_id].after(event)
            case ev.ToolEnd():
                self._add_call(self._open.pop(event.tool_call_id), event)
            case ev.ToolFinding(tool_call_id=call_id):
                advice = describe_finding(event)
                self._findings[call_id] = Finding(
                    call_id=call_id, tool=event.tool_name, ran=event.ran, by=event.by, advice=advice
                )
            case ev.ToolRosterDelta():
                self._deltas.append(RosterDelta.from_wire(event.delta.summary()))
                del self._deltas[:-_MOST_DELTAS]

    def receipt(self, session_id: str, result: RunResult) -> Receipt:
        # Failures are the last to be left out, and the latest calls come next.
        ranked = sorted(self._evidence, key=lambda call: call.failure is not None)
        kept = {call.call_id for call in ranked[-_MOST_CALLS:]}
        conclusion = head(whole := result.answer or self._conclusion, _CONCLUSION_CHARS)
        excess = {
            "evidence": len(self._evidence) - _MOST_CALLS,
            "commands": len(self._commands) - _MOST_CALLS,
            "conclusion": len(whole) - len(conclusion),
        }
        settled = {it.call_id for it in self._findings.values() if it.ran is not None}
        receipt = Receipt(
            status=result.status,
            conclusion=conclusion,
            session=session_id,
            evidence=[call for call in self._evidence if call.call_id in kept],
            changed_files=list(self._files),
            commands=self._commands[-_MOST_CALLS:],
            uncertainty=[it for it in self._doubts if it.call_id not in settled],
            findings=list(self._findings.values()) or None,
            error=result.error,
            tool_changes=self._deltas or None,
            omitted={key: count for key, count in excess.items() if count > 0} or None,
        )
        self._doubts, self._findings, self._deltas = [], {}, []
        return receipt

    def _add_call(self, start: ev.ToolStart, end: ev.ToolEnd) -> None:
        call = Evidence(
            call_id=start.tool_call_id,
            tool=start.tool_name,
            summary=summary_of(start),
            status=_status_of(end),
            failure=end.failure,
        )
        self._evidence.append(call)
        if doubt := _doubt(call, end):
            self._doubts.append(doubt)
        if start.kind == "execute" and not _was_refused(end) and end.delivered != "no":
            command = one_line(_command_of(start), _COMMAND_CHARS)
            self._commands.append(RanCommand(call_id=call.call_id, command=command, exit_code=end.exit_code))
        self._files |= dict.fromkeys(end.changed_paths(start))


def summary_of(start: ev.ToolStart) -> str:
    return one_line(start.label or codec.to_text(start.args), _SUMMARY_CHARS)


def _had_receipt(done: ev.Done) -> bool:
    has_died = done.result.error is not None and done.result.error.code == "gateway_died"
    return not (done.continues or has_died or done.result.status == "cancelled")


def _was_refused(end: ev.ToolEnd) -> bool:
    is_denied = end.gate is not None and end.gate.disposition == "denied"
    return is_denied and end.error_code != CUT_OFF and end.failure is None


def _status_of(end: ev.ToolEnd) -> _CallStatus:
    if end.failure:
        return "failed"
    if _was_refused(end):
        return "refused"
    return "error" if end.is_error else "ok"


def _doubt(call: Evidence, end: ev.ToolEnd) -> Doubt | None:
    doubt = partial(Doubt, call_id=call.call_id, tool=call.tool, summary=call.summary)
    if failure := end.failure:
        if failure.leaves_doubt:
            return doubt(kind=failure.kind, delivered=failure.delivered, advice=failure.verdict())
    elif end.error_code == CUT_OFF or end.delivered in ("unknown", "yes"):
        return doubt(delivered=end.delivered or "unknown", advice=_NO_RESULT)
    return None


def _command_of(start: ev.ToolStart) -> str:
    match start.args:
        case {"command": str(command)} | {"cmd": str(command)} | {"source": str(command)}:
            return command
    return start.label or codec.to_text(start.args)
