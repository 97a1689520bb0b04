"""Turns the items of a stored session into the events that its turns gave live. No I/O."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from trunkline.events import union as ev
from trunkline.events.commands import Image, Prompt
from trunkline.events.record import Json
from trunkline.sessions.briefing import unprefixed
from trunkline.sessions.steers import Steers
from trunkline.sessions.workspace import Workspace
from trunkline_openseek import reports, wire
from trunkline_openseek.calls import Calls
from trunkline_openseek.session_log import calls_in

GOAL_PROMPT = "Continue working toward the standing goal."
CONTEXT_CEILING = "[context ceiling]"
OUT_OF_STEPS = "max steps exhausted"
_UNFINISHED = "openseek's log ends before this turn does."


def replay(items: Iterable[object], cwd: Path, max_nesting: int) -> list[ev.Event]:
    history = _History(cwd, max_nesting)
    for step, item in enumerate(items):
        history.read(step, item)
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
        self._calls = Calls(Workspace(cwd), lambda tool: False, asks_user=False)
        self._steers = Steers()
        self._in_run = False

    def read(self, step: int, item: object) -> None:
        match item:
            case {"kind": "user", "payload": {"content": content}}:
                self._user(content)
            case {"kind": "assistant", "payload": dict(payload)} if self._in_run:
                self._assistant(step, payload)
            case {"kind": "tool_result", "payload": dict(payload)} if self._in_run:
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

    def _assistant(self, step: int, payload: Json) -> None:
        if payload.get("is_replay") is True:
            return
        if reasoning := _text(payload.get("reasoning_content")):
            self.events.append(ev.ReasoningDelta(delta=reasoning))
        if text := _text(payload.get("content")):
            self.events += [ev.TextDelta(delta=text), ev.TextEnd(content=text)]
        if isinstance(usage := wire.read({"event": "usage", "usage": payload.get("usage")}), wire.Usage):
            self.events.append(reports.usage(usage.usage))
        calls = calls_in(step, payload, self._max_nesting)
        self._calls.add_logged(replace(call, has_run=True) for call in calls)
        self.events += self._calls.start_next()

    def _result(self, payload: Json) -> None:
        line = wire.read({**payload, "event": "tool_result", "content": _text(payload.get("content"))})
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
