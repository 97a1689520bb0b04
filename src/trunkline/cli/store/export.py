"""A stored session as a Markdown document. No I/O."""

from collections.abc import Iterable, Iterator

from trunkline.cli.run.transcript import diff_lines
from trunkline.events import union as ev
from trunkline.events.notices import as_notice
from trunkline.events.parts import Diff
from trunkline.markdown import code, escaped, fenced, written
from trunkline.store.journal import Heading
from trunkline.text import one_line
from trunkline.wire import codec
from trunkline.wire.codec import timestamp


def as_markdown(heading: Heading, events: Iterable[ev.Event]) -> Iterator[str]:
    yield f"# {escaped(heading.title or heading.id)}\n\n"
    yield f"{escaped(heading.engine)} in {code(heading.cwd)}, {timestamp(heading.updated or 0)}\n"
    calls: dict[str, ev.ToolStart] = {}
    for event in ev.with_updates(events):
        if isinstance(event, ev.ToolStart):
            calls[event.tool_call_id] = event
        for block in _blocks(event, calls):
            is_nested = isinstance(event, ev.Stamped) and event.parent_tool_call_id
            yield "\n" + ("> " + block.replace("\n", "\n> ") if is_nested else block) + "\n"


def _blocks(event: ev.Event, calls: dict[str, ev.ToolStart]) -> list[str]:
    match event:
        case ev.RunStart(prompt=prompt) if prompt:
            return ["## You", prompt.text + "\n\n(an image)" * len(prompt.attachments or ()), "## Agent"]
        case ev.HumanInput(delivery="applied", text=str(text)):
            return ["## You", text, "## Agent"]
        case ev.TextEnd():
            return [event.content]
        case ev.ToolEnd():
            return _call(calls.pop(event.tool_call_id), event)
        case ev.Plan():
            ticks = [
                f"- [{'x' if it.status == 'completed' else ' '}] {escaped(it.content)}"
                for it in event.entries
            ]
            return ["\n".join(ticks)]
        case ev.Done(result=result) if result.status != "completed":
            cause = f" {escaped(result.error.message)}" if result.error else ""
            return [f"**The run ended as {result.status}.**{cause}"]
        case ev.TextRetracted():
            return []  # Void text is left out, so no word of it is needed.
    return [f"> {escaped(notice.text)}"] if (notice := as_notice(event)) else []


def _call(start: ev.ToolStart, end: ev.ToolEnd) -> list[str]:
    title = code(one_line(start.label or f"{start.tool_name} {codec.to_text(start.args)}", 200))
    fate = end.failure.headline() if end.failure else "failed" if end.is_error else "done"
    diffs = [] if end.is_error else [_diff(diff) for diff in end.diffs or start.diffs or ()]
    return [f"{title}: **{fate}**", *diffs, *([fenced(end.output_text())] if end.output_text() else [])]


def _diff(diff: Diff) -> str:
    if diff.old_text_unknown:
        return written(diff.path, diff.new_text)
    return fenced("\n".join(diff_lines(diff)), "diff")
