"""Finds the input schemas for which a model provider would reject a whole request, other tools and all."""

from collections.abc import Iterator
from urllib.parse import unquote

from trunkline.events.record import Json

_DATA_KEYWORDS = ("const", "default", "enum", "examples")


def schema_flaw(schema: Json) -> str | None:
    if schema.get("type", "object") != "object":
        return "its input schema is not of type object"
    for keyword in ("anyOf", "oneOf", "allOf"):
        if keyword in schema:
            return f"its input schema has {keyword} at the top"
    for reference in _local_references(schema):
        if not _resolves(schema, reference):
            return f"its input schema refers to {reference[:100]}, which is not there"
    return None


def _local_references(node: object, *, keys_are_names: bool = False) -> Iterator[str]:
    if isinstance(node, list):
        for item in node:
            yield from _local_references(item)
    elif isinstance(node, dict):
        for key, value in node.items():
            if keys_are_names:
                yield from _local_references(value)
            elif key == "$ref" and isinstance(value, str) and value.startswith("#/"):
                yield value
            elif key not in _DATA_KEYWORDS:
                yield from _local_references(value, keys_are_names=key in ("properties", "$defs"))


def _resolves(node: object, reference: str) -> bool:
    for step in unquote(reference).split("/")[1:]:
        children = {str(place): item for place, item in enumerate(node)} if isinstance(node, list) else node
        key = step.replace("~1", "/").replace("~0", "~")
        if not isinstance(children, dict) or key not in children:
            return False
        node = children[key]
    return True
