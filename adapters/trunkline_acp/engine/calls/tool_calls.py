"""An agent's reports of its tool calls, as events. A call to the hub gets no second card. No I/O."""

from collections.abc import Callable, Container

from trunkline.events import union as ev
from trunkline.interfaces.engine import MOST_OPEN_CALLS
from trunkline.interfaces.workspace import Workspace
from trunkline_acp import protocol
from trunkline_acp.engine.agents import ANY_AGENT, Habits
from trunkline_acp.engine.calls.call import ReportedCall
from trunkline_acp.engine.calls.late_reports import LateReports
from trunkline_acp.engine.wire import CallReport

_MOST_REMEMBERED = 1024


class Calls:
    def __init__(
        self,
        workspace: Workspace,
        editors_terminals: Container[str],
        claim_hub_call: Callable[[str], bool],
        *,
        is_gateway: bool,
        habits: Habits = ANY_AGENT,
    ) -> None:
        self.workspace = workspace
        # A gateway does not report the calls that it passes to our hub.
        self.habits = Habits() if is_gateway else habits
        self.open: dict[str, ReportedCall] = {}
        self._editors_terminals = editors_terminals
        self._claim_hub_call = claim_hub_call
        self._is_gateway = is_gateway
        self._ended: set[str] = set()
        self._shown: dict[str, LateReports] = {}
        """The latest calls that ended with a card, in this run or an earlier one."""
        self.left_running: dict[str, LateReports] = {}
        """The commands that have outlasted their run."""
        self._unsure: list[ReportedCall] = []
        """Calls to the hub that failed while another to the same tool was open, in that order."""
        self.undescribed: list[ReportedCall] = []
        self.shows_at_once = False
        """An editor redraws a card. Any other front is better served by a start that describes its call."""

    def hear(self, report: CallReport, *, announces: bool) -> list[ev.Event] | None:
        """None if it is about no call that is open or could be."""
        if call := self.open.get(report.tool_call_id):
            self.recognise(call, report, announces=announces)
            call.hear(report)
        elif not announces and (late := self.left_running.get(report.tool_call_id)):
            if report.is_final:
                del self.left_running[report.tool_call_id]
                self._remember(report.tool_call_id)
            return late.hear(report)
        elif announces or (report.tool_call_id not in self._ended and (report.title or report.is_final)):
            call = self.begin(report)
        elif report.tool_call_id in self._shown and not self._is_gateway:
            return self._shown[report.tool_call_id].hear(report)
        else:
            return None
        if len(self.open) > MOST_OPEN_CALLS:  # The session can count only the calls that it is shown.
            return self.run_ended()
        keys = report.gateway_keys(self._is_gateway)
        # A gateway keeps the card of an ended call open while its subagent works on.
        if report.is_final or protocol.variant(keys) == "tool_end":
            del self.open[call.id]
            self._ended.add(call.id)
            if call.hub_tool:
                return self._end_held(call)
            self._remember(call.id)
            return [*call.start({}), *call.news(report, is_last=True), call.end(keys)]
        if call.hub_tool or not (call.shown or call.is_described or self.shows_at_once):
            return []
        return [*call.start(keys), *call.news(report)]

    def begin(self, report: CallReport) -> ReportedCall:
        tool = self.habits.first_hub_tool(report)
        call = ReportedCall(
            report, tool, self.workspace, self._editors_terminals, is_gateway=self._is_gateway
        )
        self.open[call.id] = call
        self.left_running.pop(call.id, None)
        if not (call.hub_tool or call.is_described or self.shows_at_once):
            self.undescribed.append(call)
        return call

    def recognise(self, call: ReportedCall, report: CallReport, *, announces: bool = False) -> None:
        """A card that has been shown stays."""
        if call.shown:
            return
        if announces:
            call.hub_tool = self.habits.first_hub_tool(report)
        else:
            call.hub_tool = self.habits.later_hub_tool(report, call.hub_tool)

    def show_undescribed(self) -> list[ev.Event]:
        calls, self.undescribed = self.undescribed, []
        return [event for call in calls if not call.hub_tool for event in call.start({})]

    def leave_commands_running(self) -> list[ev.Event]:
        """When the agent has answered a prompt. It goes on reporting on them."""
        events = []
        for call in list(self.open.values()) if self.habits.leaves_commands_running else ():
            if call.has_terminal and len(self.left_running) < MOST_OPEN_CALLS:
                end, held = self.open.pop(call.id).leave_running()
                self.left_running[call.id] = LateReports(call.id, held)
                events.append(end)
        return events

    def agent_ended(self) -> list[ev.Event]:
        """Nothing more will be heard of the commands that it left running."""
        lost, self.left_running = self.left_running, {}
        return [
            event
            for call_id, late in lost.items()
            for event in late.hear(CallReport(tool_call_id=call_id, status="failed"))
        ]

    def run_ended(self) -> list[ev.Event]:
        """The starts that were held back, so that the session can say that those calls were cut off."""
        held = [it for call in self.open.values() if not self._was_the_hubs(call) for it in call.start({})]
        held += self._settle(self._unsure)
        for table in (self.open, self._ended, self._unsure, self.undescribed):
            table.clear()
        return held

    def _end_held(self, call: ReportedCall) -> list[ev.Event]:
        """The hub counts its calls by tool. One that fails first is the likeliest not to have got there."""
        tool = call.hub_tool
        has_twin = any(it.hub_tool == tool for it in self.open.values())
        if not has_twin or len(self._unsure) >= _MOST_REMEMBERED:
            twins = [it for it in self._unsure if it.hub_tool == tool]
            self._unsure = [it for it in self._unsure if it.hub_tool != tool]
            return self._settle([*twins, call])
        if call.report.status != "failed":
            return self._settle([call])
        self._unsure.append(call)
        return []

    def _settle(self, ended: list[ReportedCall]) -> list[ev.Event]:
        """Shows those that never reached the hub."""
        events: list[ev.Event] = []
        for call in reversed(ended):
            if not self._was_the_hubs(call):
                self._remember(call.id)
                events[:0] = [*call.start({}), *call.news(call.report, is_last=True), call.end({})]
        return events

    def _remember(self, call_id: str) -> None:
        self._shown[call_id] = LateReports(call_id)
        if len(self._shown) > _MOST_REMEMBERED:
            del self._shown[next(iter(self._shown))]

    def _was_the_hubs(self, call: ReportedCall) -> bool:
        return call.hub_tool is not None and self._claim_hub_call(call.hub_tool)
