"""The codec, the line splitter, and finding the id of a message that cannot be parsed."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trunkline.wire import codec
from trunkline.wire.envelope import outer_members
from trunkline.wire.lines import LineSplitter, Oversized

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


@given(values, st.permutations(["jsonrpc", "id", "result"]), st.sampled_from([(",", ":"), (", ", ": ")]))
def test_the_outer_id_is_found_and_an_inner_one_never_is(payload, order, separators):
    fields = {"jsonrpc": "2.0", "id": 5, "result": {"id": 6, "pad": "x" * 600, "last": payload}}
    for keys, expected in ((order, 5), ([key for key in order if key != "id"], None)):
        text = json.dumps({key: fields[key] for key in keys}, separators=separators).encode()
        assert outer_members(text[:256], text[-256:]).get("id") == expected
