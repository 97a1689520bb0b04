"""The base of every event, command and record, and the keys by which chained gateways know each other."""

from functools import cache
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

EVENT_KEY = "trunkline/event"
"""Holds what a message does not give exactly of the event that it was made from."""
HUB_KEY = "trunkline/hub"
"""Marks the MCP server that is the hub of the gateway in front."""


Json = dict[str, Any]


class Record(BaseModel):
    """Attributes are snake_case, wire keys camelCase, and an unknown value is an absent key."""

    model_config = ConfigDict(
        alias_generator=cache(to_camel),  # It is slow, and many records have the same fields.
        validate_by_name=True,
        validate_by_alias=False,  # Only `from_wire` takes wire keys. Trying both doubles an event's cost.
        serialize_by_alias=True,
        extra="allow",  # A newer peer's fields pass through.
        allow_inf_nan=False,  # They would be written as null.
        defer_build=True,  # Building every validator at import would double start-up.
    )

    @classmethod
    def from_wire(cls, wire: object, *, strict: bool = False) -> Self:
        return cls.model_validate(wire, strict=strict, by_alias=True, by_name=False)

    def to_wire(self) -> Json:
        return self.model_dump(exclude_none=True)


def describe(error: ValidationError) -> str:
    mistakes = [
        f"{'.'.join(map(str, item['loc']))}: {item['msg']}" if item["loc"] else item["msg"]
        for item in error.errors(include_url=False)[:3]
    ]
    return "; ".join(mistakes)
