"""Turns one conversation's events, live or stored, into `session/update` payloads. No I/O."""

import os
from typing import TypeVar, assert_never

from trunkline.events import union as ev
from trunkline.events.record import Json
from trunkline.sessions.bursts import fragments_of
from trunkline_acp import cards, prompts
from trunkline_acp.asking import Ask
from trunkline_acp.calls import Calls
from trunkline_acp.handshake import Abilities
from trunkline_acp.notices import Notices

_Call = TypeVar("_Call", ev.ToolStart, ev.ToolEnd)


class Updates:
    def __init__(self, session_id: str, speaker: str | None, cwd: str, abilities: Abilities) -> None:
        """`speaker` is the call whose subagent this conversation is, if it is not the engine's own."""
        self.session_id = session_id
        self.calls = Calls(speaker, cwd, draws_terminals=abilities.terminal_cards)
        self.notices = Notices(abilities)
        self.asks: dict[str, Ask] = {}
        self._speaker = speaker
        self._cwd = cwd
        self._abilities = abilities
        self._follows_text = False

    def translate(self, event: ev.Event) -> list[Json]:
        match event:
            case ev.TextDelta():
                if event.parent_tool_call_id == self._speaker:
                    # An editor would run two messages together.
                    gap, self._follows_text = "\n\n" if self._follows_text else "", False
                    first, *rest = fragments_of(event)
                    return chunks("agent_message_chunk", [gap + first, *rest])
            case ev.ReasoningDelta():
                if event.parent_tool_call_id == self._speaker:
                    return chunks("agent_thought_chunk", [event.delta])
            case ev.TextEnd():
                if event.parent_tool_call_id != self._speaker:
                    return self.calls.subagent_said(event)
                self._follows_text = True
            case ev.RunStart():
                self._follows_text = self._follows_text and event.cause == "goal"
                said = self._user_said(prompts.to_blocks(event.prompt) if event.prompt else [], event.run_id)
                return [*said, *self.notices.run_started(event)]
            case ev.HumanInput(delivery="applied", text=str(text)):
                return self._user_said([{"type": "text", "text": text}], event.input_id)
            case ev.Done():
                return [*self.calls.run_ended(), *self.notices.run_ended(event)]
            case ev.ToolStart():
                self._follows_text = False
                return self.calls.start(_rooted(event, self._cwd), is_live=not self.notices.is_replaying)
            case ev.ToolOutput():
                return self.calls.output(event)
            case ev.ToolProgress():
                return [update] if (update := cards.progressed(event)) else []
            case ev.ToolEnd():
                return self.calls.end(_rooted(event, self._cwd))
            case ev.TaskProgress():
                return self.calls.task(event)
            case ev.Plan():
                entries = [
                    {"content": it.content, "status": it.status, "priority": "medium"} for it in event.entries
                ]
                return [{"sessionUpdate": "plan", "entries": entries}]
            case ev.ContextUsage():
                used, size = event.used_tokens, event.window_tokens or 0
                if used >= 0 and size > 0 and event.parent_tool_call_id == self._speaker:
                    return [{"sessionUpdate": "usage_update", "used": used, "size": size}]
            case ev.PermissionRequest() | ev.Question():
                return self._open_ask(event)
            case ev.PermissionResolved() | ev.QuestionResolved():
                return self._close_ask(event)
            case (
                ev.Notice()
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

    def _user_said(self, blocks: list[Json], message_id: str | None) -> list[Json]:
        if not self.notices.is_replaying:
            return []  # The editor has drawn it.
        return [
            {"sessionUpdate": "user_message_chunk", "content": it, "messageId": message_id} for it in blocks
        ]

    def _open_ask(self, request: ev.PermissionRequest | ev.Question) -> list[Json]:
        call = self.calls.open.get(request.tool_call_id or "")
        ask = self.asks[request.request_id] = Ask(request, call, takes_forms=self._abilities.forms)
        if ask.method is None:
            return self.notices.translate(ask.as_notice())
        return [cards.started(ask.card)] if ask.needs_own_card else []

    def _close_ask(self, resolution: ev.PermissionResolved | ev.QuestionResolved) -> list[Json]:
        ask = self.asks.pop(resolution.request_id)
        went_ahead = resolution.outcome in ("allowed", "answered")
        if ask.needs_own_card:
            return [cards.change(ask.card.tool_call_id, status="completed" if went_ahead else "failed")]
        return self.calls.resume(ask.call.tool_call_id) if ask.call and went_ahead else []


def _rooted(call: _Call, cwd: str) -> _Call:
    """ACP takes only absolute paths, and an engine may give others."""
    places = {
        key: [it.model_copy(update={"path": os.path.join(cwd, it.path)}) for it in items]
        for key in ("locations", "diffs")
        if (items := getattr(call, key))
    }
    return call.model_copy(update=places) if places else call


def chunks(kind: str, texts: list[str]) -> list[Json]:
    if max(map(len, texts)) > cards.PIECE_CHARS:
        texts = [piece for text in texts for piece in cards.pieces(text)]
    return [{"sessionUpdate": kind, "content": {"type": "text", "text": text}} for text in texts]
