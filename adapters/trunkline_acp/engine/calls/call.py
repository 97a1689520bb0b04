"""One call of an agent's, from its first report to its last, as events. No I/O."""

from collections.abc import Container
from contextlib import suppress

from trunkline.events import union as ev
from trunkline.events.failure import FAILURE_KEY, Failure
from trunkline.events.parts import Location
from trunkline.events.record import Json
from trunkline.interfaces.workspace import Workspace
from trunkline.redaction import REDACTOR
from trunkline.text import tail
from trunkline_acp import protocol
from trunkline_acp.engine.content import read_content
from trunkline_acp.engine.wire import CallReport
from trunkline_acp.protocol import PARENT_KEY, RESENT_KEY, as_sent

KEPT_CHARS = 256 * 1024
_OUTPUT_KEYS = ("content", "rawOutput")
_TERMINAL_KEYS = ("terminal_output", "terminal_output_delta", "terminal_exit")


def fields_of(report: CallReport) -> Json:
    """What a report says of its card, less any value that ACP does not allow, and a terminal's output."""
    fields = report.model_dump(exclude_unset=True, exclude={"tool_call_id", "sessionUpdate", "meta"})
    if meta := {key: it for key, it in (report.meta or {}).items() if key not in _TERMINAL_KEYS}:
        fields["_meta"] = meta
    return {key: it for key, it in fields.items() if it is not None}


def printed_in(report: CallReport) -> str:
    meta = report.meta or {}
    match meta.get("terminal_output") or meta.get("terminal_output_delta"):
        case {"data": str(delta)}:
            return delta
    return ""


def before_any_secret(text: str) -> tuple[str, str]:
    """Splits off an ending that may be the start of a secret, since redaction knows only whole ones."""
    _, rest = REDACTOR.text_so_far(text)
    return text[: len(text) - len(rest)], rest


class ReportedCall:
    def __init__(
        self,
        report: CallReport,
        hub_tool: str | None,
        workspace: Workspace,
        editors_terminals: Container[str],
        *,
        is_gateway: bool,
    ) -> None:
        """`editors_terminals` holds the ids of the editor's own terminals."""
        self.id = report.tool_call_id
        self.report = report
        self.hub_tool = hub_tool
        self.shown: ev.ToolStart | None = None
        """Its start, with the updates since."""
        self.was_asked_about = False
        self._start: ev.ToolStart | None = None
        self._name = report.tool_name or report.title or "tool"
        self._workspace = workspace
        self._editors_terminals = editors_terminals
        self._is_gateway = is_gateway
        self._content = read_content(report.content, workspace)
        self._fields = fields_of(report)
        """The card as the agent has drawn it."""
        self._stored: Json = {}
        """The card as the events that are stored have it."""
        self._terminal_id: str | None = None
        self._snapshot = ""
        self._live: Json = {}
        """The fields that went with the last output."""
        self._printed = ""
        self._exit: Json = {}

    @property
    def is_described(self) -> bool:
        """Agents announce a call while the model still writes its input."""
        report, content = self.report, self._content
        given = report.raw_input  # opencode's first word of a command has only its folder.
        has_input = given.keys() - {"cwd"} if isinstance(given, dict) else given
        has_printed = any(key in _TERMINAL_KEYS for key in report.meta or ())
        has_begun = report.status not in (None, "pending") or has_printed
        return has_begun or bool(has_input or content.blocks or content.diffs)

    @property
    def has_terminal(self) -> bool:
        return self.shown is not None and self._content.terminal_id is not None

    def hear(self, report: CallReport) -> None:
        self.report = report.after(self.report)
        fields = fields_of(report)
        if not self.shown and "_meta" in fields:  # The start stands for all the reports so far.
            fields["_meta"] = self._fields.get("_meta", {}) | fields["_meta"]
        self._fields |= fields
        if report.content is not None:
            self._content = read_content(report.content, self._workspace)

    def start(self, keys: Json) -> list[ev.Event]:
        """Nothing, if it has been shown. `keys` is the `_meta` of a gateway."""
        if self.shown:
            return []
        report, parent = self.report, keys.get(PARENT_KEY)
        self._snapshot = self._content.text if report.status != "in_progress" else ""
        self.shown = self._start = ev.ToolStart(
            tool_call_id=self.id,
            tool_name=self._name,
            label=None if report.title == self._name else report.title,
            args={} if report.raw_input is None else report.raw_input,
            kind=report.kind,
            locations=self._locations(),
            diffs=self._content.diffs or None,
            terminal_id=self._new_terminal(),
            parent_tool_call_id=parent if isinstance(parent, str) else None,
            acp=self._take_changes(*(("status", "rawOutput") if report.is_final else ())),
        )
        return [protocol.restored(keys, self.shown.model_copy()) or self.shown.model_copy()]

    def news(self, report: CallReport, *, is_last: bool = False) -> list[ev.Event]:
        """What `report`, which has been heard, adds to a call that has been shown."""
        if self._is_gateway:  # It sends the events themselves.
            return []
        events: list[ev.Event] = []
        if terminal_id := self._new_terminal():
            events.append(ev.ToolOutput(tool_call_id=self.id, delta="", terminal_id=terminal_id))
        output = self._output(report)
        # Content that grows is output. To store each state of it would take the square of its size.
        live = _OUTPUT_KEYS if self._snapshot and self.report.status == "in_progress" else ()
        events += self._update(report, live, is_last=is_last)
        return [*events, output] if output else events

    def asked_about(self, report: CallReport) -> list[ev.Event]:
        """A request redraws its card, and for some agents nothing else describes the call."""
        is_title_a_reason = self.shown is not None and bool(self.shown.args)
        title, self.was_asked_about = self.report.title, True
        self.hear(report)
        if is_title_a_reason:
            self.report.title = title
        return [] if self.hub_tool else self.start({}) or self._update(report, (), is_last=False)

    def end(self, keys: Json) -> ev.Event:
        assert self._start
        report, raw, locations = self.report, self.report.raw_output, self._locations()
        diffs = self._content.diffs or None
        structured = raw if isinstance(raw, dict) else {}
        exit_code = {"exitCode": code} if type(code := self._exit.get("exit_code")) is int else {}
        end = ev.ToolEnd(
            tool_call_id=self.id,
            tool_name=self._name,
            label=None if report.title in (self._name, self._start.label) else report.title,
            is_error=report.status == "failed",
            output=self._printed or self._content.output or (raw if isinstance(raw, str) else None),
            structured=(structured | exit_code) or None,
            locations=None if locations == self._start.locations else locations,
            diffs=None if diffs == self._start.diffs else diffs,
            acp=self._last_fields(),
        )
        with suppress(ValueError):
            if end.is_error and FAILURE_KEY in keys:
                end.failure = Failure.from_wire(keys[FAILURE_KEY])
                end.error_code, end.delivered = end.failure.kind, end.failure.delivered
            if isinstance(resent := keys.get(RESENT_KEY), list):
                end.resent = list(map(Failure.from_wire, resent))
        return protocol.restored(keys, end) or end

    def leave_running(self) -> tuple[ev.Event, str]:
        """Its end, since a run has no open call when it is over, and the output that this end lacks."""
        self._printed, held = before_any_secret(self._printed)
        self._fields["status"] = "in_progress"
        end = self.end({})
        assert isinstance(end, ev.ToolEnd)
        end.structured = (end.structured or {}) | {"stillRunning": True}
        return end, held

    def _update(self, heard: CallReport, live: tuple[str, ...], *, is_last: bool) -> list[ev.Event]:
        assert self.shown
        report, shown = self.report, self.shown
        locations, diffs = self._locations(), self._content.diffs or None
        described = {
            "label": None if report.title == (shown.label or self._name) else report.title,
            "args": None if report.raw_input == shown.args else report.raw_input,
            "kind": None if report.kind == shown.kind else report.kind,
            "locations": None if locations == shown.locations else locations,
            "diffs": None if heard.content is None or diffs == shown.diffs else diffs,
        }
        fields = None if is_last else self._take_changes(*live)
        if not fields and all(it is None for it in described.values()):
            return []
        update = ev.ToolUpdate.model_validate(described | {"tool_call_id": self.id})
        update.acp = {} if is_last else fields  # The end has them.
        self.shown = shown.after(update)
        return [update]

    def _output(self, report: CallReport) -> ev.ToolOutput | None:
        """In Zed's terminal keys, or as content that grows."""
        meta = report.meta or {}
        if isinstance(ending := meta.get("terminal_exit"), dict):
            self._exit = ending
        if delta := printed_in(report):
            self._printed = tail(self._printed + delta, KEPT_CHARS)
            return ev.ToolOutput(tool_call_id=self.id, delta=delta)
        if self.report.status != "in_progress" or not (text := self._content.text):
            self._snapshot = "" if self.report.status == "in_progress" else self._snapshot
            return None
        delta, self._snapshot = text.removeprefix(self._snapshot), text
        fields = {key: it for key, it in self._fields.items() if key in _OUTPUT_KEYS}
        earlier, self._live = self._live, fields
        return (
            None
            if fields == earlier
            else ev.ToolOutput(tool_call_id=self.id, delta=delta, acp=as_sent(fields))
        )

    def _take_changes(self, *left_out: str) -> Json | None:
        if self._is_gateway:
            return None
        changes = {
            key: it for key, it in self._fields.items() if key not in left_out and it != self._stored.get(key)
        }
        if (fields := as_sent(changes)) is not None:
            self._stored |= changes
        return fields

    def _last_fields(self) -> Json | None:
        """An empty `terminal_output` says that the end's output is what the terminal printed."""
        for key in ("status", *self._live):
            self._stored.pop(key, None)
        fields = self._take_changes()
        if fields is not None and (self._exit or self._printed):
            terminal: Json = {"terminal_exit": self._exit} | (
                {"terminal_output": {}} if self._printed else {}
            )
            fields["_meta"] = fields.get("_meta", {}) | terminal
        return fields

    def _locations(self) -> list[Location] | None:
        return [self._workspace.location(it.path, it.line) for it in self.report.locations or ()] or None

    def _new_terminal(self) -> str | None:
        terminal_id = self._content.terminal_id
        if (
            terminal_id is None
            or terminal_id == self._terminal_id
            or terminal_id not in self._editors_terminals
        ):
            return None
        self._terminal_id = terminal_id
        return terminal_id
