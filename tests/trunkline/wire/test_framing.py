"""The codec, the line splitter, and finding the id of a message that cannot be parsed."""

import asyncio
import json
import sys
import tracemalloc
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trunkline.wire import codec, nesting, rpc
from trunkline.wire.lines import LineSplitter, Oversized, outer_members
from trunkline.wire.posix.process import Child

texts = st.text() | st.sampled_from(["\ud83d", "a\udc00", "\u2028", '","id":9}'])
scalars = (
    st.none()
    | st.booleans()
    | st.integers(-(2**80), 2**80)
    | st.floats(allow_nan=False, allow_infinity=False)
)
values = st.recursive(
    scalars | texts,
    lambda inner: st.lists(inner) | st.dictionaries(texts | st.just("id"), inner),
    max_leaves=8,
)


@given(values)
def test_every_value_survives_the_codec_both_ways(value):
    encoded = codec.encode(value)
    assert b"\n" not in encoded
    assert repr(json.loads(encoded)) == repr(codec.decode(json.dumps(value).encode(), 200)) == repr(value)


@pytest.mark.parametrize("number", [2**63, 2**64, -(2**63) - 1])
def test_integers_at_the_edge_of_64_bits_stay_exact(number):
    assert repr(codec.decode(str(number).encode(), 200)) == repr(number)


@pytest.mark.parametrize(
    "text", [b"NaN", b'{"a":Infinity}', b"{", b"\xff", b"9" * 5000], ids=lambda text: repr(text[:9])
)
def test_what_is_not_json_is_refused(text):
    with pytest.raises(codec.Malformed):
        codec.decode(text, 200)


def test_nesting_is_taken_up_to_the_limit():
    assert codec.decode(b"[" * 200 + b"]" * 200, 200)
    assert len(codec.decode(b"[" + b"[]," * 500 + b'"[[[["]', 200)) == 501
    for depth in (201, 100_000):
        with pytest.raises(codec.TooDeep, match="max_nesting"):
            codec.decode(b"[" * depth + b"]" * depth, 200)


@given(
    st.recursive(
        st.text('[]{}"\\a\n'),
        lambda it: st.lists(it, max_size=3) | st.dictionaries(st.text('[}"\\'), it, max_size=3),
        max_leaves=20,
    ),
    st.sampled_from([0, 60]),
    st.integers(1, 90),
)
def test_text_and_value_agree_on_the_depth_however_the_text_is_cut(value, wrappers, chunk):
    for _ in range(wrappers + 1):
        value = [[], value]
    depth = next(it for it in range(1, 999) if not nesting.value_is_deeper(value, it))
    with patch.object(nesting, "_CHUNK_BYTES", chunk):
        found = [nesting.text_is_deeper(json.dumps(value).encode(), it) for it in (depth - 1, depth)]
    assert found == [True, False]


def test_a_large_message_that_is_too_deep_is_refused_unbuilt():
    wide = b"[" + b"[]," * 700_000
    text = wide + b"[" * 200 + b"]" * 201
    tracemalloc.start()
    try:
        with pytest.raises(codec.TooDeep):
            codec.decode(text, 200)
        assert tracemalloc.get_traced_memory()[1] < len(text)
    finally:
        tracemalloc.stop()
    assert codec.decode(b'["' + b"[" * 2**20 + b'",' + b"[" * 199 + b"]" * 200, 200)


async def test_bad_utf8_from_a_child_is_passed_on_and_logged_once(tmp_path, caplog):
    lines = []
    program = r"""import os; os.write(1, b'["\xc3\xa9"]\n["caf\xe9"]\n["\xf0\x9f\x98 \xed\xa0\x80"]\n')"""
    child = Child([sys.executable, "-ISc", program], tmp_path, {}, 1024, lines.append, role="server")
    await asyncio.wait_for(child.stdout.closed.wait(), 30)
    await child.stop()
    assert [codec.decode(it, 9)[0] for it in lines] == ["é", "caf\ufffd", "\ufffd \ufffd\ufffd\ufffd"]
    assert [(it.startswith("the server"), "UTF-8" in it) for it in caplog.messages] == [(True, True)]


@settings(max_examples=60)
@given(st.lists(st.integers(0, 1300), max_size=5), st.integers(1, 700))
def test_lines_are_the_same_however_the_stream_is_cut(sizes, step):
    lines = [bytes(32 + place % 200 for place in range(size)) for size in [*sizes, 1024, 1025]]
    stream, splitter = b"\n".join(lines), LineSplitter(1024)
    found = [
        line for start in range(0, len(stream), step) for line in splitter.feed(stream[start : start + step])
    ]
    expected = [
        line if len(line) <= 1024 else Oversized(line[:256], line[-256:], len(line), 1024) for line in lines
    ]
    assert found + splitter.finish() == expected


@settings(max_examples=60)
@given(values, st.permutations(["jsonrpc", "id", "result"]), st.sampled_from([(",", ":"), (", ", ": ")]))
def test_the_outer_id_is_found_and_an_inner_one_never_is(payload, order, separators):
    fields = {"jsonrpc": "2.0", "id": 5, "result": {"id": 6, "pad": "x" * 600, "last": payload}}
    for keys, expected in ((order, 5), ([key for key in order if key != "id"], None)):
        text = json.dumps({key: fields[key] for key in keys}, separators=separators).encode()
        assert outer_members(text[:256], text[-256:]).get("id") == expected


def test_separators_that_some_clients_take_for_line_ends_are_escaped():
    written = []
    rpc.Peer(SimpleNamespace(write=written.append), None, 10).send({"é": "a\u2028b\u2029"})
    assert written == [r'{"é":"a\u2028b\u2029"}'.encode()]
