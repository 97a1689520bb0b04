"""An editor's content blocks, and the prompt that they make. No I/O."""

from collections.abc import Callable
from typing import Literal, assert_never
from urllib.parse import unquote

from trunkline import markdown
from trunkline.events import commands as cmd
from trunkline.events.record import Json
from trunkline.events.validated import Record
from trunkline.text import head
from trunkline.wire.rpc import INVALID_PARAMS, RpcError


class Text(Record):
    type: Literal["text"]
    text: str


class Image(Record):
    type: Literal["image"]
    data: str
    mime_type: str


class Audio(Record):
    type: Literal["audio"]
    data: str
    mime_type: str


class Link(Record):
    type: Literal["resource_link"]
    uri: str
    name: str | None = None


class Contents(Record):
    uri: str
    mime_type: str | None = None
    text: str | None = None
    blob: str | None = None


class Embedded(Record):
    type: Literal["resource"]
    resource: Contents


Block = Text | Image | Audio | Link | Embedded


def to_prompt(
    blocks: list[Block], agent_takes: Callable[[str], bool] = lambda capability: False
) -> cmd.Prompt:
    """A mention stays where it was typed, and what it embeds follows the text.

    What has no such form is refused, unless the engine is an agent that will get the blocks themselves.
    """
    words: list[str] = []
    files: list[str] = []
    images: list[cmd.Image] = []
    for previous, block in zip([None, *blocks], blocks, strict=False):
        match block:
            case Text():
                _append(words, block.text, "\n" if isinstance(previous, Text) else " ")
            case Image():
                images.append(cmd.Image(media_type=block.mime_type, data=block.data))
            case Audio():
                if not agent_takes("audio"):
                    raise RpcError(INVALID_PARAMS, "The engine takes no audio. Send text in its place.")
            case Link():
                _append(words, _place(block.uri), " ")
            case Embedded(resource=contents):
                _append(words, _place(contents.uri), " ")
                if contents.text is not None:
                    files.append(f"Contents of {_place(contents.uri)}:\n{markdown.fenced(contents.text)}")
                elif contents.blob and contents.mime_type and contents.mime_type.startswith("image/"):
                    images.append(cmd.Image(media_type=contents.mime_type, data=contents.blob))
                # The engine can open a file for itself.
                elif not (contents.uri.startswith("file:") or agent_takes("embeddedContext")):
                    advice = "Save it as a file, and link to that."
                    raise RpcError(
                        INVALID_PARAMS, f"{head(contents.uri, 200)} is neither text nor an image. {advice}"
                    )
            case _:
                assert_never(block)
    prompt = cmd.Prompt(text="\n\n".join(["".join(words), *files]), attachments=images or None)
    if any(isinstance(block, Audio | Link | Embedded) for block in blocks):
        prompt.shown = [_shown(block) for block in blocks if not isinstance(block, Image)]
    return prompt


def _shown(block: Text | Audio | Link | Embedded) -> Json:
    if isinstance(block, Audio):
        return block.to_wire()
    if isinstance(block, Text):
        return {"type": "text", "text": block.text}
    uri, name = (block.uri, block.name) if isinstance(block, Link) else (block.resource.uri, None)
    return {"type": "resource_link", "uri": uri, "name": name or _place(uri).rpartition("/")[2] or uri}


def _append(words: list[str], more: str, separator: str) -> None:
    if words and more and not words[-1][-1].isspace() and not more[0].isspace():
        words.append(separator)
    if more:
        words.append(more)


def _place(uri: str) -> str:
    """A local file's path, with any `#L3:9` kept, or else the URI as it is."""
    for prefix in ("file://localhost/", "file:///"):
        if uri.startswith(prefix):
            address, mark, fragment = uri.removeprefix(prefix).partition("#")
            return f"/{unquote(address.partition('?')[0])}{mark}{fragment}"
    return uri
