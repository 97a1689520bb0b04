"""What is valid in a tool's JSON Schemas, and what the official SDKs need of them.

A metaschema does not settle it: Ajv, with which the TypeScript SDK compiles every output schema as it lists,
refuses some valid schemas, and takes many that are not.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from trunkline.events.record import Json
from trunkline.hub.listing.patterns import compiles_in_javascript
from trunkline.text import head

UNIONS = ("allOf", "anyOf", "oneOf")
_HOLD_ONE = frozenset(
    {"additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema", "not", "if", "then"}
    | {"else", "items", "additionalItems", "unevaluatedItems", "contains"}
)
_HOLD_LIST = frozenset({*UNIONS, "prefixItems", "items"})
_HOLD_NAMED = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
)
_HOLD_SCHEMAS = _HOLD_ONE | _HOLD_LIST | _HOLD_NAMED
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_IDENTIFIERS = ("$id", "$anchor", "$dynamicAnchor")
_AJV_REFUSES = frozenset(
    {"id", "$async", "formatMinimum", "formatMaximum", "formatExclusiveMinimum", "formatExclusiveMaximum"}
)
_MOST_BRANCHES = 500  # Ajv nests its code once for each, and for each reference that it follows.
_MOST_GROUPS = 200
_POINTER = re.compile(r"#(/([^%#]|%[0-9A-Fa-f]{2})+)?")
_DIALECT = re.compile(r"https?://json-schema\.org/(?:draft/(2020-12|2019-09)|draft-(0[67]))/schema#?")
# An older dialect and 2020-12 do not read these alike.
_CHANGED = frozenset(
    {"dependencies", "dependentRequired", "dependentSchemas", "prefixItems", "minContains", "maxContains"}
    | {"unevaluatedItems", "unevaluatedProperties", "$recursiveRef", "$dynamicRef"}
)
_ANNOTATIONS = frozenset({"title", "description", "default", "examples", "$comment", "$defs", "definitions"})


def is_a(*kinds: type) -> Callable[[object], bool]:
    return lambda value: type(value) in kinds


def _matches(pattern: str) -> Callable[[object], bool]:
    return lambda value: isinstance(value, str) and re.fullmatch(pattern, value) is not None


def _are_names(value: object) -> bool:
    return isinstance(value, list) and all(type(it) is str for it in value) and len(set(value)) == len(value)


def _is_type(value: Any) -> bool:
    return value in _TYPES or (_are_names(value) and bool(value) and all(it in _TYPES for it in value))


def _are_schemas(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_schema, value))


def _named(is_good: Callable[[object], bool]) -> Callable[[object], bool]:
    return lambda value: isinstance(value, dict) and all(map(is_good, value.values()))


_is_schema, _is_number = is_a(dict, bool), is_a(int, float)
_VALID: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(_HOLD_ONE, _is_schema),
    **dict.fromkeys(_HOLD_LIST, _are_schemas),
    **dict.fromkeys(_HOLD_NAMED, _named(_is_schema)),
    **dict.fromkeys(("$schema", "$ref", "$dynamicRef", "$recursiveRef", "$comment"), is_a(str)),
    **dict.fromkeys(("$anchor", "$dynamicAnchor"), _matches(r"[A-Za-z_][-A-Za-z0-9._]*")),
    "$id": _matches("[^#]*#?"),
    **dict.fromkeys(
        ("title", "description", "pattern", "format", "contentEncoding", "contentMediaType"), is_a(str)
    ),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is_number),
    **dict.fromkeys(("uniqueItems", "deprecated", "readOnly", "writeOnly", "nullable"), is_a(bool)),
    **{
        end + what: lambda value: _is_number(value) and value >= 0 and value % 1 == 0
        for end in ("min", "max")
        for what in ("Length", "Items", "Properties", "Contains")
    },
    "items": lambda value: _is_schema(value) or _are_schemas(value),
    "dependencies": _named(lambda value: _is_schema(value) or _are_names(value)),
    "dependentRequired": _named(_are_names),
    "required": _are_names,
    "type": _is_type,
    "enum": lambda value: isinstance(value, list) and bool(value),
    "examples": is_a(list),
    "multipleOf": lambda value: _is_number(value) and value > 0,
}


def is_valid(keyword: str, value: object) -> bool:
    """Whatever is in the schemas that it holds."""
    return keyword not in _VALID or _VALID[keyword](value)


def with_inner(schema: Json, change: Callable[[Json], Json]) -> Json:
    """A copy with `change` applied to each schema directly within it."""

    def changed(it: object) -> object:
        return change(it) if isinstance(it, dict) else it

    copy = dict(schema)
    for keyword in _HOLD_SCHEMAS.intersection(schema):
        value = schema[keyword]
        if keyword in _HOLD_NAMED and isinstance(value, dict):
            copy[keyword] = {name: changed(it) for name, it in value.items()}
        elif keyword in _HOLD_LIST and isinstance(value, list):
            copy[keyword] = list(map(changed, value))
        elif keyword in _HOLD_ONE:
            copy[keyword] = changed(value)
    return copy


def target_of(reference: object, root: Json) -> Json | bool | None:
    """The schema that a `$ref` leads to, if that is within `root`."""
    if not isinstance(reference, str):
        return None
    if not _POINTER.fullmatch(reference):
        return next((it for it in _objects(root) if f"#{it.get('$anchor', '#')}" == reference), None)
    node: object = root
    for step in reference.split("/")[1:]:
        children = {str(place): item for place, item in enumerate(node)} if isinstance(node, list) else node
        key = unquote(step).replace("~1", "/").replace("~0", "~")
        node = children.get(key) if isinstance(children, dict) else None
    return node if isinstance(node, dict | bool) else None


def listable(schema: Json) -> Json:
    """With the top that the SDKs require of an input schema. Arguments are always an object."""
    repaired = {key: it for key, it in schema.items() if key != "$schema" or isinstance(it, str)}
    repaired["type"] = "object"
    if isinstance(properties := schema.get("properties"), dict):
        repaired["properties"] = {name: as_object(it) for name, it in properties.items()}
    else:
        repaired.pop("properties", None)
    if isinstance(required := schema.get("required"), list):
        repaired["required"] = [it for it in required if isinstance(it, str)]
    else:
        repaired.pop("required", None)
    return repaired


def as_object(schema: object) -> Json:
    """Some servers give a property's type in place of its schema."""
    if isinstance(schema, dict):
        return schema
    return {"not": {}} if schema is False else {"type": schema} if schema in _TYPES else {}


def compilable(schema: Json) -> tuple[Json, str | None]:
    """An output schema as it may be listed, or else what it has that forbids that.

    Clients hold results to it, so one with a flaw is never guessed at. Some take no dialect but 2020-12,
    so a schema that means the same in that one loses the name of its own.
    """
    schema, is_older = _without_ids(schema), False
    if isinstance(declared := schema.get("$schema"), str):
        if not (dialect := _DIALECT.fullmatch(declared)):
            return schema, f"the dialect {head(ascii(declared), 100)}"
        if is_older := dialect[1] != "2020-12":
            del schema["$schema"]
    if is_valid("properties", properties := schema.get("properties")):
        schema["properties"] = {name: as_object(it) for name, it in properties.items()}  # type: ignore[union-attr]
    return schema, next(_flaws(schema, is_older=is_older), None)


def _without_ids(schema: Json) -> Json:
    """Ajv keeps one table of them for all tools, and would hold one tool's results to another's schema."""
    return with_inner({key: it for key, it in schema.items() if key != "$id"}, _without_ids)


def _objects(node: object) -> Iterator[Json]:
    if isinstance(node, dict):
        yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _objects(child)


def _flaws(root: Json, *, is_older: bool) -> Iterator[str]:
    # Ajv reads identifiers even under keywords that it does not know.
    for node in _objects(root):
        yield from (f"the identifier {key}" for key in _IDENTIFIERS if isinstance(node.get(key), str))
    waiting, seen, targets = [root], set(), set()

    def visit(schema: Json) -> Json:
        waiting.append(schema)
        return schema

    while waiting:
        if id(schema := waiting.pop()) not in seen:
            seen.add(id(schema))
            yield from _own_flaws(schema)
            yield from _changes_of_meaning(schema) if is_older else ()
            with_inner(schema, visit)
            if "$ref" in schema and _end_of_references(schema, root) is None:
                yield f"a $ref to {head(ascii(schema['$ref']), 100)}, which leads to no schema in it"
            elif "$ref" in schema and isinstance(target := target_of(schema["$ref"], root), dict):
                targets.add(id(visit(target)))
    if len(targets) > _MOST_GROUPS:
        yield f"references to more than {_MOST_GROUPS} schemas"


def _end_of_references(schema: Json | bool | None, root: Json) -> Json | bool | None:
    """None also if they go round in a circle."""
    for _ in range(_MOST_GROUPS):
        if not (isinstance(schema, dict) and "$ref" in schema):
            return schema
        schema = target_of(schema["$ref"], root)
    return None


def _changes_of_meaning(schema: Json) -> Iterator[str]:
    yield from (f'"{it}" in a dialect before 2020-12' for it in schema if it in _CHANGED)
    if "$ref" in schema and schema.keys() - _ANNOTATIONS != {"$ref"}:  # Draft 7 ignores them.
        yield "constraints beside a $ref in a dialect before 2020-12"


def _own_flaws(schema: Json) -> Iterator[str]:
    for keyword, value in schema.items():
        if not is_valid(keyword, value) or keyword in _AJV_REFUSES:
            yield f'an unusable "{keyword}"'
        elif keyword == "items" and isinstance(value, list):
            yield 'a list of "items", which 2020-12 does not allow'
        elif keyword in UNIONS and len(value) > _MOST_BRANCHES:
            yield f"more than {_MOST_BRANCHES} branches in one {keyword}"
        elif keyword in ("pattern", "patternProperties"):
            for pattern in [value] if keyword == "pattern" else value:
                if not compiles_in_javascript(pattern):
                    yield f"the pattern {head(ascii(pattern), 100)}, which JavaScript cannot compile"
        elif keyword == "nullable" and (
            "type" not in schema or (not value and "null" in str(schema["type"]))
        ):
            yield 'a "nullable" that does not fit its type'
