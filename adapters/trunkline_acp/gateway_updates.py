"""The updates for a client that is a gateway, which reads them back into events. No I/O."""

from trunkline.events import union as ev
from trunkline.events.record import Json
from trunkline.sessions.bursts import fragments_of
from trunkline_acp import cards, chain
from trunkline_acp.updates import Updates, chunks


class GatewayUpdates(Updates):
    _messages = 0

    def translate(self, event: ev.Event) -> list[Json]:
        match event:
            case ev.TextDelta(parent_tool_call_id=None):  # With an id, in place of a gap between messages.
                return [
                    it | {"messageId": str(self._messages)}
                    for it in chunks("agent_message_chunk", fragments_of(event))
                ]
            case ev.TextEnd(parent_tool_call_id=None):
                self._messages += 1
                return []
            case ev.ToolOutput(tool_call_id=call_id) | ev.ToolProgress(tool_call_id=call_id):
                return [chain.marked(cards.change(call_id), event)]
        updates = super().translate(event)
        match event:
            case ev.PermissionRequest() | ev.Question() | ev.PermissionResolved() | ev.QuestionResolved():
                return []  # The cards around a request are drawn by the front that puts it to the user.
            case ev.RunStart() | ev.Done():
                return updates
            case ev.ReasoningDelta(parent_tool_call_id=None):
                return updates
            case ev.Stamped(parent_tool_call_id=str(call_id)) if not updates:
                updates = [cards.change(call_id)]
        return [*updates[:-1], chain.marked(updates[-1], event)] if updates else []
