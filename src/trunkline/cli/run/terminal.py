"""Puts a run's permission requests and questions to the person at the terminal, one at a time."""

import asyncio
import os
import sys
from collections.abc import Callable

import click

from trunkline.cli.run.transcript import diff_lines
from trunkline.events import union as ev
from trunkline.events.commands import Answer
from trunkline.text import inert
from trunkline.wire import codec
from trunkline.wire.posix import stdio

_Request = ev.PermissionRequest | ev.Question
_LOOK_SEC = 0.02
_LONGEST_LINE_BYTES = 65536
_RULE_ADVICE = ' --mode, or a rule with "action": "allow", lets it run unasked.'


class Terminal:
    def __init__(self, send: Callable[[Answer], None]) -> None:
        self._send = send
        self._waiting: list[_Request] = []
        self._calls: dict[str | None, ev.ToolStart] = {}
        self._has_terminal = os.isatty(0)
        self._looking: asyncio.TimerHandle | None = None

    def notice(self, event: ev.Event) -> None:
        if isinstance(event, ev.ToolStart):
            self._calls[event.tool_call_id] = event
        elif isinstance(event, ev.ToolUpdate) and (call := self._calls.get(event.tool_call_id)):
            self._calls[event.tool_call_id] = call.after(event)
        elif isinstance(event, ev.ToolEnd):
            self._calls.pop(event.tool_call_id, None)
        elif isinstance(event, _Request):
            self._waiting.append(event)
            if len(self._waiting) == 1:
                self._ask_next()
        elif isinstance(event, ev.PermissionResolved | ev.QuestionResolved):
            ids = [request.request_id for request in self._waiting]
            if event.request_id in ids:
                del self._waiting[place := ids.index(event.request_id)]
                if place == 0:
                    self._stop_reading()
                    self._ask_next()

    def _ask_next(self) -> None:
        if not self._waiting:
            return
        request = self._waiting[0]
        title = request.text if isinstance(request, ev.Question) else request.title
        if not self._has_terminal:
            advice = _RULE_ADVICE if _rules_cover(request, self._calls.get(request.tool_call_id)) else ""
            stop = "" if title.endswith(("?", ".")) else ":"
            _say(f"{title}{stop} There is no terminal to ask on.{advice}\n")
            self._send(Answer(request_id=request.request_id))
            return
        stdio.discard_typed()  # What was typed before the question is no answer to it.
        choices = [f"  {number}) {name}" for number, name in enumerate(_choices(request), 1)]
        background = _background(request, self._calls.get(request.tool_call_id))
        _say("\n".join(filter(None, [title, *background, *choices, "Answer: "])))
        self._look_for_answer(request)

    def _look_for_answer(self, request: _Request) -> None:
        if (line := stdio.read_typed(_LONGEST_LINE_BYTES)) is None:
            self._looking = asyncio.get_running_loop().call_later(_LOOK_SEC, self._look_for_answer, request)
        else:
            self._answer(request, line.decode(errors="replace"))

    def _answer(self, request: _Request, line: str) -> None:
        typed, choices = line.strip(), _choices(request)
        picked = {str(number): number - 1 for number in range(1, len(choices) + 1)}.get(typed)
        answer = Answer(request_id=request.request_id)
        if isinstance(request, ev.Question):
            answer.value = (typed or request.default) if picked is None else choices[picked]
        elif picked is not None:
            answer.option_id = request.options[picked].option_id
        elif line:
            kind = "allow_once" if typed.lower() in ("y", "yes") else "reject_once"
            answer.option_id = next((it.option_id for it in request.options if it.kind == kind), None)
        self._send(answer)

    def _stop_reading(self) -> None:
        if self._looking:
            self._looking.cancel()


def _rules_cover(request: _Request, call: ev.ToolStart | None) -> bool:
    """No rule or mode answers a repeat, /undo, or a question such as whether to leave plan mode."""
    if isinstance(request, ev.Question) or request.repeats:
        return False
    return call is None or not (call.tool_name.startswith("/") or call.kind == "switch_mode")


def _background(request: _Request, call: ev.ToolStart | None) -> list[str | None]:
    """All that an answer would approve, uncut. An engine's own words may leave some of it out."""
    if isinstance(request, ev.Question):
        return []
    why = request.repeats.explain_repeat() if request.repeats else None
    shown = [request.detail or ""]
    if call and call.server is None:
        diffs = call.diffs or []
        shown += [text for it in diffs if (text := "\n".join(diff_lines(it))) not in shown[0]]
        in_diffs = [text for it in diffs for text in (it.old_text, it.new_text)]
        said = "\n".join([request.title, *shown])
        for name, value in call.args.items() if isinstance(call.args, dict) else [("input", call.args)]:
            encoded = codec.to_text(value)
            text = value if isinstance(value, str) else encoded
            if value not in in_diffs and text not in said and encoded not in said:
                shown.append(f"{name}: {text}")
    return [why, *shown]


def _choices(request: _Request) -> list[str]:
    if isinstance(request, ev.Question):
        return request.choices or []
    return [it.name for it in request.options]


def _say(text: str) -> None:
    sys.stdout.flush()
    click.secho(inert(text), bold=True, err=True, nl=False)
