"""Tells whether JSON is nested too deep: from its text, or from its value."""

from itertools import accumulate
from typing import Any

import orjson

_CHUNK_BYTES = 64 * 1024
_LITTLE_ROOM = 32
_BLOCK = 1024
_DOWN, _UP = b"\x01", b"\xff"  # As signed bytes, 1 and -1.
_TO_STEPS = bytes.maketrans(b"[{]}", _DOWN * 2 + _UP * 2)
_THE_REST = bytes(set(range(256)) - set(b'[{]}"'))


def text_is_deeper(text: bytes, limit: int) -> bool:
    """In linear time, and without building anything. It stops where the limit is passed."""
    start = depth = in_string = 0
    while start < len(text):
        chunk = text[start : start + _CHUNK_BYTES]
        start += _CHUNK_BYTES
        if in_string and _is_all_string(chunk):
            continue
        if b"\\" in chunk:
            chunk = chunk.replace(b"\\\\", b"").replace(b'\\"', b"")
            start += chunk.endswith(b"\\")  # What it escapes is in the next chunk.
        # Dropping two quotes in a row changes no bracket's side, and leaves few pieces.
        pieces = chunk.translate(_TO_STEPS, _THE_REST).replace(b'""', b"").split(b'"')
        depth = _descend(b"".join(pieces[in_string::2]), depth, limit)
        if depth > limit:
            return True
        in_string = (in_string + len(pieces) - 1) % 2
    return False


def value_is_deeper(value: Any, limit: int) -> bool:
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


def _is_all_string(chunk: bytes) -> bool:
    """Most large messages are one long string, and the parser passes over that fastest."""
    try:
        orjson.loads(b'"%s"' % chunk)
    except orjson.JSONDecodeError:
        return False
    return True


def _descend(steps: bytes, depth: int, limit: int) -> int:
    """The depth after `steps`, or one past the limit if they go there."""
    start = 0
    while start < len(steps):
        room = limit - depth
        # A block no longer than the room cannot pass the limit, so it only has to be counted.
        block = steps[start : start + (room if room >= _LITTLE_ROOM else _BLOCK)]
        if room < _LITTLE_ROOM and max(accumulate(memoryview(block).cast("b"))) > room:
            return limit + 1
        depth += 2 * block.count(_DOWN) - len(block)
        start += len(block)
    return depth
