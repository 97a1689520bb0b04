"""JSON that changes no value.

msgspec reads it, since orjson would round integers past 64 bits. orjson writes it, and stored digests depend
on how. Messages with what either rejects, such as a lone surrogate, take the standard library's path.
"""

import json
import logging
import math
from datetime import UTC, datetime
from typing import Any

import msgspec
import orjson

from trunkline.text import well_formed
from trunkline.wire.nesting import text_is_deeper, value_is_deeper

log = logging.getLogger(__name__)

_COSTLY_TO_BUILD_BYTES = 1024 * 1024


class Malformed(ValueError):
    pass


class TooDeep(Malformed):
    def __init__(self, limit: int) -> None:
        super().__init__(f"the message is nested deeper than {limit} levels (limits.max_nesting)")


class Utf8Check:
    """`decode` reads bad bytes as Node does. This says so, once for each sender."""

    def __init__(self, sender: str) -> None:
        self._sender = sender
        self._has_warned = False

    def __call__(self, text: bytes) -> None:
        if self._has_warned or text.isascii():
            return
        try:
            text.decode()
        except UnicodeDecodeError:
            self._has_warned = True
            log.warning("%s sent bytes that are not valid UTF-8. They are passed on as U+FFFD.", self._sender)


def decode(text: bytes, max_nesting: int) -> Any:
    is_large = len(text) > _COSTLY_TO_BUILD_BYTES
    if is_large and text_is_deeper(text, max_nesting):
        raise TooDeep(max_nesting)
    try:
        value = msgspec.json.decode(text)
    except (ValueError, RecursionError):
        value = _decode_slowly(text, max_nesting)
    if is_large or len(text) <= 2 * max_nesting:
        return value
    if text.count(b"[") + text.count(b"{") > max_nesting and value_is_deeper(value, max_nesting):
        raise TooDeep(max_nesting)
    return value


def encode(value: Any, *, sort_keys: bool = False) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort_keys else None)
    except orjson.JSONEncodeError:
        return json.dumps(value, separators=(",", ":"), sort_keys=sort_keys).encode()


def encode_message(value: Any) -> bytes:
    """Some peers take U+2028 and U+2029 for line ends, so servers escape them, and orjson would not."""
    if (text := encode(value)).isascii():
        return text
    return text.replace(b"\xe2\x80\xa8", rb"\u2028").replace(b"\xe2\x80\xa9", rb"\u2029")


def encode_for_engine(value: Any) -> bytes:
    """The one exception: a lone surrogate becomes U+FFFD, since engines abort on half an emoji."""
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return well_formed(json.dumps(value, separators=(",", ":"), ensure_ascii=False)).encode()


def to_text(value: Any) -> str:
    return encode(value).decode()


def _decode_slowly(text: bytes, max_nesting: int) -> Any:
    try:
        return json.loads(text.decode(errors="replace"), parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise TooDeep(max_nesting) from None
    except ValueError as error:
        raise Malformed(f"not JSON: {error}") from None


def _finite(text: str) -> float:
    """Any other would be written as null."""
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is not a finite number")
    return number


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
