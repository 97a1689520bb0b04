"""The JSON Schema of a config file in Trunkline's own form, generated from the models that read it."""

from typing import Annotated, Any

from pydantic import Field
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, SkipJsonSchema

from trunkline.config.entries import ClientEntry, EngineConfig, ServerConfig
from trunkline.config.files import ConfigFile
from trunkline.config.oidc import GroupEntry, OidcConfig
from trunkline.config.servers.reading import OnOrOff, Sources
from trunkline.events.record import Json

_Scalar = str | float | bool


class Server(ServerConfig, OnOrOff, Sources):
    """An MCP server: a command to run, or a url."""

    # These become text before the model sees them.
    args: list[_Scalar] = []  # type: ignore[assignment]
    env: dict[str, _Scalar | None] = {}  # type: ignore[assignment]
    headers: dict[str, _Scalar | None] = {}  # type: ignore[assignment]
    is_projects_helper: SkipJsonSchema[bool] = False
    outer_hub: SkipJsonSchema[bool] = False


class _Document(ConfigFile):
    """Keys that are not listed are ignored, so that one file can serve a host too."""

    schema_address: Annotated[str | None, Field(alias="$schema")] = None
    servers: Annotated[dict[str, Server] | None, Field(alias="mcpServers")] = None
    engines: dict[str, EngineConfig] = {}
    clients: dict[str, ClientEntry] = {}
    oidc: OidcConfig | None = None  # type: ignore[assignment]
    groups: dict[str, GroupEntry] = {}


class _ForEditors(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        """An editor offers a default as a completion, and an empty one says nothing."""
        described = super().default_schema(schema)
        return {key: it for key, it in described.items() if key != "default" or it not in (None, "", [], {})}


def config_schema() -> Json:
    generated = _Document.model_json_schema(schema_generator=_ForEditors)
    return {"$schema": GenerateJsonSchema.schema_dialect, **generated, "title": "Trunkline config"}
