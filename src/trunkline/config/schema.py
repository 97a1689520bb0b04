"""The JSON Schema of a config file in Trunkline's own form, generated from the structs that read it."""

from typing import Any

import msgspec

from trunkline.config.entries import ClientEntry, EngineConfig, ServerConfig
from trunkline.config.files import ConfigFile
from trunkline.config.oidc import GroupEntry, OidcConfig
from trunkline.config.servers.reading import OnOrOff, Sources
from trunkline.events.record import Json
from trunkline.validation import Written

_Scalar = str | float | bool
_SET_BY_US = ("is_projects_helper", "outer_hub")


def config_schema() -> Json:
    # These become text before a struct sees them.
    loose = {"args": list[_Scalar], "env": dict[str, _Scalar | None], "headers": dict[str, _Scalar | None]}
    server = _joined(
        "Server", "An MCP server: a command to run, or a url.", loose, ServerConfig, OnOrOff, Sources
    )
    entries = {
        "servers": dict[str, server] | None,  # type: ignore[valid-type]
        "engines": dict[str, EngineConfig],
        "clients": dict[str, ClientEntry],
        "oidc": OidcConfig | None,
        "groups": dict[str, GroupEntry],
    }
    about = "Keys that are not listed are ignored, so that one file can serve a host too."
    _, definitions = msgspec.json.schema_components([_joined("Document", about, entries, ConfigFile)])
    for kind in Written.__subclasses__():
        if not kind.allows_other_keys and kind.__name__ in definitions:
            definitions[kind.__name__]["additionalProperties"] = False
    for described in (it for each in definitions.values() for it in each["properties"].values()):
        # An editor offers a default as a completion, and an empty one says nothing.
        if described.get("default") in (None, "", (), [], {}):
            described.pop("default", None)
    document = definitions.pop("Document")
    document["properties"]["$schema"] = {"type": "string"}
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {
        "$schema": dialect,
        "$defs": dict(sorted(definitions.items())),
        **document,
        "title": "Trunkline config",
    }


def _joined(name: str, about: str, types: dict[str, Any], *parts: type[Written]) -> type[msgspec.Struct]:
    """A struct with the fields of all `parts`, some with other `types`."""
    fields = [
        (it.name, types.get(it.name, it.type), msgspec.field(default=_default(it), name=it.encode_name))
        for part in parts
        for it in msgspec.structs.fields(part)
        if it.name not in _SET_BY_US
    ]
    return msgspec.defstruct(name, fields, namespace={"__doc__": about})


def _default(field: msgspec.structs.FieldInfo) -> Any:
    return None if field.default is msgspec.NODEFAULT else field.default
