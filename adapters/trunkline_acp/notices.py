"""Notices and compactions, in the form that the editor takes. No I/O."""

import secrets
from collections import deque

from trunkline import markdown
from trunkline.events import union as ev
from trunkline.events.record import Json
from trunkline.events.roster import ROSTER_KEY
from trunkline.sessions.notices import as_notice
from trunkline.text import clip
from trunkline_acp import cards
from trunkline_acp.handshake import Abilities

NOTICE_KEY = "trunkline/notice"
NO_CAUSE = "The engine gave no cause."

_NOTICE_CHARS = 20_000
_MOST_HELD = 100


class Notices:
    def __init__(self, abilities: Abilities) -> None:
        self.is_replaying = False
        self._abilities = abilities
        self._held: deque[Json] = deque(maxlen=_MOST_HELD)
        self._run: str | None = None
        self._shown = 0
        self._compaction: str | None = None

    def run_started(self, start: ev.RunStart) -> list[Json]:
        self._run, self._shown = start.run_id, 0
        return [self._numbered(self._held.popleft()) for _ in range(len(self._held))]

    def run_ended(self, done: ev.Done) -> list[Json]:
        updates = self._end_compaction("cancelled") if self._compaction else []
        if self.is_replaying and (error := done.result.error):  # Live, it was the prompt's answer.
            updates += self._card(ev.Notice(level="error", code="run_failed", text=error.message), {})
        self._run = None
        return updates

    def replay_ended(self) -> None:
        self.is_replaying = False
        self._held.clear()

    def translate(self, event: ev.Event) -> list[Json]:
        if self._abilities.compaction and (updates := self._as_compaction(event)):
            return updates
        if (notice := as_notice(event)) is None:
            return []
        meta = {ROSTER_KEY: event.delta.summary()} if isinstance(event, ev.ToolRosterDelta) else {}
        # A notice is fleeting, but void text stays in the thread, and so must the word that it is void.
        if not self._abilities.notices or isinstance(event, ev.TextRetracted):
            return self._card(notice, meta)
        title, text = _words(notice)
        update = {
            "sessionUpdate": "notice",
            "severity": notice.level,
            "title": title,
            "_meta": _meta(notice, meta),
        }
        return [] if self.is_replaying else [update if text == title else update | {"description": text}]

    def _card(self, notice: ev.Notice, meta: Json) -> list[Json]:
        title, text = _words(notice)
        card = {
            "sessionUpdate": "tool_call",
            "title": title,
            "kind": "other",
            "status": "completed",
            "content": [cards.text_content(markdown.escaped(text))],
            "_meta": _meta(notice, meta),
        }
        if self._run:
            return [self._numbered(card)]
        self._held.append(card)
        return []

    def _numbered(self, card: Json) -> Json:
        return card | {"toolCallId": self._next_id("notice")}

    def _next_id(self, kind: str) -> str:
        self._shown += 1
        return f"trunkline_{kind}_{self._run or secrets.token_hex(8)}_{self._shown}"

    def _as_compaction(self, event: ev.Event) -> list[Json]:
        match event:
            case ev.Notice(code="compacting"):
                self._compaction = self._compaction or self._next_id("compaction")
                return [
                    {
                        "sessionUpdate": "compaction_update",
                        "compactionId": self._compaction,
                        "status": "in_progress",
                    }
                ]
            case ev.Compacted():
                return self._end_compaction("completed")
            case ev.CompactionOutcome(outcome="failed"):
                return self._end_compaction("failed", error=event.reason or NO_CAUSE)
            case ev.CompactionOutcome() if self._compaction:
                return self._end_compaction("cancelled")
        return []

    def _end_compaction(self, status: str, **more: str) -> list[Json]:
        compaction, self._compaction = self._compaction or self._next_id("compaction"), None
        return [{"sessionUpdate": "compaction_update", "compactionId": compaction, "status": status, **more}]


def _words(notice: ev.Notice) -> tuple[str, str]:
    return cards.title(notice.text.partition("\n")[0]), clip(notice.text, _NOTICE_CHARS)


def _meta(notice: ev.Notice, more: Json) -> Json:
    return {NOTICE_KEY: {"level": notice.level, "code": notice.code}, **more}
