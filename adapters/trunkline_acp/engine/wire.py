"""What an agent sends (ACP v1), as far as it is used here.

As ACP's own SDKs do, a bad optional value reads as absent, and a bad item is left out of its list.
"""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AwareDatetime,
    Field,
    OnErrorOmit,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from trunkline.events.hub_parts import PermissionOption
from trunkline.events.parts import Choice, Cost, Location, PlanEntry, ToolKind
from trunkline.events.record import Json
from trunkline.events.validated import Record

_Value = TypeVar("_Value")


def _or_none(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(value)
    except ValidationError:
        return None


Lenient = Annotated[_Value | None, WrapValidator(_or_none)]


class WithMeta(Record):
    meta: Annotated[Lenient[Json], Field(alias="_meta")] = None

    def gateway_keys(self, is_gateway: bool) -> Json:
        """Any other agent could put a false verdict there."""
        return (self.meta or {}) if is_gateway else {}


class CallReport(WithMeta):
    """A `tool_call`, a `tool_call_update`, or the `toolCall` of a permission request."""

    tool_call_id: str
    name: Lenient[str] = None
    title: Lenient[str] = None
    kind: Lenient[ToolKind] = None
    status: Lenient[Literal["pending", "in_progress", "completed", "failed"]] = None
    content: Lenient[list[Any]] = None
    locations: Lenient[list[OnErrorOmit[Location]]] = None
    raw_input: Any = None
    raw_output: Any = None

    @property
    def is_final(self) -> bool:
        return self.status in ("completed", "failed")

    @property
    def tool_name(self) -> str | None:
        """The agent's own word for the tool. Unlike a title, it never holds the model's text."""
        match self.meta:
            case {"claudeCode": {"toolName": str(name)}}:
                return name
        return self.name

    def after(self, earlier: "CallReport") -> "CallReport":
        return earlier.model_copy(update={key: it for key, it in vars(self).items() if it is not None})


class PermissionRequest(WithMeta):
    tool_call: CallReport
    options: list[OnErrorOmit[PermissionOption]]


class Elicitation(WithMeta):
    mode: Literal["form"] = "form"
    message: str
    requested_schema: Json
    tool_call_id: Lenient[str] = None


class Plan(Record):
    entries: list[OnErrorOmit[PlanEntry]]


class UsageUpdate(Record):
    used: int
    size: Lenient[int] = None
    cost: Lenient[Cost] = None


class Notice(WithMeta):
    severity: Lenient[Literal["info", "warning", "error"]] = None
    title: str
    description: Lenient[str] = None


class Compaction(Record):
    status: str
    error: Lenient[str] = None


class Group(Record):
    options: list[OnErrorOmit[Choice]]


class ConfigOption(Record):
    id: str
    name: str
    description: Lenient[str] = None
    category: Lenient[str] = None
    type: Literal["select", "boolean"]
    current_value: str | bool
    options: list[OnErrorOmit[Choice | Group]] = Field(default_factory=list)


class Mode(Record):
    id: str
    name: str
    description: Lenient[str] = None


class Modes(Record):
    current_mode_id: str
    available_modes: list[OnErrorOmit[Mode]]


class Model(Record):
    model_id: str
    name: str
    description: Lenient[str] = None


class Models(Record):
    current_model_id: str
    available_models: list[OnErrorOmit[Model]]


class Command(Record):
    name: str
    description: str
    input: Lenient[Json] = None


class SessionState(Record):
    """An answer or an update that tells of the session's settings. What it leaves out is unchanged."""

    title: Lenient[str] = None
    config_options: list[OnErrorOmit[ConfigOption]] | None = None
    modes: Lenient[Modes] = None
    current_mode_id: Lenient[str] = None
    models: Lenient[Models] = None
    current_model_id: Lenient[str] = None
    available_commands: list[OnErrorOmit[Command]] | None = None


class ListedSession(Record):
    session_id: str
    cwd: str
    title: Lenient[str] = None
    updated_at: Lenient[AwareDatetime] = None


class SessionList(Record):
    sessions: list[OnErrorOmit[ListedSession]]
    next_cursor: Lenient[str] = None


class Usage(Record):
    input_tokens: int
    output_tokens: int
    cached_read_tokens: Lenient[int] = None
    cached_write_tokens: Lenient[int] = None


class PromptResult(WithMeta):
    stop_reason: str
    usage: Lenient[Json] = None
