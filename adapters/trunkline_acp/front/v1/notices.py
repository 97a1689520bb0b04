"""Notices and compactions, in the form that the editor takes. No I/O."""

import secrets
from collections import deque
from collections.abc import Sequence

from trunkline import markdown
from trunkline.events import union as ev
from trunkline.events.notices import as_notice
from trunkline.events.roster import ROSTER_KEY
from trunkline.text import clip
from trunkline_acp.front.handshake import Abilities
from trunkline_acp.front.v1 import cards
from trunkline_acp.front.v1.card_types import Card, Fields, Meta
from trunkline_acp.protocol import NOTICE_KEY, Update

NO_CAUSE = "The engine gave no cause."

_NOTICE_CHARS = 20_000
_MOST_HELD = 100


class Notices:
    def __init__(self, abilities: Abilities) -> None:
        self.is_replaying = False
        self._abilities = abilities
        self._held: deque[Fields] = deque(maxlen=_MOST_HELD)
        self._run: str | None = None
        self._shown = 0
        self._compaction: str | None = None
        self._has_no_prompt = False

    def run_started(self, start: ev.RunStart) -> list[Card]:
        self._run, self._shown = start.run_id, 0
        self._has_no_prompt = start.cause == "engine"
        return [self._numbered(self._held.popleft()) for _ in range(len(self._held))]

    def run_ended(self, done: ev.Done) -> list[Update]:
        updates = self._end_compaction("cancelled") if self._compaction else []
        # Live, the error of a prompt's run is that prompt's answer.
        if (self.is_replaying or self._has_no_prompt) and (error := done.result.error):
            updates += self._card(ev.Notice(level="error", code="run_failed", text=error.message), {})
        self._run = None
        return updates

    def replay_ended(self) -> None:
        self.is_replaying = False
        self._held.clear()

    def translate(self, event: ev.Event) -> Sequence[Update]:
        if self._abilities.compaction and (updates := self._as_compaction(event)):
            return updates
        if (notice := as_notice(event)) is None:
            return []
        meta: Meta = {ROSTER_KEY: event.delta.summary()} if isinstance(event, ev.ToolRosterDelta) else {}
        # A notice is fleeting, but void text stays in the conversation, and so must the word that it is void.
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

    def _card(self, notice: ev.Notice, meta: Meta) -> list[Card]:
        title, text = _words(notice)
        card: Fields = {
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

    def _numbered(self, card: Fields) -> Card:
        return {"sessionUpdate": "tool_call", **card, "toolCallId": self._next_id("notice")}

    def _next_id(self, kind: str) -> str:
        self._shown += 1
        return f"trunkline_{kind}_{self._run or secrets.token_hex(8)}_{self._shown}"

    def _as_compaction(self, event: ev.Event) -> list[Update]:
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

    def _end_compaction(self, status: str, **more: str) -> list[Update]:
        compaction, self._compaction = self._compaction or self._next_id("compaction"), None
        return [{"sessionUpdate": "compaction_update", "compactionId": compaction, "status": status, **more}]


def _words(notice: ev.Notice) -> tuple[str, str]:
    return cards.title(notice.text.partition("\n")[0]), clip(notice.text, _NOTICE_CHARS)


def _meta(notice: ev.Notice, more: Meta) -> Meta:
    return {NOTICE_KEY: {"level": notice.level, "code": notice.code}, **more}
