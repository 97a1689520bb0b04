"""Cuts one turn's text and tool calls into openseek's steps. No I/O.

A step's text is logged together with the first call that follows it, or else when the step is over.
"""

from trunkline.events import union as ev
from trunkline.events.ids import new_id
from trunkline.events.record import Json
from trunkline.text import one_line
from trunkline.wire import codec
from trunkline_openseek import keys, wire
from trunkline_openseek.front import lines
from trunkline_openseek.front.lines import Item, Output

_BRIEF_CHARS = 72


class Steps:
    def __init__(self) -> None:
        self.last_text = ""
        self.open_calls: dict[str, ev.ToolStart] = {}
        self._number = 0
        self._has_spoken = self._has_usage = False
        self._reasoning: list[str] = []
        self._unlogged: Json = {}

    def next_step(self) -> Output:
        closing = self.close()
        self._number += 1
        self._has_spoken = self._has_usage = False
        return [*closing, wire.AgentStep(step=self._number)]

    def close(self) -> Output:
        reasoning = self._whole_reasoning()
        return [*reasoning, self._assistant([])] if self._unlogged else []

    def fragment(self, event: ev.TextDelta | ev.ReasoningDelta) -> Output:
        opening = self.next_step() if self._has_spoken or self._has_usage else []
        if isinstance(event, ev.TextDelta):
            return [*opening, wire.AssistantDelta(content=event.delta)]
        self._reasoning.append(event.delta)
        return [*opening, wire.ReasoningDelta(content=event.delta)]

    def text(self, event: ev.TextEnd) -> Output:
        self.last_text = self._unlogged["content"] = event.content
        self._has_spoken = True
        return [*self._whole_reasoning(), wire.AssistantMessage(content=event.content)]

    def usage(self, event: ev.TurnEnd) -> Output:
        opening = self.next_step() if self._has_usage else self._whole_reasoning()
        self._has_usage = True
        return [*opening, lines.usage(event.usage)]

    def start_call(self, start: ev.ToolStart) -> Output:
        self.open_calls[start.tool_call_id] = start
        call = _call(start.tool_call_id, start.tool_name, start.args)
        return self._log_call(call | {keys.CARD_KEY: keys.CallCard.of(start).to_wire()})

    def end_call(self, end: ev.ToolEnd) -> Output:
        start = self.open_calls.pop(end.tool_call_id)
        card = keys.ResultCard.of(end)
        brief = end.failure.headline() if end.failure else end.label or start.label
        result = wire.ToolResult(
            tool_call_id=end.tool_call_id,
            tool_name=end.tool_name,
            is_error=end.is_error,
            content=end.output_text() or (end.failure.explain() if end.failure else ""),
            brief=one_line(brief or "", _BRIEF_CHARS) or None,
            failure=end.failure.to_wire() if end.failure else None,
            card=card if card.model_fields_set else None,
        )
        return _logged(result)

    def plan(self, event: ev.Plan) -> Output:
        """openseek's UIs know a plan only as a call to its `plan` tool."""
        call_id = new_id("plan")
        steps = [{"title": entry.content, "status": entry.status} for entry in event.entries]
        tally = f"{sum(entry.status == 'completed' for entry in event.entries)}/{len(steps)}"
        result = wire.ToolResult(
            tool_call_id=call_id,
            tool_name="plan",
            is_error=False,
            content=f"Plan updated: {tally} done.",
            brief=f"plan {tally}" if steps else "plan cleared",
        )
        return [*self._log_call(_call(call_id, "plan", {"steps": steps})), *_logged(result)]

    def _log_call(self, call: Json) -> Output:
        self._has_spoken = True
        return [*self._whole_reasoning(), self._assistant([call])]

    def _assistant(self, calls: list[Json]) -> Item:
        said, self._unlogged = self._unlogged, {}
        return Item("assistant", {"content": "", "tool_calls": calls, **said})

    def _whole_reasoning(self) -> Output:
        text = "".join(self._reasoning)
        self._reasoning.clear()
        if not text:
            return []
        self._unlogged["reasoning_content"] = text
        return [wire.ReasoningMessage(content=text)]


def _call(call_id: str, name: str, arguments: object) -> Json:
    return {"id": call_id, "name": name, "arguments": codec.to_text(arguments)}


def _logged(result: wire.ToolResult) -> Output:
    # The log's reader rejects a null `brief`.
    payload = {
        key: value for key, value in wire.write(result).items() if key != "event" and value is not None
    }
    return [Item("tool_result", payload), result]
