"""Commands on stdin, decoded with openseek's rules and error texts."""

from dataclasses import dataclass, field

from .content import Content, decode_content, image_from_url
from .jsonl import Json


class CommandError(Exception):
    """The text of a `command_error` event."""


@dataclass(frozen=True)
class Command:
    name: str
    # What a prompt or steer says, or the goal to set. Empty for a goal that is being cleared.
    content: Content = ""
    # `submission_id` or a job command's ids: passed on untouched, and only if given.
    ids: Json = field(default_factory=dict)
    steer_kind: str = "prompt"
    auto: bool = False
    approval_id: str = ""
    allow: bool = False


def decode_command(raw: object, generation: str) -> Command:
    if not isinstance(raw, dict) or not isinstance(name := raw.get("command"), str):
        raise CommandError('expected a {"command": ...} object')
    match name:
        case "prompt":
            return Command(name, _content(raw, generation), _submission_id(raw) if generation != "A" else {})
        case "steer":
            return _steer(raw, generation)
        case "cancel" | "compact":
            return Command(name)
        case "goal":
            return _goal(raw)
        case "approval" if generation != "A":
            approval_id = _string(raw, "id")
            if not isinstance(raw.get("allow"), bool):
                raise CommandError('expected a boolean "allow" field')
            return Command(name, approval_id=approval_id, allow=raw["allow"])
        case "jobs_snapshot" | "job_stop" if generation == "C":
            keys = ["request_id", "generation", "job_id"] if name == "job_stop" else ["request_id"]
            if not all(isinstance(raw.get(key), str) for key in keys):
                raise CommandError("invalid background job command")
            return Command(name, ids={key: raw[key] for key in keys})
    raise CommandError(f"unknown command: {name}")


def _string(raw: Json, key: str) -> str:
    if not isinstance(value := raw.get(key), str):
        raise CommandError(f'expected a string "{key}" field')
    return value


def _submission_id(raw: Json) -> Json:
    return {"submission_id": _string(raw, "submission_id")} if "submission_id" in raw else {}


def _content(raw: Json, generation: str) -> Content:
    if generation != "C":
        return _string(raw, "text")
    try:
        if "content" in raw:
            return decode_content(raw["content"])
        text, urls = _string(raw, "text"), raw.get("images", [])
        if not isinstance(urls, list) or not all(isinstance(url, str) for url in urls):
            raise CommandError("expected an array of image URLs")
        return decode_content([{"type": "text", "text": text}, *map(image_from_url, urls)])
    except ValueError as error:
        raise CommandError(f"invalid content: {error}") from error


def _steer(raw: Json, generation: str) -> Command:
    content = _content(raw, generation)
    kind = _string(raw, "kind") if "kind" in raw else "prompt"
    if kind != "prompt" and (kind != "command" or generation == "C"):
        raise CommandError(f"unknown steer kind: {kind}")
    return Command("steer", content, _submission_id(raw) if generation == "C" else {}, steer_kind=kind)


def _goal(raw: Json) -> Command:
    match raw:
        case {"action": "clear"}:
            return Command("goal")
        case {"action": "set", "text": str(text)}:
            if not text.strip():
                raise CommandError("goal text must not be blank")
            return Command("goal", text, auto=raw.get("auto") is True)
    raise CommandError('expected {"action": "set", "text": ...} or {"action": "clear"}')
