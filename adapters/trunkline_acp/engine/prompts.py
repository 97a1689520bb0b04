"""A prompt or a steer as the content blocks that an agent takes. No I/O."""

from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.prompt_text import unprefixed
from trunkline.events.record import Json
from trunkline_acp.engine.handshake import Agent
from trunkline_acp.protocol import to_blocks


def blocks_for(agent: Agent, said: cmd.Prompt | cmd.Steer) -> tuple[list[Json], list[ev.Event]]:
    """An editor's own blocks if the agent takes them all. Also gives a warning for what is left out."""
    sent = said.acp.get("prompt") if isinstance(said, cmd.Prompt) and said.acp else None
    takes = {"image": agent.takes_images, "audio": agent.takes_audio, "resource": agent.takes_embedded}
    if sent and all(takes.get(block["type"], True) for block in sent):
        note = said.text.removesuffix(unprefixed(said.text))
        return [{"type": "text", "text": note}, *sent] if note else sent, []
    text, warnings = said.text, []
    media = to_blocks(cmd.Prompt(text="", attachments=said.attachments))
    media += [block for block in sent or () if block["type"] == "audio"]
    for kind, plural, stand_in in (("image", "images", "An image"), ("audio", "audio", "A recording")):
        if not takes[kind] and any(block["type"] == kind for block in media):
            warning = f"The agent takes no {plural}, so it got only the text."
            warnings.append(ev.Notice(level="warning", code=f"no_{plural}", text=warning))
            text = text or f"({stand_in} that could not be passed on.)"
    media = [block for block in media if takes[block["type"]]]
    return [{"type": "text", "text": text}, *media] if text else media, [*warnings]


def meta_for(prompt: cmd.Prompt) -> Json:
    """Our trace context goes on from the editor's, and so takes its place."""
    meta = (prompt.acp or {}).get("_meta", {}) | (prompt.trace or {})
    return {"_meta": meta} if meta else {}
