"""A stored session, as the blocks that the page shows."""

from itertools import accumulate

from trunkline.events import union as ev
from trunkline.events.failure import CUT_OFF
from trunkline.events.notices import as_notice
from trunkline.events.parts import Diff
from trunkline.events.record import Json
from trunkline.runtime.sessions import stored_events
from trunkline.store.ledger import Query, Recorded, Standing
from trunkline.store.store import Store
from trunkline.text import clip, one_line
from trunkline.ui.calls import finding_summary, late_parts, readable
from trunkline.ui.diffs import lines_between
from trunkline.wire import codec

_MOST_CHARS = 20_000


def session_blocks(store: Store, session_id: str) -> list[Json]:
    """Oldest first, and whole."""
    events = ev.with_updates(stored_events(store, session_id))
    ends = {it.tool_call_id: it for it in events if isinstance(it, ev.ToolEnd)}
    records = {it.entry.id: it for it in store.ledger.calls(Query(session=session_id))}
    blocks = (
        _call_block(it, ends.get(it.tool_call_id), records.get(it.tool_call_id))
        if isinstance(it, ev.ToolStart)
        else _text_block(it)
        for it in events
    )
    return [block for block in blocks if block]


def shortened(block: Json) -> Json:
    if block["role"] == "call":
        parts = {title: clip(text, _MOST_CHARS) for title, text in block["parts"].items()}
        edits = [it | {"lines": _first_lines(it["lines"])} for it in block["edits"]]
        short = block | {"parts": parts, "edits": edits}
    else:
        short = block | {"text": clip(block["text"], _MOST_CHARS)}
    return short | {"isCut": short != block}


def _first_lines(lines: list[Json]) -> list[Json]:
    sizes = accumulate(1 + sum(len(text) for _, text in it["pieces"]) for it in lines)
    return [line for line, size in zip(lines, sizes, strict=True) if size <= _MOST_CHARS]


def _text_block(event: ev.Event) -> Json | None:
    match event:
        case ev.RunStart(prompt=prompt) if prompt:
            return {"role": "user", "text": prompt.text + "\n(an image)" * len(prompt.attachments or ())}
        case ev.HumanInput(delivery="applied", text=str(text)):
            return {"role": "user", "text": text}
        case ev.TextEnd():
            return {"role": "agent", "text": event.content}
        case ev.Plan():
            steps = (f"{'☑' if it.status == 'completed' else '☐'} {it.content}" for it in event.entries)
            return {"role": "plan", "text": "\n".join(steps)}
        case ev.Done(result=result) if result.status != "completed":
            cause = result.error.message if result.error else ""
            return {"role": "notice", "text": f"The run ended as {result.status}. {cause}"}
    return {"role": "notice", "text": notice.text} if (notice := as_notice(event)) else None


def _call_block(start: ev.ToolStart, end: ev.ToolEnd | None, record: Recorded | None) -> Json:
    parts = readable("Arguments", start.args)
    if output := end and end.output_text():
        parts["Output"] = output
    edits = (end.diffs or start.diffs or []) if end and not end.is_error else []
    return {
        "role": "call",
        "name": start.tool_name,
        "preview": one_line(start.label or codec.to_text(start.args), 300),
        "standing": _standing(end) if end else "running",
        "delivered": end and end.delivered,
        "callId": start.tool_call_id,
        "isRecorded": record is not None,
        "finding": record and finding_summary(record),
        "parts": parts | (late_parts(record) if record else {}),
        "edits": [_edit(it) for it in edits],
    }


def _edit(diff: Diff) -> Json:
    first_line: int | None = 1
    if diff.old_text_unknown:
        title = f"Overwrote {diff.path}. What it held before is not known."
    elif diff.old_text is None:
        title = f"Created {diff.path}"
    elif diff.overwrites:
        title = f"Overwrote {diff.path}"
    else:
        first_line = diff.line
        title = f"Edited {diff.path}" + ("" if diff.line else ", at a line that is not known")
    lines = lines_between(diff.old_text or "", diff.new_text, first_line)
    # Without the old text, no line is known to have been added.
    return {"title": title, "lines": [it | {"sign": " "} for it in lines] if diff.old_text_unknown else lines}


def _standing(end: ev.ToolEnd) -> Standing:
    if end.failure:
        return "in_doubt" if end.failure.leaves_doubt else "failed"
    if end.error_code == CUT_OFF or end.delivered == "unknown":
        return "in_doubt"
    if end.gate and end.gate.disposition == "denied":
        return "refused"
    return "error" if end.is_error else "ok"
