"""Puts a run's permission requests and questions to the person at the terminal, one at a time."""

import asyncio
import os
import sys
import termios
from collections.abc import Callable

import click

from trunkline.events import union as ev
from trunkline.events.commands import Answer
from trunkline.text import clip, inert

_Request = ev.PermissionRequest | ev.Question
_NO_TERMINAL = 'There is no terminal to ask on. A rule with "action": "allow" lets an MCP tool run unasked.'


class Terminal:
    def __init__(self, send: Callable[[Answer], None]) -> None:
        self._send = send
        self._waiting: list[_Request] = []
        self._has_terminal = os.isatty(0)

    def notice(self, event: ev.Event) -> None:
        if isinstance(event, _Request):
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
            _say(f"{title} {_NO_TERMINAL}\n")
            self._send(Answer(request_id=request.request_id))
            return
        termios.tcflush(0, termios.TCIFLUSH)  # What was typed before the question is no answer to it.
        choices = [f"  {number}) {name}" for number, name in enumerate(_choices(request), 1)]
        _say("\n".join(filter(None, [title, *_background(request), *choices, "Answer: "])))
        asyncio.get_running_loop().add_reader(0, self._read_answer, request)

    def _read_answer(self, request: _Request) -> None:
        self._stop_reading()
        line = sys.stdin.readline()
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
        if self._has_terminal:
            asyncio.get_running_loop().remove_reader(0)


def _background(request: _Request) -> list[str | None]:
    if isinstance(request, ev.Question):
        return []
    why = request.repeats.explain_repeat() if request.repeats else None
    return [why, request.detail and clip(request.detail, 2000)]


def _choices(request: _Request) -> list[str]:
    if isinstance(request, ev.Question):
        return request.choices or []
    return [it.name for it in request.options]


def _say(text: str) -> None:
    sys.stdout.flush()
    click.secho(inert(text), bold=True, err=True, nl=False)
