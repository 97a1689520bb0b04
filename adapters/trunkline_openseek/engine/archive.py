"""Finds the sessions in openseek's own store, and turns each into the events that its turns gave live."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from anyio import to_thread

from trunkline.events import union as ev
from trunkline.events.commands import Image, Prompt
from trunkline.events.prompt_text import unprefixed
from trunkline.events.record import Json
from trunkline.events.steers import Steers
from trunkline.events.union import Event
from trunkline.interfaces.engine import Archived, EngineArchive, EngineError
from trunkline.interfaces.workspace import Workspace
from trunkline.text import one_line
from trunkline.wire.lines import LineSplitter
from trunkline_openseek import wire
from trunkline_openseek.engine import reports
from trunkline_openseek.engine.launch import session_root
from trunkline_openseek.engine.log_follower import (
    LoggedCall,
    calls_in,
    note_result,
    parse,
    time_of,
)
from trunkline_openseek.engine.tool_calls import Calls
from trunkline_openseek.log_file import is_session_id, log_path

GOAL_PROMPT = "Continue working toward the standing goal."
CONTEXT_CEILING = "[context ceiling]"
OUT_OF_STEPS = "max steps exhausted"
_UNFINISHED = "openseek's log ends before this turn does."

_SUBAGENT = re.compile(r"-sr-\d+\Z")
_CHUNK_BYTES = 64 * 1024


def replay(records: Iterable[Json], cwd: Path, max_nesting: int) -> list[ev.Event]:
    history = _History(cwd, max_nesting)
    for step, record in enumerate(records):
        history.read(step, record.get("item"), time_of(record))
    history.end_run(ev.failed("unfinished", _UNFINISHED))
    return history.events


def prompt_of(content: object) -> Prompt:
    """What the user wrote and attached."""
    return Prompt(text=unprefixed(_text(content)), attachments=images_in(content))


def images_in(content: object) -> list[Image] | None:
    images = []
    for part in content if isinstance(content, list) else ():
        match part:
            case {"type": "image", "media_type": str(media_type), "data": str(data)}:
                images.append(Image(media_type=media_type, data=data))
    return images or None


class _History:
    def __init__(self, cwd: Path, max_nesting: int) -> None:
        self.events: list[ev.Event] = []
        self._max_nesting = max_nesting
        self._calls = Calls(Workspace(cwd, is_live=False), lambda tool: False, asks_user=False, is_live=False)
        self._last_step: list[LoggedCall] = []
        self._steers = Steers()
        self._in_run = False

    def read(self, step: int, item: object, at: float | None) -> None:
        match item:
            case {"kind": "user", "payload": {"content": content}}:
                self._user(content)
            case {"kind": "assistant", "payload": dict(payload)} if self._in_run:
                self._assistant(step, payload, at)
            case {"kind": "tool_result", "payload": dict(payload)} if self._in_run:
                note_result(self._last_step, payload.get("tool_call_id"), at)
                self._result(payload)
            case {"kind": "runtime_notice", "payload": {"content": str(content)}}:
                if line := _goal_line(content):
                    self.events.append(reports.goal(line))
            case {"kind": "summary"}:
                self.events.append(ev.Compacted(trigger="auto" if self._in_run else "manual"))
            case {"kind": "terminal", "payload": dict(payload)}:
                self.end_run(reports.ending(_ending(payload)))

    def end_run(self, done: ev.Done) -> None:
        if self._in_run:
            self.events.append(done)
        self._calls.turn_ended()
        self._in_run = False

    def _user(self, content: object) -> None:
        prompt = prompt_of(content)
        is_goals = prompt.text.startswith(GOAL_PROMPT)
        # A steer is stored like a prompt, and a killed turn has no ending. But a steer never
        # comes while a call waits for its result, and never has a note.
        if self._in_run and not (is_goals or self._calls.next_call or prompt.text != _text(content)):
            self.events.append(self._steers.report("applied", prompt.text))
            return
        self.end_run(ev.failed("unfinished", _UNFINISHED))
        self.events.append(
            ev.RunStart(cause="goal") if is_goals else ev.RunStart(cause="prompt", prompt=prompt)
        )
        self._in_run = True

    def _assistant(self, step: int, payload: Json, at: float | None) -> None:
        if payload.get("is_replay") is True:
            return
        if reasoning := _text(payload.get("reasoning_content")):
            self.events.append(ev.ReasoningDelta(delta=reasoning))
        if text := _text(payload.get("content")):
            self.events += [ev.TextDelta(delta=text), ev.TextEnd(content=text)]
        if isinstance(usage := wire.read({"event": "usage", "usage": payload.get("usage")}), wire.Usage):
            self.events.append(reports.usage(usage.usage))
        self._last_step = calls_in(step, payload, at, self._max_nesting)
        self._calls.add_logged(self._last_step)
        self.events += self._calls.start_next()

    def _result(self, payload: Json) -> None:
        content = _text(payload.get("content"))
        if payload.get("is_error") is True and content.startswith("error: Failure("):
            content = "error: " + wire.without_locations(content.removeprefix("error: "))
        line = wire.read({**payload, "event": "tool_result", "content": content})
        # Only the log has a result for `finish`, whose answer comes with the ending.
        if isinstance(line, wire.ToolResult) and (line.tool_name != "finish" or line.is_error):
            self.events += self._calls.translate(line)


def _text(content: object) -> str:
    return text if isinstance(text := wire.joined_parts(content), str) else ""


def _goal_line(notice: str) -> wire.GoalLine | None:
    match notice.partition("\n"):
        case "[goal]", _, text:
            return wire.GoalUpdated(goal=text)
        case "[goal cleared]", _, _:
            return wire.GoalUpdated()
        case "[goal blocked]", _, reason:
            return wire.GoalBlocked(reason=reason)
        case "[goal unblocked]", _, _:
            return wire.GoalUnblocked()
    return None


def _ending(terminal: Json) -> wire.Ending:
    kind, message = terminal.get("kind"), _text(terminal.get("message"))
    if terminal.get("verbatim") is not True:  # Older builds spell two endings in the message.
        if kind == "finished" and message.startswith(CONTEXT_CEILING):
            kind = "context_yield"
        elif kind == "failed" and message == OUT_OF_STEPS:
            kind = "max_steps_exhausted"
    match kind:
        case "finished":
            return wire.AgentFinished(answer=message)
        case "context_yield":
            return wire.ContextYield(to_sequence=0, answer=message)
        case "max_steps_exhausted":
            return wire.MaxStepsExhausted()
        case "interrupted":
            return wire.AgentAborted(reason="interrupted")
        case "aborted":
            return wire.AgentAborted(reason=message)
    return wire.TurnFailed(error=message or str(kind))


class OpenseekArchive(EngineArchive):
    async def sessions(self, cwd: Path) -> list[Archived]:
        return await to_thread.run_sync(self._list, cwd)

    async def history(self, session_id: str, cwd: Path) -> list[Event] | None:
        return await to_thread.run_sync(self._read, session_id, cwd)

    def _list(self, cwd: Path) -> list[Archived]:
        root = session_root(self.argv, self.env, cwd)
        if root is None:
            return []
        try:
            names = os.listdir(root / "sessions")
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise EngineError(f"openseek's sessions cannot be listed: {error}") from None
        # A log names no workspace, and a root outside this one may serve many.
        workspace = cwd if Path(os.path.normpath(root)).is_relative_to(cwd) else None
        found = []
        for name in names:
            try:
                if (path := _find(root, name)) and (title := self._title(path, name)) is not None:
                    found.append(Archived(name, workspace, title or None, path.stat().st_mtime))
            except (OSError, EngineError):
                continue  # One bad log must not hide the others.
        return sorted(found, key=lambda session: session.updated or 0, reverse=True)

    def _read(self, session_id: str, cwd: Path) -> list[Event] | None:
        root = session_root(self.argv, self.env, cwd)
        path = _find(root, session_id) if root else None
        if path is None:
            return None
        try:
            return replay(self._items(path, session_id), cwd, self.limits.max_nesting)
        except OSError as error:
            raise EngineError(f"openseek's session cannot be read: {error}") from None

    def _title(self, path: Path, session_id: str) -> str | None:
        for record in self._items(path, session_id):
            match record.get("item"):
                case {"kind": "user", "payload": {"content": content}}:
                    return one_line(prompt_of(content).text.strip().partition("\n")[0], 100)
        return None

    def _items(self, path: Path, session_id: str) -> Iterator[Json]:
        records = self._records(path)
        header = next(records, None)
        if not isinstance(header, dict) or (header.get("version"), header.get("id")) != (1, session_id):
            raise EngineError(f"{path} is damaged, or has a format that this release cannot read.")
        return (record for record in records if isinstance(record, dict))

    def _records(self, path: Path) -> Iterator[object]:
        """An unfinished last line is left out, as openseek drops it when it resumes."""
        splitter = LineSplitter(self.limits.max_message_bytes)
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                for line in splitter.feed(chunk):
                    yield parse(line, self.limits.max_nesting) if isinstance(line, bytes) else None


def _find(root: Path, session_id: str) -> Path | None:
    if not is_session_id(session_id) or _SUBAGENT.search(session_id):
        return None
    path = log_path(root, session_id)
    return path if os.path.isfile(path) else None
