"""Turns one conversation's events, live or stored, into `session/update` payloads. No I/O."""

import os
from collections.abc import Sequence
from typing import TypeVar, assert_never

from msgspec.structs import replace

from trunkline.events import union as ev
from trunkline.events.record import Json
from trunkline.events.text_batch import fragments_of
from trunkline_acp import protocol
from trunkline_acp.front.handshake import Abilities
from trunkline_acp.front.v1 import cards
from trunkline_acp.front.v1.notices import Notices
from trunkline_acp.front.v1.requests import EditorRequest
from trunkline_acp.front.v1.tool_calls import Background, Calls
from trunkline_acp.protocol import LATE_OUTPUT, PERMISSION, PIECE_CHARS, Update, pieces

_Call = TypeVar("_Call", ev.ToolStart, ev.ToolUpdate, ev.ToolEnd)


class Updates:
    def __init__(self, session_id: str, speaker: str | None, cwd: str, abilities: Abilities) -> None:
        """`speaker` is the call whose subagent this conversation is, if it is not the engine's own."""
        self.session_id = session_id
        self.calls = Calls(speaker, cwd, draws_terminals=abilities.terminal_cards)
        self.background = Background()
        self.notices = Notices(abilities)
        self.requests: dict[str, EditorRequest] = {}
        self.usage: Json = {}
        """What an agent's answer to the last prompt had besides its stop reason."""
        self._speaker = speaker
        self._cwd = cwd
        self._abilities = abilities
        self._follows_text = False

    def translate(self, event: ev.Event) -> Sequence[Update]:
        match event:  # The commonest come first.
            case ev.TextDelta():
                if event.parent_tool_call_id == self._speaker:
                    # An editor would run two messages together.
                    gap = "\n\n" if self._follows_text and event.message_id is None else ""
                    self._follows_text = False
                    first, *rest = fragments_of(event)
                    return chunks("agent_message_chunk", [gap + first, *rest], event)
            case ev.ToolStart():
                self._follows_text = False
                return self.calls.start(_rooted(event, self._cwd), is_live=not self.notices.is_replaying)
            case ev.ToolEnd():
                return self.calls.end(_rooted(event, self._cwd))
            case ev.ReasoningDelta():
                if event.parent_tool_call_id == self._speaker:
                    return chunks("agent_thought_chunk", [event.delta], event)
            case ev.TextEnd():
                if event.parent_tool_call_id != self._speaker:
                    return self.calls.subagent_said(event)
                self._follows_text = True
            case ev.RunStart():
                self.usage = {}
                self._follows_text = self._follows_text and event.cause != "prompt"
                said = self._user_said(protocol.to_blocks(event.prompt) if event.prompt else [], event.run_id)
                return [*said, *self.notices.run_started(event)]
            case ev.HumanInput(delivery="applied", text=str(text)):
                return self._user_said([{"type": "text", "text": text}], event.input_id)
            case ev.Done():
                return [*self.calls.run_ended(), *self.notices.run_ended(event)]
            case ev.ToolUpdate():
                return self.calls.update(_rooted(event, self._cwd))
            case ev.ToolOutput():
                return self.calls.output(event)
            case ev.ToolProgress():
                return [update] if (update := cards.progressed(event)) else []
            case ev.ToolFinding() if title := self.calls.in_doubt.get(event.tool_call_id):
                return [cards.settled(title, event)]
            case ev.TaskProgress(task_type="background_agent", parent_tool_call_id=None):
                return self.background.task(event)
            case ev.TaskProgress():
                return self.calls.task(event)
            case ev.Plan(acp=dict(fields)):
                return [{"sessionUpdate": "plan", **fields}]
            case ev.ContextUsage(acp=dict(fields)):
                return [{"sessionUpdate": "usage_update", **fields}]
            case ev.EngineEvent(name="plan_update" | "plan_removed", acp=dict(fields)) if (
                not self._abilities.plans
            ):
                return _as_older_plan(fields)
            case ev.EngineEvent(acp=dict(fields)) if "sessionUpdate" in fields:
                return [fields]
            case ev.EngineEvent(engine="acp", data={"toolCallId": str(call_id), "delta": str(text)}) if (
                event.name == LATE_OUTPUT
            ):
                return self.calls.late_output(call_id, text)
            case ev.TurnEnd(acp=dict(fields)):
                self.usage = fields
            case ev.Plan():
                entries = [
                    {"content": it.content, "status": it.status, "priority": "medium"} for it in event.entries
                ]
                return [{"sessionUpdate": "plan", "entries": entries}]
            case ev.ContextUsage():
                used, size = event.used_tokens, event.window_tokens or 0
                if used >= 0 and size > 0 and event.parent_tool_call_id == self._speaker:
                    cost = {"cost": event.cost.to_wire()} if event.cost else {}
                    return [{"sessionUpdate": "usage_update", "used": used, "size": size, **cost}]
            case ev.PermissionRequest() | ev.Question():
                return self._open_request(event)
            case ev.PermissionResolved() | ev.QuestionResolved():
                return self._close_request(event)
            case (
                ev.Notice()
                | ev.ToolFinding()  # Its card was not drawn here, as after a resume.
                | ev.ToolRosterDelta()
                | ev.ServerStatus()
                | ev.TextRetracted()
                | ev.Status()
                | ev.Compacted()
                | ev.CompactionOutcome()
                | ev.TaskNotification()
                | ev.Goal()
                | ev.HumanInput()
            ):
                return self.notices.translate(event)
            case (
                ev.WiringManifest()
                | ev.SessionInfo()
                | ev.WorkspaceChanged()
                | ev.EngineEvent()
                | ev.TurnEnd()
                | ev.SteeringInjected()
                | ev.MessageCommitted()
                | ev.Diagnostics()
                | ev.ToolDisclosure()
            ):
                pass  # These are not part of the conversation that an editor draws.
            case _:
                assert_never(event)
        return []

    def _user_said(self, blocks: list[Json], message_id: str | None) -> Sequence[Update]:
        if not self.notices.is_replaying:
            return []  # The editor has drawn it.
        return [
            {"sessionUpdate": "user_message_chunk", "content": it, "messageId": message_id} for it in blocks
        ]

    def _open_request(self, request: ev.PermissionRequest | ev.Question) -> Sequence[Update]:
        call = self.calls.open.get(request.tool_call_id or "")
        asked = EditorRequest(request, call, takes_forms=self._abilities.forms)
        if isinstance(request, ev.PermissionRequest) and request.acp and "toolCall" in request.acp:
            asked = replace(
                asked, agents_card=self.calls.as_sent(asked.card.tool_call_id, request.acp["toolCall"])
            )
        self.requests[request.request_id] = asked
        if asked.method is None:
            return self.notices.translate(asked.as_notice())
        return [cards.started(asked.card)] if asked.needs_own_card else []

    def _close_request(self, resolution: ev.PermissionResolved | ev.QuestionResolved) -> Sequence[Update]:
        asked = self.requests.pop(resolution.request_id)
        went_ahead = resolution.outcome in ("allowed", "answered")
        if asked.needs_own_card:
            return [cards.change(asked.card.tool_call_id, status="completed" if went_ahead else "failed")]
        if (
            asked.call
            and went_ahead
            and not asked.agents_card
            and (asked.call.acp is None or asked.method == PERMISSION)
        ):
            return self.calls.resume(asked.call.tool_call_id)
        return []  # An agent redraws its own card.


def _as_older_plan(update: Json) -> list[Update]:
    """For a thread that was begun in an editor with plans by id, and is loaded in one without."""
    match update.get("plan"):
        case {"type": "items", "entries": list(entries)}:
            return [{"sessionUpdate": "plan", "entries": entries}]
        case {"type": "markdown", "content": str(text)}:
            return [
                {
                    "sessionUpdate": "agent_message_chunk",
                    "content": {"type": "text", "text": f"\n\n{text}\n\n"},
                }
            ]
    return []


def _rooted(call: _Call, cwd: str) -> _Call:
    """ACP takes only absolute paths, and an engine may give others."""
    if not (call.locations or call.diffs):
        return call
    places = {
        key: [it.model_copy(update={"path": os.path.join(cwd, it.path)}) for it in items]
        for key in ("locations", "diffs")
        if (items := getattr(call, key))
    }
    return call.model_copy(update=places)


def chunks(kind: str, texts: list[str], delta: ev.TextDelta | ev.ReasoningDelta) -> list[Json]:
    rest = {"sessionUpdate": kind, **(delta.acp or {})}
    if delta.message_id is not None:
        rest["messageId"] = delta.message_id
    if "content" in rest:  # It is not text.
        return [rest]
    if max(map(len, texts)) > PIECE_CHARS:
        texts = [piece for text in texts for piece in pieces(text)]
    return [{**rest, "content": {"type": "text", "text": text}} for text in texts]


class GatewayUpdates(Updates):
    _messages = 0

    def translate(self, event: ev.Event) -> Sequence[Update]:
        match event:
            case ev.TextDelta(parent_tool_call_id=None):  # With an id, in place of a gap between messages.
                numbered = {"messageId": str(self._messages)}
                return [numbered | it for it in chunks("agent_message_chunk", fragments_of(event), event)]
            case ev.TextEnd(parent_tool_call_id=None):
                self._messages += 1
                return []
            case ev.ToolUpdate() | ev.ToolOutput() | ev.ToolProgress():
                return [protocol.marked(cards.change(event.tool_call_id), event)]
        # The reader takes part of a call from our own card, and the agent's fields from the mark.
        is_relayed = (
            isinstance(event, ev.ToolStart | ev.ToolEnd | ev.PermissionRequest) and event.acp is not None
        )
        updates = super().translate(event.model_copy(update={"acp": None}) if is_relayed else event)
        match event:
            case ev.PermissionRequest() | ev.Question() | ev.PermissionResolved() | ev.QuestionResolved():
                return []  # The cards around a request are drawn by the front that puts it to the user.
            case ev.RunStart() | ev.Done():
                return updates
            case ev.ReasoningDelta(parent_tool_call_id=None):
                return updates
            case ev.Stamped(parent_tool_call_id=str(call_id)) if not updates:
                updates = [cards.change(call_id)]
        return [*updates[:-1], protocol.marked(updates[-1], event)] if updates else []
