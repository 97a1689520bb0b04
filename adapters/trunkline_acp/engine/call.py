"""One of the agent's own tool calls: its reports, folded into a start, live output and an end. No I/O."""

from collections.abc import Container
from contextlib import suppress

from pydantic import ValidationError

from trunkline.events import union as ev
from trunkline.events.failure import FAILURE_KEY, Failure
from trunkline.events.parts import Location
from trunkline.events.record import Json
from trunkline.sessions.workspace import Workspace
from trunkline_acp import chain
from trunkline_acp.calls import PARENT_KEY
from trunkline_acp.cards import RESENT_KEY
from trunkline_acp.engine.content import read_content
from trunkline_acp.engine.wire import CallReport

_KEPT_CHARS = 256 * 1024


class Call:
    def __init__(
        self, report: CallReport, hub_tool: str | None, workspace: Workspace, lent: Container[str]
    ) -> None:
        """`lent` holds the ids of the editor's own terminals."""
        self.id = report.tool_call_id
        self.report = report
        self.hub_tool = hub_tool
        self.shown: ev.ToolStart | None = None
        self._name = report.tool_name or report.title or "tool"
        self._workspace = workspace
        self._lent = lent
        self._content = read_content(report.content, workspace)
        self._terminal_id: str | None = None
        self._snapshot = ""
        self._printed = ""
        self._exit_code: int | None = None

    @property
    def is_described(self) -> bool:
        """Agents announce a call while the model still writes its input, and a start is final."""
        report = self.report
        given = report.raw_input  # opencode's first word of a command has only its folder.
        has_input = given.keys() - {"cwd"} if isinstance(given, dict) else given
        return report.status not in (None, "pending") or bool(has_input or report.content)

    def hear(self, report: CallReport) -> None:
        self.report = report.after(self.report)
        if report.content is not None:
            self._content = read_content(report.content, self._workspace)

    def start(self, keys: Json) -> list[ev.Event]:
        """Nothing, if it has been shown. `keys` is the `_meta` of a gateway."""
        if self.shown:
            return []
        report, parent = self.report, keys.get(PARENT_KEY)
        self._snapshot = self._content.text if report.status != "in_progress" else ""
        self.shown = ev.ToolStart(
            tool_call_id=self.id,
            tool_name=self._name,
            label=None if report.title == self._name else report.title,
            args={} if report.raw_input is None else report.raw_input,
            kind=report.kind,
            locations=self._locations(),
            diffs=self._content.diffs or None,
            terminal_id=self._new_terminal(),
            parent_tool_call_id=parent if isinstance(parent, str) else None,
        )
        return [chain.restored(keys, self.shown.model_copy()) or self.shown]

    def output(self, report: CallReport) -> list[ev.Event]:
        """What `report` adds, in Zed's terminal keys or as content that grows."""
        delta, meta = "", report.meta or {}
        match meta.get("terminal_exit"):
            case {"exit_code": int(code)}:
                self._exit_code = code
        match meta.get("terminal_output") or meta.get("terminal_output_delta"):
            case {"data": str(delta)}:
                self._printed = (self._printed + delta)[-_KEPT_CHARS:]
            case _ if self.report.status == "in_progress" and (text := self._content.text):
                delta, self._snapshot = text.removeprefix(self._snapshot), text
        terminal_id = self._new_terminal()
        if delta or terminal_id:
            return [ev.ToolOutput(tool_call_id=self.id, delta=delta, terminal_id=terminal_id)]
        return []

    def end(self, keys: Json) -> ev.Event:
        assert self.shown
        report, raw, locations = self.report, self.report.raw_output, self._locations()
        diffs = self._content.diffs or None
        structured = raw if isinstance(raw, dict) else {}
        exit_code = {} if self._exit_code is None else {"exitCode": self._exit_code}
        end = ev.ToolEnd(
            tool_call_id=self.id,
            tool_name=self._name,
            label=None if report.title in (self._name, self.shown.label) else report.title,
            is_error=report.status == "failed",
            output=self._content.output or self._printed or (raw if isinstance(raw, str) else None),
            structured=(structured | exit_code) or None,
            locations=None if locations == self.shown.locations else locations,
            diffs=None if diffs == self.shown.diffs else diffs,
        )
        with suppress(ValidationError):
            if end.is_error and FAILURE_KEY in keys:
                end.failure = Failure.from_wire(keys[FAILURE_KEY])
                end.error_code, end.delivered = end.failure.kind, end.failure.delivered
            if isinstance(resent := keys.get(RESENT_KEY), list):
                end.resent = list(map(Failure.from_wire, resent))
        return chain.restored(keys, end) or end

    def _locations(self) -> list[Location] | None:
        return [self._workspace.location(it.path, it.line) for it in self.report.locations or ()] or None

    def _new_terminal(self) -> str | None:
        terminal_id = self._content.terminal_id
        if terminal_id is None or terminal_id == self._terminal_id or terminal_id not in self._lent:
            return None
        self._terminal_id = terminal_id
        return terminal_id
