"""Sends each of a session's events to its conversation: the session's own, or a subagent's."""

from collections import deque
from collections.abc import Callable, Sequence

from trunkline.events import union as ev
from trunkline.events.record import Json
from trunkline_acp.front.handshake import Abilities
from trunkline_acp.front.v1 import cards
from trunkline_acp.front.v1.updates import GatewayUpdates, Updates
from trunkline_acp.protocol import Update

_MOST_KEPT = 64


class SubagentRouter:
    def __init__(
        self, session_id: str, cwd: str, abilities: Abilities, send: Callable[[str, list[Update]], None]
    ):
        self.root = (GatewayUpdates if abilities.is_gateway else Updates)(session_id, None, cwd, abilities)
        self._cwd = cwd
        self._abilities = abilities
        self._send = send
        self._outbox: list[Update] = []
        self._outbox_for = self.root
        self._tasks: dict[str, ev.TaskProgress] = {}
        """This run's running subagents, by the call that started each."""
        self._children: dict[str, Updates] = {}
        self._homes: dict[str, Updates] = {}
        """The subagent's conversation in which a call or a request was opened."""
        self._with_doubts: deque[Updates] = deque(maxlen=_MOST_KEPT)
        """The subagents of earlier runs that have a card which a finding may change."""

    def show(self, event: ev.Event) -> Updates:
        """Returns the conversation that got it. Nothing may be sent until `flush`."""
        conversation = self._conversation_for(event) if self._abilities.subagents else self.root
        self.add(conversation.translate(event), conversation)
        return conversation

    def add(self, updates: Sequence[Update], conversation: Updates | None = None) -> None:
        if (conversation := conversation or self.root) is not self._outbox_for:
            self.flush()
            self._outbox_for = conversation
        self._outbox += updates

    def flush(self) -> None:
        updates, self._outbox = self._outbox, []
        self._send(self._outbox_for.session_id, updates)

    def show_tails(self) -> None:
        for conversation in (self.root, *self._children.values()):
            self.add(conversation.calls.tails.take(), conversation)
        self.flush()

    def _conversation_for(self, event: ev.Event) -> Updates:
        match event:
            case ev.Done():
                for call_id in list(self._tasks):
                    self._end_task(call_id, "cancelled")
                self._with_doubts += [it for it in self._children.values() if it.calls.in_doubt]
                self._children.clear()
                self._homes.clear()
            case ev.TaskProgress(parent_tool_call_id=str(call_id)):
                if event.status == "running":
                    self._tasks.setdefault(call_id, event)
                else:
                    self._end_task(call_id, "end_turn" if event.status == "completed" else "error")
            case ev.ToolStart():
                return self._homes.setdefault(event.tool_call_id, self._speaker(event))
            case ev.ToolOutput() | ev.ToolProgress() | ev.ToolEnd():
                return self._homes[event.tool_call_id]
            case ev.ToolUpdate():
                return self._homes.get(event.tool_call_id, self.root)
            case ev.ToolFinding(tool_call_id=call_id):
                children = (*self._children.values(), *self._with_doubts)
                return next((it for it in children if call_id in it.calls.in_doubt), self.root)
            case ev.PermissionRequest() | ev.Question():
                home = self._homes.get(event.tool_call_id or "") or self._speaker(event)
                return self._homes.setdefault(event.request_id, home)
            case ev.PermissionResolved() | ev.QuestionResolved():
                return self._homes[event.request_id]
            case _:
                return self._speaker(event)
        return self.root

    def _speaker(self, event: ev.Stamped) -> Updates:
        call_id = event.parent_tool_call_id or ""
        if call_id in self._tasks and call_id not in self._children:
            # Only now, since some engines report nothing of a subagent but its start and its end.
            child_id = f"{self.root.session_id}/{call_id}"
            child = self._children[call_id] = Updates(child_id, call_id, self._cwd, self._abilities)
            child.notices.is_replaying = self.root.notices.is_replaying
            child.notices.run_started(ev.RunStart(cause="prompt", run_id=event.run_id))
            title = cards.title(self._tasks[call_id].name or "Subagent")
            self.add([_subagent(child, {"state": "running"}) | {"title": title}])
            self.add(self.root.calls.nest(call_id, {"type": "session", "sessionId": child_id}))
        return self._children.get(call_id) or self._homes.get(call_id) or self.root

    def _end_task(self, call_id: str, stop_reason: str) -> None:
        if self._tasks.pop(call_id, None) and (child := self._children.get(call_id)):
            self.add([_subagent(child, {"state": "idle", "stopReason": stop_reason})])


def _subagent(child: Updates, state: Json) -> Json:
    return {"sessionUpdate": "subagent_update", "sessionId": child.session_id, "state": state}
