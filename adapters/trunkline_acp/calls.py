"""The cards of one conversation's tool calls, from start to end, with their subagents. No I/O."""

from trunkline import markdown
from trunkline.events import union as ev
from trunkline.events.record import Json
from trunkline.text import clip
from trunkline_acp import cards
from trunkline_acp.shells import Tails, Terminal

PARENT_KEY = "trunkline/parent"

_SAID_CHARS = 8000


class Calls:
    def __init__(self, speaker: str | None, cwd: str, *, draws_terminals: bool) -> None:
        """`speaker` is the call whose subagent this conversation is, if it is not the engine's own."""
        self.open: dict[str, ev.ToolStart] = {}
        self.tails = Tails()
        self._speaker = speaker
        self._cwd = cwd
        self._draws_terminals = draws_terminals
        self._terminals: dict[str, Terminal] = {}
        self._results: dict[str, list[Json]] = {}
        """The content of each card of this run."""
        self._nested: dict[str, Json] = {}
        """What a card shows of its subagent."""
        self._lent: set[str] = set()
        """The calls that run in a terminal of the editor's own."""
        self._at_work: set[str] = set()
        """The calls whose subagent is running. One in the background outlasts its call."""

    def start(self, start: ev.ToolStart, *, is_live: bool) -> list[Json]:
        call_id, is_nested = start.tool_call_id, start.parent_tool_call_id != self._speaker
        if start.parent_tool_call_id in self._at_work:
            start = start.model_copy(update={"label": f"↳ {start.label or start.tool_name}"})
        self.open[call_id] = start
        card = cards.started(start)
        meta: Json = {PARENT_KEY: start.parent_tool_call_id} if is_nested else {}
        if start.terminal_id and is_live:
            card["content"] = self._lend(call_id, start.terminal_id)
        elif self._draws_terminals and start.kind == "execute" and start.server is None:
            terminal = self._terminals[call_id] = Terminal(call_id, self._cwd)
            card["content"] = terminal.content
            meta |= terminal.meta
        self._results[call_id] = card.get("content", [])
        return [card | {"_meta": meta} if meta else card]

    def resume(self, call_id: str) -> list[Json]:
        """After a request, whose text took the place of the card's own."""
        title = cards.title_of(self.open[call_id])
        return [cards.change(call_id, status="in_progress", title=title, content=self._content(call_id))]

    def output(self, output: ev.ToolOutput) -> list[Json]:
        if output.terminal_id:
            return [
                cards.change(output.tool_call_id, content=self._lend(output.tool_call_id, output.terminal_id))
            ]
        if terminal := self._terminals.get(output.tool_call_id):
            return terminal.output(output.delta)
        self.tails.add(output)
        return []

    def end(self, end: ev.ToolEnd) -> list[Json]:
        call_id = end.tool_call_id
        card = cards.ended(self.open.pop(call_id), end)
        self.tails.forget(call_id)
        if terminal := self._terminals.pop(call_id, None):
            return terminal.end(card, end)
        if call_id in self._lent and not end.failure:
            return [card | {"content": self._results[call_id]}]
        self._results[call_id] = card["content"]
        if call_id in self._at_work and not end.is_error:
            card["status"] = "in_progress"
        else:
            self._at_work.discard(call_id)
        return [card | {"content": self._content(call_id)}]

    def task(self, task: ev.TaskProgress) -> list[Json]:
        call_id = task.parent_tool_call_id
        if call_id is None or call_id not in self._results:
            return []
        if task.status == "running":
            is_news = call_id not in self._at_work and call_id not in self.open
            self._at_work.add(call_id)
            return [cards.change(call_id, status="in_progress")] if is_news else []
        was_held_open = call_id in self._at_work and call_id not in self.open
        self._at_work.discard(call_id)
        return [cards.change(call_id, status=task.status)] if was_held_open else []

    def subagent_said(self, said: ev.TextEnd) -> list[Json]:
        return self.nest(
            said.parent_tool_call_id or "",
            cards.text_content(markdown.fenced(clip(said.content, _SAID_CHARS))),
        )

    def nest(self, call_id: str, content: Json) -> list[Json]:
        if call_id not in self._results:
            return []
        self._nested[call_id] = content
        return [cards.change(call_id, content=self._content(call_id))]

    def run_ended(self) -> list[Json]:
        unfinished = [cards.change(call_id, status="failed") for call_id in sorted(self._at_work)]
        for table in (self._at_work, self._lent, self._results, self._nested):
            table.clear()
        return unfinished

    def _lend(self, call_id: str, terminal_id: str) -> list[Json]:
        self._lent.add(call_id)
        self._terminals.pop(call_id, None)
        self._results[call_id] = [{"type": "terminal", "terminalId": terminal_id}]
        return self._results[call_id]

    def _content(self, call_id: str) -> list[Json]:
        nested, own = self._nested.get(call_id), self._results[call_id]
        return [nested, *own] if nested and nested not in own else own
