"""Shows a run to a person: the model's text on stdout, and everything else on stderr."""

import sys

import click

from trunkline.events import union as ev
from trunkline.events.commands import Prompt
from trunkline.events.failure import REFUSALS
from trunkline.events.parts import RunResult
from trunkline.sessions.notices import as_notice
from trunkline.text import inert, one_line
from trunkline.wire import codec

_COLOURS = {"info": "blue", "warning": "yellow", "error": "red"}
_ENDINGS = {
    "cancelled": "The run was cancelled.",
    "max_steps": "The run stopped at the engine's step limit.",
    "max_tokens": "The run stopped at a token limit.",
    "refused": "The model refused.",
}


class Transcript:
    def __init__(self, *, is_record: bool = False) -> None:
        """A record has the prompts too, and all goes to stdout."""
        self._is_record = is_record
        self._line_is_open = False

    def show(self, event: ev.Event) -> None:
        match event:
            case ev.TextDelta(parent_tool_call_id=None):
                sys.stdout.write(inert(event.delta))
                self._line_is_open = not event.delta.endswith("\n")
            case ev.TextEnd(parent_tool_call_id=None):
                self._close_line()
            case ev.RunStart(prompt=Prompt(text=text)) | ev.HumanInput(delivery="applied", text=str(text)):
                if self._is_record:
                    self._aside(f"You: {text}", "green")
            case ev.ToolStart():
                title = event.label or f"{event.tool_name} {codec.to_text(event.args)}"
                self._aside(f"> {one_line(title, 160)}", "cyan", event)
            case ev.ToolEnd():
                self._tool_end(event)
            case ev.Plan():
                self._aside("\n".join(f"[{step.status}] {step.content}" for step in event.entries), "cyan")
            case ev.Done():
                self._done(event.result)
            case _:
                if notice := as_notice(event):
                    self._aside(f"{notice.level}: {notice.text}", _COLOURS[notice.level])

    def _tool_end(self, end: ev.ToolEnd) -> None:
        for attempt in end.resent or ():
            self._aside(f"  {attempt.explain_resend()}", "yellow", end)
        if end.failure:
            self._aside(f"  {end.failure.explain()}", "red", end)
        elif end.gate and end.gate.disposition == "denied":
            self._aside(f"  {REFUSALS[end.gate.settlement]}", "yellow", end)
        elif end.is_error:
            self._aside(f"  failed: {one_line(end.output_text(), 300)}", "red", end)

    def _done(self, result: RunResult) -> None:
        self._close_line()
        if result.status != "completed":
            self._aside(
                result.error.message if result.error else _ENDINGS.get(result.status, "It failed."), "red"
            )

    def _aside(self, text: str, colour: str, about: ev.Stamped | None = None) -> None:
        self._close_line()
        indent = "  " if about and about.parent_tool_call_id else ""
        click.secho(indent + inert(text).replace("\n", f"\n{indent}  "), fg=colour, err=not self._is_record)

    def _close_line(self) -> None:
        if self._line_is_open:
            sys.stdout.write("\n")
        self._line_is_open = False
        sys.stdout.flush()
