"""Reading the client's lines."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.openseek_simulator.generations import accept_as
from tests.support.world import PIXEL
from trunkline_openseek.commands import Command, CommandError, accept_command
from trunkline_openseek.front.syntax import explain_syntax_error

JSON = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=5,
)


@pytest.mark.parametrize(
    ("raw", "error"),
    [
        ([7], 'expected a {"command": ...} object'),
        ({"command": "dance"}, "unknown command: dance"),
        ({"command": "steer", "text": 7, "kind": 7}, 'expected a string "text" field'),
        ({"command": "steer", "text": "hi", "kind": "shout"}, "unknown steer kind: shout"),
        ({"command": "prompt", "text": "hi", "submission_id": 7}, 'expected a string "submission_id" field'),
        ({"command": "prompt", "content": 7}, "invalid content: expected a string or an array of parts"),
        ({"command": "approval", "id": "r", "allow": "yes"}, 'expected a boolean "allow" field'),
        ({"command": "goal", "action": "set", "text": "\n"}, "goal text must not be blank"),
        ({"command": "job_stop", "request_id": "r"}, "invalid background job command"),
        (
            {"command": "goal", "action": "pause"},
            'expected {"action": "set", "text": ...} or {"action": "clear"}',
        ),
        ({"command": "prompt", "text": "hi", "images": [7]}, "expected an array of image URLs"),
        ({"command": "prompt", "text": "hi", "images": ["a.png"]}, "invalid content: expected a data URL"),
    ],
)
def test_a_bad_command_gets_openseeks_words(raw, error):
    with pytest.raises(CommandError) as caught:
        accept_command(raw)
    assert str(caught.value) == error


@pytest.mark.parametrize(
    ("line", "shown", "column"),
    [
        ("hello", "h", 0),
        ("[trux]", "x", 4),
        ("[1,]", "]", 3),
        ("[1}", "}", 2),
        ("[01]", "1", 2),
        ("[1.e3]", "e", 3),
        ('{"a" 1}', "1", 5),
        ("{1:2}", "1", 1),
        ('"\\q"', "q", 2),
        ('"\\u00g0"', "g", 5),
        ('"\x01"', "\\u{01}", 1),
        ("[],", ",", 2),
    ],
)
def test_the_first_character_that_is_not_json_is_named(line, shown, column):
    assert explain_syntax_error(line) == f"Invalid character '{shown}' at line 1, column {column}"


@given(JSON)
def test_no_fault_is_found_in_the_beginning_of_json(value):
    text = json.dumps([value])
    assert {explain_syntax_error(text[:end]) for end in range(len(text))} == {"Unexpected end of file"}


def image(data=PIXEL, media_type="image/png"):
    return {"type": "image", "media_type": media_type, "data": data}


@pytest.mark.parametrize(
    ("part", "error"),
    [
        ({"type": "audio"}, "expected a text or image part"),
        (image(media_type="image/bmp"), "unsupported image type: image/bmp"),
        (image(media_type="image/gif"), "image data is not image/gif"),
        (image("QR=="), "image data is not canonical base64"),
        (image(base64.b64encode(bytes(5 * 2**20 + 1)).decode()), "image is larger than 5 MiB"),
    ],
)
def test_a_bad_part_is_named(part, error):
    with pytest.raises(CommandError, match=f"^invalid content: {error}$"):
        accept_command({"command": "prompt", "content": [part]})


def test_each_generation_takes_the_fields_that_it_has():
    prompt = {
        "command": "prompt",
        "text": "hi",
        "submission_id": "s",
        "images": [f"data:image/png;base64,{PIXEL}"],
    }
    assert [accept_as(it, prompt) for it in "ABC"] == [
        Command("prompt", "hi"),
        Command("prompt", "hi", {"submission_id": "s"}),
        Command("prompt", [{"type": "text", "text": "hi"}, image()], {"submission_id": "s"}),
    ]
    assert accept_as("C", {"command": "prompt", "content": "hi"}).text == "hi"
    assert accept_as("A", {"command": "goal", "action": "clear"}) == Command("goal")
