"""Reads ACP's content blocks, and the content of a tool call. No I/O."""

import re

from msgspec import Struct, field

from trunkline.events.parts import Diff
from trunkline.events.record import Json
from trunkline.interfaces.workspace import Workspace

_ONE_FENCE = re.compile(r"(`{3,})\w*\n(.*)\n\1\n?", re.DOTALL)


class Content(Struct):
    blocks: list[Json] = field(default_factory=list)
    diffs: list[Diff] = field(default_factory=list)
    terminal_id: str | None = None

    @property
    def text(self) -> str:
        return "\n".join(block["text"] for block in self.blocks if block["type"] == "text")

    @property
    def output(self) -> str | list[Json]:
        return self.blocks if any(block["type"] == "image" for block in self.blocks) else self.text


def read_content(items: list[object] | None, workspace: Workspace) -> Content:
    content = Content()
    for item in items or ():
        match item:
            case {"type": "content", "content": {"type": "text", "text": str(text)}}:
                content.blocks.append({"type": "text", "text": _unfenced(text)})
            case {"type": "content", "content": {"type": "image", "data": str(data), "mimeType": str(mime)}}:
                content.blocks.append({"type": "image", "data": data, "mimeType": mime})
            case {"type": "content", "content": block}:
                content.blocks.append({"type": "text", "text": in_words(block)})
            case {"type": "diff", "path": str(path), "newText": str(new), **rest}:
                if isinstance(old := rest.get("oldText"), str):
                    content.diffs.append(workspace.edit(path, old, new))
                else:
                    content.diffs.append(workspace.creation(path, new))
            case {"type": "terminal", "terminalId": str(terminal_id)}:
                content.terminal_id = terminal_id
    return content


def in_words(block: object) -> str:
    match block:
        case {"type": "text", "text": str(text)} | {"resource": {"text": str(text)}}:
            return text
        case {"uri": str(uri)} | {"resource": {"uri": str(uri)}}:
            return uri
    return "[content that is not text]"


def _unfenced(text: str) -> str:
    """An agent fences output for an editor's Markdown, and each front here does that in its own way."""
    whole = _ONE_FENCE.fullmatch(text)
    return whole[2] if whole and whole[1] not in whole[2] else text
