"""What a user says: a string, or in generation C an array of text and image parts."""

import base64
import re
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
