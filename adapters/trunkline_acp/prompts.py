"""Turns an editor's content blocks into a prompt, and back. No I/O."""

from typing import assert_never
from urllib.parse import unquote

from trunkline import markdown
from trunkline.events import commands as cmd
from trunkline.events.record import Json
from trunkline.wire.rpc import INVALID_PARAMS, RpcError
from trunkline_acp import cards, wire


def to_prompt(blocks: list[wire.Block]) -> cmd.Prompt:
    """A mention stays where it was typed, and what it embeds follows the text."""
    words: list[str] = []
    files: list[str] = []
    images: list[cmd.Image] = []
    for previous, block in zip([None, *blocks], blocks, strict=False):
        match block:
            case wire.Text():
                _append(words, block.text, "\n" if isinstance(previous, wire.Text) else " ")
            case wire.Image():
                images.append(cmd.Image(media_type=block.mime_type, data=block.data))
            case wire.Link():
                _append(words, _place(block.uri), " ")
            case wire.Embedded(resource=contents):
                _append(words, _place(contents.uri), " ")
                if contents.text is not None:
                    files.append(f"Contents of {_place(contents.uri)}:\n{markdown.fenced(contents.text)}")
                elif contents.blob and contents.mime_type and contents.mime_type.startswith("image/"):
                    images.append(cmd.Image(media_type=contents.mime_type, data=contents.blob))
                elif not contents.uri.startswith("file:"):  # The engine can open a file for itself.
                    advice = "Save it as a file, and link to that."
                    raise RpcError(
                        INVALID_PARAMS, f"{contents.uri[:200]} is neither text nor an image. {advice}"
                    )
            case _:
                assert_never(block)
    prompt = cmd.Prompt(text="\n\n".join(["".join(words), *files]), attachments=images or None)
    if any(isinstance(block, wire.Link | wire.Embedded) for block in blocks):
        prompt.shown = [_shown(block) for block in blocks if not isinstance(block, wire.Image)]
    return prompt


def to_blocks(prompt: cmd.Prompt) -> list[Json]:
    """The prompt as the user wrote it, but with links in place of embedded files."""
    text = prompt.shown or [{"type": "text", "text": piece} for piece in cards.pieces(prompt.text)]
    return [
        *text,
        *({"type": "image", "data": it.data, "mimeType": it.media_type} for it in prompt.attachments or ()),
    ]


def _shown(block: wire.Text | wire.Link | wire.Embedded) -> Json:
    if isinstance(block, wire.Text):
        return {"type": "text", "text": block.text}
    uri, name = (block.uri, block.name) if isinstance(block, wire.Link) else (block.resource.uri, None)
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
