"""Commands on stdin, decoded with openseek's rules and error texts.

The simulator shares it with the front, so it needs no library.
"""

from dataclasses import dataclass, field
from typing import Any

from trunkline_openseek.content import Content, decode_content, image_from_url, text_of

Json = dict[str, Any]


class CommandError(Exception):
    """The text of a `command_error` event."""


@dataclass(frozen=True)
class Dialect:
    """Which commands and fields a build takes."""

    has_approvals: bool = True
    """And a prompt's `submission_id`, which came with them."""
    has_content: bool = True
    """And the job commands, and a steer's `submission_id`."""
    has_command_steers: bool = True


GENERATIONS = {
    "A": Dialect(has_approvals=False, has_content=False),
    "B": Dialect(has_content=False),
    "C": Dialect(has_command_steers=False),
}


@dataclass(frozen=True)
class Command:
    name: str
    # What a prompt or steer says, or the goal to set. Empty for a goal that is being cleared.
    content: Content = ""
    # `submission_id` or a job command's ids: passed on untouched, and only if given.
    ids: Json = field(default_factory=dict)
    steer_kind: str = "prompt"
    sets_goal: bool = False
    auto: bool = False
    approval_id: str = ""
    allow: bool = False

    @property
    def text(self) -> str:
        return text_of(self.content)

    @property
    def is_blank(self) -> bool:
        return isinstance(self.content, str) and not self.content.strip()


def accept_command(raw: object, dialect: Dialect) -> Command:
    """Decode it, and add the one check that openseek leaves to its serve loop."""
    command = _decode(raw, dialect)
    if command.sets_goal and command.is_blank:
        raise CommandError("goal text must not be blank")
    return command


def _decode(raw: object, dialect: Dialect) -> Command:
    if not isinstance(raw, dict) or not isinstance(name := raw.get("command"), str):
        raise CommandError('expected a {"command": ...} object')
    match name:
        case "prompt":
            return Command(name, _content(raw, dialect), _submission_id(raw) if dialect.has_approvals else {})
        case "steer":
            return _steer(raw, dialect)
        case "cancel" | "compact":
            return Command(name)
        case "goal":
            return _goal(raw)
        case "approval" if dialect.has_approvals:
            approval_id = _string(raw, "id")
            if not isinstance(raw.get("allow"), bool):
                raise CommandError('expected a boolean "allow" field')
            return Command(name, approval_id=approval_id, allow=raw["allow"])
        case "jobs_snapshot" | "job_stop" if dialect.has_content:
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


def _content(raw: Json, dialect: Dialect) -> Content:
    if not dialect.has_content:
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


def _steer(raw: Json, dialect: Dialect) -> Command:
    content = _content(raw, dialect)
    kind = _string(raw, "kind") if "kind" in raw else "prompt"
    if kind != "prompt" and not (kind == "command" and dialect.has_command_steers):
        raise CommandError(f"unknown steer kind: {kind}")
    return Command("steer", content, _submission_id(raw) if dialect.has_content else {}, steer_kind=kind)


def _goal(raw: Json) -> Command:
    match raw:
        case {"action": "clear"}:
            return Command("goal")
        case {"action": "set", "text": str(text)}:
            return Command("goal", text, sets_goal=True, auto=raw.get("auto") is True)
    raise CommandError('expected {"action": "set", "text": ...} or {"action": "clear"}')
