"""What an agent reports of a call that has had its `tool_end`, as events. No I/O.

As with an open call, a terminal's output is shown as it comes, and its tail is stored once the command ends.
"""

from trunkline.events import union as ev
from trunkline.events.record import Json
from trunkline.text import tail
from trunkline_acp.engine.calls.call import KEPT_CHARS, before_any_secret, fields_of, printed_in
from trunkline_acp.engine.wire import CallReport
from trunkline_acp.protocol import LATE_OUTPUT, as_sent


class LateReports:
    def __init__(self, call_id: str, held: str = "") -> None:
        """`held` is an ending of the output so far that may be the start of a secret."""
        self._id = call_id
        self._held = held
        self._printed = ""

    def hear(self, report: CallReport) -> list[ev.Event]:
        ending, fields = (report.meta or {}).get("terminal_exit"), fields_of(report)
        has_ended = report.is_final or isinstance(ending, dict)
        text = self._held + printed_in(report)
        text, self._held = (text, "") if has_ended else before_any_secret(text)
        self._printed = tail(self._printed + text, KEPT_CHARS)
        events: list[ev.Event] = []
        if text:
            output = {"toolCallId": self._id, "delta": text}
            events.append(ev.EngineEvent(engine="acp", name=LATE_OUTPUT, data=output))
        if has_ended:
            terminal: Json = {"terminal_exit": ending} if isinstance(ending, dict) else {}
            terminal |= {"terminal_output": {"data": self._printed}} if self._printed else {}
            fields |= {"_meta": fields.get("_meta", {}) | terminal} if terminal else {}
            self._printed = ""
        if fields:
            events.append(
                ev.ToolUpdate(
                    tool_call_id=self._id, label=report.title, args=report.raw_input, acp=as_sent(fields)
                )
            )
        return events
