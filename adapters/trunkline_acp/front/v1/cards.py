"""Tool calls as ACP draws them. No I/O."""

import re
from itertools import islice
from typing import Unpack

from trunkline import markdown
from trunkline.events import union as ev
from trunkline.events.failure import CUT_OFF, FAILURE_KEY
from trunkline.events.parts import Diff, Location
from trunkline.events.record import Json
from trunkline.text import clip, head, one_line, tail, visible
from trunkline.wire import codec
from trunkline_acp.front.v1.card_types import Card, CardLocation, Content, Fields, Meta
from trunkline_acp.protocol import CONTENT_CHARS, FINDING_KEY, RESENT_KEY

_TITLE_CHARS = 160
# An editor draws these above its permission buttons, which must stay in view.
_PREVIEW_CHARS = 2000
_PREVIEW_LINES = 20
# With "erase to the end of the line", which grep and gcc send after each colour.
COLOUR = re.compile(r"\x1b\[(?:[0-9;:]{0,64}m|0?K)")


def text_content(text: str) -> Content:
    return {"type": "content", "content": {"type": "text", "text": text}}


def output_content(text: str) -> Content:
    """Markdown has no colours."""
    return text_content(markdown.fenced(COLOUR.sub("", text)))


def title(text: str) -> str:
    return one_line(text, _TITLE_CHARS) or "(no title)"


def title_of(start: ev.ToolStart) -> str:
    """A hub call reads `server: tool`, as Claude and Codex title theirs."""
    server, name = start.server, start.tool_name
    return title(start.label or (f"{server}: {name.removeprefix(f'{server}__')}" if server else name))


def change(call_id: str, **fields: Unpack[Fields]) -> Card:
    return {"sessionUpdate": "tool_call_update", "toolCallId": call_id, **fields}


def started(start: ev.ToolStart) -> Card:
    card: Card = {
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


def updated(start: ev.ToolStart, update: ev.ToolUpdate) -> Card:
    """`start` has taken the update in."""
    card = started(start) | change(start.tool_call_id)
    del card["status"]
    if not update.diffs:
        card.pop("content", None)
    return card


def awaiting(start: ev.ToolStart, detail: str | None) -> Card:
    """The `toolCall` of a permission request."""
    card = started(start)
    card["status"] = "pending"
    del card["sessionUpdate"]
    if detail:
        card["content"] = [*_diffs(start), text_content(_preview(start, detail))]
    return card


def _preview(start: ev.ToolStart, detail: str) -> str:
    if start.kind == "switch_mode":  # It is a plan, which the model wrote for the user to read.
        return clip(detail, CONTENT_CHARS)
    if start.server and start.args and isinstance(start.args, dict) and detail == codec.to_text(start.args):
        return markdown.fenced(_arguments(start.args))
    return markdown.fenced(_beginning(detail, _PREVIEW_CHARS, _PREVIEW_LINES))


def _beginning(text: str, chars: int, lines: int) -> str:
    return clip(text, len("\n".join(head(text, chars).split("\n")[:lines])))


def _arguments(arguments: Json) -> str:
    """One a line. They share the room, shortest first, so that a long one hides no other."""
    texts = {name: _value(arguments[name]) for name in islice(arguments, _PREVIEW_LINES)}
    chars, lines = _PREVIEW_CHARS, _PREVIEW_LINES
    for place, name in enumerate(sorted(texts, key=lambda it: len(texts[it]))):
        sharers = len(texts) - place
        text = texts[name] = _beginning(texts[name], max(chars // sharers, 80), max(lines // sharers, 1))
        chars, lines = chars - len(text), lines - text.count("\n") - 1
    shown = [_argument(name, text) for name, text in texts.items()]
    hidden = len(arguments) - len(texts)
    return "\n".join([*shown, f"… and {hidden} more arguments"] if hidden else shown)


def _argument(name: str, text: str) -> str:
    """Only a name begins a line, so no value can pass for another argument."""
    label = name if name.isidentifier() else codec.to_text(name)
    gap = "\n" if "\n" in text else " "
    return f"{visible(head(label, 80))}:{gap}{text}".replace("\n", "\n  ")


def _value(value: object) -> str:
    """A text keeps its lines. What cannot be seen is spelt out, as far as it could be shown."""
    is_plain = isinstance(value, str) and value and ("\n" in value or value == value.strip())
    text = str(value) if is_plain else codec.to_text(value)
    start = head(text, _PREVIEW_CHARS)
    return "\n".join(map(visible, start.split("\n"))) + text[len(start) :]


def progressed(progress: ev.ToolProgress) -> Card | None:
    if not progress.output:
        return None
    return change(
        progress.tool_call_id, content=[text_content(markdown.fenced(tail(progress.output, _PREVIEW_CHARS)))]
    )


def ended(start: ev.ToolStart, end: ev.ToolEnd) -> Card:
    content = [text_content(markdown.escaped(attempt.explain_resend())) for attempt in end.resent or ()]
    card = change(end.tool_call_id, status="failed" if end.is_error else "completed", content=content)
    card["title"] = title_of(start)  # A request may have replaced it.
    meta: Meta = {RESENT_KEY: [attempt.to_wire() for attempt in end.resent]} if end.resent else {}
    if end.failure:
        # Zed folds a finished card to its title, and the verdict must not need a click.
        card["title"] += f": {end.failure.headline()}"
        content.append(_explained(end.failure.verdict(), end.failure.detail))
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
    if meta:
        card["_meta"] = meta
    return card


def settled(own_title: str, finding: ev.ToolFinding) -> Card:
    """The verdict stays on the card, below what was found."""
    failure = finding.failure
    content = [
        _explained(finding.explain(), clip(finding.note or "", _PREVIEW_CHARS)),
        *_output(finding),
        _explained(f"At the time: {failure.verdict()}", failure.detail),
    ]
    found = finding.model_dump(include={"ran", "by"}, exclude_none=True)
    return change(
        finding.tool_call_id,
        status="completed" if finding.ran and not finding.is_error else "failed",
        title=f"{own_title}: {finding.headline()}",
        content=content,
        _meta={FAILURE_KEY: failure.to_wire(), FINDING_KEY: found},
    )


def _explained(words: str, quoted: str) -> Content:
    """As one piece of content, since Zed puts a bar under each."""
    text = markdown.escaped(words)
    return text_content(f"{text}\n\n{markdown.fenced(quoted)}" if quoted else text)


def _output(end: ev.ToolEnd | ev.ToolFinding) -> list[Content]:
    text = end.output_text()
    content = [output_content(clip(text, CONTENT_CHARS))] if text else []
    room = CONTENT_CHARS
    for block in end.output if isinstance(end.output, list) else ():
        match block:
            case {"type": "image", "data": str(data), "mimeType": str(mime_type)}:
                room -= len(data)
                image: Content = {
                    "type": "content",
                    "content": {"type": "image", "data": data, "mimeType": mime_type},
                }
                content.append(image if room >= 0 else text_content("(a large image)"))
    return content


def _diffs(call: ev.ToolStart | ev.ToolEnd) -> list[Content]:
    diffs = call.diffs or []
    if sum(len(diff.new_text) + len(diff.old_text or "") for diff in diffs) > CONTENT_CHARS:
        return []
    return [_diff(it) for it in diffs]


def _diff(diff: Diff) -> Content:
    if diff.old_text_unknown:  # In ACP, a diff without old text is a new file.
        return text_content(markdown.written(diff.path, diff.new_text))
    return {"type": "diff", "path": diff.path, "oldText": diff.old_text, "newText": diff.new_text}


def _locations(locations: list[Location]) -> list[CardLocation]:
    return [
        {"path": it.path, "line": it.line}
        if it.line is not None and 0 <= it.line < 2**32
        else {"path": it.path}
        for it in locations
    ]
