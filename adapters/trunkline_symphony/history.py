"""Turns a stored transcript into the events that its runs gave live. No I/O.

A transcript holds Symphony's events, less all text, and between them the model's messages. A step's messages
are written after its tools have run, and a compaction writes earlier ones again. So the events give the
order, and a step's text is the last assistant message before its checkpoint.
"""

from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec import Struct

from trunkline.events import union as ev
from trunkline.events.commands import Image, Prompt
from trunkline.events.prompt_text import unprefixed
from trunkline.events.record import Json
from trunkline.interfaces.workspace import Workspace
from trunkline_symphony import wire
from trunkline_symphony.calls import Calls
from trunkline_symphony.translate import Translator

_UNFINISHED = "Symphony's transcript ends before this run does."
_ONLY_LIVE = wire.QuestionAsked | wire.ModelRetryScheduled | wire.CompactionStarted


class Transcript(Struct, frozen=True):
    entries: Iterable[Json]
    image: Callable[[str], str | None]
    """From a stored reference to base64."""
    child: Callable[[str], Iterable[Json]]
    """A subagent's entries, by its session id."""


def replay(transcript: Transcript, cwd: Path, max_nesting: int) -> list[ev.Event]:
    calls = Calls(Workspace(cwd, is_live=False), max_nesting, lambda tool: False, lambda request, value: None)
    translator = Translator(calls)
    events: list[ev.Event] = []
    for frame in _frames(transcript.entries, transcript):
        if isinstance(frame, ev.RunStart):
            events += _cut_off(translator)
            events.append(frame)
        elif isinstance(frame, ev.Compacted):
            if not translator.run_has_started:  # Inside a run, its own event reports it.
                events.append(frame)
        elif translator.run_has_started or isinstance(frame, wire.RunStarted):
            events += translator.translate(frame)
            if isinstance(frame, wire.RunEnding) and frame.parent_id is None:
                events += translator.translate(wire.Done(status="completed"))
    return events + _cut_off(translator)


def _cut_off(translator: Translator) -> list[ev.Event]:
    was_open = translator.run_has_started
    translator.forget_run()
    return [ev.failed("unfinished", _UNFINISHED)] if was_open else []


def _frames(
    entries: Iterable[Json], root: Transcript | None
) -> list[wire.AnyPayload | ev.RunStart | ev.Compacted]:
    """`root` is None for a subagent's entries."""
    frames: list[wire.AnyPayload | ev.RunStart | ev.Compacted] = []
    prompt: Prompt | None = None
    step_text: wire.TextDelta | None = None
    said = ""
    for entry in entries:
        match entry:
            case {"type": "message", "role": "user", "content": content} if prompt and root:
                # Unlike the event's, this text has no stand-in for each image.
                prompt.text = unprefixed(wire.text_of(content))
                prompt.attachments = _images(content, root) or None
            case {"type": "message", "role": "assistant", "content": content}:
                said = wire.text_of(content)
            case {"type": "checkpoint"} if step_text:
                step_text.delta, step_text = said, None
            case {"type": "compaction"} if root:
                frames.append(ev.Compacted(trigger="manual"))
            case {"type": "turn_started"}:
                prompt = step_text = None
            case {"type": str(name), "payload": dict(body)}:
                payload = wire.read({"type": "event", "event": name, "payload": body})
                if not isinstance(payload, wire.AnyPayload) or isinstance(payload, _ONLY_LIVE):
                    continue
                if isinstance(payload, wire.RunStarted) and root:
                    prompt, step_text = Prompt(text=unprefixed(wire.text_of(body.get("prompt")))), None
                    frames.append(ev.RunStart(cause="prompt", prompt=prompt))
                elif isinstance(payload, wire.TurnCompleted):
                    said = ""
                    step_text = wire.TextDelta(
                        delta="", agent_id=payload.agent_id, parent_id=payload.parent_id
                    )
                    frames.append(step_text)
                frames.append(payload)
                if isinstance(payload, wire.AgentSpawned) and root:
                    frames += _frames(root.child(str(body.get("child_session_id"))), None)
    return [frame for frame in frames if not isinstance(frame, wire.TextDelta) or frame.delta]


def _images(content: object, transcript: Transcript) -> list[Image]:
    images = []
    for part in content if isinstance(content, list) else ():
        match part:
            case {"type": "image", "media_type": str(media_type), "archive_path": str(reference)}:
                if data := transcript.image(reference):
                    images.append(Image(media_type=media_type, data=data))
    return images
