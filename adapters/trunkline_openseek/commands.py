"""Commands on stdin, decoded with openseek's rules and error texts. What any build takes is taken.

The simulator shares it with the front, so it needs no library.
"""

import base64
import re
from dataclasses import dataclass, field  # noqa: TID251  The simulator has no site-packages.
from typing import Any

Part = dict[str, Any]
Content = str | list[Part]

_MAX_IMAGE_BYTES = 5 * 1024 * 1024
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}


def text_of(content: Content) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if part["type"] == "text")


def decode_content(value: object) -> Content:
    """Check a `content` field. It stays an array only if it holds an image."""
    if isinstance(value, str):
        return value
    if not isinstance(value, list):
        raise ValueError("expected a string or an array of parts")
    parts = [_decode_part(part) for part in value]
    return parts if any(part["type"] == "image" for part in parts) else text_of(parts)


def image_from_url(url: str) -> Part:
    media_type, _, data = url.partition(";base64,")
    if not media_type.startswith("data:"):
        raise ValueError("expected a data URL")
    return {"type": "image", "media_type": media_type.removeprefix("data:"), "data": data}


def _decode_part(part: object) -> Part:
    match part:
        case {"type": "text", "text": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "image", "media_type": str(media_type), "data": str(data)}:
            _check_image(media_type, data)
            return {"type": "image", "media_type": media_type, "data": data}
    raise ValueError("expected a text or image part")


def _check_image(media_type: str, data: str) -> None:
    if media_type not in _SIGNATURES:
        raise ValueError(f"unsupported image type: {media_type}")
    image = base64.b64decode(data, validate=True)
    if base64.b64encode(image).decode() != data:
        raise ValueError("image data is not canonical base64")
    if len(image) > _MAX_IMAGE_BYTES:
        raise ValueError("image is larger than 5 MiB")
    if not re.match(_SIGNATURES[media_type], image):
        raise ValueError(f"image data is not {media_type}")


Json = dict[str, Any]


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


def accept_command(raw: object) -> Command:
    """Decode it, and add the one check that openseek leaves to its serve loop."""
    command = _decode(raw)
    if command.sets_goal and command.is_blank:
        raise CommandError("goal text must not be blank")
    return command


def _decode(raw: object) -> Command:
    if not isinstance(raw, dict) or not isinstance(name := raw.get("command"), str):
        raise CommandError('expected a {"command": ...} object')
    match name:
        case "prompt":
            return Command(name, _content(raw), _submission_id(raw))
        case "steer":
            return _steer(raw)
        case "cancel" | "compact":
            return Command(name)
        case "goal":
            return _goal(raw)
        case "approval":
            approval_id = _string(raw, "id")
            if not isinstance(raw.get("allow"), bool):
                raise CommandError('expected a boolean "allow" field')
            return Command(name, approval_id=approval_id, allow=raw["allow"])
        case "jobs_snapshot" | "job_stop":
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


def _content(raw: Json) -> Content:
    try:
        if "content" in raw:
            return decode_content(raw["content"])
        text, urls = _string(raw, "text"), raw.get("images", [])
        if not isinstance(urls, list) or not all(isinstance(url, str) for url in urls):
            raise CommandError("expected an array of image URLs")
        return decode_content([{"type": "text", "text": text}, *map(image_from_url, urls)])
    except ValueError as error:
        raise CommandError(f"invalid content: {error}") from error


def _steer(raw: Json) -> Command:
    content = _content(raw)
    kind = _string(raw, "kind") if "kind" in raw else "prompt"
    if kind not in ("prompt", "command"):
        raise CommandError(f"unknown steer kind: {kind}")
    return Command("steer", content, _submission_id(raw), steer_kind=kind)


def _goal(raw: Json) -> Command:
    match raw:
        case {"action": "clear"}:
            return Command("goal")
        case {"action": "set", "text": str(text)}:
            return Command("goal", text, sets_goal=True, auto=raw.get("auto") is True)
    raise CommandError('expected {"action": "set", "text": ...} or {"action": "clear"}')
