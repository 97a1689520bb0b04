"""Turns one session's events into `session/update` payloads. No I/O."""

from collections import deque
from itertools import count
from typing import assert_never

from trunkline.events import union as ev
from trunkline.events.record import Json
from trunkline.events.roster import ROSTER_KEY
from trunkline.sessions.notices import as_notice
from trunkline.text import clip
from trunkline_acp import cards, markdown

NOTICE_KEY = "trunkline/notice"

_CHUNK_CHARS = 1024 * 1024
_NOTICE_CHARS = 20_000
_MOST_HELD_NOTICES = 100


class Updates:
    def __init__(self, *, takes_notices: bool) -> None:
        self.open_calls: dict[str, ev.ToolStart] = {}
        self._takes_notices = takes_notices
        self._in_run = False
        self._held: deque[Json] = deque(maxlen=_MOST_HELD_NOTICES)
        self._notice_numbers = count(1)
        self._follows_text = False

    def translate(self, event: ev.Event) -> list[Json]:
        if event.type == "text_delta":  # Nearly every event is one, and this is cheaper than a match.
            if event.parent_tool_call_id:
                return []
            # An editor would run two messages together.
            gap, self._follows_text = "\n\n" if self._follows_text else "", False
            return _chunks("agent_message_chunk", gap + event.delta)
        match event:
            case ev.ReasoningDelta():
                return [] if event.parent_tool_call_id else _chunks("agent_thought_chunk", event.delta)
            case ev.TextEnd():
                self._follows_text = self._follows_text or event.parent_tool_call_id is None
            case ev.RunStart():
                self._in_run, self._follows_text = True, False
                return [self._held.popleft() for _ in range(len(self._held))]
            case ev.Done():
                self._in_run = False
            case ev.ToolStart():
                self.open_calls[event.tool_call_id], self._follows_text = event, False
                return [cards.started(event)]
            case ev.ToolProgress():
                return [update] if (update := cards.progressed(event)) else []
            case ev.ToolEnd():
                return [cards.ended(self.open_calls.pop(event.tool_call_id), event)]
            case ev.Plan():
                entries = [
                    {"content": it.content, "status": it.status, "priority": "medium"} for it in event.entries
                ]
                return [{"sessionUpdate": "plan", "entries": entries}]
            case ev.ContextUsage():
                if event.window_tokens and event.parent_tool_call_id is None:
                    return [
                        {
                            "sessionUpdate": "usage_update",
                            "used": event.used_tokens,
                            "size": event.window_tokens,
                        }
                    ]
            case ev.ToolRosterDelta():
                return self._notice(event, {ROSTER_KEY: event.delta.summary()})
            case (
                ev.Notice()
                | ev.ServerStatus()
                | ev.TextRetracted()
                | ev.Status()
                | ev.Compacted()
                | ev.CompactionOutcome()
                | ev.TaskNotification()
            ):
                return self._notice(event, {})
            case ev.PermissionRequest() | ev.PermissionResolved() | ev.Question() | ev.QuestionResolved():
                pass  # These are requests, not updates.
            case (
                ev.WiringManifest()
                | ev.SessionInfo()
                | ev.Goal()
                | ev.WorkspaceChanged()
                | ev.EngineEvent()
                | ev.TurnEnd()
                | ev.HumanInput()
                | ev.SteeringInjected()
                | ev.MessageCommitted()
                | ev.Diagnostics()
                | ev.ToolOutput()
                | ev.TaskProgress()
                | ev.ToolDisclosure()
            ):
                pass  # An editor is not shown these.
            case _:
                assert_never(event)
        return []

    def _notice(self, event: ev.Event, meta: Json) -> list[Json]:
        notice = as_notice(event)
        if notice is None:
            return []
        title, text = cards.title(notice.text.partition("\n")[0]), clip(notice.text, _NOTICE_CHARS)
        meta = {NOTICE_KEY: {"level": notice.level, "code": notice.code}, **meta}
        if self._takes_notices:
            update = {"sessionUpdate": "notice", "severity": notice.level, "title": title, "_meta": meta}
            return [update if text == title else update | {"description": text}]
        self._held.append(
            {
                "sessionUpdate": "tool_call",
                "toolCallId": f"trunkline_notice_{next(self._notice_numbers)}",
                "title": title,
                "kind": "other",
                "status": "completed",
                "content": [cards.text_content(markdown.escaped(text))],
                "_meta": meta,
            }
        )
        return [self._held.pop()] if self._in_run else []


def _chunks(kind: str, text: str) -> list[Json]:
    if len(text) > _CHUNK_CHARS:
        return _chunks(kind, text[: len(text) // 2]) + _chunks(kind, text[len(text) // 2 :])
    return [{"sessionUpdate": kind, "content": {"type": "text", "text": text}}]
