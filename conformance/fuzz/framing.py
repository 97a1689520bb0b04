"""The line splitter, the codec and the envelope reader, against plain models of each."""

import json
import math
import zlib
from typing import Any

from trunkline.wire import codec
from trunkline.wire.lines import EDGE_BYTES, LineSplitter, Oversized, outer_members

MAX_BYTES = 600
MAX_NESTING = 6
SEEDS = [
    b'{"jsonrpc":"2.0","id":7,"method":"ping","params":{"id":8,"a":[1.5e300,null,true]}}\n\n[]',
    b'{ "result" : {"id":"inner","text":"\\",\\"id\\":9}"} , "id" : "outer" }\r\n',
    b'[18446744073709551616,-9223372036854775809,0.1234567890123456789012,-0,"\\ud83d","\xe2\x80\xa8\xff"]',
    b'[[[[[[1]]]]]]\n{"a":[[[[[{"b":"[[["}]]]]]}\nNaN',
    b'{"id":1,"result":"%s","event":"x"}\n"%s"' % (b"x" * MAX_BYTES, b"y" * (MAX_BYTES - 2)),
]


def check(data: bytes) -> None:
    _check_splitting(data)
    for line in data.split(b"\n"):
        _check_codec(line)
        _check_envelope(line)


def pieces(data: bytes) -> list[bytes]:
    """The stream, cut at places that depend on its content."""
    step = 1 + len(data) // 40 + zlib.crc32(data) % 61
    return [data[start : start + step] for start in range(0, len(data), step)]


def depth(value: Any) -> int:
    children = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth, children), default=0) if isinstance(value, dict | list) else 0


def _check_splitting(data: bytes) -> None:
    splitter = LineSplitter(MAX_BYTES)
    found = [line for piece in pieces(data) for line in splitter.feed(piece)] + splitter.finish()
    assert found == [
        line
        if len(line) <= MAX_BYTES
        else Oversized(line[:EDGE_BYTES], line[-EDGE_BYTES:], len(line), MAX_BYTES)
        for line in (data.removesuffix(b"\n").split(b"\n") if data else [])
    ]


def _check_codec(line: bytes) -> None:
    try:
        expected = _strict(line)
        is_acceptable = depth(expected) <= MAX_NESTING
    except (ValueError, RecursionError):
        expected, is_acceptable = None, False
    try:
        value = codec.decode(line, MAX_NESTING)
    except codec.Malformed:
        assert not is_acceptable
        return
    assert is_acceptable
    assert repr(value) == repr(expected)
    encoded = codec.encode(value)
    assert b"\n" not in encoded
    assert repr(_strict(encoded)) == repr(value)


def _check_envelope(line: bytes) -> None:
    edge = 1 + zlib.crc32(line) % EDGE_BYTES
    found = outer_members(line[:edge], line[-edge:])
    try:
        members = json.loads(line.decode(errors="replace"), object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        return
    assert all(member in members for member in found.items()) if isinstance(members, tuple) else not found


def _strict(line: bytes) -> Any:
    def finite(text: str) -> float:
        if not math.isfinite(float(text)):
            raise ValueError(text)
        return float(text)

    return json.loads(line.decode(errors="replace"), parse_float=finite, parse_constant=finite)
