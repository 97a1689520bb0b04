"""A stored session as the blocks that the page shows."""

from trunkline.app import stored_events
from trunkline.events import union as ev
from trunkline.events.record import Json
from trunkline.sessions.notices import as_notice
from trunkline.store.ledger import Standing
from trunkline.store.store import Store
from trunkline.text import clip, one_line
from trunkline.ui.calls import indented
from trunkline.ui.diffs import unified
from trunkline.wire import codec

_MOST_CHARS = 20_000


def blocks(store: Store, session_id: str) -> list[Json]:
    events = list(stored_events(store, session_id))
    ends = {it.tool_call_id: it for it in events if isinstance(it, ev.ToolEnd)}
    return [block for event in events if (block := _block(event, ends))]


def _block(event: ev.Event, ends: dict[str, ev.ToolEnd]) -> Json | None:
    match event:
        case ev.RunStart(prompt=prompt) if prompt:
            return _words("user", prompt.text + "\n(an image)" * len(prompt.attachments or ()))
        case ev.HumanInput(delivery="applied", text=str(text)):
            return _words("user", text)
        case ev.TextEnd():
            return _words("agent", event.content)
        case ev.ToolStart():
            return _call(event, ends.get(event.tool_call_id))
        case ev.Plan():
            steps = (f"{'☑' if it.status == 'completed' else '☐'} {it.content}" for it in event.entries)
            return _words("plan", "\n".join(steps))
        case ev.Done(result=result) if result.status != "completed":
            cause = result.error.message if result.error else ""
            return _words("notice", f"The run ended as {result.status}. {cause}")
    return _words("notice", notice.text) if (notice := as_notice(event)) else None


def _words(role: str, text: str) -> Json:
    return {"role": role, "text": clip(text, _MOST_CHARS)}


def _call(start: ev.ToolStart, end: ev.ToolEnd | None) -> Json:
    parts = {"Arguments": indented(start.args), "Output": end.output_text() if end else ""}
    edits = (end.diffs or start.diffs or []) if end and not end.is_error else []
    return {
        "role": "call",
        "name": start.tool_name,
        "preview": one_line(start.label or codec.to_text(start.args), 300),
        "standing": _standing(end) if end else "running",
        **(end.failure.to_wire() if end and end.failure else {}),
        "parts": {title: clip(text, _MOST_CHARS) for title, text in parts.items() if text},
        "edits": [
            {"path": it.path, "diff": clip(unified(it.old_text or "", it.new_text), _MOST_CHARS)}
            for it in edits
        ],
    }


def _standing(end: ev.ToolEnd) -> Standing:
    if end.failure:
        return "in_doubt" if end.failure.leaves_doubt else "failed"
    if end.gate and end.gate.disposition == "denied":
        return "refused"
    return "error" if end.is_error else "ok"
