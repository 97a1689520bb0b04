"""Shows a run to a person: the model's text on stdout, and everything else on stderr."""

import difflib
import sys

import click

from trunkline.events import union as ev
from trunkline.events.commands import Prompt
from trunkline.events.failure import REFUSALS
from trunkline.events.notices import as_notice
from trunkline.events.parts import Diff, RunResult
from trunkline.text import inert, lines_of, one_line
from trunkline.wire import codec

_COLOURS = {"info": "blue", "warning": "yellow", "error": "red"}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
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
        self._calls: dict[str, ev.ToolStart] = {}
        self._unfinished: dict[str, str] = {}
        """For each call whose output is streamed, its last line so far."""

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
                self._calls[event.tool_call_id] = event
            case ev.ToolUpdate() if call := self._calls.get(event.tool_call_id):
                self._calls[event.tool_call_id] = call.after(event)
            case ev.ToolOutput(delta=delta) if delta:
                lines, is_ended, rest = (self._unfinished.get(event.tool_call_id, "") + delta).rpartition(
                    "\n"
                )
                self._unfinished[event.tool_call_id] = rest
                if is_ended:
                    self._output(f"{lines}\n", event)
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
        call, rest = self._calls.pop(end.tool_call_id, None), self._unfinished.pop(end.tool_call_id, None)
        is_denied = bool(end.gate and end.gate.disposition == "denied")
        is_command = call is not None and call.kind == "execute" and call.server is None and not is_denied
        if output := (end.output_text() if rest is None and is_command else rest or "").rstrip():
            self._output(output, end)
        for diff in () if end.is_error else end.diffs or (call and call.diffs) or ():
            for line in diff_lines(diff):
                self._aside(f"  {line}", _DIFF_COLOURS.get(line[:1]), end)
        for attempt in end.resent or ():
            self._aside(f"  {attempt.explain_resend()}", "yellow", end)
        if end.failure:
            self._aside(f"  {end.failure.explain()}", "red", end)
        elif end.gate and is_denied:
            self._aside(f"  {REFUSALS[end.gate.settlement]}", "yellow", end)
        elif is_command and end.exit_code:
            self._aside(f"  failed with exit status {end.exit_code}", "red", end)
        elif is_command and end.is_error and rest is None:
            self._aside("  failed", "red", end)
        elif end.is_error:
            self._aside(f"  failed: {one_line(end.output_text(), 300)}", "red", end)

    def _output(self, text: str, about: ev.Stamped) -> None:
        self._aside("  " + inert(text).removesuffix("\n"), None, about)

    def _done(self, result: RunResult) -> None:
        self._close_line()
        if result.status != "completed":
            self._aside(
                result.error.message if result.error else _ENDINGS.get(result.status, "It failed."), "red"
            )

    def _aside(self, text: str, colour: str | None, about: ev.Stamped | None = None) -> None:
        self._close_line()
        indent = "  " if about and about.parent_tool_call_id else ""
        click.secho(indent + inert(text).replace("\n", f"\n{indent}  "), fg=colour, err=not self._is_record)

    def _close_line(self) -> None:
        if self._line_is_open:
            sys.stdout.write("\n")
        self._line_is_open = False
        sys.stdout.flush()


def diff_lines(diff: Diff) -> list[str]:
    old, new = lines_of(diff.old_text or ""), lines_of(diff.new_text)
    before = f"{diff.path} (what it held is not known)" if diff.old_text_unknown else diff.path
    if old == new and (diff.old_text or "") != diff.new_text:
        return [f"--- {before}", f"+++ {diff.path}", "Only the ends of lines change."]
    return list(difflib.unified_diff(old, new, before, diff.path, lineterm=""))
