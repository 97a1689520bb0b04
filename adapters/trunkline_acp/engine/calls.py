"""Decides which of an agent's tool calls get a card, and when. No I/O."""

from collections.abc import Callable, Container

from trunkline.events import union as ev
from trunkline.sessions.workspace import Workspace
from trunkline_acp import chain
from trunkline_acp.engine.call import Call
from trunkline_acp.engine.hub_calls import hub_tool
from trunkline_acp.engine.wire import CallReport


class Calls:
    def __init__(
        self,
        workspace: Workspace,
        lent: Container[str],
        claim_hub_call: Callable[[str], bool],
        *,
        is_gateway: bool,
    ) -> None:
        self.workspace = workspace
        self.open: dict[str, Call] = {}
        self._lent = lent
        self._claim_hub_call = claim_hub_call
        self._is_gateway = is_gateway
        self._ended: set[str] = set()
        self.undescribed: list[Call] = []

    def hear(self, report: CallReport, *, announces: bool) -> list[ev.Event] | None:
        """None if it is about no call that is open or could be."""
        if call := self.open.get(report.tool_call_id):
            call.hear(report)
        elif announces or (report.tool_call_id not in self._ended and (report.title or report.is_final)):
            call = self.begin(report)
        else:
            return None
        keys = report.gateway_keys(self._is_gateway)
        # A gateway keeps the card of an ended call open while its subagent works on.
        if report.is_final or chain.variant(keys) == "tool_end":
            del self.open[call.id]
            self._ended.add(call.id)
            if self._was_the_hubs(call):
                return []
            return [*call.start({}), *self._output(call, report), call.end(keys)]
        if call.hub_tool or not (call.shown or call.is_described):
            return []
        return [*call.start(keys), *self._output(call, report)]

    def begin(self, report: CallReport) -> Call:
        # A gateway does not report the calls that it passes to our hub.
        call = Call(report, None if self._is_gateway else hub_tool(report), self.workspace, self._lent)
        self.open[call.id] = call
        if not (call.hub_tool or call.is_described):
            self.undescribed.append(call)
        return call

    def show_undescribed(self) -> list[ev.Event]:
        calls, self.undescribed = self.undescribed, []
        return [event for call in calls for event in call.start({})]

    def run_ended(self) -> list[ev.Event]:
        """The starts that were held back, so that the session can say that those calls were cut off."""
        held = [it for call in self.open.values() if not self._was_the_hubs(call) for it in call.start({})]
        for table in (self.open, self._ended, self.undescribed):
            table.clear()
        return held

    def _output(self, call: Call, report: CallReport) -> list[ev.Event]:
        return [] if self._is_gateway else call.output(report)  # A gateway sends the events themselves.

    def _was_the_hubs(self, call: Call) -> bool:
        return call.hub_tool is not None and self._claim_hub_call(call.hub_tool)
