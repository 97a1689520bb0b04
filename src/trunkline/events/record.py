"""The base of the records that a hub makes, and the keys by which chained gateways know each other.

Serving MCP needs these records and no event, so they are msgspec structs: importing pydantic would add
a third to a wrap's launch. Events, which `validated.py` defines with pydantic, can hold them.
"""

from typing import Any, Self

import msgspec

EVENT_KEY = "trunkline/event"
"""Holds what a message does not give exactly of the event that it was made from."""
HUB_KEY = "trunkline/hub"
"""Marks the MCP server that is the hub of the gateway in front."""


Json = dict[str, Any]


class HubRecord(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """Attributes are snake_case, wire keys camelCase, and an unknown value is an absent key."""

    extra: Json | None = None
    """A newer peer's fields, which pass through."""

    @classmethod
    def from_wire(cls, wire: object) -> Self:
        """Raises ValueError."""
        if isinstance(wire, dict):
            keys = {*cls.__struct_encode_fields__} - {"extra"}
            extra = {key: it for key, it in wire.items() if key not in keys}
            wire = {key: wire[key] for key in keys if key in wire} | {"extra": extra or None}
        return msgspec.convert(wire, cls)

    def to_wire(self) -> Json:
        wire: Json = msgspec.to_builtins(self)
        extra: Json | None = wire.pop("extra", None)
        return wire | extra if extra else wire

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_plain_validator_function(
            lambda given: given if isinstance(given, cls) else cls.from_wire(given),
            serialization=core_schema.plain_serializer_function_ser_schema(cls.to_wire),
            metadata={"record": cls},
        )
