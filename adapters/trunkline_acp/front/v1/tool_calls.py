"""The cards of one conversation's tool calls and jobs, from start to end, with their live output. No I/O."""

from typing import Any, TypeVar, cast

from trunkline import markdown
from trunkline.events import union as ev
from trunkline.events.record import Json
from trunkline.text import clip
from trunkline_acp.front.v1 import cards
from trunkline_acp.front.v1.card_types import Card, Content, Meta, TerminalExit
from trunkline_acp.front.v1.terminals import Tails, Terminal
from trunkline_acp.protocol import PARENT_KEY

_SAID_CHARS = 8000
_MOST_REMEMBERED = 1024
_FINAL = ("completed", "failed")
_TERMINAL_KEYS = ("terminal_info", "terminal_output", "terminal_exit")

_Value = TypeVar("_Value")


class Calls:
    def __init__(self, speaker: str | None, cwd: str, *, draws_terminals: bool) -> None:
        """`speaker` is the call whose subagent this conversation is, if it is not the engine's own."""
        self.open: dict[str, ev.ToolStart] = {}
        self.tails = Tails()
        self._speaker = speaker
        self._cwd = cwd
        self._draws_terminals = draws_terminals
        self._terminals: dict[str, Terminal] = {}
        self._results: dict[str, list[Content]] = {}
        """The content of each card of this run."""
        self._nested: dict[str, Content] = {}
        """What a card shows of its subagent."""
        self._run_by_editor: dict[str, str] = {}
        """For each call that runs in a terminal of the editor's own, the terminal's id."""
        self._relayed: dict[str, str | None] = {}
        """The latest cards that an agent drew and ended, which it may yet change, with their terminals."""
        self._left_running: dict[str, str] = {}
        """The agent's commands that outlast their run, with what each printed in it."""
        self._printing_late: dict[str, Terminal] = {}
        self._at_work: set[str] = set()
        """The calls whose subagent is running. One in the background outlasts its call."""
        self.in_doubt: dict[str, str] = {}
        """The title of each card that a finding may yet change, in this run or a later one."""

    def start(self, start: ev.ToolStart, *, is_live: bool) -> list[Card]:
        call_id, is_nested = start.tool_call_id, start.parent_tool_call_id != self._speaker
        if start.parent_tool_call_id in self._at_work:
            start = start.model_copy(update={"label": f"↳ {cards.title_of(start)}"})
        self.open[call_id] = start
        if start.acp is not None:
            return [self._start_as_sent(start, start.acp, is_live=is_live)]
        card = cards.started(start)
        meta: Meta = {PARENT_KEY: start.parent_tool_call_id} if is_nested else {}
        if start.terminal_id and is_live:
            card["content"] = self._in_editors_terminal(call_id, start.terminal_id)
        elif self._draws_terminals and start.kind == "execute" and start.server is None:
            terminal = self._terminals[call_id] = Terminal(call_id, self._cwd)
            card["content"] = terminal.content
            meta |= terminal.meta
        self._results[call_id] = card.get("content", [])
        if meta:
            card["_meta"] = meta
        return [card]

    def update(self, update: ev.ToolUpdate) -> list[Card]:
        call_id = update.tool_call_id
        if (start := self.open.get(call_id)) is None:
            return self._update_late(call_id, update.acp) if update.acp and call_id in self._relayed else []
        start = self.open[call_id] = start.after(update)
        if update.acp is not None:
            return [self._show_as_sent(call_id, update.acp)] if update.acp else []
        card = cards.updated(start, update)
        if "content" in card:
            self._results[call_id] = card["content"]
        return [card]

    def as_sent(self, call_id: str, fields: Json) -> Card:
        """An agent's own words about a card, less any terminal that this editor does not have."""
        card = cast(Card, {**fields, **cards.change(call_id)})
        if "content" in fields:
            terminal_id = self._relayed.get(call_id) or self._terminal_of(call_id)
            card["content"] = [
                it | {"terminalId": terminal_id} if _is_terminal(it) else it
                for it in _items(fields)
                if terminal_id or not _is_terminal(it)
            ]
        if "_meta" in fields:
            meta = _object(fields, "_meta")
            card["_meta"] = cast(Meta, {key: it for key, it in meta.items() if key not in _TERMINAL_KEYS})
        return card

    def resume(self, call_id: str) -> list[Card]:
        """After a request, whose text took the place of the card's own."""
        title = cards.title_of(self.open[call_id])
        return [cards.change(call_id, status="in_progress", title=title, content=self._content(call_id))]

    def output(self, output: ev.ToolOutput) -> list[Card]:
        if output.terminal_id:
            return [
                cards.change(
                    output.tool_call_id,
                    content=self._in_editors_terminal(output.tool_call_id, output.terminal_id),
                )
            ]
        if output.acp is not None:
            return [self._show_as_sent(output.tool_call_id, output.acp)] if output.acp else []
        if terminal := self._terminals.get(output.tool_call_id):
            return terminal.output(output.delta)
        self.tails.add(output)
        return []

    def late_output(self, call_id: str, text: str) -> list[Card]:
        if self._relayed.get(call_id) != call_id:  # It has no terminal of ours.
            return []
        if call_id not in self._printing_late:
            _remember(self._printing_late, call_id, Terminal(call_id, self._cwd))
        return self._printing_late[call_id].output(text)

    def end(self, end: ev.ToolEnd) -> list[Card]:
        call_id = end.tool_call_id
        start = self.open.pop(call_id)
        self.tails.forget(call_id)
        if end.acp is not None and not end.failure:
            return self._end_as_sent(start, end, end.acp)
        card = cards.ended(start, end)
        if end.failure and end.failure.leaves_doubt:
            _remember(self.in_doubt, call_id, cards.title_of(start))
        if terminal := self._terminals.pop(call_id, None):
            card["content"] = terminal.content
            return [*terminal.catch_up(end.output_text()), *terminal.end(card, end.exit_code)]
        if call_id in self._run_by_editor and not end.failure:
            return [card | {"content": self._results[call_id]}]
        self._results[call_id] = card["content"]
        if call_id in self._at_work and not end.is_error:
            card["status"] = "in_progress"
        else:
            self._at_work.discard(call_id)
        return [card | {"content": self._content(call_id)}]

    def task(self, task: ev.TaskProgress) -> list[Card]:
        call_id = task.parent_tool_call_id
        if call_id is None or call_id not in self._results:
            return []
        if task.status == "running":
            reopens = call_id not in self._at_work and call_id not in self.open
            self._at_work.add(call_id)
            return [cards.change(call_id, status="in_progress")] if reopens else []
        was_held_open = call_id in self._at_work and call_id not in self.open
        self._at_work.discard(call_id)
        return [cards.change(call_id, status=task.status)] if was_held_open else []

    def subagent_said(self, said: ev.TextEnd) -> list[Card]:
        return self.nest(
            said.parent_tool_call_id or "",
            cards.text_content(markdown.fenced(clip(said.content, _SAID_CHARS))),
        )

    def nest(self, call_id: str, content: Content) -> list[Card]:
        if call_id not in self._results:
            return []
        self._nested[call_id] = content
        return [cards.change(call_id, content=self._content(call_id))]

    def run_ended(self) -> list[Card]:
        unfinished = [cards.change(call_id, status="failed") for call_id in sorted(self._at_work)]
        for table in (self._at_work, self._run_by_editor, self._results, self._nested):
            table.clear()
        return unfinished

    def replay_ended(self) -> list[Card]:
        """What was left running ended with the agent that ran it."""
        return [
            it
            for call_id in list(self._left_running)
            for it in self._update_late(call_id, {"status": "failed"})
        ]

    def _update_late(self, call_id: str, fields: Json) -> list[Card]:
        """The update that ends a command has all that it printed after the call's end."""
        card, meta = self.as_sent(call_id, fields), _object(fields, "_meta")
        ending, printed = (
            _object(meta, "terminal_exit"),
            str(_object(meta, "terminal_output").get("data", "")),
        )
        earlier = self._left_running.pop(call_id, None) if fields.get("status") in _FINAL else None
        if not (ending or printed or earlier is not None):
            return [card]
        if self._relayed.get(call_id) != call_id:
            if printed and earlier is not None:
                card["content"] = [cards.output_content(earlier + printed)]
            return [card]
        if ending:
            card["_meta"]["terminal_exit"] = cast(TerminalExit, ending)
        unseen = [] if call_id in self._printing_late else self.late_output(call_id, printed)
        terminal = self._printing_late.pop(call_id)
        return [*unseen, *(terminal.end(card, None) if ending or earlier is not None else [card])]

    def _start_as_sent(self, start: ev.ToolStart, fields: Json, *, is_live: bool) -> Card:
        call_id, meta = start.tool_call_id, _object(fields, "_meta")
        self._results[call_id] = []
        if start.terminal_id and is_live:
            self._in_editors_terminal(call_id, start.terminal_id)
        elif self._draws_terminals and ("terminal_info" in meta or any(map(_is_terminal, _items(fields)))):
            self._terminals[call_id] = Terminal(call_id, self._cwd)
        card = self._show_as_sent(call_id, {"title": cards.title_of(start)} | fields)
        card["sessionUpdate"] = "tool_call"
        if terminal := self._terminals.get(call_id):
            info = _object(meta, "terminal_info")
            given = {"terminal_info": info | {"terminal_id": call_id}} if info else terminal.meta
            card["_meta"] = cast(Meta, {**card.get("_meta", {}), **given})
        return card

    def _show_as_sent(self, call_id: str, fields: Json) -> Card:
        card = self.as_sent(call_id, fields)
        if "content" in card:
            self._results[call_id] = card["content"]
        return card

    def _end_as_sent(self, start: ev.ToolStart, end: ev.ToolEnd, fields: Json) -> list[Card]:
        call_id, meta = end.tool_call_id, _object(fields, "_meta")
        card = self._show_as_sent(call_id, fields)
        _remember(self._relayed, call_id, self._terminal_of(call_id))
        printed = end.output_text() if "terminal_output" in meta else ""
        if fields.get("status") == "in_progress":
            self._left_running[call_id] = printed
        if terminal := self._terminals.pop(call_id, None):
            if call_id in self._left_running:
                return [*terminal.catch_up(printed), card]
            if ending := _object(meta, "terminal_exit"):
                card["_meta"]["terminal_exit"] = cast(TerminalExit, ending)
            # The editor's terminal that it ran in is gone after a load.
            printed = printed or (end.output_text() if start.terminal_id else "")
            return [*terminal.catch_up(printed), *terminal.end(card, end.exit_code)]
        if printed and call_id not in self._run_by_editor:
            card["content"] = cards.ended(start, end)["content"]
        return [card]

    def _terminal_of(self, call_id: str) -> str | None:
        return call_id if call_id in self._terminals else self._run_by_editor.get(call_id)

    def _in_editors_terminal(self, call_id: str, terminal_id: str) -> list[Content]:
        self._run_by_editor[call_id] = terminal_id
        self._terminals.pop(call_id, None)
        self._results[call_id] = [{"type": "terminal", "terminalId": terminal_id}]
        return self._results[call_id]

    def _content(self, call_id: str) -> list[Content]:
        nested, own = self._nested.get(call_id), self._results[call_id]
        return [nested, *own] if nested and nested not in own else own


def _object(fields: Json, key: str) -> Json:
    """An events engine may put anything in `acp`."""
    return it if isinstance(it := fields.get(key), dict) else {}


def _items(fields: Json) -> list[Any]:
    return it if isinstance(it := fields.get("content"), list) else []


def _is_terminal(item: object) -> bool:
    return isinstance(item, dict) and item.get("type") == "terminal"


def _remember(latest: dict[str, _Value], call_id: str, value: _Value) -> None:
    latest[call_id] = value
    if len(latest) > _MOST_REMEMBERED:
        del latest[next(iter(latest))]


class Background:
    """A card for each job that belongs to no call."""

    def __init__(self) -> None:
        self._running: set[str] = set()

    def task(self, task: ev.TaskProgress) -> list[Card]:
        card_id = f"trunkline_task_{task.task_id}"
        is_shown = card_id in self._running
        if task.status == "running" and not is_shown:
            self._running.add(card_id)
            label = f"In the background: {task.name or 'a subagent'}"
            return [cards.started(ev.ToolStart(tool_call_id=card_id, tool_name="task", label=label))]
        if is_shown and task.status != "running":
            self._running.remove(card_id)
            return [cards.change(card_id, status=task.status)]
        return []

    def replay_ended(self) -> list[Card]:
        """What was still running ended with the gateway that stored it."""
        cut_off, self._running = self._running, set()
        return [cards.change(card_id, status="failed") for card_id in sorted(cut_off)]
