"""Holds a call's arguments to its tool's schema, for a model that may not have seen it. No I/O."""

from typing import Any

from jsonschema import Draft202012Validator, validators
from jsonschema.exceptions import best_match
from referencing import Registry

from trunkline.events.record import Json
from trunkline.text import one_line
from trunkline.wire import codec


def _skip(*_: Any) -> None:
    """A server's patterns are in another dialect than Python's, and could run for ever."""


def mistake_in(arguments: Json, schema: Json) -> str | None:
    """None also if the schema cannot be applied. The server then decides."""
    try:
        dialect = validators.validator_for(schema, default=Draft202012Validator)
        checker = validators.extend(dialect, {"pattern": _skip})  # type: ignore[no-untyped-call]
        has_patterns = '"patternProperties"' in codec.to_text(schema)
        # An empty registry fetches no `$ref`.
        errors = () if has_patterns else checker(schema, registry=Registry()).iter_errors(arguments)
        error = best_match(errors)
    except Exception:
        return None
    return one_line(f"{error.json_path}: {error.message}", 300) if error else None
