"""Rewrites an input schema for which a model provider would refuse the whole request.

Each constraint that is taken out is put in words. The server still gets each call as it was made, and judges
it by its own schema.
"""

import re

from msgspec import Struct

from trunkline.events.record import Json
from trunkline.hub.listing.patterns import is_portable
from trunkline.hub.listing.schemas import UNIONS, as_object, is_valid, target_of, with_inner
from trunkline.text import clip
from trunkline.wire import codec

_NOT_AT_THE_TOP = (*UNIONS, "not", "enum", "const", "$ref")
_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")  # Anthropic's rule for an argument.
_LEADS = {
    "anyOf": "The arguments must match at least one of these JSON Schemas",
    "oneOf": "The arguments must match exactly one of these JSON Schemas",
    "allOf": "The arguments must match all of these JSON Schemas",
    "not": "The arguments must not match this JSON Schema",
}
_NEED_NO_WORDS = ("type", "properties", "required", "title", "$schema", "$defs", "definitions")
_MOVED = "_top"
_WORDS_CHARS = 2000
_MOST_PARTS = 1000
_MOST_STEPS = 16


class Rewrite(Struct, frozen=True):
    schema: Json
    words: str
    """For the tool's description, since some hosts drop the one at a schema's top."""
    causes: list[str]

    def applied_to(self, definition: Json) -> Json:
        description = "\n\n".join(filter(None, [definition.get("description"), self.words]))
        return (
            definition | {"inputSchema": self.schema} | ({"description": description} if self.words else {})
        )


def rewrite(schema: Json) -> Rewrite | None:
    """None if providers take it as it is. `schema` is one that the SDKs list."""
    rewriter = _Rewriter(schema)
    rewritten = rewriter.with_plain_names(rewriter.with_plain_top())
    for _ in range(_MOST_STEPS):  # What one pass takes out may be the target of a reference.
        before, rewritten = rewritten, rewriter.valid(rewritten, rewritten)
        if rewritten == before:
            break
    causes = list(dict.fromkeys(rewriter.causes))
    return Rewrite(rewritten, "\n".join(rewriter.words), causes) if causes else None


def _said(lead: str, value: object) -> str:
    return f"{lead}: {clip(codec.to_text(value), _WORDS_CHARS)}"


def _without(schema: Json, *keywords: str) -> Json:
    return {key: it for key, it in schema.items() if key not in keywords}


class _Rewriter:
    def __init__(self, original: Json) -> None:
        self.causes: list[str] = []
        self.words: list[str] = []
        self._original = original
        self._parts_left = _MOST_PARTS
        self._losses = 0

    def with_plain_top(self) -> Json:
        """One object with the properties of every branch, which requires what all of them require."""
        schema = self._original
        if not (found := [it for it in _NOT_AT_THE_TOP if it in schema]):
            return schema
        for keyword in found:
            self.causes.append(f"{keyword} at the top")
            if keyword in _LEADS:
                self.words.append(_said(_LEADS[keyword], schema[keyword]))
            elif rest := self._rest_of_target() if keyword == "$ref" else {keyword: schema[keyword]}:
                self.words.append(_said("The arguments must also satisfy", rest))
        choices, required = self._gathered(schema, _MOST_STEPS)
        properties = {name: it[0] if len(it) == 1 else {"anyOf": it} for name, it in choices.items()}
        plain = _without(schema, *found, "unevaluatedProperties", "required") | {"properties": properties}
        return self._relinked(plain | {"required": required} if required else plain)

    def _rest_of_target(self) -> Json:
        """What the schema that the top refers to says, besides its properties."""
        target = target_of(self._original["$ref"], self._original)
        is_other = isinstance(target, dict) and target is not self._original
        return _without(as_object(target), *_NEED_NO_WORDS) if is_other else {}

    def _relinked(self, plain: Json) -> Json:
        """Zod refers from one branch into another, so such branches are kept among the definitions."""
        unions = {it: self._original[it] for it in UNIONS if it in self._original}
        starts = tuple(f"#/{it}/" for it in unions)

        def moved(schema: Json) -> Json:
            if isinstance(reference := schema.get("$ref"), str) and reference.startswith(starts):
                schema = schema | {"$ref": f"#/$defs/{_MOVED}{reference[1:]}"}
            return with_inner(schema, moved)

        linked, definitions = moved(plain), plain.get("$defs", {})
        if linked == plain or not isinstance(definitions, dict) or _MOVED in definitions:
            return plain
        return linked | {"$defs": linked.get("$defs", {}) | {_MOVED: moved(unions)}}

    def _gathered(self, schema: object, steps: int) -> tuple[dict[str, list[Json]], list[str]]:
        """Each property's possible schemas, and the names that are required whatever the branch."""
        self._parts_left -= 1
        if not isinstance(schema, dict) or not steps or self._parts_left < 0:
            return {}, []
        own = schema["properties"] if isinstance(schema.get("properties"), dict) else {}
        choices = {name: [as_object(it)] for name, it in own.items()}
        required = list(schema["required"]) if is_valid("required", schema.get("required")) else []
        groups = {it: schema[it] for it in UNIONS if is_valid(it, schema.get(it))}
        if "$ref" in schema:
            groups["$ref"] = [target_of(schema["$ref"], self._original)]
        for keyword, branches in groups.items():
            parts = [self._gathered(it, steps - 1) for it in branches]
            for properties, names in parts:
                for name in [it for it in properties if not own.get(it)]:
                    known = [it for it in choices.get(name, []) if it]
                    choices[name] = known + [it for it in properties[name] if it not in known]
                required += [it for it in names if keyword == "allOf" or all(it in each for _, each in parts)]
        return choices, list(dict.fromkeys(required))

    def with_plain_names(self, schema: Json) -> Json:
        """An argument cannot be renamed, since calls pass unchanged. So it is only described."""
        properties, required = schema.get("properties", {}), schema.get("required", [])
        if not (odd := [name for name in properties if not _NAME.fullmatch(name)]):
            return schema
        self.causes.append("an argument's name that is not 1 to 64 letters, digits, _, . or -")
        for name in odd:
            verb = "needs" if name in required else "takes"
            self.words.append(_said(f"It also {verb} the argument {codec.to_text(name)}", properties[name]))
        return _without(schema, "unevaluatedProperties") | {
            "properties": _without(properties, *odd),
            "required": [it for it in required if it not in odd],
            "additionalProperties": True,
        }

    def valid(self, schema: Json, root: Json) -> Json:
        """As JSON Schema 2020-12, with no reference that leads out of `root`."""
        if isinstance(properties := schema.get("properties"), dict) and not is_valid(
            "properties", properties
        ):
            self.causes.append("a property without a schema")
            schema = schema | {"properties": {name: as_object(it) for name, it in properties.items()}}
        lost = {key: it for key, it in schema.items() if self._is_refused(key, it, root)}
        self.causes += [f'an unusable "{keyword}"' for keyword in lost]
        if "patternProperties" in lost:  # Or the names that it allowed might be refused.
            lost["additionalProperties"] = schema.get("additionalProperties")
        losses, self._losses = self._losses, self._losses + len(lost)
        plain = with_inner(_without(schema, *lost) if lost else schema, lambda it: self.valid(it, root))
        if self._losses > losses:  # Under these keywords, a looser schema would refuse more.
            for keyword in ("not", "if", "oneOf"):
                if keyword in plain and plain[keyword] != schema[keyword]:
                    lost[keyword] = schema[keyword]
                    branches = plain.pop(keyword)
                    plain |= {"anyOf": branches} if keyword == "oneOf" and "anyOf" not in plain else {}
        if "patternProperties" in lost:
            plain["additionalProperties"] = True
        kind = plain.get("type")
        if "items" not in plain and "array" in (kind if isinstance(kind, list) else [kind]):
            self.causes.append("an array without items")
            plain["items"] = {}
        if constraints := {key: it for key, it in lost.items() if it is not None}:
            words = _said("The server's schema also says", constraints)
            plain["description"] = f"{plain.get('description', '')} {words}".lstrip()
        return plain

    def _is_refused(self, keyword: str, value: object, root: Json) -> bool:
        if keyword == "$ref":
            return target_of(value, root) is None
        if keyword == "pattern" and isinstance(value, str):
            return not is_portable(value)
        if keyword == "patternProperties" and isinstance(value, dict) and not all(map(is_portable, value)):
            return True
        return not is_valid(keyword, value) or (keyword == "items" and isinstance(value, list))
