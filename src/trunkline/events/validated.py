"""The base of every event and command, and of the records that adapters make from what engines say."""

from functools import cache
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from trunkline.events.record import Json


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
