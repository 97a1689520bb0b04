"""JSON that changes no value.

orjson is several times faster than the standard library, but it rounds integers past 64 bits and
rejects lone surrogates. Such messages take the slower path.
"""

import json
import math
from typing import Any

import orjson

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_MAYBE_PAST_64_BITS = b"0" * 19


class Malformed(ValueError):
    pass


class TooDeep(Malformed):
    def __init__(self, limit: int) -> None:
        super().__init__(f"the message is nested deeper than {limit} levels (limits.max_nesting)")


def decode(text: bytes, max_nesting: int) -> Any:
    try:
        is_exact = text.translate(_DIGITS_TO_ZERO).find(_MAYBE_PAST_64_BITS) < 0  # `in` is slower.
        value = orjson.loads(text) if is_exact else _decode_slowly(text, max_nesting)
    except orjson.JSONDecodeError:
        value = _decode_slowly(text, max_nesting)
    could_be_too_deep = len(text) > 2 * max_nesting and text.count(b"[") + text.count(b"{") > max_nesting
    if could_be_too_deep and _deeper_than(value, max_nesting):
        raise TooDeep(max_nesting)
    return value


def encode(value: Any, *, sort_keys: bool = False) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort_keys else None)
    except orjson.JSONEncodeError:
        return json.dumps(value, separators=(",", ":"), sort_keys=sort_keys).encode()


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


def _deeper_than(value: Any, limit: int) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(limit):
        level = [
            child
            for container in level
            for child in (container.values() if isinstance(container, dict) else container)
            if isinstance(child, dict | list)
        ]
        if not level:
            return False
    return True
