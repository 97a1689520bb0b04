"""The headers that mirror a modern request's body."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trunkline_mcp.headers import decode_value, encode_value, header_flaw, name_of, param_headers


def mirrored(name, kind="string"):
    return {"type": kind, "x-mcp-header": name}


def having(**properties):
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize(
    ("text", "header"),
    [
        ("us west-1", "us west-1"),
        ("", ""),
        ("Hello, 世界", "=?base64?SGVsbG8sIOS4lueVjA==?="),
        (" padded ", "=?base64?IHBhZGRlZCA=?="),
        ("line1\nline2", "=?base64?bGluZTEKbGluZTI=?="),
        ("=?base64?literal?=", "=?base64?PT9iYXNlNjQ/bGl0ZXJhbD89?="),
    ],
)
def test_values_are_encoded_as_the_specification_shows(text, header):
    assert (encode_value(text), decode_value(header)) == (header, text)


@given(st.text(st.characters()))
def test_any_text_survives(text):
    assert decode_value(encode_value(text)) == text


@pytest.mark.parametrize("header", ["=?base64?SGVsbG8?=", "=?base64?S!!!?=", "=?base64?/w==?=", "é", "a\x00"])
def test_a_malformed_value_is_refused(header):
    with pytest.raises(ValueError):
        decode_value(header)


def test_only_three_methods_have_a_name():
    methods = ["tools/call", "prompts/get", "resources/read", "tools/list"]
    assert [name_of(method, {"name": "n", "uri": "u"}) for method in methods] == ["n", "n", "u", None]


def test_arguments_that_are_present_are_mirrored():
    schema = having(
        on=mirrored("On", "boolean"),
        count=mirrored("Count", "integer"),
        where=having(city=mirrored("City")),
        null=mirrored("Null", ["string", "null"]),
        absent=mirrored("Absent"),
        **{"x-mcp-header": {"default": {"x-mcp-header": "only a value"}}},
    )
    assert header_flaw(schema) is None
    assert param_headers(schema, {"on": False, "count": 42.0, "where": {"city": "é"}, "null": None}) == {
        "Mcp-Param-On": "false",
        "Mcp-Param-Count": "42",
        "Mcp-Param-City": "=?base64?w6k=?=",
    }


@pytest.mark.parametrize(
    ("schema", "flaw"),
    [
        *((having(a=mirrored(name)), "not a legal header name") for name in ("", "A B", "é", "A\n", 1)),
        *((having(a=mirrored("A", kind)), "not a string") for kind in ("number", "object", "null", None)),
        (having(a=mirrored("Key"), b=having(c=mirrored("KEY"))), "used twice"),
        (mirrored("Root"), "reached through"),
        (having(a={"items": mirrored("A")}), "reached through"),
        ({"anyOf": [having(a=mirrored("A"))]}, "reached through"),
        ({"$defs": {"default": mirrored("A")}}, "reached through"),
    ],
)
def test_an_invalid_annotation_is_explained(schema, flaw):
    assert flaw in header_flaw(schema)
