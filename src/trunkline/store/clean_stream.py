"""Redacts a stream of events, in which a secret may be split over many deltas."""

from trunkline.events import union as ev
from trunkline.store.redaction import REDACTOR

Delta = ev.TextDelta | ev.ReasoningDelta | ev.ToolOutput


class CleanStream:
    def __init__(self) -> None:
        self._held: dict[tuple[str, str | None], Delta] = {}
        """For each flow of deltas, an ending that may be the start of a secret."""

    def encode(self, event: ev.Event) -> list[bytes]:
        if not isinstance(event, Delta) or not event.delta:
            return [*self._release(event), REDACTOR.encode(event)]
        released = self._release(event)
        flow = (
            event.type,
            event.tool_call_id if isinstance(event, ev.ToolOutput) else event.parent_tool_call_id,
        )
        held = self._held.pop(flow, None)
        safe, rest = REDACTOR.text_so_far((held.delta if held else "") + event.delta)
        if rest:
            self._held[flow] = event.model_copy(update={"delta": rest})
        return [*released, REDACTOR.encode(event.model_copy(update={"delta": safe}))] if safe else released

    def _release(self, event: ev.Event) -> list[bytes]:
        ended = [flow for flow, held in self._held.items() if _ends(event, held)]
        return [REDACTOR.encode(self._held.pop(flow)) for flow in ended]


def _ends(event: ev.Event, flow: Delta) -> bool:
    if isinstance(event, ev.Done):
        return True
    if isinstance(flow, ev.ToolOutput):
        return isinstance(event, ev.ToolEnd) and event.tool_call_id == flow.tool_call_id
    if event.parent_tool_call_id != flow.parent_tool_call_id:
        return False
    if isinstance(flow, ev.TextDelta):
        return isinstance(event, ev.TextEnd | ev.TextRetracted)
    return isinstance(event, ev.TextDelta | ev.ToolStart | ev.TurnEnd)
