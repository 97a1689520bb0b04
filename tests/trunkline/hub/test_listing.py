"""What a listed item is repaired to, and what an input schema is rewritten to."""

import json

import pytest
from jsonschema import Draft202012Validator

from tests.support.world import tool
from trunkline.hub.listing.items import repaired_item, repaired_tool
from trunkline.hub.listing.providers import rewrite
from trunkline.hub.servers.tool_list import Listing

DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def holding(**properties):
    return {"type": "object", "properties": properties}


def test_a_sound_tool_is_the_same_object_with_its_unknown_fields():
    schema = holding(id={"$ref": "#/$defs/a~1b"}, const={"pattern": r"^[(?!\[]\\1$"}) | {
        "$defs": {"a/b": TEXT}
    }
    sound = tool("t", inputSchema=schema, outputSchema=schema, vendor=None, annotations={"own": None})
    repaired, notes = repaired_tool(sound)
    assert (repaired is sound, notes, rewrite(schema)) == (True, [], None)


@pytest.mark.parametrize(
    ("sent", "listed"),
    [
        ({"description": None, "title": 3, "_meta": [], "icons": None, "outputSchema": None}, {}),
        ({"inputSchema": None}, {}),
        ({"inputSchema": {"type": "string", "properties": [], "required": None}}, {}),
        ({"inputSchema": holding(a=True, b="string")}, {"inputSchema": holding(a={}, b=TEXT)}),
        ({"annotations": {"readOnlyHint": "true", "title": "T"}}, {"annotations": {"title": "T"}}),
        ({"description": "cut \ud83d"}, {"description": "cut \ufffd"}),
    ],
)
def test_a_bad_field_is_repaired_and_named(sent, listed):
    repaired, notes = repaired_tool(tool("t") | sent)
    assert repaired == tool("t") | listed
    assert {note.split()[1] for note in notes} == set(sent)


@pytest.mark.parametrize(
    ("inner", "cause"),
    [
        ({"$ref": "#/$defs/ScreenInstance"}, "ScreenInstance"),
        ({"$ref": "#/properties/a"}, "leads to no schema"),
        ({"$ref": "https://example.com/a.json"}, "leads to no schema"),
        ({"pattern": "(?P<year>.)"}, "JavaScript"),
        ({"pattern": r"\_"}, "JavaScript"),
        ({"pattern": r"\b+"}, "JavaScript"),
        ({"items": [TEXT]}, "items"),
        ({"nullable": True}, "nullable"),
        ({"type": "int"}, "type"),
        (holding(type="string"), "properties"),
    ],
)
def test_an_output_schema_that_would_not_compile_is_left_out(inner, cause):
    repaired, [note] = repaired_tool(tool("t", outputSchema=holding(a=inner)))
    assert (repaired, cause in note) == (tool("t"), True)


def test_an_output_schema_that_means_the_same_in_2020_12_names_no_older_dialect():
    schema = holding(
        a={"pattern": r"^\p{L}(?!x)$"}, dependencies={"$ref": "#/properties/a", "description": "The same."}
    )
    assert repaired_tool(tool("t", outputSchema=schema | DRAFT_7)) == (tool("t", outputSchema=schema), [])
    current = tool("t", outputSchema=schema | {"$schema": "https://json-schema.org/draft/2020-12/schema"})
    assert repaired_tool(current) == (current, [])


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (DRAFT_7 | holding(a={"dependencies": {"b": ["c"]}}), '"dependencies"'),
        (DRAFT_7 | holding(a=TEXT, b={"$ref": "#/properties/a", "maxLength": 1}), "beside a $ref"),
        (holding(a=TEXT) | {"$schema": "http://json-schema.org/draft-04/schema#"}, "draft-04"),
    ],
)
def test_any_other_in_an_older_dialect_is_left_out(schema, cause):
    repaired, [note] = repaired_tool(tool("t", outputSchema=schema))
    assert (repaired, cause in note) == (tool("t"), True)


def test_two_tools_cannot_share_an_output_schemas_id():
    repaired, _ = repaired_tool(tool("t", outputSchema=holding(a=TEXT) | {"$id": "result"}))
    assert repaired["outputSchema"] == holding(a=TEXT)


def test_a_different_tool_of_the_same_name_is_left_out_and_named_once():
    listing = Listing()
    for it in (tool("a"), tool("a", title="2"), tool("a", title="3"), tool("b"), tool("b")):
        listing.add(it)
    assert listing.tools == {"a": tool("a"), "b": tool("b")}
    assert listing.repairs(with_rewrites=True) == ["tool 'a': a later tool with the same name is left out"]


def test_prompts_and_resources_are_repaired():
    prompt = {"name": "p", "arguments": [{"name": "a", "required": None}, {}]}
    assert repaired_item("prompts/list", prompt) == {"name": "p", "arguments": [{"name": "a"}]}
    resource = {"uri": "a://b", "size": 1.5, "annotations": {"lastModified": "2026-01-02T03:04:05"}}
    assert repaired_item("resources/list", resource) == {"uri": "a://b", "name": "a://b", "annotations": {}}


def test_a_union_becomes_one_object_that_requires_what_every_branch_does():
    by_id = holding(kind={"const": "id"}, id=NUMBER) | {"required": ["kind", "id"]}
    by_name = holding(kind={"const": "name"}, name=TEXT) | {"required": ["kind", "name"]}
    found = rewrite({"type": "object", "$defs": {"n": by_name}, "oneOf": [by_id, {"$ref": "#/$defs/n"}]})
    kinds = {"anyOf": [{"const": "id"}, {"const": "name"}]}
    plain = holding(kind=kinds, id=NUMBER, name=TEXT)
    assert found.schema == plain | {"required": ["kind"], "$defs": {"n": by_name}}
    described = found.applied_to({"description": "Finds."})["description"]
    assert described.startswith("Finds.\n\nThe arguments must match exactly one of")


def test_an_argument_that_refers_into_another_branch_keeps_its_type():
    found = rewrite({"anyOf": [holding(a=TEXT), holding(b={"$ref": "#/anyOf/0/properties/a"})]})
    validator = Draft202012Validator(found.schema)
    assert (validator.is_valid({"b": ""}), validator.is_valid({"b": 1})) == (True, False)
    assert rewrite(found.schema) is None


@pytest.mark.parametrize(
    ("schema", "arguments", "words"),
    [
        (holding(a=TEXT) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"b": 1}, '["b"]'),
        ({"allOf": [holding(a=TEXT), holding(b=NUMBER)]}, {"a": "", "b": 1}, "all of"),
        ({"$ref": "#"}, {}, ""),
        ({"$ref": "#/$defs/u", "$defs": {"u": {"oneOf": [holding(a=TEXT)]}}}, {"a": ""}, 'satisfy: {"oneOf"'),
        ({"$ref": "#/$defs/m", "$defs": {"m": {"minProperties": 1}}}, {"a": 1}, '{"minProperties":1}'),
        (holding(a={"$ref": "#/$defs/Gone"}), {"a": 1}, "Gone"),
        (holding(a={"oneOf": [{"$ref": "#/$defs/Gone"}, TEXT]}), {"a": ""}, "Gone"),
        (holding(a={"not": {"type": "int"}}), {"a": ""}, "int"),
        (holding(a={"$id": "#/properties/a"}), {"a": 1}, "$id"),
        (holding(a={"not": {"pattern": "^(?!x)"}}), {"a": "x"}, "(?!x)"),
        ({"patternProperties": {"^(?!_)": TEXT}, "additionalProperties": False}, {"a": ""}, "(?!_)"),
        (
            holding(a={"allOf": [{"patternProperties": {"^(?!_)": TEXT}}], "unevaluatedProperties": False}),
            {"a": {"b": ""}},
            "(?!_)",
        ),
        (holding(a={"type": "array"}), {"a": [1]}, "items"),
        (holding(a={"type": "array", "items": [TEXT, NUMBER]}), {"a": ["", 1]}, "number"),
        (holding(a={"required": True, "exclusiveMinimum": True}), {"a": 1}, "exclusiveMinimum"),
        (holding(**{"ids[]": TEXT}) | {"additionalProperties": False}, {"ids[]": ""}, "ids[]"),
    ],
)
def test_a_rewritten_schema_is_valid_takes_the_same_calls_and_says_what_it_lost(schema, arguments, words):
    found = rewrite({"type": "object", **schema})
    Draft202012Validator.check_schema(found.schema)
    Draft202012Validator(found.schema).validate(arguments)
    assert rewrite(found.schema) is None
    assert words in f"{found.words} {found.schema}"


@pytest.mark.parametrize(
    "pattern",
    ["^(?!null$)", "[a](?<=a)", r"^[a[\]|@]+$", r"^[\p{L} ]+$", r"(a)\1", r"^https\:", "(?P<year>.)", "["],
)
def test_a_pattern_that_a_provider_cannot_compile_is_put_in_words(pattern):
    found = rewrite(holding(a=TEXT | {"pattern": pattern}))
    words = f'The server\'s schema also says: {{"pattern":{json.dumps(pattern)}}}'
    assert found.schema == holding(a=TEXT | {"description": words})
