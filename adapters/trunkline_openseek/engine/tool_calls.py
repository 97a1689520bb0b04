"""Joins the calls in the session log to the results on stdout.

openseek logs all of a step's calls and then runs them in order, so the first one without a result is the one
that is running. Only adjacent subagents run side by side. A gateway logs each call as it starts, with its
card.
"""

from collections import deque
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import assert_never

from trunkline.events import union as ev
from trunkline.events.failure import Failure
from trunkline.events.hub_parts import ALLOW_ONCE, REJECT
from trunkline.events.parts import TaskUsage
from trunkline.interfaces.workspace import Workspace
from trunkline_openseek import keys, wire
from trunkline_openseek.engine import builtin_tools
from trunkline_openseek.engine.log_follower import LoggedCall, LogItem, TurnEnded
from trunkline_openseek.engine.old_texts import OldTexts

HUB_SERVER = "hub"
HUB_PREFIX = f"mcp__{HUB_SERVER}__"
_SUBAGENTS = ("explore", "review")


class Calls:
    def __init__(
        self,
        workspace: Workspace,
        claim_hub_call: Callable[[str], bool],
        *,
        asks_user: bool,
        is_live: bool = True,
    ) -> None:
        self.running: LoggedCall | None = None
        self._workspace = workspace
        self._claim_hub_call = claim_hub_call
        self._asks_user = asks_user
        self._logged: deque[LogItem] = deque()
        self._old_texts = OldTexts(workspace, is_live=is_live)
        self._cards: dict[str, ev.ToolStart] = {}
        """Those of the running calls."""
        self._without_subrun: list[ev.ToolStart] = []
        self._gateways_calls: set[str] = set()
        self._subrun_parents: dict[str, str | None] = {}

    @property
    def next_call(self) -> LoggedCall | None:
        return first if self._logged and isinstance(first := self._logged[0], LoggedCall) else None

    @property
    def open_card(self) -> str | None:
        return self.running.id if self.running and _has_card(self.running) else None

    def add_logged(self, items: Iterable[LogItem]) -> None:
        # `finish` never gets a result: its answer comes with the turn's ending.
        self._logged.extend(
            it for it in items if isinstance(it, TurnEnded) or it.name != "finish" or it.card is not None
        )

    def step_began(self) -> None:
        """The model is being asked, so none of this step's calls has run yet."""
        self._old_texts.watch()

    def start_next(self) -> list[ev.Event]:
        """To be called only when stdout has been read up to the step that made the call."""
        call = self.next_call
        if call is None:
            self._old_texts.keep_current()
        if call is None or call is self.running:
            return []
        if call.card is not None:
            return self.start_gateways_calls(call.id)
        self.running = call
        if not _has_card(call) or call.id in self._cards:
            return []
        beside = takewhile(lambda it: it.step == call.step and _is_subagent(it), self._this_turns_calls())
        started: list[ev.Event] = []
        for each in list(beside) or [call]:
            if each.id not in self._cards:
                card = self._cards[each.id] = self._start(each)
                started.append(card.model_copy())  # The session may give it another id.
                if _is_subagent(each):
                    self._without_subrun.append(card)
        return started

    def start_gateways_calls(self, last_id: object) -> list[ev.Event]:
        """No further than that call: the text before a later one may not have been read yet."""
        calls = self._this_turns_calls()
        count = next((place + 1 for place, call in enumerate(calls) if call.id == last_id), 0)
        started: list[ev.Event] = []
        for call in calls[:count]:
            if call.card is not None:
                self._logged.remove(call)
                self._gateways_calls.add(call.id)
                start = ev.ToolStart(tool_call_id=call.id, tool_name=call.name, args=call.arguments)
                started.append(keys.with_card(start, call.card))
        return started

    def turn_ended(self) -> None:
        """Forget this turn's calls. The log may already hold the next turn's."""
        while self._logged and not isinstance(self._logged.popleft(), TurnEnded):
            pass
        self.running = None
        self._gateways_calls.clear()
        self._cards.clear()
        self._without_subrun.clear()
        self._old_texts.forget()

    def translate(self, line: wire.CallLine) -> list[ev.Event]:
        match line:
            case wire.ToolResult():
                end = _end(line, line.content, is_error=line.is_error)
                if failure := keys.unpack(Failure, line.failure):
                    end.failure, end.error_code, end.delivered = failure, failure.kind, failure.delivered
                started = self.start_gateways_calls(line.tool_call_id)
                return [*started, *self._finish(keys.with_card(end, line.card), line.brief)]
            case wire.ToolCallDecodeError():
                error = wire.without_locations(line.error)
                end = _end(line, f"The arguments are not JSON: {error}", is_error=True)
                return self._finish(end, None)
            case wire.ApprovalRequested():
                if line.card is None:
                    return [*self.start_next(), *self._ask(line)]
                return [*self.start_gateways_calls(line.card.tool_call_id), *self._ask(line)]
            case wire.ApprovalResolved():
                self._old_texts.forget()
                return [_resolution(line)]
            case wire.SubrunStarted():
                started = self.start_next()
                task = ev.TaskProgress(task_id=line.id, status="running", usage=TaskUsage(), name=line.label)
                task.parent_tool_call_id = self._subrun_parents[line.id] = self._card_of_subrun(line)
                return [*started, task]
            case wire.SubrunFinished():
                task = ev.TaskProgress(
                    task_id=line.id,
                    status="completed" if line.status == "captured" else "failed",
                    usage=TaskUsage(total_tokens=line.prompt_tokens + line.completion_tokens),
                    parent_tool_call_id=self._subrun_parents.pop(line.id, None),
                )
                return [task]
            case _:
                assert_never(line)

    def _start(self, call: LoggedCall) -> ev.ToolStart:
        return builtin_tools.start(call, self._workspace, self._old_texts)

    def _card_of_subrun(self, line: wire.SubrunStarted) -> str | None:
        """The line names no call, but its label is the beginning of the call's question."""
        cards = [card for card in self._without_subrun if card.tool_name == line.kind]
        if not cards:
            return self._card_of(line.kind)
        label = line.label.removesuffix("…").split()
        card = max(cards, key=lambda it: _likeness(label, it.args.get("query") or it.args.get("focus")))
        self._without_subrun.remove(card)
        return card.tool_call_id

    def _card_of(self, tool: str) -> str | None:
        return self.open_card if self.running and self.running.name == tool else None

    def _ask(self, line: wire.ApprovalRequested) -> list[ev.Event]:
        if not self._asks_user:  # Its own policy answers at once.
            return [ev.EngineEvent(engine="openseek", name="approval_requested", data=line.model_dump())]
        request = ev.PermissionRequest(
            request_id=line.id,
            tool_call_id=self._card_of(line.tool_name),
            title=f"Allow {line.tool_name}?",
            detail="\n\n".join(filter(None, [line.detail, line.body])),
            options=[ALLOW_ONCE, REJECT],
        )
        if line.card is not None:
            request.tool_call_id, request.title, request.detail = None, line.detail, line.body
        return [keys.with_card(request, line.card)]

    def _finish(self, end: ev.ToolEnd, brief: str | None) -> list[ev.Event]:
        if end.tool_call_id in self._gateways_calls:
            self._gateways_calls.remove(end.tool_call_id)
            return [end]
        call = self._take(end.tool_call_id)
        builtin_tools.add_exit_code(end, brief)
        events = self._show_end(end, call, brief)
        self._old_texts.call_ended(call, None if end.is_error else end.output_text())
        if call:
            self.running = None
            if (following := self.next_call) and following.step == call.step:
                events += self.start_next()
        return events

    def _show_end(self, end: ev.ToolEnd, call: LoggedCall | None, brief: str | None) -> list[ev.Event]:
        """`call` is None if the log does not have it."""
        tool = end.tool_name
        if tool.startswith(HUB_PREFIX) and self._claim_hub_call(tool.removeprefix(HUB_PREFIX)):
            return []
        if call is None:
            label, kind = None if brief == tool else brief, builtin_tools.kind_of(tool)
            return [ev.ToolStart(tool_call_id=end.tool_call_id, tool_name=tool, label=label, kind=kind), end]
        if call.name == "plan" and not end.is_error and (plan := builtin_tools.plan(call.arguments)):
            return [plan]
        shown = self._cards.pop(call.id, None)
        self._without_subrun = [card for card in self._without_subrun if card is not shown]
        start = shown or self._start(call)
        if not end.is_error:
            builtin_tools.add_changes(end, start, call, self._workspace, self._old_texts)
        if shown:
            return [end]
        start.diffs, end.diffs = end.diffs or start.diffs, None
        return [start, end]

    def _take(self, call_id: str) -> LoggedCall | None:
        for place, call in enumerate(self._this_turns_calls()):
            if call.id == call_id:
                del self._logged[place]
                return call
        return None

    def _this_turns_calls(self) -> list[LoggedCall]:
        items = takewhile(lambda item: isinstance(item, LoggedCall), self._logged)
        return [item for item in items if isinstance(item, LoggedCall)]


def _has_card(call: LoggedCall) -> bool:
    """The hub shows its own calls, and a plan is shown as a plan."""
    return call.name != "plan" and not call.name.startswith(HUB_PREFIX)


def _is_subagent(call: LoggedCall) -> bool:
    return call.name in _SUBAGENTS and call.card is None and isinstance(call.arguments, dict)


def _likeness(label: list[str], question: object) -> tuple[bool, bool]:
    words = str(question).split()
    return words == label, " ".join(words).startswith(" ".join(label))


def _resolution(line: wire.ApprovalResolved) -> ev.PermissionResolved:
    """openseek's outcomes are an open set, and an unknown one is a no."""
    if line.outcome == "cancelled":
        return ev.PermissionResolved(request_id=line.id, outcome="cancelled")
    is_allowed = line.outcome.startswith("allowed")
    return ev.PermissionResolved(request_id=line.id, outcome="allowed" if is_allowed else "rejected")


def _end(line: wire.ToolResult | wire.ToolCallDecodeError, output: str, *, is_error: bool) -> ev.ToolEnd:
    return ev.ToolEnd(
        tool_call_id=line.tool_call_id, tool_name=line.tool_name, is_error=is_error, output=output
    )
