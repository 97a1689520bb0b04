"""Tool calls as ACP draws them. No I/O."""

from trunkline import markdown
from trunkline.events import union as ev
from trunkline.events.failure import CUT_OFF, FAILURE_KEY
from trunkline.events.parts import Location
from trunkline.events.record import Json
from trunkline.text import clip, one_line
from trunkline.wire import codec

RESENT_KEY = "trunkline/resent"

_TITLE_CHARS = 160
# An editor draws these above its permission buttons, which must stay in view.
_PREVIEW_CHARS = 2000
_PREVIEW_LINES = 20
# Some clients drop the connection on a line of 32 MiB.
CONTENT_CHARS = 8 * 1024 * 1024
PIECE_CHARS = 1024 * 1024


def text_content(text: str) -> Json:
    return {"type": "content", "content": {"type": "text", "text": text}}


def pieces(text: str) -> list[str]:
    return [text[start : start + PIECE_CHARS] for start in range(0, len(text), PIECE_CHARS)]


def title(text: str) -> str:
    return one_line(text, _TITLE_CHARS) or "(no title)"


def title_of(start: ev.ToolStart) -> str:
    return title(start.label or start.tool_name)


def change(call_id: str, **fields: object) -> Json:
    return {"sessionUpdate": "tool_call_update", "toolCallId": call_id, **fields}


def started(start: ev.ToolStart) -> Json:
    card: Json = {
        "sessionUpdate": "tool_call",
        "toolCallId": start.tool_call_id,
        "title": title_of(start),
        "kind": start.kind or "other",
        "status": "in_progress",
    }
    if start.args and len(codec.encode(start.args)) <= _PREVIEW_CHARS:
        card["rawInput"] = start.args
    if start.locations:
        card["locations"] = _locations(start.locations)
    if diffs := _diffs(start):
        card["content"] = diffs
    return card


def awaiting(start: ev.ToolStart, detail: str | None) -> Json:
    """The `toolCall` of a permission request."""
    card = started(start) | {"status": "pending"}
    del card["sessionUpdate"]
    if detail:
        shown = "\n".join(detail[:_PREVIEW_CHARS].split("\n")[:_PREVIEW_LINES])
        card["content"] = [*_diffs(start), text_content(markdown.fenced(clip(detail, len(shown))))]
    return card


def progressed(progress: ev.ToolProgress) -> Json | None:
    if not progress.output:
        return None
    return change(
        progress.tool_call_id, content=[text_content(markdown.fenced(progress.output[-_PREVIEW_CHARS:]))]
    )


def ended(start: ev.ToolStart, end: ev.ToolEnd) -> Json:
    content = [text_content(markdown.escaped(attempt.explain_resend())) for attempt in end.resent or ()]
    card = change(end.tool_call_id, status="failed" if end.is_error else "completed", content=content)
    card["title"] = title_of(start)  # A request may have replaced it.
    meta: Json = {RESENT_KEY: [attempt.to_wire() for attempt in end.resent]} if end.resent else {}
    if end.failure:
        # Zed folds a finished card to its title, and the verdict must not need a click.
        card["title"] += f": {end.failure.headline()}"
        content.append(text_content(markdown.escaped(end.failure.verdict())))
        content.append(text_content(markdown.fenced(end.failure.detail)))
        meta[FAILURE_KEY] = end.failure.to_wire()
    else:
        content += [] if end.is_error else _diffs(end if end.diffs else start)
        content += _output(end)
        if end.exit_code is not None:
            content.append(text_content(f"Exit code {end.exit_code}"))
        if end.error_code == CUT_OFF:
            card["title"] += ": may have run"
        elif end.is_error and end.gate and end.gate.disposition == "denied":
            card["title"] += ": not allowed"
    if end.locations:
        card["locations"] = _locations(end.locations)
    if end.structured and len(codec.encode(end.structured)) <= CONTENT_CHARS:
        card["rawOutput"] = end.structured
    return card | {"_meta": meta} if meta else card


def _output(end: ev.ToolEnd) -> list[Json]:
    text = end.output_text()
    content = [text_content(markdown.fenced(clip(text, CONTENT_CHARS)))] if text else []
    room = CONTENT_CHARS
    for block in end.output if isinstance(end.output, list) else ():
        match block:
            case {"type": "image", "data": str(data), "mimeType": str(mime_type)}:
                room -= len(data)
                image = {"type": "content", "content": {"type": "image", "data": data, "mimeType": mime_type}}
                content.append(image if room >= 0 else text_content("(a large image)"))
    return content


def _diffs(call: ev.ToolStart | ev.ToolEnd) -> list[Json]:
    diffs = call.diffs or []
    if sum(len(diff.new_text) + len(diff.old_text or "") for diff in diffs) > CONTENT_CHARS:
        return []
    return [{"type": "diff", "path": it.path, "oldText": it.old_text, "newText": it.new_text} for it in diffs]


def _locations(locations: list[Location]) -> list[Json]:
    return [
        {"path": it.path} | ({"line": it.line} if it.line is not None and 0 <= it.line < 2**32 else {})
        for it in locations
    ]
