"""JSON Schemas generated from the models."""

from functools import cache
from typing import Any, get_args

from msgspec.structs import fields
from pydantic import create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue, models_json_schema

from trunkline.events.commands import Command
from trunkline.events.record import HubRecord, Json
from trunkline.events.union import Event
from trunkline.events.validated import Record

_MODE: JsonSchemaMode = "serialization"  # The other has the names of the attributes.


class _WireForm(GenerateJsonSchema):
    """On the wire, what is unknown is absent and never null, and `type` is never left out."""

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def function_plain_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(_as_model(schema["metadata"]["record"]).__pydantic_core_schema__)

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        model = super().model_schema(schema)
        del model["title"], model["additionalProperties"]
        if "const" in model["properties"].get("type", ()):
            model["required"] = ["type", *model.get("required", ())]
        return model


@cache
def _as_model(record: type[HubRecord]) -> type[Record]:
    """Only to be described as every other record is."""
    own: Json = {it.name: (it.type, ... if it.required else it.default) for it in fields(record)}
    del own["extra"]
    return create_model(record.__name__, __base__=Record, __doc__=record.__doc__, **own)


def schema_of(record: type[Record]) -> Json:
    return record.model_json_schema(schema_generator=_WireForm, mode=_MODE)


def stream_schema() -> Json:
    unions = {"Event": get_args(Event), "Command": get_args(Command)}
    models = [model for members in unions.values() for model in members]
    references, document = models_json_schema(
        [(model, _MODE) for model in models], schema_generator=_WireForm
    )
    choices = {
        name: {"oneOf": [references[model, _MODE] for model in members]} for name, members in unions.items()
    }
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        "title": "Trunkline events and commands",
        "description": "One line of a stream. A reader also has to tolerate types that are not listed.",
        "oneOf": [{"$ref": f"#/$defs/{name}"} for name in unions],
        "$defs": choices | document["$defs"],
    }
